"""The line that a session's next prompt shows its user, once: what was noted from what they said."""

import contextlib
from pathlib import Path

from observer.core import files
from observer.core.model import Lesson
from observer.core.text import one_line, visible
from observer.recall.session import note_path
from observer.store.store import Store

TEXT_CHARS = 200


def about(lessons: list[Lesson]) -> str:
    """A repeat of an active lesson goes first: it is the one that calls for something new."""
    first, *others = sorted(lessons, key=lambda lesson: not lesson.active)
    text = one_line(first.text)
    quoted = f'"{text}"' if len(text) <= TEXT_CHARS else f'"{text[:TEXT_CHARS]}…"'
    if first.active:
        step = (
            f"`observer edit {first.id}` rewords it"
            if first.guard
            else f"`observer guard {first.id}` can enforce it"
        )
        line = f"you had to repeat an active lesson: {quoted} {step}; `observer review` has other ways."
    elif first.conflicts_with or first.replaces or first.missing or len(text) > TEXT_CHARS:
        line = f"noted {quoted} `observer show {first.id}` has what to know before you accept it."
    else:
        line = f"noted {quoted} `observer accept {first.id}` gives it to the agent."
    return line + f" ({len(others)} more in `observer review`)" * bool(others)


def leave(store: Store, session: str, line: str) -> None:
    files.replace(Path(note_path(str(store.home.root), session)), f"observer: {visible(one_line(line))}")


def withdraw(store: Store, lesson_ids: list[str]) -> None:
    """The user has decided on these, so a line about one would be out of date."""
    for path in store.home.notes.glob("[!.]*"):  # not one that is being written
        with contextlib.suppress(FileNotFoundError):  # the hook has just shown it
            line = path.read_text(errors="replace")
            if any(lesson_id in line for lesson_id in lesson_ids):
                path.unlink()
