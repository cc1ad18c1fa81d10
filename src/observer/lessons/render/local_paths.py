"""Takes this machine's folders out of a text that others will read, without changing what its commands do."""

import os
import re
from pathlib import Path

# Never empty, or `rm -rf ROOT/build` would reach the top of the disk.
_ROOT = "$(git rev-parse --show-toplevel || pwd)"
_CODE = re.compile(
    r"(?ms)^[ \t]*(?P<fence>```+|~~~+)(?P<language>\w*)[ \t]*\n(?P<block>.*?)^[ \t]*(?P=fence)"
    r"|(?<!`)(?P<ticks>`+)(?!`)(?P<span>.+?)(?<!`)(?P=ticks)(?!`)"
)
_SHELLS = (None, "", "sh", "bash", "zsh", "shell", "console")
_CHANGE_OF_FOLDER = re.compile(r"(?<![\w./-])(?:cd|pushd)(?![\w./-])[ \t]*([^;&|)`\n]*)")
_UP_TO_OPEN_QUOTE = re.compile(r"""(?s)(?:(?<!\S)#[^\n]*|[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*+""")


def without_local_paths(text: str, folders: list[str]) -> str:
    """In prose a project's path becomes relative. In a command, the shell works out the same path."""
    folders = [folder for folder in folders if folder.count("/") > 1]
    # Only homes that are known to be one: /home/feed may be a route.
    named = (re.match(r"/(?:home|Users)/[^/]+", folder) for folder in folders)
    homes = {str(Path.home()), *(match[0] for match in named if match)} - {"/"}
    places = sorted((place for place in {*folders, *homes} if place in text), key=len, reverse=True)
    if not places:
        return text
    commands = [
        code.span("block" if code["fence"] else "span")
        for code in _CODE.finditer(text)
        if code["language"] in _SHELLS
    ]

    def replaced(match: re.Match[str]) -> str:
        place, slash, at = match["place"], match["slash"], match.start("place")
        start, end = next((span for span in commands if span[0] <= at < span[1]), (at, at))
        moves = [one[1].strip() for one in _CHANGE_OF_FOLDER.finditer(text) if one.end() <= at]
        is_command = not re.fullmatch(r"\s*(/[^\s;&|]*)?\s*", text[start:end])  # and not only a path
        if "<<" in text[start:at]:  # a here-document may expand nothing
            return match[0]
        if place in folders and not is_command and not moves:
            is_file_named = slash and re.match(r"[\w.*]", text[match.end() :])
            return match["flag"] + ("" if is_file_named and start == end else f".{slash}")
        if place in folders and _ends_in_repository(place, moves, folders):
            return match["flag"] + _expanded(_ROOT, text[start:at] if start < end else None) + slash
        if home := next((home for home in homes if f"{place}/".startswith(f"{home}/")), None):
            is_plain = not is_command or (not _open_quote(text[start:at]) and not text[start:at][-1:].strip())
            variable = "~" if is_plain and not match["flag"] else _expanded("$HOME", text[start:at])
            return match["flag"] + variable + place.removeprefix(home) + slash
        return match[0]

    alternatives = "|".join(map(re.escape, places))
    pattern = rf"(?<![\w.~])(?P<flag>(?:-[A-Za-z])?)(?P<place>{alternatives})(?P<slash>/|(?![\w-]|\.\w))"
    return re.sub(pattern, replaced, text)


def _ends_in_repository(folder: str, moves: list[str], folders: list[str]) -> bool:
    """Whether git still names this project after these changes of folder."""
    for move in moves:
        if not re.fullmatch(r"[\w./~][\w./ -]*", target := move.strip("'\"")):
            return False
        folder = os.path.normpath(os.path.join(folder, os.path.expanduser(target)))
    top = next((one for one in (Path(folder), *Path(folder).parents) if (one / ".git").exists()), None)
    return str(top) in folders


def _expanded(expression: str, command_so_far: str | None) -> str:
    """Quoted so that the shell expands it at that place, to one word."""
    if command_so_far is None:
        return expression
    return {'"': expression, "'": f"'\"{expression}\"'"}.get(_open_quote(command_so_far), f'"{expression}"')


def _open_quote(command_so_far: str) -> str:
    return _UP_TO_OPEN_QUOTE.sub("", command_so_far, count=1)[:1]
