"""How often a guard would have fired in the past, so that the user can judge it before it is on."""

from __future__ import annotations

import os
import pickle
import select
import subprocess
import sys
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, field

from observer.config.settings import Home
from observer.core import shell
from observer.core.edits import Edit
from observer.core.errors import ObserverError, explain
from observer.core.model import Event, Guard, Lesson
from observer.core.project import WORKTREE_FOLDERS, locate
from observer.core.redact import excerpt
from observer.core.text import counted, one_line
from observer.lessons import guard_rules
from observer.recall import guards
from observer.sources import tailer
from observer.store.store import Store

if TYPE_CHECKING:
    from observer.recall.guards import Rules

EXAMPLES = 8
# A card tries the newest sessions only.
QUICK_SESSIONS, QUICK_BYTES = 200, 24 * 2**20
# It would nag if it fired in this share of sessions, or this often in each. Fewer firings show nothing.
NAGGING_SHARE, NAGGING_RATE, NAGGING_FIRINGS = 1 / 3, 1.0, 10
_SEARCHES_PER_PROCESS = 2000


class Firing(Struct):
    """A past call that a lesson's guard would have met."""

    lesson_id: str
    event: Event
    place: str = ""  # an edit's path in its checkout
    line: str = ""  # the first added line that met a text rule, redacted

    @property
    def text(self) -> str:
        return one_line(f"{self.place}: {self.line}" if self.line else self.place or self.event.text)


class FiringCount(Struct):
    sessions: int = 0
    firings: int = 0


class Backtest(Struct):
    firings: list[Firing] = []  # oldest first
    sessions: int = 0  # those that it was tried on
    before_taught: FiringCount = field(default_factory=FiringCount)
    after_taught: FiringCount = field(default_factory=FiringCount)
    older_sessions: int = 0  # not tried, to be quick
    transcripts: int | None = None  # for a text rule: the sessions whose transcripts still exist
    transcripts_gone: int = 0
    too_slow: bool = False

    @property
    def sessions_met(self) -> int:
        return len({firing.event.session for firing in self.firings})

    @property
    def per_session(self) -> float:
        return len(self.firings) / max(1, self.sessions)

    @property
    def nags(self) -> bool:
        often = self.sessions_met > self.sessions * NAGGING_SHARE or self.per_session > NAGGING_RATE
        return often and len(self.firings) >= NAGGING_FIRINGS

    @property
    def examples(self) -> list[Firing]:
        distinct = {firing.text: firing for firing in self.firings}
        return sorted(distinct.values(), key=lambda firing: -firing.event.at)[:EXAMPLES]

    @property
    def warning(self) -> str:
        if self.too_slow:
            return "Its pattern was too slow on a past edit. The hook lets such a call through: simplify it."
        return "That is so often that it would nag. Narrow it, or leave it off." if self.nags else ""

    @property
    def summary(self) -> list[str]:
        lines = [self._how_often()]
        if self.firings and self.after_taught.sessions and self.before_taught.sessions:
            before, after = (
                f"{side.firings:,} in {counted(side.sessions, 'session')}"
                for side in (self.before_taught, self.after_taught)
            )
            lines.append(f"Before the lesson was taught: {before}. Since: {after}.")
        if self.transcripts is not None and (self.transcripts or self.transcripts_gone):
            gone = f"; {self.transcripts_gone:,} more no longer exist" if self.transcripts_gone else ""
            lines.append(
                f"Edits are not stored, so this rests on {counted(self.transcripts, 'transcript')}{gone}."
            )
        return lines

    def _how_often(self) -> str:
        if not self.sessions:
            return "There is no past session to try it on."
        sessions = ("the last " if self.older_sessions else "") + counted(self.sessions, "session")
        if not self.firings:
            return f"It would have met no call in {sessions}."
        failed = sum(firing.event.failed for firing in self.firings)
        calls = counted(len(self.firings), "past call") + (f", of which {failed} failed" if failed else "")
        rate = f"{self.per_session:.2g}" if self.per_session < 10 else f"{self.per_session:.0f}"
        return f"It would have met {calls}, in {self.sessions_met} of {sessions} ({rate} a session)."


def run(store: Store, lesson: Lesson, guard: Guard, *, quick: bool = False) -> Backtest:
    replay, rules = Replay(store), {lesson.id: guard_rules.compiled(guard)}
    taught_at = min([lesson.created_at, *(at for _, _, at in store.activity.teachings([lesson.id]))])
    found = Backtest(transcripts=0 if guard.adds else None)
    sessions = store.sessions.of_project(lesson.project_id)
    for index, session in enumerate(sessions):
        if quick and (index >= QUICK_SESSIONS or replay.reread_bytes > QUICK_BYTES):
            found.older_sessions = len(sessions) - index
            break
        if (calls := store.activity.events(session, "command", "edit")) is None:
            continue
        if found.transcripts is not None:
            exists = replay.has_transcript(session.key)
            found.transcripts += exists
            found.transcripts_gone += not exists
            if not (exists or guard.commands or guard.paths):
                continue
        replay.add(calls, session.project_id, rules)
        found.sessions += 1
        # The session in which it was taught is on both sides.
        found.before_taught.sessions += session.started_at <= taught_at
        found.after_taught.sessions += session.last_at > taught_at
    found.firings = sorted(replay.take(), key=lambda firing: firing.event.at)
    found.before_taught.firings = sum(firing.event.at <= taught_at for firing in found.firings)
    found.after_taught.firings = len(found.firings) - found.before_taught.firings
    found.too_slow = bool(replay.too_slow)
    return found


class BacktestProcess:
    """A quick backtest that review does not wait for. In a thread, it would slow review down by the GIL."""

    def __init__(self, home: Home, lesson: Lesson, guard: Guard) -> None:
        self.subject = lesson.id, guard
        self.result: Backtest | None = None
        self.error = ""
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self.cancel = weakref.finalize(self, _kill, self._child)  # also called when the program exits
        assert self._child.stdin
        with self._child.stdin as request:
            pickle.dump((home.root, lesson.id, guard), request)

    def is_running(self) -> bool:
        """Return at once. When the child has finished, set `result` or `error`."""
        reply = self._child.stdout
        if reply and self.cancel.alive and select.select([reply], [], [], 0)[0]:
            try:
                self.result, self.error = pickle.load(reply)
            except (EOFError, pickle.UnpicklingError):
                self.error = "The backtest crashed. `observer guard ID --dry-run` shows the error."
            self.cancel()
        return self.cancel.alive


def _kill(child: subprocess.Popen[bytes]) -> None:
    with child:
        child.kill()


def serve() -> None:
    """Run as the child of a `BacktestProcess`."""
    root, lesson_id, guard = pickle.load(sys.stdin.buffer)
    try:
        with Store(Home(root)) as store:
            found = run(store, store.lessons.named(lesson_id), guard, quick=True)
        pickle.dump((found, ""), sys.stdout.buffer)
    except (ObserverError, OSError) as error:
        pickle.dump((None, explain(error)), sys.stdout.buffer)


def meets_any(store: Store, lesson: Lesson, guard: Guard, events: Iterable[Event]) -> bool:
    """Return whether the guard meets any of these calls. A text rule meets none whose transcript is gone."""
    by_session: dict[str, list[Event]] = {}
    for event in events:
        by_session.setdefault(event.session, []).append(event)
    replay, rules = Replay(store), {lesson.id: guard_rules.compiled(guard)}
    for calls in by_session.values():
        replay.add(calls, lesson.project_id, rules)
    return bool(replay.take()) and not replay.too_slow


class Replay:
    """Tries guards on past calls, with the hook's own rules. `add` sessions, then `take` the firings."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._projects = {project.id: project.path for project in store.projects.all()}
        self._checkouts: dict[str, str] = {}
        self._searches: list[tuple[Firing, guard_rules.Search]] = []
        self._found: list[Firing] = []
        self.reread_bytes = 0
        self.too_slow: set[str] = set()  # the lessons with a pattern that ran out of time

    def add(self, calls: list[Event], project_id: str | None, by_lesson: dict[str, Rules]) -> None:
        """Try guards on the calls of one session."""
        top = self._projects.get(project_id or "", "/")
        self._try_commands([call for call in calls if call.kind == "command"], top, by_lesson)
        self._try_edits([call for call in calls if call.kind == "edit" and call.text], top, by_lesson)
        if len(self._searches) > _SEARCHES_PER_PROCESS:
            self._search()

    def take(self) -> list[Firing]:
        self._search()
        found, self._found = self._found, []
        return found

    def has_transcript(self, session: str) -> bool:
        return any(tailer.stamp_of(name).size >= 0 for name in self._transcripts.get(session, ()))

    def _try_commands(self, commands: list[Event], top: str, by_lesson: dict[str, Rules]) -> None:
        parsed: dict[str, list[list[str]]] = {}
        lines = "\n".join(command.text for command in commands)
        for lesson_id, rules in by_lesson.items():
            # Most guards name a program that the whole session never runs.
            if rules[2] or any(rule[0] in lines for rule in rules[1]):
                for command in commands:
                    if guards.command_meets(rules, command.text, parsed) or self._writes(rules, command, top):
                        self._found.append(Firing(lesson_id, command))

    def _writes(self, rules: Rules, command: Event, top: str) -> bool:
        """Return whether it writes a guarded path. Its folder is not stored: the project's top stands in."""
        if not any(required_text in command.text for required_text, _ in rules[2]):
            return False
        paths = (path for part in shell.parse(command.text) for path in part.written(top))
        return any(guards.path_meets(rules[2], *self._located(path, top)) for path in paths)

    def _try_edits(self, edits: list[Event], top: str, by_lesson: dict[str, Rules]) -> None:
        places = [self._located(event.text, top) for event in edits]
        edited = "\n".join({path for path, _ in places})
        likely = {name: rules for name, rules in by_lesson.items() if edits and _may_concern(rules, edited)}
        written: dict[int, Edit] | None = None
        last_seen: dict[str, str] = {}
        for event, (path, checkout) in zip(edits, places, strict=True):
            place, edit = path.removeprefix(checkout + "/"), None
            for lesson_id, (_, _, paths, text) in likely.items():
                if guards.path_meets(paths, path, checkout):
                    self._found.append(Firing(lesson_id, event, place))
                elif text and guards.text_applies(text, path, checkout):
                    written = self._reread(event.session) if written is None else written
                    if not (edit := written.get(event.key)):
                        continue
                    # For a whole file, what this session has shown of it stands in for the disk.
                    old = last_seen.get(path, "") if edit.old is None else edit.old
                    firing = Firing(lesson_id, event, place)
                    patterns = (pattern for required_text, pattern in text[0] if required_text in edit.new)
                    self._searches += [(firing, (pattern, text[1], old, edit.new)) for pattern in patterns]
            if edit and event.outcome == "passed":
                last_seen[path] = edit.new if edit.old is None else f"{last_seen.get(path, '')}\n{edit.new}"

    def _search(self) -> None:
        searches = [pair for pair in self._searches if pair[0].lesson_id not in self.too_slow]
        self._searches = []
        results = guard_rules.search_all([search for _, search in searches])
        for (firing, _), lines in zip(searches, results, strict=True):
            if lines is None:
                self.too_slow.add(firing.lesson_id)
            elif lines and not firing.line:
                firing.line = excerpt(lines[0], 200)
                self._found.append(firing)

    def _reread(self, session: str) -> dict[int, Edit]:
        found: dict[int, Edit] = {}
        for name in self._transcripts.get(session, ()):
            if (size := tailer.stamp_of(name).size) >= 0:
                self.reread_bytes += size
                found |= tailer.edits_in(name)
        return found

    @cached_property
    def _transcripts(self) -> dict[str, list[str]]:
        return self._store.activity.transcripts()

    @cached_property
    def _roots(self) -> set[str]:
        return {*self._store.projects.all_paths(), *self._projects.values()}

    def _located(self, path: str, top: str) -> tuple[str, str]:
        """Return the full path, and the top of its checkout, which may be long deleted."""
        path = os.path.normpath(os.path.join(top, path))
        folder = os.path.dirname(path)
        if folder not in self._checkouts:
            self._checkouts[folder] = self._checkout(folder)
        return path, self._checkouts[folder]

    def _checkout(self, folder: str) -> str:
        for marker in WORKTREE_FOLDERS:
            root, inside, rest = folder.rpartition(marker)
            if inside:
                return root + marker + rest.partition("/")[0]
        if os.path.isdir(folder) and (place := locate(folder)).in_git and folder.startswith(place.checkout):
            return place.checkout
        while folder.strip("/") and folder not in self._roots:
            folder = os.path.dirname(folder)
        return folder if folder.strip("/") else "/."  # in no checkout


def _may_concern(rules: Rules, paths: str) -> bool:
    globs = rules[2] + ((rules[3][2] or (("", "**"),)) if rules[3] else ())
    return any(required_text in paths for required_text, _ in globs)
