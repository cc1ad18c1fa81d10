"""Answers a request to remember that the daemon will not answer. daemon/hearing.py answers all others."""

import fcntl
import os
import time

from observer.core.project import Place
from observer.recall.session import append, unread_path
from observer.recall.snapshot import Snapshot

_READ_WITHIN_SECS = 60
_TYPED_CHARS = 2000  # at each end of a prompt; what stands between them was pasted
_CLAUSE_ENDS = str.maketrans(dict.fromkeys(",;(—–，、", "\n") | dict.fromkeys(":：", " :\n"))
_NOT_ENABLED = (
    "observer: not noted, since this project is not enabled. Type `! observer enable`, then say it again."
)
_NO_DAEMON = "observer: not noted yet, since the daemon is not running. `! observer start` starts it."
_NOT_READ = (
    "observer: what you asked to remember has not been read. The daemon may be stuck, or this folder in "
    "observe.skip_paths: see `! observer status`."
)


def is_request(snapshot: Snapshot, prompt: str) -> bool:
    """Return whether a prompt says to remember or forget something. The daemon's own test is finer."""
    cues, fillers = snapshot.part("remember")
    text = "\n".join(prompt.lower().replace("’", "'").split("```")[::2])
    if len(text) > 2 * _TYPED_CHARS:
        text = f"{text[:_TYPED_CHARS]}\n…{text[-_TYPED_CHARS:]}"
    cues = [cue for cue in cues if all(word.rstrip("*_") in text for word in cue[0])]
    for mark in ".!?":
        text = text.replace(f"{mark} ", f"{mark}\n")
    for sentence in text.splitlines():
        for clause in sentence.translate(_CLAUSE_ENDS).splitlines():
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


def expect_answer(home: str, session_id: str, snapshot: Snapshot, place: Place) -> str:
    """Return why no answer will come. If one should, note that it is due and return nothing."""
    if not snapshot.is_enabled(place):
        return _NOT_ENABLED
    if not _is_locked(f"{home}/.daemon.lock"):
        return _NO_DAEMON
    append(unread_path(home, session_id), "")
    return ""


def note_or_overdue(note: str, unread: str) -> str:
    """Return the daemon's note. Without one, say once that the request has been unread for too long."""
    try:
        if note or time.time() - os.stat(unread).st_mtime > _READ_WITHIN_SECS:
            os.unlink(unread)
            return note or _NOT_READ
    except OSError:
        pass  # the daemon has just read it
    return note


def _is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
