"""Shortens text for a window. "…" marks each cut."""

import re
from itertools import groupby

_LOG_HEAD, _LOG_TAIL = 300, 200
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
    if _LIST_ITEM.match(line):
        return True
    tokens = line.split()
    if not (tokens[0][0].isalpha() or tokens[0][0] in "`\"'“("):  # a timestamp, a path, a brace
        return False
    has_unspaced_script = any("\u0e00" <= char <= "\ud7af" and char.isalpha() for char in line)
    return has_unspaced_script or 2 * sum(bool(_PLAIN_WORD.fullmatch(one)) for one in tokens) >= len(tokens)
