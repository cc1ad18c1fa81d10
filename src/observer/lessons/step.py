"""What an action's function is given, and what it returns."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from observer.core.model import Guard, Lesson, Status
from observer.lessons.ledger import Ledger


class Options(Struct, kw_only=True):
    """What the user gave besides the lesson. Each action reads only its own."""

    reason: str = ""
    keep_both: bool = False
    harmful: bool = False
    text: str | None = None
    fields: dict[str, str] = {}  # new values of editable lesson fields
    sources: Sequence[str] = ()
    pinned: bool | None = None
    when_paths: Sequence[str] | None = None  # None leaves the scope as it is
    when_commands: Sequence[str] | None = None
    guard: Guard | None = None
    into: str = ""  # the lesson that stays after a merge
    supersede_all: bool = False  # also rivals that belong elsewhere: the global one, or a project's


class Done(NamedTuple):
    lesson: Lesson  # the one that changed, or the candidate that the action made
    detail: str = ""  # for the action's message
    note: str = ""  # a side effect that the user must know of
    arrival: str = ""  # when the agent will get it, and what it has pushed out of the start


class Step(Struct):
    """One action on one lesson, inside a transaction."""

    ledger: Ledger
    lesson: Lesson
    options: Options
    name: str  # for the lesson's history
    target: Status | None
    together: Sequence[Lesson] = ()  # all the lessons, for an action that takes them at once

    def finish(self, cause: str = "") -> Done:
        """Move the lesson to the action's target, and record that."""
        lesson = self.lesson
        if self.target:
            lesson.status = self.target
            if lesson.attention != "stale" or lesson.active:
                lesson.attention = ""
        self.ledger.record(lesson, self.name, cause)
        return Done(lesson, cause)
