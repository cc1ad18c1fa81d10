"""Prints text with control characters escaped. It avoids typer and rich, so that `status` starts quickly."""

import json
import os
import re
import sys
from contextvars import ContextVar
from pathlib import Path

import msgspec

from observer.core.text import visible

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_STYLE_CODE = re.compile(r"\x1b\[\d+m")
_BULLET = re.compile(r" *(?:[-·✗] )?")
# A command in backticks counts as one word, so that it can be copied whole.
_GAP_AND_WORD = re.compile(r"( *)((?:`[^`]*`|[^ ])+)")

# Set by --json: stdout is then kept for the JSON, and all messages go to stderr.
json_mode = ContextVar("json_mode", default=False)


def say(*parts: str | tuple[str, str], err: bool = False, indent: int = 0, wrap: bool = True) -> None:
    """Print one line. A part is text, or text and a style.

    In a terminal a long line breaks between words, and continues at `indent`, or else under its first word.
    """
    stream = sys.stderr if err or json_mode.get() else sys.stdout
    has_colour = stream.isatty() and not os.environ.get("NO_COLOR")
    styled = []
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        text = visible(text)
        styled.append(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and has_colour else text)
    lines = "".join(styled).split("\n")
    if wrap and stream.isatty() and (width := os.get_terminal_size(stream.fileno()).columns):
        lines = [_wrapped(line, width, indent) for line in lines]
    print("\n".join(lines), file=stream, flush=True)


def _wrapped(line: str, width: int, indent: int) -> str:
    plain = _STYLE_CODE.sub("", line)
    if len(plain) <= width:
        return line
    indent = min(indent or len(_BULLET.findall(plain)[0]), width // 2)
    pieces, column = [], 0
    for gap, word in _GAP_AND_WORD.findall(line):
        size = len(_STYLE_CODE.sub("", word))
        if column > indent and column + len(gap) + size > width:
            gap, column = "\n" + " " * indent, indent + size
        else:
            column += len(gap) + size
        pieces.append(gap + word)
    return "".join(pieces)


def print_json(value: object) -> None:
    text = json.dumps(msgspec.to_builtins(value), indent=2, ensure_ascii=False)
    # JSON may leave these raw, but terminals act on them.
    text = re.sub("[\x7f-\x9f\u2028-\u202e\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)
    print(text, flush=True)


def short_path(path: str | None) -> str:
    if path is None:
        return "global"
    home = str(Path.home())
    return "~" + path.removeprefix(home) if path.startswith(home + "/") else path
