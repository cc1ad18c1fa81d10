"""Wildcards in a word or a file's name. Not fnmatch: it imports re, which would double the hook's time."""


def word_matches(pattern: str, word: str) -> bool:
    """`*` stands for any characters."""
    if "*" not in pattern:
        return pattern == word
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(word) - len(last)
    if position > end or not word.startswith(first) or not word.endswith(last):
        return False
    for piece in middle:
        if (found := word.find(piece, position, end)) < 0:
            return False
        position = found + len(piece)
    return True


def name_matches(pattern: str, name: str) -> bool:
    """`*` stands for any characters, and `?` for one."""
    if "?" not in pattern:
        return word_matches(pattern, name)
    ends = {0}
    for char in pattern:
        if char == "*":
            ends = set(range(min(ends), len(name) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(name) and char in ("?", name[end])}
        if not ends:
            return False
    return len(name) in ends


def alternatives(glob: str) -> list[str]:
    """The globs that `*.{ts,tsx}` stands for."""
    head, _, rest = glob.partition("{")
    choices, closed, tail = rest.partition("}")
    if not closed or "," not in choices or glob.count(",") > 12:
        return [glob]
    return [head + choice + end for end in alternatives(tail) for choice in choices.split(",")]


def longest_literal(glob: str) -> str:
    """Text that every match contains, to rule most paths out at a glance."""
    plain = glob.lstrip("~").partition("{")[0]
    return max(plain.replace("?", "*").replace("/", "*").split("*"), key=len).strip(".")
