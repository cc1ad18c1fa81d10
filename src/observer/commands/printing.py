"""Printing that keeps text as text. It needs neither typer nor rich, so that `status` starts quickly."""

import json
import os
import re
import sys
from pathlib import Path

import msgspec

from observer.core.wording import visible

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def say(*parts: str | tuple[str, str], err: bool = False) -> None:
    """Print one line. A part is text, or text and a style."""
    stream = sys.stderr if err else sys.stdout
    has_colour = stream.isatty() and not os.environ.get("NO_COLOR")
    styled = []
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        styled.append(
            f"\x1b[{_STYLES[style]}m{visible(text)}\x1b[0m" if style and has_colour else visible(text)
        )
    print("".join(styled), file=stream, flush=True)


def print_json(value: object) -> None:
    text = json.dumps(msgspec.to_builtins(value), indent=2, ensure_ascii=False)
    # JSON may leave these raw, but terminals act on them.
    print(
        re.sub("[\x7f-\x9f\u2028-\u202e\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text),
        flush=True,
    )


def short_path(path: str | None) -> str:
    home = str(Path.home())
    return (
        "global" if path is None else "~" + path.removeprefix(home) if path.startswith(home + "/") else path
    )
