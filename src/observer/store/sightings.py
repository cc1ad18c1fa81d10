"""The sessions in which a lesson was shown, followed or broken."""

import math
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from observer.core.model import Event, EventKind, Guard, Sighting
from observer.store.database import IN_LIST, Table, listed
from observer.store.events import Session


class Sightings(Table):
    def add(self, sightings: Iterable[Sighting]) -> None:
        self._db.run_many(
            "INSERT INTO sightings SELECT id, ?, ?, ? FROM lessons WHERE id = ? "
            "ON CONFLICT DO UPDATE SET at = max(at, excluded.at)",
            [(one.session, one.what, one.at, one.lesson_id) for one in sightings],
        )

    def of(self, lesson_id: str, what: str) -> dict[str, float]:
        """Each session, with the last time that it happened there."""
        return dict(
            self._db.rows(
                "SELECT session, at FROM sightings WHERE lesson_id = ? AND what = ?", lesson_id, what
            )
        )

    def clear(self, lesson_id: str, what: str) -> None:
        self._db.run("DELETE FROM sightings WHERE lesson_id = ? AND what = ?", lesson_id, what)


# Queries for backtests, proofs and the report.
class GuardVersion(Struct):
    """The guard that a lesson had in some period, or None while it had none."""

    id: int
    lesson_id: str
    since: float
    until: float  # infinite for the present one
    guard: Guard | None
    seen_from: float | None  # the start of the oldest session that it was tried on; None until then

    @property
    def sighting(self) -> str:
        """The name of the sightings of calls that met it."""
        return f"met:{self.id}"


class Outcomes(Table):
    def transcripts(self) -> dict[str, list[str]]:
        """The files that each session was read from."""
        found: dict[str, list[str]] = {}
        for session, path in self._db.rows(
            "SELECT session.value, files.path FROM files, json_each(files.sessions) AS session "
            "WHERE agent != 'observations'"
        ):
            found.setdefault(session, []).append(path)
        return found

    def events(self, session: Session, *kinds: EventKind) -> list[Event] | None:
        """A session's events of these kinds, oldest first. None if all its events have aged out."""
        rows = self._db.rows(
            "SELECT key, ?, kind, at, text, tool, outcome, output FROM events "
            f"WHERE session_id = ? AND kind {IN_LIST} ORDER BY at, id",
            *(session.key, session.id, listed(kinds)),
        )
        if rows or self._db.value("SELECT 1 FROM events WHERE session_id = ? LIMIT 1", session.id):
            return [Event(*row) for row in rows]
        return None

    def add_sightings(self, sightings: list[Sighting]) -> None:
        """None is added for a lesson or a session that was forgotten meanwhile."""
        self._db.run_many(
            "INSERT INTO sightings SELECT lessons.id, key, ?, ? FROM lessons, sessions "
            "WHERE lessons.id = ? AND key = ? ON CONFLICT DO UPDATE SET at = max(at, excluded.at)",
            [(one.what, one.at, one.lesson_id, one.session) for one in sightings],
        )

    def with_waiting_messages(self, stages: Iterable[int]) -> list[str]:
        return self._db.column(
            "SELECT key FROM sessions WHERE id IN "
            f"(SELECT session_id FROM tallies WHERE count AND kind = 'user' AND progress {IN_LIST})",
            listed(stages),
        )

    def guard_versions(self) -> dict[str, list[GuardVersion]]:
        """By lesson, oldest first."""
        found: dict[str, list[GuardVersion]] = {}
        for number, lesson_id, since, until, guard, seen_from in self._db.rows(
            "SELECT id, lesson_id, since, lead(since, 1, ?) OVER (PARTITION BY lesson_id ORDER BY id), "
            "guard, seen_from FROM guard_versions ORDER BY id",
            math.inf,
        ):
            rules = msgspec.json.decode(guard, type=Guard) if guard else None
            version = GuardVersion(number, lesson_id, since, until, rules, seen_from)
            found.setdefault(lesson_id, []).append(version)
        return found

    def mark_tried(self, version: GuardVersion, seen_from: float) -> None:
        self._db.run("UPDATE guard_versions SET seen_from = ? WHERE id = ?", seen_from, version.id)

    def save_counts(self, session: Session) -> None:
        """A session that grew while it was being measured stays unmeasured."""
        self._db.run(
            "UPDATE sessions SET measured = grown_at = ?, messages = ?, commands = ?, corrections = ? "
            "WHERE id = ?",
            *(session.grown_at, session.messages, session.commands, session.corrections, session.id),
        )

    def status_changes(self, lesson_ids: Iterable[str]) -> list[tuple[str, float, str]]:
        """Lesson, time and status for each line of these lessons' histories, oldest first."""
        return self._db.rows(
            f"SELECT lesson_id, at, status FROM history WHERE lesson_id {IN_LIST} ORDER BY id",
            listed(lesson_ids),
        )

    def teachings(self, lesson_ids: Iterable[str]) -> list[tuple[str, str, float]]:
        """Lesson, session and time of each message that taught one of these lessons, oldest first."""
        return self._db.rows(
            "SELECT lesson_id, session, at FROM evidence "
            f"WHERE lesson_id {IN_LIST} AND role = 'user' AND session != '' ORDER BY at",
            listed(lesson_ids),
        )

    def guard_sightings(self) -> list[tuple[str, str, str]]:
        """Lesson, session and what came of it, wherever the hook met a guard."""
        return self._db.rows(
            "SELECT lesson_id, session, what FROM sightings WHERE what IN ('warned', 'blocked', 'insisted') "
            "AND lesson_id IN (SELECT id FROM lessons)"
        )

    def sightings(self, lesson_id: str) -> dict[str, dict[str, float]]:
        """For each thing that was seen of a lesson: the sessions, each with the last time."""
        found: dict[str, dict[str, float]] = {}
        for what, session, at in self._db.rows(
            "SELECT what, session, at FROM sightings WHERE lesson_id = ?", lesson_id
        ):
            found.setdefault(what, {})[session] = at
        return found
