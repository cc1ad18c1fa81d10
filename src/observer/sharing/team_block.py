"""A block that colleagues commit to: exporting to it, and offering their lines for review."""

import re
from pathlib import Path

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Evidence, Kind, Lesson
from observer.lessons import intake, lifecycle
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents, leftovers
from observer.recall.selection import bullet
from observer.sharing.repository import Exported
from observer.store.lessons import wording_key
from observer.store.store import Store
from observer.sync import records


def export(store: Store, project_id: str, path: Path) -> Exported:
    with transaction(store):
        before = _lessons_in(path)
        forgotten = [item for item in _items(path) if _is_forgotten(store, project_id, item)]
        lessons, changed = blocks.write(store, path, project_id, forgotten=forgotten)
    removed = sorted(before - _lessons_in(path))
    return Exported(str(path), len(lessons), [path.name] * changed, removed, receive(store, project_id, path))


def receive(store: Store, project_id: str, path: Path) -> int:
    """Queue the lines that are not ours, each once. Return how many."""
    queued = 0
    for item in filter(leftovers.lesson_in, _items(path)):
        keys = (leftovers.our_key(item), leftovers.their_key(item))
        if any(store.outputs.lessons_behind(key, project_id) for key in keys):
            continue
        try:
            proposed = _parse(Ledger(store, "import"), project_id, path, item)
        except ObserverError as error:
            raise ObserverError(f"Cannot offer a line of the block in {path} for review. {error}") from None
        known = intake.with_same_text(store, proposed)
        is_own = known is not None and known.origin != "imported"
        if is_own or store.events.tombstoned([*keys, wording_key(proposed.text)]):
            continue
        if not _is_forgotten(store, project_id, item):
            with transaction(store, "import") as ledger:
                evidence = [Evidence(proposed.source, "file", "", ledger.now)]
                lesson = known or intake.submit(ledger, proposed, evidence)[0]
                lines = (item, bullet(blocks.wording(proposed, [])))  # theirs, and as we would write it
                store.outputs.note_lines([(leftovers.their_key(line), lesson.id) for line in lines])
            queued += known is None
    return queued


def _is_forgotten(store: Store, project_id: str, item: str) -> bool:
    return records.has_wording(store, project_id, leftovers.our_key(item))


def _parse(ledger: Ledger, project_id: str, path: Path, item: str) -> Lesson:
    body, _, scope = leftovers.lesson_in(item).partition("\nFor: `")
    lesson = ledger.new(project_id, Kind.RULE, body, "imported")
    lesson.source = documents.clean(f"a colleague's line in {path.name}")
    documents.adopt_body(lesson, lesson.text)
    # The line does not say which are paths and which commands.
    named = re.findall(r"`([^`\n]+)`", f"`{scope}")
    paths = [one for one in named if " " not in one and re.search(r"[/*.]", one)]
    lifecycle.set_scope(lesson, paths, [one for one in named if one not in paths])
    return lesson


def _items(path: Path) -> list[str]:
    return leftovers.items(files.read_text(path)) if path.is_file() else []


def _lessons_in(path: Path) -> set[str]:
    return {leftovers.lesson_in(item).partition("\n")[0] for item in _items(path)}
