"""The text of the marked block, and the hashes by which its lines are known. It stays light for `status`."""

import re
from pathlib import Path

from observer.agents.spec import BLOCK_END, BLOCK_START
from observer.core.errors import ObserverError
from observer.core.model import digest

# A formatter would rewrite a lesson's `*` and `_`, and the line would no longer be known as ours.
_OPENING = (
    "<!-- prettier-ignore-start -->",
    "## Lessons",
    "<!-- Each person's observer adds and removes their own lines here. Other lines stay. -->",
)
_CLOSING = "<!-- prettier-ignore-end -->"
_FRAME = re.compile(r"(?m)^(?:## Lessons|<!-- (?:prettier-ignore-\w+|.*\bobserver\b.*) -->)[ \t]*$")
_ITEM = re.compile(r"(?m)^[ \t]*\S.*(?:\n(?:[ \t]*\n)*[ \t]+\S.*)*")  # with the indented lines below it


def our_key(item: str) -> int:
    """Noted with a lesson when we add its line. It travels with sync, and outlives a forgetting."""
    return digest("block line", _first_line(item))


def their_key(item: str) -> int:
    """Noted with a lesson that was taken from a colleague's line."""
    return digest("colleague's block line", _first_line(item))


def lesson_in(item: str) -> str:
    """The words of a list item. Nothing for any other line."""
    return re.sub(r"\n {1,2}", "\n", item[2:]) if item.startswith(("- ", "* ", "+ ")) else ""


def items(text: str) -> list[str]:
    """What stands in a file's block, besides our heading and comments."""
    inside = text.partition(BLOCK_START)[2].partition(BLOCK_END)[0].replace("\r\n", "\n")
    return _ITEM.findall(_FRAME.sub("", inside))


def outside(text: str) -> str:
    before, _, rest = text.partition(BLOCK_START)
    return before + rest.partition(BLOCK_END)[2]


def check(path: Path, text: str) -> None:
    start, end = text.find(BLOCK_START), text.find(BLOCK_END)
    if start != end and not (text.count(BLOCK_START) == text.count(BLOCK_END) == 1 and start < end):
        raise ObserverError(
            f"{path} must have one {BLOCK_START} followed by one {BLOCK_END}. Mend or remove the markers."
        )
    if any(item.startswith(("<<<<<<< ", ">>>>>>> ")) for item in items(text)):
        raise ObserverError(f"The block in {path} has merge conflict markers. Keep the lines of both sides.")


def with_items(text: str, found: list[str]) -> str:
    """The file with this in its block, which is added at the end if there is none."""
    newline = "\r\n" if "\r\n" in text else "\n"
    # A paragraph straight after a list item would become part of it.
    listing = "\n".join(item if lesson_in(item) else f"\n{item}" for item in found).strip("\n")
    parts = filter(None, [BLOCK_START, *_OPENING, listing, _CLOSING, BLOCK_END])
    block = "\n\n".join(parts).replace("\n", newline)
    before, marker, rest = text.partition(BLOCK_START)
    if marker:
        return before + block + rest.partition(BLOCK_END)[2]
    gap = "" if not text.lstrip("\ufeff") else newline if text.endswith("\n") else newline * 2
    return text + gap + block + newline


def _first_line(item: str) -> str:
    return item.partition("\n")[0].strip()
