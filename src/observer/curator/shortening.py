"""Shortens text for a window. "…" marks each cut."""

import re
from itertools import groupby

_LOG_HEAD, _LOG_TAIL = 300, 200
_PARAGRAPH_WORDS = 15
_LIST_ITEM = re.compile(r"\s*(?:[-*•>]|\d{1,2}[.)]) ")
_PLAIN_WORD = re.compile(r"""[("'“]?[^\W\d_]+(?:['’，。、-][^\W\d_]+)*[)"'”.,:;!?。！？]*""")


def ends(text: str, head: int, tail: int = 0) -> str:
    if len(text) <= head + tail + 3:
        return text
    return f"{text[:head].rstrip()} … {text[len(text) - tail :].lstrip()}".strip()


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
