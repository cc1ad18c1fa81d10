"""Runs a guard against past tool calls, so that the user can judge it before it is on."""

import os
import pickle
import select
import subprocess
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from itertools import groupby
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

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

EXAMPLES = 8
QUICK_SESSIONS, QUICK_BYTES = 200, 24 * 2**20  # review's backtest covers only the newest sessions
# A guard is too noisy if it fires in this share of sessions, or this often in each. Few firings show nothing.
NAGGING_SHARE, NAGGING_RATE, NAGGING_FIRINGS = 1 / 3, 1.0, 10
_SEARCHES_PER_PROCESS = 2000
_Edits = dict[int, Edit]  # by the keys of their events


class Firing(Struct):
    """A past tool call that a lesson's guard matches."""

    lesson_id: str
    event: Event
    place: str = ""  # an edit's path in its checkout
    line: str = ""  # the first added line that a text rule matches, redacted

    @property
    def text(self) -> str:
        return one_line(f"{self.place}: {self.line}" if self.line else self.place or self.event.text)


class FiringCount(Struct):
    sessions: int = 0
    firings: int = 0

    def __str__(self) -> str:
        return f"{counted(self.firings, 'match', 'matches')} in {counted(self.sessions, 'session')}"


class Backtest(Struct):
    firings: list[Firing] = []  # oldest first
    sessions: int = 0  # those that were checked
    before_taught: FiringCount = field(default_factory=FiringCount)
    after_taught: FiringCount = field(default_factory=FiringCount)
    is_partial: bool = False  # the older sessions were left out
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
            return "The pattern was too slow on a past edit. The hook lets such a call through: simplify it."
        return "It matches so often that it would nag. Narrow it, or leave it off." if self.nags else ""

    @property
    def summary(self) -> list[str]:
        lines, before, after = [self._how_often()], self.before_taught, self.after_taught
        if self.firings and before.sessions and after.sessions:
            lines.append(f"Before the lesson was taught: {before}. Since: {after}.")
        if self.transcripts or self.transcripts_gone:
            read = counted(self.transcripts or 0, "transcript")
            gone = f"; {self.transcripts_gone:,} more no longer exist" if self.transcripts_gone else ""
            lines.append(f"Edited text is not stored, so it was read from {read}{gone}.")
        return lines

    def _how_often(self) -> str:
        if not self.sessions:
            return "There is no past session to test it on."
        sessions = ("the last " if self.is_partial else "") + counted(self.sessions, "session")
        if not self.firings:
            return f"It would have matched no tool call in {sessions}."
        calls = counted(len(self.firings), "past tool call")
        if failed := sum(firing.event.failed for firing in self.firings):
            calls += f", of which {failed} failed"
        rate = f"{self.per_session:.2g}" if self.per_session < 10 else f"{self.per_session:.0f}"
        return f"It would have matched {calls}, in {self.sessions_met} of {sessions} ({rate} a session)."


def run(store: Store, lesson: Lesson, guard: Guard, *, quick: bool = False) -> Backtest:
    replay = Replay(store, [replace(lesson, guard=guard)])
    taught_at = min([lesson.created_at, *(at for _, _, at in store.activity.teachings([lesson.id]))])
    found = Backtest(transcripts=0 if guard.adds else None)
    for index, session in enumerate(store.sessions.of_project(lesson.project_id)):
        if quick and (index >= QUICK_SESSIONS or replay.reread_bytes > QUICK_BYTES):
            found.is_partial = True
            break
        if (calls := store.activity.events(session, "command", "edit")) is None:
            continue
        if found.transcripts is not None:
            exists = replay.has_transcript(session.key)
            found.transcripts += exists
            found.transcripts_gone += not exists
            if not exists and needs_transcript(guard):
                continue
        replay.add(calls, session.project_id)
        found.sessions += 1
        # The session in which it was taught is on both sides.
        found.before_taught.sessions += session.started_at <= taught_at
        found.after_taught.sessions += session.last_at > taught_at
    found.firings = sorted(replay.take(), key=lambda firing: firing.event.at)
    found.before_taught.firings = sum(firing.event.at <= taught_at for firing in found.firings)
    found.after_taught.firings = len(found.firings) - found.before_taught.firings
    found.too_slow = bool(replay.too_slow)
    return found


def meets_any(store: Store, lesson: Lesson, guard: Guard, calls: Iterable[Event]) -> bool:
    """Return whether the guard matches any of these calls."""
    replay = Replay(store, [replace(lesson, guard=guard)])
    for _, of_session in groupby(sorted(calls, key=attrgetter("session")), attrgetter("session")):
        replay.add(of_session, lesson.project_id)
    return bool(replay.take()) and not replay.too_slow


def needs_transcript(guard: Guard) -> bool:
    """Return whether it has only text rules. Edited text is not stored, so they read the transcript."""
    return not guard.commands and not guard.paths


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


class _TextIndex:
    """Finds the guards whose required text is in a command or a path, without trying every guard."""

    def __init__(self) -> None:
        self._lessons: defaultdict[str, set[str]] = defaultdict(set)  # by required text
        self._in_word = lru_cache(2**14)(lambda word: [text for text in self._lessons if text in word])

    def add(self, lesson_id: str, required_texts: Iterable[str]) -> None:
        for text in required_texts:
            self._lessons[max(text.split(), key=len, default="")].add(lesson_id)

    def find(self, line: str) -> set[str]:
        return {key for word in line.split() for text in self._in_word(word) for key in self._lessons[text]}


class Replay:
    """Runs guards against past calls, with the hook's own rules. `add` sessions, then `take` the firings."""

    def __init__(self, store: Store, lessons: list[Lesson]) -> None:
        self._store = store
        self._project_paths = {project.id: project.path for project in store.projects.all()}
        self._owners = {lesson.id: lesson.project_id for lesson in lessons}
        self._rules = {lesson.id: guard_rules.compiled(lesson.guard) for lesson in lessons if lesson.guard}
        self._for_commands, self._for_edits = _TextIndex(), _TextIndex()
        for lesson_id, (_, commands, paths, text) in self._rules.items():
            within = (text[2] or [("", "**")]) if text else []
            self._for_commands.add(lesson_id, (rule[0] for rule in commands))
            self._for_commands.add(lesson_id, (required for required, _ in paths))
            self._for_edits.add(lesson_id, (required for required, _ in (*paths, *within)))
        self._checkout = cache(self._find_checkout)
        self._searches: list[tuple[Firing, guard_rules.Search]] = []
        self._found: list[Firing] = []
        self.reread_bytes = 0
        self.too_slow: set[str] = set()  # the lessons with a pattern that ran out of time

    def add(self, calls: Iterable[Event], project_id: str | None) -> None:
        """Check the calls of one session against the project's guards and the global ones."""
        reread, last_seen = cache(self._reread), dict[str, str]()
        for call in calls if self._rules else ():
            if call.kind == "command":
                self._check_command(call, project_id)
            elif call.kind == "edit" and call.text:
                self._check_edit(call, project_id, reread, last_seen)
        if len(self._searches) > _SEARCHES_PER_PROCESS:
            self._search()

    def take(self) -> list[Firing]:
        self._search()
        found, self._found = self._found, []
        return found

    def has_transcript(self, session: str) -> bool:
        return any(tailer.stamp_of(name).size >= 0 for name in self._transcripts.get(session, ()))

    def _likely(self, index: _TextIndex, line: str, project_id: str | None) -> list[str]:
        return [lesson_id for lesson_id in index.find(line) if self._owners[lesson_id] in (None, project_id)]

    def _check_command(self, call: Event, project_id: str | None) -> None:
        parsed: dict[str, list[list[str]]] = {}
        for lesson_id in self._likely(self._for_commands, call.text, project_id):
            rules = self._rules[lesson_id]
            if guards.command_meets(rules, call.text, parsed) or self._writes(rules[2], call, project_id):
                self._found.append(Firing(lesson_id, call))

    def _writes(self, globs: "guards.Globs", call: Event, project_id: str | None) -> bool:
        """Return whether a command writes a guarded path. Its folder is not stored: assume the project's."""
        root = self._project_paths.get(project_id or "", "/")
        parts = shell.parse(call.text) if globs else []
        paths = (path for part in parts for path in part.written(root))
        return any(guards.path_meets(globs, *self._locate(path, project_id)) for path in paths)

    def _check_edit(
        self, call: Event, project_id: str | None, reread: Callable[[str], _Edits], last_seen: dict[str, str]
    ) -> None:
        """`last_seen` has each file's text as far as the session has shown it, in place of the disk."""
        path, checkout = self._locate(call.text, project_id)
        place, edit = path.removeprefix(checkout + "/"), None
        for lesson_id in self._likely(self._for_edits, path, project_id):
            firing, (_, _, paths, text) = Firing(lesson_id, call, place), self._rules[lesson_id]
            if guards.path_meets(paths, path, checkout):
                self._found.append(firing)
            elif text and guards.text_applies(text, path, checkout):
                if not (edit := reread(call.session).get(call.key)):
                    continue
                old = last_seen.get(path, "") if edit.old is None else edit.old
                patterns = (pattern for required, pattern in text[0] if required in edit.new)
                self._searches += [(firing, (pattern, text[1], old, edit.new)) for pattern in patterns]
        if edit and call.outcome == "passed":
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

    def _reread(self, session: str) -> _Edits:
        found: _Edits = {}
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
        return {*self._store.projects.all_paths(), *self._project_paths.values()}

    def _locate(self, path: str, project_id: str | None) -> tuple[str, str]:
        """Return the full path, and the root of its checkout, which may be long deleted."""
        path = os.path.normpath(os.path.join(self._project_paths.get(project_id or "", "/"), path))
        return path, self._checkout(os.path.dirname(path))

    def _find_checkout(self, folder: str) -> str:
        for marker in WORKTREE_FOLDERS:
            root, inside, rest = folder.rpartition(marker)
            if inside:
                return root + marker + rest.partition("/")[0]
        if os.path.isdir(folder) and (place := locate(folder)).in_git and folder.startswith(place.checkout):
            return place.checkout
        while folder.strip("/") and folder not in self._roots:
            folder = os.path.dirname(folder)
        return folder if folder.strip("/") else "/."  # in no checkout
