"""The forms of a card, for the terminal and the page: their fields, and what the typed values mean."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from observer.core.errors import UsageError
from observer.core.model import EDITABLE, Guard, Kind, Lesson
from observer.core.text import visible
from observer.lessons import guards
from observer.lessons.changes import Options
from observer.lessons.views import LessonDetail


class Field(NamedTuple):
    name: str
    label: str
    value: str = ""  # a list has one item a line
    hint: str = ""


class GuardMode(NamedTuple):
    label: str
    key: str
    block: bool = False
    once: bool = False


GUARD_MODES = {  # the first is offered first
    "once": GuardMode("Refuse once", "o", once=True),
    "block": GuardMode("Block", "b", block=True),
    "warn": GuardMode("Warn", "w"),
}
REASON = Field("reason", "Why", hint="A model curator learns from this.")
SAME_AS = Field("q", "Same as", hint="The closest lessons. Type words or an id to find another.")
_SCOPE = (
    Field("when_paths", "Path scope", hint="Files that it is about, such as src/api/**"),
    Field("when_commands", "Command scope", hint="Commands that it is about, such as git push"),
)
_RULES = {  # by the attribute of `Guard`; named as the flags of `observer guard` are
    "commands": Field("command", "Command", hint="Its leading words, such as npm install"),
    "without": Field("without", "Without", hint="A word that excuses it, such as --dry-run"),
    "paths": Field("path", "Path", hint="Files not to edit, such as src/generated/**"),
    "adds": Field("adds", "Adds", hint=r"Text not to add, as a regex: console\.log"),
    "in_paths": Field("in", "In", hint="Look for that text only here, such as *.ts"),
    "except_paths": Field("except", "Except", hint="But not here, such as scripts/**"),
}
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|r)")


def edit_fields(shown: LessonDetail) -> list[Field]:
    notes = (
        Field(one.name, one.label, shown.fields[one.name], one.editable)
        for one in EDITABLE
        if one.name != "question" or shown.kind is Kind.ANSWER or shown.fields[one.name]
    )
    scope = (one._replace(value="\n".join(getattr(shown, one.name))) for one in _SCOPE)
    return [Field("text", "Lesson", shown.draft_text), *notes, *scope]


def guard_fields(lesson: Lesson | LessonDetail) -> list[Field]:
    known = lesson.guard or lesson.suggested_guard or Guard()
    return [field._replace(value="\n".join(getattr(known, name))) for name, field in _RULES.items()]


def edits(shown: LessonDetail, typed: Mapping[str, str]) -> Options:
    """The options that make these changes. A field that is as it was shown is left alone."""
    old = {field.name: field.value for field in edit_fields(shown)}
    new = {name: _unescaped(value, old.get(name, "")) for name, value in typed.items()}
    changed = {name: value for name, value in new.items() if value != old.get(name, "")}
    paths, commands = (changed[one.name].split("\n") if one.name in changed else None for one in _SCOPE)
    fields = {one.name: changed[one.name] for one in EDITABLE if one.name in changed}
    return Options(text=changed.get("text"), fields=fields, when_paths=paths, when_commands=commands)


def guard(lesson: Lesson, typed: Mapping[str, str], mode: str = "once") -> Guard:
    """The guard that stands in the fields, and nothing of an earlier one."""
    rules = {
        name: tuple(_unescaped(typed.get(field.name, ""), field.value).splitlines())
        for name, field in zip(_RULES, guard_fields(lesson), strict=True)
    }
    if not any(rule.strip() for lines in rules.values() for rule in lines):
        raise UsageError("Say what to guard: a command, a path, or text that an edit adds.")
    how = GUARD_MODES[mode]
    return guards.checked(Guard("", "", how.block, how.once, **rules), lesson)


def _unescaped(typed: str, old: str) -> str:
    """A form shows hidden characters as escapes. Those stand for the characters, not for their spelling."""
    if typed == visible(old):
        return old
    hidden = {visible(character): character for character in set(old)}
    return _ESCAPE.sub(lambda match: hidden.get(match[0], match[0]), typed)
