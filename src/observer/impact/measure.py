"""Records what each session shows of the fixes and guards, and its counts. Both outlive the events.

Sessions are read and judged outside any transaction, so the write lock is held only to store the result.
"""

import time
from collections import Counter, defaultdict
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from observer.config import settings
from observer.config.phrases import Phrases
from observer.core import shell, words
from observer.core.model import LIVE, Activity, Event, Fix, Guard, Kind, Lesson, Status, digest
from observer.impact.backtest import Replay
from observer.lessons import confidence, guard_rules
from observer.lessons.changes import Ledger, one_decision
from observer.lessons.render.snapshot import failure_signature
from observer.lessons.succession import earlier_selves
from observer.recall.selection import is_same_failure
from observer.sources import ingest
from observer.store.events import Session
from observer.store.lessons import Filter
from observer.store.store import Store

if TYPE_CHECKING:
    from observer.recall.guards import Rules

TRIED_FROM = "guards_tried_from"  # in meta, by lesson: the start of the oldest session that its guard judged
_SESSIONS_PER_COMMIT = 250
_ROWS_PER_COMMIT = 2000
_SEPARATORS = str.maketrans(dict.fromkeys(";&|()/'\"`", " "))


def measure(store: Store) -> None:
    """Judge new and grown sessions by all fixes and guards, and the others by new fixes and guards."""
    fixes = [fix for fix in store.lessons.find(Filter(statuses=LIVE, kinds=[Kind.FIX])) if fix.fix]
    guarded = [lesson for lesson in store.lessons.several(store.activity.guarded_lessons()) if lesson.live]
    known = {key: store.meta.get(key, {}) for key in ("measured_fixes", "measured_guards", TRIED_FROM)}
    fix_digests = {fix.id: digest(fix.fix.failed, fix.fix.error, fix.fix.cure) for fix in fixes if fix.fix}
    guard_digests = {lesson.id: _rules_digest(lesson) for lesson in guarded}
    edited = [name for name, new in fix_digests.items() if known["measured_fixes"].get(name, new) != new]
    tried_from = {
        name: known[TRIED_FROM][name]
        for name, new in guard_digests.items()
        if name in known[TRIED_FROM] and known["measured_guards"].get(name, new) == new
    }
    new_fixes = [fix for fix in fixes if known["measured_fixes"].get(fix.id) != fix_digests[fix.id]]
    new_guards = [lesson for lesson in guarded if lesson.id not in tried_from]
    if edited or new_guards:
        with store.transaction():
            store.activity.clear(edited, "followed", "broken")
            store.activity.clear([lesson.id for lesson in new_guards], "met")
    earlier = earlier_selves(store) if new_guards else {}
    for lesson in new_guards:  # a guard that has only moved keeps the sessions whose events have aged out
        same = (old.id for old in earlier.get(lesson.id, ()) if rules_of(old.guard) == rules_of(lesson.guard))
        tried_from[lesson.id] = min([time.time(), *(known[TRIED_FROM].get(name, inf) for name in same)])

    used: dict[str, float] = {}
    if grown := store.sessions.unmeasured():
        _Judge(store, fixes, guarded, tried_from, used).run(grown, Corrections(store))
    if scopes := {lesson.project_id for lesson in new_fixes + new_guards}:
        done = {session.id for session in grown}
        sessions = (s for s in store.sessions.of_project(None) if scopes & {None, s.project_id})
        _Judge(store, new_fixes, new_guards, tried_from, used).run([s for s in sessions if s.id not in done])
    measured = {"measured_fixes": fix_digests, "measured_guards": guard_digests, TRIED_FROM: tried_from}
    if measured != known:
        with store.transaction():
            for key, value in measured.items():
                store.meta.set(key, value)
    _restart_decay(store, [fix.id for fix in fixes if used.get(fix.id, 0) > fix.idle_since], used)


def catch_up(store: Store) -> None:
    """Read the hook's log and measure, so that a report is right without the daemon."""
    ingest.read_own_log(store, settings.load(store.home))
    measure(store)


def began(session: Session) -> float:
    """Return when a session began: whatever its clock said, no later than we read it."""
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
            fits_any_program = is_same_failure("", error, [], terms)
            for program in by_program if fits_any_program else programs:
                if fits_any_program or is_same_failure(program, error, programs, terms):
                    found.update(by_program.get(program, ()))
        return [self._fixes[index] for index in sorted(found)]

    def best(self, event: Event) -> Lesson | None:
        return next(iter(self.matching(event)), None) or self._by_command.get(event.text)


class _Judge:
    """Tries sessions on fixes and guards. It updates `tried_from`, and in `used` when each fix last ran."""

    def __init__(
        self,
        store: Store,
        fixes: list[Lesson],
        guarded: list[Lesson],
        tried_from: dict[str, float],
        used: dict[str, float],
    ) -> None:
        self._store, self._replay, self._failures = store, Replay(store), KnownFailures(fixes)
        self._tried_from, self._used = tried_from, used
        self._cures: dict[tuple[str, ...], list[Lesson]] = {}
        for lesson in fixes:
            if lesson.fix and (cure := _cure(lesson.fix)):
                self._cures.setdefault(cure, []).append(lesson)
        self._curing_programs = {cure[0] for cure in self._cures}
        self._guards: defaultdict[str | None, dict[str, Rules]] = defaultdict(dict)  # by project and lesson
        for lesson in guarded:
            if lesson.guard:
                self._guards[lesson.project_id][lesson.id] = guard_rules.compiled(lesson.guard)

    def run(self, sessions: list[Session], corrections: Corrections | None = None) -> None:
        """Judge the sessions and store the result. With `corrections`, count their messages too."""
        store = self._store
        for start in range(0, len(sessions), _SESSIONS_PER_COMMIT):
            batch = sessions[start : start + _SESSIONS_PER_COMMIT]
            found = [row for session in batch for row in self._judge(session, corrections)]
            found += [Activity(f.lesson_id, f.event.session, "met", f.event.at) for f in self._replay.take()]
            for first in range(0, len(found), _ROWS_PER_COMMIT):
                with store.transaction():
                    store.activity.add_measured(found[first : first + _ROWS_PER_COMMIT])
            if corrections:
                with store.transaction():
                    for session in batch:
                        store.activity.save_counts(session)

    def _judge(self, session: Session, corrections: Corrections | None) -> list[Activity]:
        if (events := self._store.activity.events(session, "user", "command", "edit")) is None:
            return []  # the last counts stand
        calls = [event for event in events if event.kind != "user"]
        if corrections:
            session.messages, session.commands = len(events) - len(calls), len(calls)
            session.corrections = sum(event in corrections for event in events)
        scopes = (None, session.project_id)
        if guards := self._guards[None] | self._guards[session.project_id]:
            has_transcript = self._replay.has_transcript(session.key)
            for name, (_, commands, paths, _) in guards.items():
                if has_transcript or commands or paths:
                    self._tried_from[name] = min(self._tried_from[name], began(session))
            self._replay.add(list(filter(_took_place, calls)), session.project_id, guards)
        found = []
        for call in calls:
            for what, fixes in (("broken", self._failures.matching(call)), ("followed", self._cured(call))):
                found += [Activity(f.id, session.key, what, call.at) for f in fixes if f.project_id in scopes]
        for row in found:
            if row.what == "followed":
                self._used[row.lesson_id] = max(self._used.get(row.lesson_id, 0), min(row.at, time.time()))
        return found

    def _cured(self, call: Event) -> list[Lesson]:
        """Return the fixes whose cure this call ran with success."""
        if call.kind != "command" or call.outcome != "passed" or not self._cures:
            return []
        if self._curing_programs.isdisjoint(call.text.translate(_SEPARATORS).split()):
            return []  # parsing the line would take far longer
        return [fix for command in shell.commands(call.text) for fix in self._cures.get(tuple(command), ())]


def rules_of(guard: Guard | None) -> set[tuple[str, str]]:
    """Return a guard's rules, each with its kind. Its mode and what its lesson asks for are left out."""
    kinds = ("commands", "without", "paths", "adds", "in_paths", "except_paths")
    return {(kind, rule) for kind in kinds for rule in getattr(guard, kind)} if guard else set()


def _rules_digest(lesson: Lesson) -> int:
    """Hash a guard without its mode, which has no bearing on the calls that meet it."""
    return digest(lesson.guard and replace(lesson.guard, block=False, once=False))


def _took_place(call: Event) -> bool:
    """A command that failed did run, but an edit that failed changed nothing."""
    return call.outcome != "denied" and not (call.kind == "edit" and call.failed)


def _cure(fix: Fix) -> tuple[str, ...]:
    """Return the words of the cure's first command that the failed line did not have."""
    failed = shell.commands(fix.failed)
    return next((tuple(w) for w in shell.commands(fix.cure) if w not in failed and w[0] != "cd"), ())


def _restart_decay(store: Store, fix_ids: list[str], used: dict[str, float]) -> None:
    def restart(lesson_id: str) -> None:
        if (fix := store.lessons.get(lesson_id)) and used[fix.id] > fix.idle_since:
            confidence.restart(fix, used[fix.id])
            Ledger(store, "daemon").record(fix, "used", "its fix was used, so its decay starts anew")

    if fix_ids:
        with one_decision(store):
            store.database.in_turns(fix_ids, restart)
