"""Text for people to read: counts, amounts, sentences, and invisible characters removed or shown."""

import re
from collections.abc import Iterable
from itertools import pairwise

# Invisible characters, which could carry words to an agent that no reviewer saw.
# Unicode's Default_Ignorable_Code_Point, with the control characters and the annotation marks.
_INVISIBLE = (
    "\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    "\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
# Arabic, Syriac and their neighbours, the scripts of India, Sinhala, Myanmar, Khmer and Mongolian.
_JOINING = "\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff\u1820-\u18af\ufb50-\ufdff\ufe70-\ufefc"
_EMOJI = "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
_FLAGS = (
    "".join(chr(0xE0000 + ord(letter)) for letter in f"{code}\x7f") for code in ("gbeng", "gbsct", "gbwls")
)
# The invisible characters that scripts and emoji need. One is kept in each place, too few to hide a message.
_NEEDED = (
    f"(?<=[{_JOINING}])[\u200c\u200d]",
    f"(?<=[{_EMOJI}])(?:\ufe0f?\u200d(?=[{_EMOJI}])|[\ufe0e\ufe0f])",
    "(?<=[0-9#*])\ufe0f(?=\u20e3)",
    "(?<=[\u1820-\u18af])[\u180b-\u180f]",
    f"(?<=\U0001f3f4)(?:{'|'.join(_FLAGS)})",
)
# Not compiled here: most commands import this module, and few meet text that is not plain.
_PATTERN = f"({'|'.join(_NEEDED)})|[{_INVISIBLE}]"
# Code, abbreviations and ellipses are matched first, so that a period in them ends no sentence.
_SENTENCE_END = r'(`+).+?\1|\b(?:e\.g|i\.e|etc|vs)\.|\.{3,}|(?P<end>[.!?][*_)"]*\s+|[。！？])'


def without_invisible(text: str) -> str:
    """Remove invisible characters, except the joiners and selectors that a script or an emoji needs."""
    return text if _is_plain(text) else re.sub(_PATTERN, lambda match: match[1] or "", text)


def visible(text: str) -> str:
    """Escape control and invisible characters, so that they cannot control a terminal or hide text."""
    text = text.replace("\r\n", "\n")
    if _is_plain(text):
        return text
    return re.sub(f"{_PATTERN}|([^ -~\n\t])", _escape, text)


def _escape(match: re.Match[str]) -> str:
    is_shown = match[1] or (match[2] and (match[2].isprintable() or match[2] in "\u00a0\u3000"))
    return match[0] if is_shown else ascii(match[0])[1:-1]


def _is_plain(text: str) -> bool:
    return text.isascii() and text.replace("\n", "").isprintable()


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def one_line(text: str) -> str:
    return " ".join(text.split())


def split_sentences(line: str) -> list[str]:
    ends = [match.end() for match in re.finditer(_SENTENCE_END, line) if match["end"]]
    parts = (line[start:end].strip() for start, end in pairwise([0, *ends, len(line)]))
    return [part for part in parts if part]


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"


def dollars(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.4f}"
