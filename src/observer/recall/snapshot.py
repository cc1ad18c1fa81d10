"""What the hook knows: the active lessons, in a file of which each event reads only the parts it needs.

It is rendered from the database and never migrated. A new layout takes a new file name, and whatever misses
it has it written. packing.py lays it out.
"""

import marshal
import os
import sys
import time

from observer.agents import spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from observer.core.project import Place

FILE = "recall/snapshot-3"
HEAD_SIZE_BYTES = 4
GLOBAL = ""
UNREADABLE = (OSError, EOFError, ValueError, TypeError, LookupError)  # what a missing or damaged one raises

# A lesson's claim to a place at the start of a session.
PINNED = "p"
TAUGHT = "t"  # a rule, correction or fact
RECURRING = "r"  # a fix whose failure was seen in more than one session
SCOPED = "s"  # one of those two that can wait for its scope
ON_DEMAND = "d"  # an answer or another fix
SKILL = "k"


class ActiveLesson:
    """The words of an active lesson."""

    __slots__ = ("body", "brief", "created_at", "files", "id", "kind")

    def __init__(self, fields: "tuple[Any, ...]") -> None:
        self.id: str
        self.kind: str
        self.body: str
        self.brief: str  # the body without its reason
        self.created_at: float
        self.files: dict[str, str] | None  # an answer's sources and their digests
        self.id, self.kind, self.body, self.brief, self.created_at, self.files = fields


def config_stamp(home: str) -> int:
    path = os.path.join(home, "config.toml")
    return os.stat(path).st_mtime_ns if os.path.exists(path) else 0


class Snapshot:
    """It keeps the file open, so it stays the same when a newer snapshot takes the file's place."""

    def __init__(self, home: str) -> None:
        self._home, self._file = home, open(os.path.join(home, FILE), "rb")  # noqa: SIM115
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        head_size = min(int.from_bytes(self._file.read(HEAD_SIZE_BYTES)), size)
        self._head: dict[str, Any] = marshal.loads(self._file.read(head_size))
        self._parts_start = HEAD_SIZE_BYTES + head_size
        if size != self._parts_start + self._head["size"]:
            raise EOFError("the snapshot is cut short")
        self._decoded: dict[str, Any] = {}
        self._recall: dict[str, Any] = {}
        self.failure: str = self._head["failure"]
        self.in_review: dict[str, int] = self._head["in_review"]

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    @property
    def inject(self) -> bool:
        return str(self._setting("inject_activated_instincts")).lower() not in ("false", "0")

    @property
    def session_bytes(self) -> int:
        return self._count("session_bytes")

    @property
    def session_limit(self) -> int:
        return self._count("session_limit")

    def project_at(self, place: "Place") -> str:
        known = self.part("project_keys")
        # Outside git nothing marks a project's top, and the agent's folder follows its `cd`.
        outer = [] if place.in_git else place.outer_keys()
        return place.project_in(known) or next((known[key] for key in outer if key in known), GLOBAL)

    def enabled(self, project: str) -> bool | None:
        enabled: dict[str, bool | None] = self._head["enabled"]
        return enabled.get(project, enabled[GLOBAL])

    def projects_with_lessons(self) -> list[str]:
        """GLOBAL, which stands for all the others, and those with lessons of their own."""
        return [name.removeprefix("pool:") for name in self._head["parts"] if name.startswith("pool:")]

    def part(self, name: str) -> "Any":
        """One of the parts that packing.py describes. An absent one is empty."""
        if name not in self._decoded:
            span = self._head["parts"].get(name)
            self._decoded[name] = self._decode(*span) if span else ()
        return self._decoded[name]

    def rows(self, table: str, project: str) -> "list[Any]":
        """A table's rows for this project's lessons and the global ones."""
        return [*self.part(f"{table}:{project}"), *(self.part(f"{table}:{GLOBAL}") if project else ())]

    def pool(self, project: str) -> list[int]:
        """The numbers of this project's lessons and the global ones, best first."""
        return list(self.part(f"pool:{project}") or self.part(f"pool:{GLOBAL}"))

    def lesson(self, number: int) -> ActiveLesson:
        """Lessons are numbered by rank, from 0 for the best."""
        return ActiveLesson(self._decode(*self.part("offsets")[number : number + 2]))

    def lessons(self, project: str) -> list[ActiveLesson]:
        return [self.lesson(number) for number in self.pool(project)]

    def _decode(self, start: int, end: int) -> "Any":
        self._file.seek(self._parts_start + start)
        return marshal.loads(self._file.read(end - start))

    def _count(self, name: str) -> int:
        value = str(self._setting(name))
        # `status` names a setting that is no number. Until it is mended, the last good one holds.
        return int(value if value.isdecimal() else self._head["recall"][name])

    def _setting(self, name: str) -> object:
        if not self._recall:
            is_current = self._head["config_stamp"] == config_stamp(self._home)
            self._recall = self._head["recall"] if is_current else self._edited_settings()
        return os.environ.get(f"OBSERVER_RECALL_{name.upper()}", self._recall[name])

    def _edited_settings(self) -> "dict[str, Any]":
        """The kill switch must work the moment it is saved, also with no daemon to write a new snapshot."""
        import tomllib

        try:
            with open(os.path.join(self._home, "config.toml"), encoding="utf-8-sig") as file:
                return {**self._head["default_recall"], **tomllib.loads(file.read()).get("recall", {})}
        except FileNotFoundError:
            return {**self._head["default_recall"]}
        except (OSError, ValueError, TypeError):
            return {**self._head["recall"]}


# Has the snapshot rebuilt when the hook can read none, as after an upgrade.
ATTEMPT_FILE = "recall/rebuilding"  # dated when an attempt began, and removed when one has succeeded
WAIT_SECS = 1.5  # from the attempt's start, so that one which fails holds up no later call
RETRY_SECS = 60
_REBUILT = (
    "observer: the hook could not read its copy of your lessons, as after an upgrade. It is rebuilt now."
)
_MISSING = (
    "observer: no lesson or guard applies until the hook's copy of your lessons is rebuilt. "
    "If you see this again, run `observer status`."
)


def rebuild(home: str, moment: str) -> tuple[Snapshot | None, str]:
    """The new snapshot, if it is ready in time, and what to tell the user."""
    attempt = os.path.join(home, ATTEMPT_FILE)
    try:
        began = os.stat(attempt).st_mtime
    except OSError:
        began = 0
    if is_first := not 0 <= time.time() - began < RETRY_SECS:
        began = time.time() if _start(home, attempt) else 0
    while True:
        try:
            return Snapshot(home), _REBUILT * is_first
        except UNREADABLE:
            if not 0 <= time.time() - began < WAIT_SECS:
                return None, _MISSING * (bool(began and is_first) or moment in (spec.START, spec.PROMPT))
            time.sleep(0.02)


def _start(home: str, attempt: str) -> bool:
    """In a session of its own and without our pipes, so that the agent neither waits for it nor ends it."""
    if not os.path.exists(os.path.join(home, "observer.db")):
        return False
    try:
        os.makedirs(os.path.dirname(attempt), exist_ok=True)
        os.close(os.open(attempt, os.O_WRONLY | os.O_CREAT, 0o600))
        os.utime(attempt)
        quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
        command = [sys.executable, "-I", "-m", "observer.upgrade", home]
        os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet, setsid=True)
    except OSError:
        return False
    return True
