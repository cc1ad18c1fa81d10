"""What the hook knows: the active lessons, in a file that loads in a millisecond.

It is rendered from the database and never migrated. A new layout takes a new file name, and the next command
or the daemon writes it.
"""

from __future__ import annotations

import marshal
import os

from observer.core.project import Place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILE = "recall/snapshot-1"
GLOBAL = ""


class ActiveLesson:
    """An active lesson as the hook sees it."""

    __slots__ = (
        "body",
        "error",
        "files",
        "guard",
        "id",
        "in_block",
        "kind",
        "pinned",
        "program",
        "rank",
        "recurs",
        "terms",
    )

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self.id: str
        self.kind: str
        self.body: str
        self.rank: tuple[float, float]  # confidence, then when it was queued
        self.pinned: bool
        self.recurs: bool  # a fix whose failure was seen in more than one session
        self.terms: str  # search words
        self.program: str  # of a fix's failed command
        self.error: str  # the terms of its error
        self.files: dict[str, str] | None
        self.guard: tuple[list[str], str, bool] | None  # words, glob, and whether it blocks
        self.in_block: str  # how an exported block words it, if not as `body` does
        self.id, self.kind, self.body, self.rank, self.pinned, self.recurs = fields[:6]
        self.terms, self.program, self.error, self.files, self.guard, self.in_block = fields[6:]


def config_stamp(home: str) -> int:
    path = os.path.join(home, "config.toml")
    return os.stat(path).st_mtime_ns if os.path.exists(path) else 0


def _edited(home: str, content: dict[str, Any]) -> dict[str, Any]:
    """The kill switch must work the moment it is saved, also with no daemon to write a new snapshot."""
    import tomllib

    try:
        with open(os.path.join(home, "config.toml"), encoding="utf-8-sig") as file:
            return {**content["default_recall"], **tomllib.loads(file.read()).get("recall", {})}
    except (OSError, ValueError):
        return {**content["recall"]}


class Snapshot:
    def __init__(self, home: str) -> None:
        with open(os.path.join(home, FILE), "rb") as file:
            content = marshal.loads(file.read())
        recall = (
            content["recall"] if content["config_stamp"] == config_stamp(home) else _edited(home, content)
        )
        inject = os.environ.get(
            "OBSERVER_RECALL_INJECT_ACTIVATED_INSTINCTS", recall["inject_activated_instincts"]
        )
        self.inject = str(inject).lower() not in ("false", "0")
        self.session_limit = int(os.environ.get("OBSERVER_RECALL_SESSION_LIMIT", recall["session_limit"]))
        self.failure: str = content["failure"]
        self.in_review: dict[str, int] = content["in_review"]
        self._keys: dict[str, str] = content["keys"]
        self._enabled: dict[str, bool | None] = content["enabled"]  # GLOBAL: for unknown projects
        self._pools: dict[tuple[str, bool], bytes] = content["pools"]  # by project, and whether guarded

    def project_at(self, place: Place) -> str:
        # Outside git nothing marks a project's top, and the agent's folder follows its `cd`.
        keys = place.keys() if place.in_git else place.keys() + place.outer_keys()
        return next((self._keys[key] for key in keys if key in self._keys), GLOBAL)

    def enabled(self, project: str) -> bool | None:
        return self._enabled[project]

    def lessons(self, project: str, *, guarded_only: bool = False) -> list[ActiveLesson]:
        """This project's and the global ones, best first."""
        wanted = [(scope, guarded) for scope in {project, GLOBAL} for guarded in {True, guarded_only}]
        lessons = [
            ActiveLesson(fields)
            for key in wanted
            if key in self._pools
            for fields in marshal.loads(self._pools[key])
        ]
        lessons.sort(key=lambda lesson: lesson.rank, reverse=True)
        if guarded_only:
            return lessons
        # A promoted lesson is active twice, and is told once.
        distinct: dict[str, ActiveLesson] = {}
        for lesson in lessons:
            distinct.setdefault(lesson.body, lesson).pinned |= lesson.pinned
        return list(distinct.values())
