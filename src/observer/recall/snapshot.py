"""What the hook knows: the active lessons, in a file that loads in a millisecond.

It is rendered from the database and never migrated: a hook that meets another VERSION stays silent until
the next command or the daemon has written it anew.
"""

from __future__ import annotations

import marshal
import os

from observer.project import Place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
GLOBAL = ""


class Card:
    """An active lesson as the hook sees it."""

    __slots__ = ("body", "error", "files", "guard", "id", "kind", "pinned", "program", "rank", "recurs", "terms")

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self.id: str
        self.kind: str
        self.body: str
        self.rank: tuple[float, float]  # confidence, then when it was queued
        self.pinned: bool
        self.recurs: bool  # a fix whose failure was seen in more than one session
        self.terms: str  # search words, each with a space on both sides
        self.program: str  # of a fix's failed command
        self.error: str  # the terms of its error
        self.files: dict[str, str] | None
        self.guard: tuple[list[str], str, bool] | None  # words, glob, and whether it blocks
        self.id, self.kind, self.body, self.rank, self.pinned, self.recurs = fields[:6]
        self.terms, self.program, self.error, self.files, self.guard = fields[6:]


class Snapshot:
    def __init__(self, data: bytes) -> None:
        content = marshal.loads(data)
        if content["version"] != VERSION:
            raise ValueError("a snapshot of another version")
        self.inject: bool = content["inject"]
        self.session_limit: int = content["session_limit"]
        self.failure: str = content["failure"]
        self.in_review: dict[str, int] = content["in_review"]
        self._keys: dict[str, str] = content["keys"]
        self._enabled: dict[str, bool | None] = content["enabled"]  # GLOBAL: for unknown projects
        self._pools: dict[tuple[str, bool], bytes] = content["pools"]  # by project, and whether guarded

    @classmethod
    def load(cls, home: str) -> Snapshot:
        with open(os.path.join(home, "recall", "snapshot"), "rb") as file:
            return cls(file.read())

    def project_at(self, place: Place) -> str:
        # Outside git nothing marks a project's top, and the agent's folder follows its `cd`.
        keys = place.keys() if place.in_git else place.keys() + place.outer_keys()
        return next((self._keys[key] for key in keys if key in self._keys), GLOBAL)

    def enabled(self, project: str) -> bool | None:
        return self._enabled[project]

    def cards(self, project: str, *, guarded_only: bool = False) -> list[Card]:
        """This project's and the global ones, best first."""
        wanted = [(scope, guarded) for scope in {project, GLOBAL} for guarded in {True, guarded_only}]
        cards = [Card(fields) for key in wanted if key in self._pools for fields in marshal.loads(self._pools[key])]
        return sorted(cards, key=lambda card: card.rank, reverse=True)
