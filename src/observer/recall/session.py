"""What a session has been given since it started or was last compacted, and the note for its user."""

import marshal
import os

_MAX_TRANSCRIPT_BYTES = 32 * 2**20  # searched in one call


def state_path(home: str, session_id: str, subagent_id: str = "") -> str:
    """Return the file of a session's state. A subagent has its own context, and so its own file."""
    name = _file_name(session_id) + (f".{_file_name(subagent_id)}" if subagent_id else "")
    return os.path.join(home, "recall", "sessions", name)


def note_path(home: str, session_id: str) -> str:
    """Return the file whose text the session's user sees once, when the turn ends or at the next prompt."""
    return os.path.join(home, "recall", "notes", _file_name(session_id))


def unread_path(home: str, session_id: str) -> str:
    """Return the file that exists from a request to remember until the daemon has read that message."""
    return os.path.join(home, "recall", "notes", f".unread-{_file_name(session_id)}")


def take_note(home: str, session_id: str) -> str:
    path = note_path(home, session_id)
    taken = f"{path}.shown"
    try:
        os.rename(path, taken)  # first, so that a note written meanwhile is kept for the next prompt
        with open(taken, "rb") as file:
            os.unlink(taken)
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def append(path: str, lines: str) -> bool:
    """Append in one write, so that the lines of parallel hooks do not mix. Return whether it worked."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(descriptor, lines.encode(errors="replace"))
        os.close(descriptor)
    except OSError:
        return False
    return True


class SessionState:
    """What one session was given, locked until `save`. Without a path it is empty, and is never saved."""

    def __init__(self, path: str = "") -> None:
        self.started, self.spent_bytes, self._transcript_bytes = False, 0, 0
        self.given: dict[str, str] = {}  # each lesson's key, and the project in which it was given
        self._descriptor, saved = _open_locked(path) if path else (None, b"")
        try:
            started, spent_bytes, given, self._transcript_bytes = marshal.loads(saved)
            self.started, self.spent_bytes, self.given = started, spent_bytes, dict(given)
        except (EOFError, ValueError, TypeError):
            pass  # a new session, or one that an earlier release began

    def reset_if_forgotten(self, transcript: str, mark: bytes) -> None:
        """Forget what was given if the transcript has gained the mark, or shrunk, since the last look."""
        if not os.path.isfile(transcript) or not os.access(transcript, os.R_OK):
            return
        with open(transcript, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(self._transcript_bytes, size - _MAX_TRANSCRIPT_BYTES))
            has_forgotten = self.started and (size < self._transcript_bytes or mark in file.read())
        self._transcript_bytes = size
        if has_forgotten:
            self.reset_to(SessionState())

    def reset_to(self, other: "SessionState") -> None:
        self.started, self.spent_bytes = other.started, other.spent_bytes
        self.given = dict(other.given)

    def save(self) -> None:
        """Write the state and release its lock."""
        if self._descriptor is None:
            return
        state = self.started, self.spent_bytes, self.given, self._transcript_bytes
        os.ftruncate(self._descriptor, os.pwrite(self._descriptor, marshal.dumps(state), 0))
        os.close(self._descriptor)
        self._descriptor = None


def _open_locked(path: str) -> tuple[int | None, bytes]:
    """Agents make several tool calls at once, and only one of them may bring a lesson."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        os.lockf(descriptor, os.F_LOCK, 0)
        return descriptor, os.pread(descriptor, os.fstat(descriptor).st_size, 0)
    except OSError:
        return None, b""  # on a full disk, a lesson given twice is better than none


def _file_name(identifier: str) -> str:
    return "".join(char for char in identifier if char.isalnum() or char == "-")[:100] or "unnamed"
