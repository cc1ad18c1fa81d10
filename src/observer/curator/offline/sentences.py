"""The sentences of a message that its author wrote, without the code and logs that they pasted."""

import re
from typing import NamedTuple

from observer.core.text import one_line
from observer.sources.typed_text import PASTE_MARK

# More prose than this is a specification or a paste, where "always" describes the task at hand.
MAX_TEACHING_CHARS = 700
_FENCED = re.compile(r"(?s)```.*?(?:```|\Z)")
_PASTED = re.compile(
    r"(?m)^(?:>|\$ |[ ]{4}|\t|\||#+ |\d\d:\d\d|\w*(?:[Ee]rror|[Ww]arning|fatal|hint):"
    r"| *(?:\d+ *[+|→-]|\+|//|/\*|@@))[^\n]*"
)
_DOCUMENT = re.compile(r"(?m)^(?:#+ \S|</[\w-]+>)")  # a heading, or a closing tag on a line of its own
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)]) +")
_SENTENCE_END = re.compile(
    r"(?<!e\.g\.)(?<!i\.e\.)(?<!etc\.)(?<!\bvs\.)(?<!\.\.\.)(?<=[.!?])\s+|(?<=[。！？])"
)
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|`[^`]*`')


class Sentence(NamedTuple):
    text: str
    item: int  # the number of the line, if that is an item of a list; else 0


def sentences(message: str) -> list[Sentence]:
    # In a paragraph with several lines of a log, the lines that read like prose are the log's too.
    paragraphs = _FENCED.sub("", message).replace(PASTE_MARK, "…").split("\n\n")
    own = "\n".join(_PASTED.sub("", one) for one in paragraphs if len(_PASTED.findall(one)) < 3)
    found = []
    for number, line in enumerate(own.splitlines(), 1):
        bullet = _BULLET.match(line)
        parts = _SENTENCE_END.split(line[bullet.end() :] if bullet else line)
        found += [Sentence(one_line(part), number if bullet else 0) for part in parts if part.strip()]
    return found


def has_document(message: str) -> bool:
    return bool(_DOCUMENT.search(_FENCED.sub("", message)))


def is_long(parts: list[Sentence]) -> bool:
    return sum(len(part.text) for part in parts) > MAX_TEACHING_CHARS


def own_words(sentence: str) -> str:
    """With a neutral word for each quotation and code span: what stands in them is mentioned, not said."""
    return _QUOTED.sub("quotation", sentence)
