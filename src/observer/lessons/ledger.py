"""Every change to a lesson goes through here, and so gets its history line, its undo and its files."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from observer.core.model import Change, Evidence, Kind, Lesson, Origin
from observer.lessons import stamps
from observer.lessons.render import documents, own_files
from observer.lessons.render.publish import publish
from observer.store.changes import Before
from observer.store.lessons import evidence_key
from observer.store.store import Store


class Ledger:
    """Saves lessons with their history lines. All that one ledger records is undone together."""

    def __init__(self, store: Store, actor: str) -> None:
        self.store, self.actor = store, actor
        self.now = time.time()
        self._batch = f"{store.lot or secrets.token_hex(8)}/{secrets.token_hex(4)}"
        self._recorded: set[str] = set()

    def new(
        self, project_id: str | None, kind: Kind, text: str, origin: Origin = "curated", **fields: Any
    ) -> Lesson:
        """A new lesson with a fresh id. It is not stored until `record` is called."""
        confidence = fields.pop("confidence", 0.8 if origin == "user" else 0.5)
        # It starts with a letter, so that no shell, YAML or spreadsheet takes it for a number.
        while self.store.lessons.get(lesson_id := secrets.choice("abcdf") + secrets.token_hex(4)[1:]):
            pass
        return Lesson(
            **{"id": lesson_id, "project_id": project_id, "kind": kind, "origin": origin, **fields},
            text=documents.checked(text),
            created_at=self.now,
            idle_since=self.now,
            confidence=confidence,
            starting_confidence=confidence,
            undecayed=confidence,
        )

    def record(
        self,
        lesson: Lesson,
        action: str,
        cause: str = "",
        *,
        undoable: bool = True,
        evidence: Sequence[Evidence] = (),
    ) -> None:
        """Save the lesson. `evidence` is added to it, and an undo takes that away again."""
        before = None
        if undoable and self.actor == "user" and lesson.id not in self._recorded:
            before = Before(
                self.store.lessons.get(lesson.id), added_evidence=list(map(evidence_key, evidence))
            )
            instinct = own_files.instinct_path(self.store, lesson)
            if own_files.is_foreign(self.store, instinct):
                before.instinct = instinct.read_text(errors="replace")
            self._recorded.add(lesson.id)
        stamps.update(self.store, lesson, action, self.actor, self.now)
        self.store.lessons.save(lesson)
        if evidence:
            self.store.lessons.add_evidence(lesson.id, list(evidence))
        change = Change(self.now, action, self.actor, cause, lesson.status, lesson.confidence)
        self.store.history.add(lesson.id, change, self._batch, before)


@contextmanager
def acting(store: Store, actor: str = "user") -> Iterator[Ledger]:
    """A transaction for changing lessons. Their files are rendered after the outermost one commits."""
    with one_decision(store), store.transaction():
        yield Ledger(store, actor)


@contextmanager
def one_decision(store: Store) -> Iterator[None]:
    """One decision, which may take several transactions. The files are rendered once, at its end."""
    is_outermost = not store.database.in_transaction
    if is_outermost:
        store.lot = secrets.token_hex(8)
        store.after_publishing.clear()  # those of an action that failed
    yield
    if is_outermost:
        publish(store)
        for change in store.after_publishing:
            change()
