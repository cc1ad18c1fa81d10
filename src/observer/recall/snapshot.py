"""Reads the snapshot: a file of the active lessons, of which each hook call decodes only the parts it needs.

lessons/render/snapshot.py renders it from the database, and describes its layout. It is never migrated: a new
layout takes a new file name, and a hook that cannot read the file has it rebuilt.
"""

import marshal
import os
import sys
import time

from observer.agents import spec
from observer.core.plain_json import append_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.core.project import Place

FILE = "recall/snapshot-3"
ATTEMPT_FILE = "recall/rebuilding"  # touched when a rebuild starts, and removed when one succeeds
HEAD_SIZE_BYTES = 4
CHECKSUM_BYTES = 4
GLOBAL = ""  # in place of a project's id
UNREADABLE = (OSError, EOFError, ValueError, TypeError, LookupError)  # what a missing or damaged one raises

# A lesson's priority for a place at the start of a session.
PINNED = "p"
STANDARD = "t"  # a rule, correction or fact, or a fix whose failure was seen in more than one session
SCOPED = "s"  # one of those that can wait for its scope
ON_DEMAND = "d"  # an answer or another fix
SKILL = "k"

_REBUILD_WAIT_SECS = 1.5  # from the attempt's start, so that a failed one delays no later call
_REBUILD_RETRY_SECS = 60
_REBUILT = "observer: the hook's copy of your lessons was unreadable, as after an upgrade, and was rebuilt."
_MISSING = (
    "observer: no lesson or guard applies until the hook's copy of your lessons is rebuilt. "
    "If you see this again, run `observer status`."
)


class ActiveLesson:
    def __init__(self, kind: str, body: str, brief: str, sort_key: object, files: dict[str, str]) -> None:
        self.kind = kind
        self.body = body
        self.brief = brief  # the body without its reason
        self.sort_key = sort_key  # the older of two lessons has the smaller one
        self.files = files  # an answer's sources and their digests


class Snapshot:
    """It keeps the file open, so it stays the same when a newer snapshot takes the file's place.

    Lessons are numbered by rank, from 0 for the best.
    """

    def __init__(self, home: str, *, verify: bool = True) -> None:
        """`verify` reads the whole file, which is too slow for the calls in the middle of a session."""
        self._home = home
        self._file = open(os.path.join(home, FILE), "rb", buffering=0)  # noqa: SIM115
        size = os.fstat(self._file.fileno()).st_size
        if verify:
            data = os.pread(self._file.fileno(), size, 0)
            if checksum(data[:-CHECKSUM_BYTES]) != data[-CHECKSUM_BYTES:]:
                raise ValueError("the snapshot is damaged")
        head_size = min(int.from_bytes(self._file.read(HEAD_SIZE_BYTES)), size)
        self._head: dict[str, Any] = marshal.loads(self._file.read(head_size))
        self._parts_start = HEAD_SIZE_BYTES + head_size
        if size != self._parts_start + self._head["parts_size"] + CHECKSUM_BYTES:
            raise EOFError("the snapshot is cut short")
        self._decoded: dict[str, Any] = {}
        self.failure: str = self._head["failure"]
        self.in_review: dict[str, int] = self._head["in_review"]
        settings = {
            name: str(os.environ.get(f"OBSERVER_RECALL_{name.upper()}", value))
            for name, value in self._current_settings(home).items()
        }
        self.inject = settings["inject_activated_instincts"].lower() not in ("false", "0")
        # `status` reports a value that is not a number. Until it is fixed, the last valid one is used.
        budget = settings["session_bytes"]
        self.session_bytes = int(budget if budget.isdecimal() else self._head["recall"]["session_bytes"])

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def project_at(self, place: "Place") -> str:
        known = self.part("project_keys")
        # Outside git nothing marks a project's top, and the agent's folder follows its `cd`.
        outer = [] if place.in_git else place.outer_keys()
        return place.project_in(known) or next((known[key] for key in outer if key in known), GLOBAL)

    def is_disabled(self, project: str) -> bool:
        enabled = self._head["enabled"]
        return enabled.get(project, enabled[GLOBAL]) is False

    def is_enabled(self, place: "Place") -> bool:
        """Return whether sessions are read here. Outside git, a folder follows those that contain it."""
        known, outer = self.part("project_keys"), [] if place.in_git else place.outer_keys()
        deciding = [self.project_at(place), *(known[key] for key in outer if key in known), GLOBAL]
        choices = (self._head["enabled"].get(project) for project in deciding)
        return next((choice for choice in choices if choice is not None), False)

    def projects_with_lessons(self) -> list[str]:
        """Return the projects with lessons of their own, and GLOBAL, which represents all the others."""
        return [name.removeprefix("pool:") for name in self._head["parts"] if name.startswith("pool:")]

    def part(self, name: str) -> "Any":
        """Return a part of the file, decoded. An absent one is empty."""
        if name not in self._decoded:
            span = self._head["parts"].get(name)
            part = self._decode(*span) if span else ()
            self._decoded[name] = part.split() if name in ("ids", "keys") and part else part
        return self._decoded[name]

    def rows(self, table: str, project: str) -> "list[Any]":
        """Return a table's rows for this project's lessons and the global ones."""
        return [*self.part(f"{table}:{project}"), *(self.part(f"{table}:{GLOBAL}") if project else ())]

    def rules(self, table: str, project: str, text: str) -> "dict[int, Any]":
        """Decode the guards or scopes whose required text is in this text: the id and rules, by number."""
        numbers = [number for required, number in self.rows(table, project) if required in text]
        return {number: marshal.loads(self.part(table)[number]) for number in numbers}

    def pool(self, project: str) -> list[int]:
        """Return the numbers of this project's lessons and the global ones, best first."""
        return list(self.part(f"pool:{project}") or self.part(f"pool:{GLOBAL}"))

    def lesson(self, number: int) -> ActiveLesson:
        return ActiveLesson(*self._decode(*self.part("offsets")[number : number + 2]))

    def _decode(self, start: int, end: int) -> "Any":
        try:
            return marshal.loads(os.pread(self._file.fileno(), end - start, self._parts_start + start))
        except UNREADABLE:
            _start_rebuild(self._home)
            raise

    def _current_settings(self, home: str) -> "Any":
        """Switching recall off must work as soon as it is saved, even with no daemon to write a snapshot."""
        if self._head["config_stamp"] == config_stamp(home):
            return self._head["recall"]
        import tomllib

        try:
            with open(os.path.join(home, "config.toml"), encoding="utf-8-sig") as file:
                return {**self._head["default_recall"], **tomllib.loads(file.read()).get("recall", {})}
        except FileNotFoundError:
            return self._head["default_recall"]
        except (OSError, ValueError, TypeError):
            return self._head["recall"]


def checksum(data: bytes) -> bytes:
    import zlib

    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES)


def config_stamp(home: str) -> int:
    path = os.path.join(home, "config.toml")
    return os.stat(path).st_mtime_ns if os.path.exists(path) else 0


def open_or_rebuild(home: str, moment: str) -> tuple[Snapshot | None, str]:
    """Return the snapshot, or None if it is unreadable and not rebuilt in time, and what to tell the user."""
    began, started_here = None, False
    while True:
        try:
            return Snapshot(home, verify=moment == spec.START), _REBUILT if started_here else ""
        except UNREADABLE:
            if began is None:
                began, started_here = _start_rebuild(home)
            if not 0 <= time.time() - began < _REBUILD_WAIT_SECS:
                return None, _MISSING if started_here or moment in (spec.START, spec.PROMPT) else ""
            time.sleep(0.02)


def _start_rebuild(home: str) -> tuple[float, bool]:
    """Start a rebuild, unless one began lately. Return when it began, or 0, and whether it began now."""
    attempt = os.path.join(home, ATTEMPT_FILE)
    try:
        began = os.stat(attempt).st_mtime if os.path.exists(attempt) else 0
        if 0 <= time.time() - began < _REBUILD_RETRY_SECS or not os.path.exists(f"{home}/observer.db"):
            return began, False
        append_lines(attempt, "")
        os.utime(attempt)
        # In a session of its own and without our pipes, so the agent neither waits for it nor kills it.
        quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
        command = [sys.executable, "-I", "-m", "observer.upgrade", home]
        os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet, setsid=True)
    except OSError:
        return 0, False
    return time.time(), True
