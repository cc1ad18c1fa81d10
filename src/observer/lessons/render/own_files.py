"""A lesson's files in our home: its draft, and its instinct while it is active."""

import contextlib
import time
from pathlib import Path

from observer.core import files
from observer.core.model import Kind, Lesson, Status, digest
from observer.lessons.render import documents
from observer.store.lessons import Output, OutputKind
from observer.store.store import Store

_WITH_DRAFT = (Status.MATERIALIZED, Status.ACTIVATED, Status.DEACTIVATED)


def draft_path(store: Store, lesson: Lesson) -> Path:
    return store.home.drafts / lesson.id / ("SKILL.md" if lesson.kind is Kind.WORKFLOW else f"{lesson.id}.md")


def instinct_path(store: Store, lesson: Lesson) -> Path:
    return store.home.instincts / (lesson.project_id or "global") / f"{lesson.id}.md"


def is_foreign(store: Store, path: Path, *ours: str) -> bool:
    """Whether there is a file, and someone else has written it or changed it."""
    if not path.is_file():
        return False
    recorded, found = store.outputs.at(str(path)), digest(path.read_bytes().decode(errors="replace"))
    return found not in (recorded and recorded.digest, *map(digest, ours))


def edited_draft(store: Store, lesson: Lesson) -> str | None:
    """The draft's text, if it holds edits that have not been activated yet."""
    path = draft_path(store, lesson)
    if not is_foreign(store, path, documents.document(lesson)):
        return None
    text = files.read_text(path)
    return None if digest(text) == lesson.draft_taken else text


def write(store: Store, path: Path, text: str, kind: OutputKind, owner: str, mode: int = 0o600) -> bool:
    changed = files.replace(path, text, mode)
    store.outputs.save(Output(str(path), kind, owner, digest(text)))
    return changed


def back_up(store: Store, path: Path, lesson: Lesson) -> None:
    content = path.read_bytes()
    name = f"{time.strftime('%Y%m%dT%H%M%S')}-{digest(content) % 16**4:04x}-{path.name}"
    files.replace(store.home.backups / lesson.id / name, content)


def remove(store: Store, path: Path) -> None:
    path.unlink(missing_ok=True)
    store.outputs.remove(str(path))
    with contextlib.suppress(OSError):  # only an empty folder goes
        path.parent.rmdir()


def sync(store: Store, lesson: Lesson) -> None:
    text = documents.document(lesson)
    draft, instinct = draft_path(store, lesson), instinct_path(store, lesson)
    if not is_foreign(store, draft, text):
        if lesson.status in _WITH_DRAFT:
            write(store, draft, text, "draft", lesson.id)
        elif draft.exists():
            remove(store, draft)
    written = {Path(output.path) for output in store.outputs.of(lesson.id) if output.kind == "instinct"}
    for path in written | ({instinct} if lesson.active else set()):
        if is_foreign(store, path, text):
            back_up(store, path, lesson)
        if lesson.active and path == instinct:
            write(store, path, text, "instinct", lesson.id)
        else:
            remove(store, path)
