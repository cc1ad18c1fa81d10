"""The hook's files for one session: which lessons it was given, and the daemon's note for its user.

The daemon answers a request to remember with a note. When it cannot, the hook says why.
"""

import marshal
import os
import time

from observer.core.plain_json import append_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import Snapshot

_MAX_TRANSCRIPT_BYTES = 32 * 2**20  # searched in one call
_READ_WITHIN_SECS = 60
_TYPED_CHARS = 2000  # at each end of a prompt; the text between them was pasted
_NOT_ENABLED = (
    "observer: not noted, since this project is not enabled. Type `! observer enable`, then say it again."
)
_NO_DAEMON = "observer: not noted yet, since the daemon is not running. `! observer start` starts it."
_NOT_READ = (
    "observer: what you asked to remember has not been read. The daemon may be stuck, or this folder may be "
    "in observe.skip_paths. Run `! observer status`."
)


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


def _file_name(identifier: str) -> str:
    return "".join(char for char in identifier if char.isalnum() or char == "-")[:100] or "unnamed"


class SessionState:
    """What one session was given, locked until `save`. Without a path it is empty, and is never saved."""

    def __init__(self, path: str = "") -> None:
        self.started, self.spent_bytes, self._transcript_bytes = False, 0, 0
        self.given: dict[str, str] = {}  # each lesson's key, and the project in which it was given
        self._descriptor = None
        if not path:
            return
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self._descriptor = descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            os.lockf(descriptor, os.F_LOCK, 0)  # of parallel tool calls, only one may deliver a lesson
            saved = marshal.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
            started, spent_bytes, given, self._transcript_bytes = saved
            self.started, self.spent_bytes, self.given = started, spent_bytes, dict(given)
        except (OSError, EOFError, ValueError, TypeError):
            pass  # a new session, an older format or a full disk: a lesson given twice is better than none

    def reset_if_forgotten(self, transcript: str, mark: bytes) -> None:
        """Forget what was given if the transcript has gained the mark, or shrunk, since the last call."""
        if not os.path.isfile(transcript) or not os.access(transcript, os.R_OK):
            return
        with open(transcript, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(self._transcript_bytes, size - _MAX_TRANSCRIPT_BYTES))
            if self.started and (size < self._transcript_bytes or mark in file.read()):
                self.reset()
        self._transcript_bytes = size

    def reset(self, inherit_from: str = "") -> None:
        """Start with nothing given, or with what the state in this other file was given."""
        other = SessionState(inherit_from)
        self.started, self.spent_bytes, self.given = other.started, other.spent_bytes, other.given
        other.save()

    def save(self) -> None:
        """Write the state and release its lock."""
        if self._descriptor is not None:
            state = self.started, self.spent_bytes, self.given, self._transcript_bytes
            os.ftruncate(self._descriptor, os.pwrite(self._descriptor, marshal.dumps(state), 0))
            os.close(self._descriptor)
            self._descriptor = None


def take_note(home: str, session_id: str) -> str:
    """Return the daemon's note, once. Without one, report a request that has been unread for too long."""
    path, unread, note = note_path(home, session_id), unread_path(home, session_id), ""
    try:
        if os.path.exists(path):
            os.rename(path, taken := f"{path}.shown")  # first, so that a note written meanwhile is kept
            with open(taken, "rb") as file:
                os.unlink(taken)
                note = file.read().decode(errors="replace").strip()
        if note or time.time() - os.stat(unread).st_mtime > _READ_WITHIN_SECS:
            os.unlink(unread)
            return note or _NOT_READ
    except OSError:
        pass  # no request is unread
    return note


def expect_note(home: str, session_id: str, *, is_enabled: bool) -> str:
    """Return why the daemon will not answer a request to remember. Else record that a note is due."""
    import fcntl

    if not is_enabled:
        return _NOT_ENABLED
    try:
        with open(f"{home}/.daemon.lock", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:  # the daemon holds its lock
        append_lines(unread_path(home, session_id), "")
        return ""
    except OSError:
        pass
    return _NO_DAEMON


def asks_to_remember(snapshot: "Snapshot", prompt: str) -> bool:
    """Return whether a prompt says to remember or forget something. The daemon's finer test needs `re`."""
    text = "\n".join(prompt.lower().replace("’", "'").split("```")[::2])
    if len(text) > 2 * _TYPED_CHARS:
        text = f"{text[:_TYPED_CHARS]}\n…{text[-_TYPED_CHARS:]}"
    if not any(map(text.__contains__, snapshot.part("remember_words"))):
        return False
    cues, fillers = snapshot.part("remember")
    cues = [cue for cue in cues if all(word.rstrip("*_") in text for word in cue[0])]
    clause_ends = str.maketrans(dict.fromkeys(",;(—–，、", "\n") | dict.fromkeys(":：", " :\n"))
    for mark in ".!?":
        text = text.replace(f"{mark} ", f"{mark}\n")
    for sentence in text.splitlines():
        for clause in sentence.translate(clause_ends).splitlines():
            words = [word.strip(".!*") for word in clause.split() if word.strip(".!*-")]
            for rest in (_after_cue(words, cue, is_opening, fillers) for cue, is_opening in cues):
                # Without a colon it may be a question, or a reminder within the task.
                if rest is not None and (":" in rest[:2] or not ("?" in sentence or rest[:1] == ["to"])):
                    return True
    return False


def _after_cue(words: list[str], cue: list[str], is_opening: bool, fillers: list[str]) -> list[str] | None:
    """Return the words of a clause that follow the cue, or None if it has no such cue."""
    for start, first in enumerate(words[: max(0, len(words) - len(cue) + 1)]):
        if all(map(_is_word, words[start:], cue)):
            return words[start + len(cue) :]
        if is_opening and first not in fillers:
            break
    return None


def _is_word(word: str, wanted: str) -> bool:
    if wanted >= "\u2e80":  # a script without spaces
        return wanted in word
    return word.startswith(wanted[:-1]) if wanted.endswith("*") else wanted in (word, "_")
