"""The sentences of a text, to tell whether a lesson stands word for word in an instruction file.

Whole sentences are compared, since "Use npm." also stands in "Never use npm."
"""

from observer.core.instruction_files import prose_lines

_MARKS = ("`", "**", "__", '"', "'", "‘", "’", "“", "”")
_BLOCK_STARTS = frozenset("-*+#>|0123456789")
_SENTENCE_ENDS = (". ", "! ", ": ", "。", "！")
_NEGATIONS = frozenset(["never", "not", "no", "dont", "donts", "avoid", "forbidden", "bad", "wrong"])
_WRAPPED_CHARS = 60  # a shorter line was not ended by wrapping


def sentences(markdown: str) -> list[str]:
    """Its sentences, without list markers, emphasis, line wrapping, letter case or final punctuation."""
    text = "\n".join(prose_lines(markdown)).replace("\t", " ").replace("\xa0", " ")
    for mark in _MARKS:
        text = text.replace(mark, "")
    if " -" in text:
        # Options keep their case: `git branch -d` and `-D` are different advice.
        first, *rest = text.split(" -")
        text = " -".join([first, *("^" + part if part[:1].isupper() else part for part in rest)])
    text = " ".join(_unwrapped(text)).lower()
    while "  " in text:
        text = text.replace("  ", " ")
    for word in _NEGATIONS if ": " in text else ():
        text = text.replace(f"{word}: ", f"{word} ")
    for end in _SENTENCE_ENDS:
        text = text.replace(end, "\n")
    return [sentence for part in text.split("\n") if (sentence := part.strip(" .!;*_"))]


def _unwrapped(text: str) -> list[str]:
    """The lines without their markers. Each that starts a block has a line break before it."""
    lines, line, is_forbidden = [], "", False
    for raw in text.split("\n"):
        was_short, line, start = len(line) < _WRAPPED_CHARS, raw.strip(), ""
        marker, _, rest = line.partition(" ") if line[:1] in _BLOCK_STARTS else ("", "", "")
        if marker in ("-", "*", "+") or (marker[:-1].isdecimal() and marker[-1] in ".)"):
            # Under "Don't:", the item "Use npm" says the opposite of the lesson "Use npm".
            is_negated = is_forbidden and _NEGATIONS.isdisjoint(rest.lower().split())
            start, line = "\nnot " if is_negated else "\n", rest
        elif marker.startswith(("#", "|")):
            start, line, is_forbidden = "\n", rest + "\n", _forbids(rest)
        elif marker == ">":
            line = rest
        elif not line or (was_short and line[0].isupper()):
            start, is_forbidden = "\n", _forbids(line) if line else is_forbidden
        lines.append(start + line)
    return lines


def _forbids(title: str) -> bool:
    """Whether a list under this title is of things not to do. "Do's and don'ts" is no such title."""
    words = title.lower().rstrip(":").split()
    return len(words) <= 4 and "and" not in words and not title.endswith(".") and bool(_NEGATIONS & {*words})
