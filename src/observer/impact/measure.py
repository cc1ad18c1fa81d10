"""Stores which fixes and guards each session matches, and its counts. Both outlive the session's events.

Sessions are read and checked outside any transaction, so the write lock is held only to store the result.
"""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from math import inf

from msgspec.structs import replace

from observer.config import settings
from observer.config.phrases import Phrases
from observer.core import shell, words
from observer.core.model import LIVE, Activity, Event, Fix, Guard, Kind, Lesson, Status, digest
from observer.impact.backtest import Replay, needs_transcript
from observer.lessons import confidence
from observer.lessons.changes import Ledger, update_each
from observer.lessons.render.snapshot import failure_signature
from observer.lessons.succession import earlier_selves
from observer.recall.selection import is_same_failure
from observer.sources import ingest
from observer.store.events import Session
from observer.store.lessons import Filter
from observer.store.store import Store

TRIED_FROM = "guards_tried_from"  # in meta, by lesson: the start of the oldest session checked by its guard
_DIGESTS = ("measured_fixes", "measured_guards")  # in meta, by lesson: what the sessions were checked by
_SESSIONS_PER_BATCH = 250
_SEPARATORS = str.maketrans(dict.fromkeys(";&|()/'\"`", " "))


def measure(store: Store) -> None:
    """Check new and grown sessions against all fixes and guards, and the others against the new ones."""
    fixes = [fix for fix in store.lessons.find(Filter(statuses=LIVE, kinds=[Kind.FIX])) if fix.fix]
    guarded = [lesson for lesson in store.lessons.several(store.activity.guarded_lessons()) if lesson.live]
    stored = {key: store.meta.get(key, {}) for key in (*_DIGESTS, TRIED_FROM)}
    old_fixes, old_guards, old_tried_from = stored.values()
    fix_digests = {fix.id: digest(fix.fix.failed, fix.fix.error, fix.fix.cure) for fix in fixes if fix.fix}
    guard_digests = {lesson.id: _rules_digest(lesson) for lesson in guarded}
    tried_from = {
        name: old_tried_from[name]
        for name, new in guard_digests.items()
        if name in old_tried_from and old_guards.get(name, new) == new
    }
    new_fixes = [fix for fix in fixes if old_fixes.get(fix.id) != fix_digests[fix.id]]
    new_guards = [lesson for lesson in guarded if lesson.id not in tried_from]
    if new_fixes or new_guards:
        with store.transaction():
            store.activity.clear([fix.id for fix in new_fixes if fix.id in old_fixes], "followed", "broken")
            store.activity.clear([lesson.id for lesson in new_guards], "met")
    earlier = earlier_selves(store) if new_guards else {}
    for lesson in new_guards:  # a guard that has only moved keeps the sessions whose events have expired
        same = (old.id for old in earlier.get(lesson.id, ()) if rules_of(old.guard) == rules_of(lesson.guard))
        tried_from[lesson.id] = min([time.time(), *(old_tried_from.get(name, inf) for name in same)])

    if grown := store.sessions.unmeasured():
        _Checker(store, fixes, guarded, Corrections(store)).run(grown, tried_from)
    if scopes := {lesson.project_id for lesson in new_fixes + new_guards}:
        done = {session.id for session in grown}
        sessions = (s for s in store.sessions.of_project(None) if scopes & {None, s.project_id})
        _Checker(store, new_fixes, new_guards).run([s for s in sessions if s.id not in done], tried_from)
    measured = dict(zip(stored, (fix_digests, guard_digests, tried_from), strict=True))
    if measured != stored:
        with store.transaction():
            for key, value in measured.items():
                store.meta.set(key, value)


def catch_up(store: Store) -> None:
    """Read the hook's log and measure, so that a report is right without the daemon."""
    ingest.read_own_log(store, settings.load(store.home))
    measure(store)


def began(session: Session) -> float:
    """Return when a session began: no later than when it was read, since its clock may be wrong."""
    return min(session.started_at, session.grown_at or session.started_at)


class Corrections:
    """The typed messages that taught a rule or a correction, or that object and were not dismissed."""

    def __init__(self, store: Store) -> None:
        kept = [status for status in Status if status is not Status.DISMISSED]
        self._taught = store.lessons.quoted_events(Filter(kinds=[Kind.RULE, Kind.CORRECTION], statuses=kept))
        self._dismissed = store.lessons.quoted_events(Filter(statuses=[Status.DISMISSED]))
        self._phrases = Phrases(store.home)

    def __contains__(self, event: Event) -> bool:
        return event.kind == "user" and (
            event.key in self._taught
            or (event.key not in self._dismissed and self._phrases.objects(event.text))
        )


class KnownFailures:
    """An index that finds the fixes for a failure without trying every fix on it."""

    def __init__(self, fixes: list[Lesson]) -> None:
        self._fixes = fixes
        self._by_error: dict[str, dict[str, list[int]]] = {}  # then by program
        self._by_command: dict[str, Lesson] = {}  # those that name no error
        for index, lesson in enumerate(fixes):
            program, error = failure_signature(lesson)
            if error:
                self._by_error.setdefault(error, {}).setdefault(program, []).append(index)
            elif lesson.fix:
                self._by_command.setdefault(lesson.fix.failed, lesson)
        uses = Counter(term for error in self._by_error for term in error.split())
        self._by_term: dict[str, list[str]] = {}
        for error in self._by_error:
            # Most of an error's terms have to recur, so one of its rarest fifth does.
            terms = sorted(error.split(), key=uses.__getitem__)
            for term in terms[: len(terms) // 5 + 1]:
                self._by_term.setdefault(term, []).append(error)

    def matching(self, event: Event) -> list[Lesson]:
        """Return the fixes that the hook would give for this failure, in their original order."""
        if not event.failed or not self._by_term:
            return []
        terms = set(words.stems(event.output))
        likely = {error for term in terms for error in self._by_term.get(term, ())}
        programs = [command[0] for command in shell.commands(event.text)] if likely else []
        found: set[int] = set()
        for error in likely:
            by_program = self._by_error[error]
            for program in by_program if is_same_failure("", error, [], terms) else programs:
                if is_same_failure(program, error, programs, terms):
                    found.update(by_program.get(program, ()))
        return [self._fixes[index] for index in sorted(found)]

    def best(self, event: Event) -> Lesson | None:
        return next(iter(self.matching(event)), None) or self._by_command.get(event.text)


class _Checker:
    """Checks sessions against fixes and guards. With `corrections`, it counts their messages too."""

    def __init__(
        self, store: Store, fixes: list[Lesson], guarded: list[Lesson], corrections: Corrections | None = None
    ) -> None:
        self._store, self._guarded, self._corrections = store, guarded, corrections
        self._replay, self._failures = Replay(store, guarded), KnownFailures(fixes)
        self._cures: dict[tuple[str, ...], list[Lesson]] = {}
        for lesson in fixes:
            if lesson.fix and (cure := _cure(lesson.fix)):
                self._cures.setdefault(cure, []).append(lesson)
        self._curing_programs = {cure[0] for cure in self._cures}
        self._used: dict[str, float] = {}  # by fix: when it last ran, if that was after its decay began
        # The oldest session's start, by project (None for all) and whether a transcript is needed.
        self._oldest: dict[tuple[str | None, bool], float] = {}

    def run(self, sessions: list[Session], tried_from: dict[str, float]) -> None:
        """Store what the sessions match, and move each guard's `tried_from` back to the oldest of them."""
        store = self._store
        for start in range(0, len(sessions), _SESSIONS_PER_BATCH):
            batch = sessions[start : start + _SESSIONS_PER_BATCH]
            found = [row for session in batch for row in self._check(session)]
            found += [Activity(f.lesson_id, f.event.session, "met", f.event.at) for f in self._replay.take()]
            store.database.in_turns(found, store.activity.add_measured)
            store.database.in_turns(batch if self._corrections else (), store.activity.save_counts)
        for lesson in self._guarded:
            key = lesson.project_id, needs_transcript(lesson.guard or Guard())
            tried_from[lesson.id] = min(tried_from[lesson.id], self._oldest.get(key, inf))
        update_each(store, "daemon", list(self._used), self._restart_decay)

    def _check(self, session: Session) -> Iterator[Activity]:
        if (events := self._store.activity.events(session, "user", "command", "edit")) is None:
            return  # the last counts stay
        calls = [event for event in events if event.kind != "user"]
        if self._corrections:
            session.messages, session.commands = len(events) - len(calls), len(calls)
            session.corrections = sum(event in self._corrections for event in events)
        scopes = (None, session.project_id)
        if self._guarded:
            for key in product(scopes, {False, self._replay.has_transcript(session.key)}):
                self._oldest[key] = min(self._oldest.get(key, inf), began(session))
            self._replay.add(filter(_took_place, calls), session.project_id)
        for call in calls:
            for fix in self._failures.matching(call):
                if fix.project_id in scopes:
                    yield Activity(fix.id, session.key, "broken", call.at)
            for fix in self._cured(call):
                if fix.project_id in scopes:
                    yield Activity(fix.id, session.key, "followed", call.at)
                    if (at := min(call.at, time.time())) > self._used.get(fix.id, fix.idle_since):
                        self._used[fix.id] = at

    def _cured(self, call: Event) -> list[Lesson]:
        """Return the fixes whose remedy this call ran with success."""
        if call.kind != "command" or call.outcome != "passed" or not self._cures:
            return []
        if self._curing_programs.isdisjoint(call.text.translate(_SEPARATORS).split()):
            return []  # parsing the line would take far longer
        return [fix for command in shell.commands(call.text) for fix in self._cures.get(tuple(command), ())]

    def _restart_decay(self, ledger: Ledger, fix: Lesson) -> None:
        if self._used[fix.id] > fix.idle_since:
            confidence.restart(fix, self._used[fix.id])
            ledger.record(fix, "used", "its fix was used, so its decay starts anew")


def rules_of(guard: Guard | None) -> set[tuple[str, str]]:
    """Return a guard's rules, each with its kind. Its mode and its exceptions are left out."""
    kinds = ("commands", "without", "paths", "adds", "in_paths", "except_paths")
    return {(kind, rule) for kind in kinds for rule in getattr(guard, kind)} if guard else set()


def _rules_digest(lesson: Lesson) -> int:
    """Hash a guard without its mode, which does not change what it matches."""
    return digest(lesson.guard and replace(lesson.guard, block=False, once=False))


def _took_place(call: Event) -> bool:
    """A command that failed did run, but an edit that failed changed nothing."""
    return call.outcome != "denied" and not (call.kind == "edit" and call.failed)


def _cure(fix: Fix) -> tuple[str, ...]:
    """Return the words of the cure's first command that the failed line did not have."""
    failed = shell.commands(fix.failed)
    return next((tuple(w) for w in shell.commands(fix.cure) if w not in failed and w[0] != "cd"), ())
