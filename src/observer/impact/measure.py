"""Records what sessions show of each lesson, and their counts. Both outlive the events.

Sessions are read and judged outside any transaction, so the write lock is held only to store the result.
"""

from __future__ import annotations

import time
from collections import Counter
from typing import TYPE_CHECKING

from observer.config.phrases import Phrases
from observer.core import shell, words
from observer.core.model import LIVE, Event, Kind, Lesson, Sighting, Status, digest
from observer.impact.backtest import Replay
from observer.lessons import confidence, guard_rules
from observer.lessons.changes import Ledger, one_decision
from observer.lessons.render.snapshot import failure_signature
from observer.recall.selection import is_same_failure
from observer.store.events import Session
from observer.store.lessons import Filter
from observer.store.sightings import GuardVersion, Outcomes
from observer.store.store import Store


# Finds the fixes for a failure without trying every fix on it.
class KnownFailures:
    def __init__(self, fixes: list[Lesson]) -> None:
        self._fixes = [fix for fix in fixes if fix.fix]
        self._by_error: dict[str, dict[str, list[int]]] = {}  # then by program
        self._unexplained: dict[str, Lesson] = {}
        for index, fix in enumerate(self._fixes):
            program, error = failure_signature(fix)
            if error:
                self._by_error.setdefault(error, {}).setdefault(program, []).append(index)
            elif fix.fix:
                self._unexplained.setdefault(fix.fix.failed, fix)
        uses = Counter(term for error in self._by_error for term in error.split())
        self._by_term: dict[str, list[str]] = {}
        for error in self._by_error:
            # Most of an error's terms have to recur, so one of its rarest fifth does.
            terms = sorted(error.split(), key=uses.__getitem__)
            for term in terms[: len(terms) // 5 + 1]:
                self._by_term.setdefault(term, []).append(error)

    def matching(self, event: Event) -> list[Lesson]:
        """The fixes that the hook would give for this failure, in the order in which they were given."""
        if not event.failed or not self._by_term:
            return []
        terms = set(words.stems(event.output))
        likely = {error for term in terms for error in self._by_term.get(term, ())}
        programs = [command[0] for command in shell.commands(event.text)] if likely else []
        found: set[int] = set()
        for error in likely:
            by_program = self._by_error[error]
            fits_any_program = is_same_failure("", error, [], terms)
            for program in by_program if fits_any_program else programs:
                if fits_any_program or is_same_failure(program, error, programs, terms):
                    found.update(by_program.get(program, ()))
        return [self._fixes[index] for index in sorted(found)]

    def best(self, failures: list[Event]) -> Lesson | None:
        """A fix for one of them. One that names no error is known by its command."""
        for event in failures:
            if fix := next(iter(self.matching(event)), None) or self._unexplained.get(event.text):
                return fix
        return None


if TYPE_CHECKING:
    from observer.recall.guards import Rules

_SESSIONS_PER_COMMIT = 250
_ROWS_PER_COMMIT = 2000


class Corrections:
    """A correction taught a rule or a correction, or opens with an objection. A dismissed one is none."""

    def __init__(self, store: Store) -> None:
        kept = [status for status in Status if status is not Status.DISMISSED]
        quoted = store.lessons.quoted_events
        self._taught = quoted(Filter(kinds=[Kind.RULE, Kind.CORRECTION], statuses=kept))
        self._dismissed = quoted(Filter(statuses=[Status.DISMISSED]))
        self._phrases = Phrases(store.home)

    def __contains__(self, event: Event) -> bool:
        return event.kind == "user" and (
            event.key in self._taught
            or (event.key not in self._dismissed and self._phrases.objects(event.text))
        )


class _Matchers:
    """Fixes and guards, indexed so that a session is tried only against those that could concern it."""

    def __init__(self, fixes: list[Lesson], versions: list[tuple[Lesson, GuardVersion]]) -> None:
        self.failures = KnownFailures(fixes)
        self.scopes = {fix.project_id for fix in fixes} | {lesson.project_id for lesson, _ in versions}
        self._cures: dict[tuple[str, ...], list[Lesson]] = {}
        for fix in fixes:
            if cure := _cure(fix):
                self._cures.setdefault(cure, []).append(fix)
        self._curing_programs = {cure[0] for cure in self._cures}
        self._guards: dict[str | None, list[tuple[int, Rules, float]]] = {}
        for lesson, version in versions:
            if version.guard:
                rules = guard_rules.compiled(version.guard, lesson)
                self._guards.setdefault(lesson.project_id, []).append((version.id, rules, version.until))

    def rules(self, session: Session) -> dict[int, Rules]:
        guards = self._guards.get(None, []) + self._guards.get(session.project_id, [])
        start = began(session)
        return {number: rules for number, rules, until in guards if start < until}

    def fix_sightings(self, session: Session, calls: list[Event]) -> list[Sighting]:
        found = []
        for event in calls:
            seen = [(fix, "broken") for fix in self.failures.matching(event)]
            if event.outcome == "passed" and event.kind == "command" and self._may_cure(event.text):
                cured = (self._cures.get(tuple(words), ()) for words in shell.commands(event.text))
                seen += [(fix, "followed") for fixes in cured for fix in fixes]
            found += [
                Sighting(fix.id, session.key, what, event.at)
                for fix, what in seen
                if fix.project_id in (None, session.project_id)
            ]
        return found

    def _may_cure(self, line: str) -> bool:
        return bool(self._cures) and not self._curing_programs.isdisjoint(line.translate(_SEPARATORS).split())


_SEPARATORS = str.maketrans(dict.fromkeys(";&|()/'\"`", " "))


def began(session: Session) -> float:
    """Whatever its clock said, a session began no later than we read it."""
    return min(session.started_at, session.grown_at or session.started_at)


def _took_place(call: Event) -> bool:
    """A command that failed did run, but an edit that failed changed nothing."""
    return call.outcome != "denied" and not (call.kind == "edit" and call.failed)


def _cure(lesson: Lesson) -> tuple[str, ...]:
    """The words of the first command in a fix that the failed line did not have."""
    assert lesson.fix
    failed = shell.commands(lesson.fix.failed)
    return next((tuple(w) for w in shell.commands(lesson.fix.cure) if w not in failed and w[0] != "cd"), ())


def measure(store: Store) -> None:
    """Judge new and grown sessions by all fixes and guards, and the others by new fixes and guards."""
    queries = Outcomes(store.database)
    fixes = [one for one in store.lessons.find(Filter(statuses=LIVE, kinds=[Kind.FIX])) if one.fix]
    signatures = {one.id: digest(one.fix.failed, one.fix.error, one.fix.cure) for one in fixes if one.fix}
    known = store.meta.get("measured_fixes", {})
    new_fixes = [one for one in fixes if known.get(one.id) != signatures[one.id]]
    by_lesson = queries.guard_versions()
    guarded = [lesson for lesson in store.lessons.several(by_lesson) if lesson.live]
    versions = [(lesson, one) for lesson in guarded for one in by_lesson[lesson.id] if one.guard]
    untried = [one for one in versions if one[1].seen_from is None]
    for fix in (one for one in new_fixes if one.id in known):  # its error or cure was edited
        with store.transaction():
            store.sightings.clear(fix.id, "followed")
            store.sightings.clear(fix.id, "broken")

    grown = store.sessions.unmeasured()
    run = _Measurement(store, {version.id: version for _, version in versions})
    if grown:
        run.judge(grown, _Matchers(fixes, versions), Corrections(store))
    if new_fixes or untried:
        matchers, done = _Matchers(new_fixes, untried), {session.id for session in grown}
        everywhere = None in matchers.scopes
        rest = [s for s in store.sessions.of_project(None) if everywhere or s.project_id in matchers.scopes]
        run.judge([session for session in rest if session.id not in done], matchers, None)
    if untried or signatures != known:
        with store.transaction():
            for _, version in untried:
                queries.mark_tried(version, run.seen_from.get(version.id, version.since))
            store.meta.set("measured_fixes", signatures)
    _restart_decay(store, [fix for fix in fixes if run.used.get(fix.id, 0) > fix.idle_since], run.used)


class _Measurement:
    def __init__(self, store: Store, versions: dict[int, GuardVersion]) -> None:
        self._store, self._versions = store, versions
        self._queries, self._replay = Outcomes(store.database), Replay(store)
        self.used: dict[str, float] = {}  # when each fix was last seen in use
        self.seen_from: dict[int, float] = {}

    def judge(self, sessions: list[Session], matchers: _Matchers, corrections: Corrections | None) -> None:
        """With `corrections`, the sessions are counted too."""
        for start in range(0, len(sessions), _SESSIONS_PER_COMMIT):
            batch = sessions[start : start + _SESSIONS_PER_COMMIT]
            found = [one for session in batch for one in self._judge_one(session, matchers, corrections)]
            for number, firings in self._replay.take().items():
                version = self._versions[number]
                found += [Sighting(version.lesson_id, f.session, version.sighting, f.at) for f in firings]
            for first in range(0, len(found), _ROWS_PER_COMMIT):
                with self._store.transaction():
                    self._queries.add_sightings(found[first : first + _ROWS_PER_COMMIT])
            if corrections:
                with self._store.transaction():
                    for session in batch:
                        self._queries.save_counts(session)

    def _judge_one(
        self, session: Session, matchers: _Matchers, corrections: Corrections | None
    ) -> list[Sighting]:
        if (events := self._queries.events(session, "user", "command", "edit")) is None:
            return []  # the last counts stand
        calls = [event for event in events if event.kind != "user"]
        if corrections:
            session.messages, session.commands = len(events) - len(calls), len(calls)
            session.corrections = sum(event in corrections for event in events)
        if rules := matchers.rules(session):
            start, is_whole = began(session), self._replay.has_transcript(session.key)
            for number, (_, commands, paths, _) in rules.items():
                if is_whole or commands or paths:
                    self.seen_from[number] = min(self.seen_from.get(number, start), start)
            self._replay.add(list(filter(_took_place, calls)), session.project_id, rules)
        found = matchers.fix_sightings(session, calls)
        for one in (one for one in found if one.what == "followed"):
            self.used[one.lesson_id] = max(self.used.get(one.lesson_id, 0), min(one.at, time.time()))
        return found


def _restart_decay(store: Store, fixes: list[Lesson], used: dict[str, float]) -> None:
    def restart(lesson_id: str) -> None:
        if (fix := store.lessons.get(lesson_id)) and used[fix.id] > fix.idle_since:
            confidence.restart(fix, used[fix.id])
            Ledger(store, "daemon").record(fix, "used", "its fix was used, so its decay starts anew")

    if fixes:
        with one_decision(store):
            store.database.in_turns([fix.id for fix in fixes], restart)
