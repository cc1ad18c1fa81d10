"""The spellings that a lesson asks for, as in "Use `uv run pytest`". Its guard never stops those."""

import re
from typing import NamedTuple

from observer.core import shell
from observer.core.model import Lesson

_CODE = re.compile(r"`+([^`\n]+)`+|(?<!\w)\"([^\"\n]+)\"(?!\w)|(?<!\w)'([^'\n]+)'(?!\w)")
_CLAUSE_END = re.compile(
    r"(?i)[,;:.!?](?:\s|$)|[\n，；。—]|\s[-–]\s|\s\((?=\w)|\bbut\b"
    r"|(?=\b(?:instead of|rather than|and not|and never)\b)"
)
_FORBIDS = re.compile(
    r"(?i)\b(?:never|not|no|nor|\w+n['’]t|dont|cannot|avoid|stop|instead of|rather than|forbidden|banned)\b"
)
_CONDITIONAL = re.compile(r"(?i)\b(?:ask\w*|confirm\w*|approv\w+|permission|only (?:when|if|after|in))\b")
# Such a clause says what happens, as in "Pushing with `--force` loses work".
_DESCRIBES = re.compile(
    r"(?i)^\W*using\b|(?:^\W*\w+ing|\bfail\w*|\bbr(?:eak|oke)\w*|\bsuch) (?:with|as|via|through|under)\b"
    r"|\b(?:if|when|whenever|after|once|because) (?:you|we|it|I)\b"
)
_EXCEPTION = re.compile(r"(?i)\b(?:without|except (?:with|via|through)|outside(?: of)?)\s+")
_LEADS_IN = re.compile(
    r"(?i)\b(?:always|use|using|run|call|write|prefer|invoke|with|via|through|as|under)\s+(?:the\s+)?"
)
_PROSE_END = re.compile(r"(?i)\s+(?:for|to|when|in|on|and|or|so|because|if|instead|over|before|after|here)\b")
_VERSION = re.compile(r"(?<=[a-z])3[.\d]*\b")  # python3
_MARK = "\0"  # stands for a span of code


class Spelling(NamedTuple):
    text: str
    is_code: bool  # it stood in backticks or quotes
    unconditional: bool  # its clause holds nothing but the instruction


def spellings(lesson: Lesson) -> list[Spelling]:
    found = [Spelling(lesson.fix.cure, True, False)] if lesson.fix and lesson.fix.cure else []
    for text in (lesson.text, lesson.english):
        spans = iter([next(filter(None, match.groups())) for match in _CODE.finditer(text)])
        for clause in _CLAUSE_END.split(_CODE.sub(_MARK, text)):
            own_spans = [next(spans, "") for _ in range(clause.count(_MARK))]
            found += _in_clause(clause, own_spans)
            if not (_FORBIDS.search(clause) or _CONDITIONAL.search(clause)):
                found += [Spelling(span, True, False) for span in own_spans if _is_set_against(span, text)]
    return found


def _is_set_against(span: str, text: str) -> bool:
    """In any language: a command has a runner or a version here, and stands without it elsewhere."""
    layers = shell.wrapper_layers(span.split())
    has_runner = len(layers) > 1 and layers[0][1][0] in shell.RUNNERS
    bare = " ".join(layers[-1][1]) if has_runner else _VERSION.sub("", span)
    return bare != span and text.count(span) == 1 and bare in text.replace(span, "")


def _in_clause(clause: str, spans: list[str]) -> list[Spelling]:
    if _CONDITIONAL.search(clause):
        return []
    if forbids := _FORBIDS.search(clause):
        # "Use X not Y" asks for what comes before, and "never Y without X" for what comes after.
        exception = _EXCEPTION.search(clause, forbids.end())
        after = [_at(clause, exception.end(), spans)._replace(unconditional=False)] if exception else []
        return _in_clause(clause[: forbids.start()], spans) + after
    if _DESCRIBES.search(clause):
        return []
    found = [_at(clause, lead.end(), spans) for lead in _LEADS_IN.finditer(clause)]
    choices = re.finditer(f"(?<={_MARK} or )", clause) if found else ()
    return [one for one in found + [_at(clause, choice.end(), spans) for choice in choices] if one.text]


def _at(clause: str, start: int, spans: list[str]) -> Spelling:
    rest = clause[start:].strip()
    if rest.startswith(_MARK):
        is_all = rest == _MARK and len(clause.split()) <= 3 and bool(_LEADS_IN.match(clause.strip()))
        return Spelling(spans[clause.count(_MARK, 0, start)], True, is_all)
    return Spelling(_PROSE_END.split(rest.partition(_MARK)[0])[0].strip(), False, False)
