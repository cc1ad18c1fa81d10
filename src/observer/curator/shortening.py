"""Shortens text for a window. "…" marks each cut."""

import re
from collections.abc import Sequence
from itertools import groupby

Span = tuple[int, int]
_CHOICE_CHARS, _ITEM_CHARS, _MAX_ITEMS = 80, 160, 3
_LABEL = re.compile(r"(?<![\w./-])([1-9A-F])(?![\w/-]|\.\d)", re.ASCII)
_LABELLED_ITEM = re.compile(r"(?m)^[-*#| ]{0,8}(?:[^\W\d]{2,12} )?\(?([1-9A-F])(?:[.):*]| [-–—|(])")
_LOG_HEAD, _LOG_TAIL = 300, 200
_PARAGRAPH_WORDS = 15
_LIST_ITEM = re.compile(r"\s*(?:[-*•>]|\d{1,2}[.)]) ")
_PLAIN_WORD = re.compile(r"""[("'“]?[^\W\d_]+(?:['’，。、-][^\W\d_]+)*[)"'”.,:;!?。！？]*""")


def ends(text: str, head: int, tail: int = 0, keep: Sequence[Span] = ()) -> str:
    """The start and the end of a text, and the spans to `keep` between them."""
    if len(text) <= head + tail + 3:
        return text
    spans = [(0, head)]
    for start, end in sorted([*keep, (len(text) - tail, len(text))]):
        if start <= spans[-1][1] + 3:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return " … ".join(text[start:end].strip() for start, end in spans).strip()


def items_named(text: str, reply: str) -> list[Span]:
    """Where `text` lists the options that a reply such as "2" or "go with B" names."""
    labels = set(_LABEL.findall(reply[:_CHOICE_CHARS]))
    # Of several lists, the last is the one that was answered.
    starts = {item[1]: item.start() for item in _LABELLED_ITEM.finditer(text) if item[1] in labels}
    return [(start, start + _ITEM_CHARS) for start in list(starts.values())[:_MAX_ITEMS]]


def without_logs(message: str) -> str:
    """A typed message with each long run of log lines or code cut to its ends. Sentences all stay."""
    if len(message) <= _LOG_HEAD + _LOG_TAIL:
        return message
    runs = groupby(filter(str.strip, message.splitlines()), _is_prose)
    return "\n".join(
        "\n".join(lines) if is_prose else ends("\n".join(lines), _LOG_HEAD, _LOG_TAIL)
        for is_prose, lines in runs
    )


def _is_prose(line: str) -> bool:
    if _LIST_ITEM.match(line) or any("\u0e00" <= char <= "\ud7af" and char.isalpha() for char in line):
        return True  # Thai, Chinese and Japanese have no words to count
    tokens = line.split()
    plain = sum(bool(_PLAIN_WORD.fullmatch(token)) for token in tokens)
    # A log line starts with a timestamp, a path or an indent. So may a paragraph, but it has more words.
    starts_like_a_sentence = line[:4].lstrip()[:1].isalpha() or line[0] in "`\"'“(@#*"
    return plain >= _PARAGRAPH_WORDS or (starts_like_a_sentence and 2 * plain >= len(tokens))
