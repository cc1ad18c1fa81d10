"""Lessons as files in a repository's .observer/, to be committed. What arrives there is only ever queued."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.model import Evidence, Lesson, Project, Status, digest
from observer.lessons import intake
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import drafts
from observer.lessons.render.blocks import FOLDER, INDEX, lesson_files, write_index
from observer.sharing import shared_file
from observer.sharing.shared_file import SharedFile
from observer.store.lessons import Filter, Output
from observer.store.store import Store


class Exported(Struct):
    path: str
    lessons: int
    written: list[str] = []
    removed: list[str] = []
    queued: int = 0


def export(store: Store, project: Project, checkout: Path) -> Exported:
    folder = checkout / FOLDER
    if folder.is_symlink() or folder.resolve() == store.home.root.resolve():
        raise ObserverError(
            f"Cannot export to {folder}: it is a link, or observer's own home. "
            f"Export from a project with a plain {FOLDER} folder."
        )
    with transaction(store):
        queued = receive(store, project.id, folder).count("queued")  # never write over what a colleague sent
        lessons = store.lessons.find(Filter(projects=[project.id]), "newest")[::-1]
        shared = {Path(output.path).name: output.owner for output in store.outputs.of_kind("shared")}
        names = {owner: name for name, owner in shared.items()}
        folders = store.projects.paths(project.id)
        outdated = {
            old for one in lessons if one.id in names and one.origin == "imported" for old in one.replaces
        }
        result = Exported(str(folder), sum(lesson.active for lesson in lessons), queued=queued)
        for lesson in lessons:
            path = folder / names.get(lesson.id, shared_file.name_for(lesson))
            if path.is_symlink():
                raise ObserverError(f"Cannot export to {path}: it is a link. Remove it, then export again.")
            if lesson.active and lesson.id not in outdated:
                text = shared_file.render(lesson, folders)
                if not path.exists() or files.read_text(path) != text:
                    drafts.write(store, path, text, "shared", lesson.id, 0o644)
                    result.written.append(path.name)
            elif lesson.id in names and lesson.origin != "imported" and path.exists():
                drafts.remove(store, path)
                result.removed.append(path.name)
        if write_index(folder):
            result.written.append(INDEX)
    return result


def receive(store: Store, project_id: str, folder: Path) -> list[intake.Result]:
    """Queue what is new or changed in a shared folder. If one file cannot be read, nothing is."""
    paths = lesson_files(folder)
    changed = [
        shared_file.read(path)
        for path in paths
        if (known := store.outputs.at(str(path))) is None or known.digest != digest(shared_file.text_of(path))
    ]
    results: list[intake.Result] = ["known"] * (len(paths) - len(changed))
    if changed:
        with transaction(store, "import") as ledger:
            results += [take(ledger, project_id, shared)[1] for shared in changed]
    return results


def take(ledger: Ledger, project_id: str, shared: SharedFile) -> tuple[Lesson, intake.Result]:
    store, path = ledger.store, shared.path
    recorded = store.outputs.at(str(path))
    if recorded and recorded.digest == shared.digest:
        return shared.lesson, "known"
    lesson_id = ledger.new(project_id, shared.lesson.kind, shared.lesson.text).id
    lesson = replace(
        shared.lesson, id=lesson_id, project_id=project_id, created_at=ledger.now, idle_since=ledger.now
    )
    evidence = [Evidence(lesson.source, "file", "", ledger.now)]
    earlier = store.lessons.get(recorded.owner) if recorded else _owner_elsewhere(store, project_id, path)
    result: intake.Result = "known"
    if earlier and _says_the_same(earlier, lesson, store.projects.paths(project_id)):
        lesson = earlier
    elif earlier and earlier.live:
        # What the user approved stays as it is until they have seen the new version.
        lesson.replaces = [earlier.id, *earlier.replaces]
        lesson.refines = earlier.id if earlier.active else earlier.refines
        ledger.record(lesson, "queue", f"{lesson.source} has changed")
        store.lessons.add_evidence(lesson.id, evidence)
        if not earlier.active:
            earlier.status = Status.SUPERSEDED
            ledger.record(earlier, "supersede", f"its file has changed; see {lesson.id}")
        result = "queued"
    elif known := intake.with_same_text(store, lesson):
        if lesson.suggested_guard and not (known.guard or known.suggested_guard):
            known.suggested_guard = lesson.suggested_guard
            ledger.record(known, "evidence", f"{lesson.source} suggests a guard")
        lesson = known
    else:
        lesson, result = intake.submit(ledger, lesson, evidence)
    store.outputs.save(Output(str(path), "shared", lesson.id, shared.digest))
    return lesson, result


def _says_the_same(known: Lesson, arrived: Lesson, folders: list[str]) -> bool:
    """A guard is news only if the file has one that was neither set nor suggested here."""
    texts = {words.normal(shared_file.render(one, folders, with_guard=False)) for one in (known, arrived)}
    seen = [shared_file.guard_rules(one, folders) for one in (None, known.guard, known.suggested_guard)]
    return len(texts) == 1 and shared_file.guard_rules(arrived.suggested_guard, folders) in seen


def _owner_elsewhere(store: Store, project_id: str, path: Path) -> Lesson | None:
    """The lesson behind this file in another worktree or clone."""
    owners = store.lessons.several(
        one.owner for one in store.outputs.of_kind("shared") if one.path.endswith(f"/{path.name}")
    )
    return next((owner for owner in reversed(owners) if owner.project_id == project_id), None)
