"""Whether a command or an edit meets a guard. Guards catch habits; they are no security boundary."""

import os

# Options that may stand between a program and its subcommand, and take a value.
_LEADING_OPTIONS = frozenset(
    [
        "-C",
        "-c",
        "--prefix",
        "--cwd",
        "--dir",
        "--filter",
        "--git-dir",
        "--work-tree",
        "-n",
        "--namespace",
        "--context",
    ]
)


def command_matches(guard: list[str], commands: list[list[str]]) -> bool:
    """`guard` is leading words, then flags that may stand anywhere after them."""
    return any(words[0] == guard[0] and _arguments_match(guard[1:], words[1:]) for words in commands)


def _arguments_match(guard: list[str], arguments: list[str]) -> bool:
    first_flag = next((index for index, word in enumerate(guard) if word.startswith("-")), len(guard))
    position = 0
    for word in guard[:first_flag]:
        while position < len(arguments) and arguments[position].startswith("-"):
            position += 2 if arguments[position] in _LEADING_OPTIONS else 1
        if arguments[position : position + 1] != [word]:
            return False
        position += 1
    return all(_has(arguments[position:], word) for word in guard[first_flag:])


def _is_short_flags(word: str) -> bool:
    return word.startswith("-") and word[1:].isalpha() and len(word) <= 5


def _has(arguments: list[str], wanted: str) -> bool:
    if wanted.startswith("-") and wanted != "--" and "--" in arguments:
        arguments = arguments[: arguments.index("--")]
    if any(word == wanted or word.startswith(wanted + "=") for word in arguments):
        return True
    letters = "".join(word[1:] for word in arguments if _is_short_flags(word))
    return _is_short_flags(wanted) and all(letter in letters for letter in wanted[1:])


def path_matches(glob: str, path: str, checkout: str) -> bool:
    """As in .gitignore: a glob without a slash matches at any depth, and a folder covers what is in it."""
    path = os.path.normpath(os.path.join(checkout, path))
    glob = os.path.expanduser(glob).removeprefix("./").rstrip("/")
    if glob.startswith("/") and _parts_match(glob.split("/"), path.split("/")):
        return True
    if not path.startswith(checkout + "/"):
        return False
    pattern = glob.lstrip("/").split("/") if "/" in glob else ["**", glob]
    return _parts_match(pattern, path[len(checkout) + 1 :].split("/"))


def _parts_match(pattern: list[str], parts: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_parts_match(pattern[1:], parts[skip:]) for skip in range(len(parts)))
    return bool(parts) and _name_matches(pattern[0], parts[0]) and _parts_match(pattern[1:], parts[1:])


def _name_matches(pattern: str, name: str) -> bool:
    # Not fnmatch: it imports re, which alone would double the hook's time.
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    ends = {0}
    for char in pattern:
        if char == "*":
            ends = set(range(min(ends), len(name) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(name) and char in ("?", name[end])}
        if not ends:
            return False
    return len(name) in ends


def patched_paths(patch: str) -> list[str]:
    """The files that one of Codex's patches touches."""
    headers = ("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")
    return [line.partition(": ")[2].strip() for line in patch.splitlines() if line.startswith(headers)]
