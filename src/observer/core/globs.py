"""Wildcards in a word or a file's name. Not fnmatch: it imports re, which would double the hook's time."""

_MAX_BRACES = 3  # each pair multiplies the alternatives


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
    """Also `?` for one character, and `[0-9]` for one of those. `[id]` matches that very name too."""
    if word_matches(pattern, name):
        return True
    ends = {0} if "?" in pattern or "[" in pattern else set()  # where the pattern so far can end in the name
    while pattern and ends:
        size = max(pattern.find("]", 2), 0) + 1 if pattern[0] == "[" else 1
        token, pattern = pattern[:size], pattern[size:]
        if token == "*":
            ends = set(range(min(ends), len(name) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(name) and _fits(token, name[end])}
    return len(name) in ends


def _fits(token: str, char: str) -> bool:
    if len(token) == 1:
        return token in ("?", char)
    is_negated = token[1] in "!^"
    listed = token[1 + is_negated : -1]
    ranges = [listed[at - 1 : at + 2] for at in range(1, len(listed) - 1) if listed[at] == "-"]
    is_alone = char in listed and (char != "-" or listed.count("-") > len(ranges))
    return is_negated != (is_alone or any(one[0] <= char <= one[2] for one in ranges))


def alternatives(glob: str) -> list[str]:
    """The globs that `*.{ts,tsx}` stands for."""
    head, _, rest = glob.partition("{")
    choices, closed, tail = rest.partition("}")
    if not closed or "," not in choices or glob.count("{") > _MAX_BRACES:
        return [glob]
    return [head + choice + end for end in alternatives(tail) for choice in choices.split(",")]


def longest_literal(glob: str) -> str:
    """Text that every match contains, to rule most paths out at a glance."""
    plain = glob.lstrip("~").partition("{")[0].partition("[")[0]
    return max(plain.replace("?", "*").replace("/", "*").split("*"), key=len).strip(".")


def problem(glob: str) -> str:
    """Why a glob that the user typed would match no file, if it would not."""
    if any("*" in one and ("," in one or " *" in one) for one in alternatives(glob)):
        return f"{glob!r} is several globs. Give each by itself, or write '*.{{ts,tsx}}'."
    if glob.startswith("!") or ".." in glob.split("/") or not glob.strip("./"):
        return (
            f"No file would match {glob!r}. Give a glob from the top of the repository, "
            "such as 'src/generated/**' or '*.lock', or '**' for all."
        )
    return ""
