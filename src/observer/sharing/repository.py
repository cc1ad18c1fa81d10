"""Lessons as files in a repository's .observer/, to be committed. What arrives there is only ever queued."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.lesson_fields import EXPORTED
from observer.core.model import Evidence, Fix, Kind, Lesson, Project, Route, Status, digest
from observer.lessons import intake
from observer.lessons.ledger import Ledger, acting
from observer.lessons.render import blocks, documents, own_files
from observer.lessons.render.shared_folder import FOLDER, INDEX, lesson_files, write_index
from observer.store.lessons import Filter
from observer.store.outputs import Output
from observer.store.store import Store

FORMAT = "1"
MAX_FILE_BYTES = 100_000


class Exported(Struct):
    path: str
    lessons: int
    written: list[str] = []
    removed: list[str] = []
    queued: int = 0


def render(lesson: Lesson, folders: list[str]) -> str:
    """A lesson's shared file. It has no ids, quotes or local paths, so it is equal on every machine."""
    fields: dict[str, str] = {}
    if lesson.fix:
        fields |= {"command": lesson.fix.failed.partition("\n")[0], "error": lesson.fix.error}
    if lesson.keywords:
        fields["keywords"] = ", ".join(lesson.keywords)
    if lesson.files:
        fields["files"] = ", ".join(lesson.files)
    content = documents.body(lesson, EXPORTED)
    if lesson.kind is Kind.WORKFLOW:
        fields |= {"name": documents.skill_name(lesson), "description": lesson.text}
        fields |= {"english": lesson.english} if lesson.english else {}
        content = documents.split(documents.document(lesson))[1].strip()
    head = [
        f"{key}: {json.dumps(documents.without_local_paths(value, folders), ensure_ascii=False)}"
        for key, value in fields.items()
    ]
    return "\n".join(
        [
            "---",
            f"observer: {FORMAT}",
            f"kind: {lesson.kind}",
            *head,
            "---",
            documents.without_local_paths(content, folders),
            "",
        ]
    )


def export(store: Store, project: Project, checkout: Path) -> Exported:
    folder = checkout / FOLDER
    if folder.is_symlink() or folder.resolve() == store.home.root.resolve():
        raise ObserverError(
            f"Cannot export to {folder}: it is a link, or observer's own home. "
            f"Export from a project with a plain {FOLDER} folder."
        )
    with acting(store):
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
            path = folder / names.get(lesson.id, _file_name(lesson))
            if path.is_symlink():
                raise ObserverError(f"Cannot export to {path}: it is a link. Remove it, then export again.")
            if lesson.active and lesson.id not in outdated:
                text = render(lesson, folders)
                if not path.exists() or files.read_text(path) != text:
                    own_files.write(store, path, text, "shared", lesson.id, 0o644)
                    result.written.append(path.name)
            elif lesson.id in names and lesson.origin != "imported" and path.exists():
                own_files.remove(store, path)
                result.removed.append(path.name)
        if write_index(folder):
            result.written.append(INDEX)
    return result


def receive(store: Store, project_id: str, folder: Path) -> list[intake.Result]:
    """Queue what is new or changed in a shared folder. If one file cannot be read, nothing is."""
    texts = {path: read(path) for path in lesson_files(folder)}
    changed = {
        path: text
        for path, text in texts.items()
        if (known := store.outputs.at(str(path))) is None or known.digest != digest(text)
    }
    results: list[intake.Result] = ["known"] * (len(texts) - len(changed))
    if changed:
        with acting(store, "import") as ledger:
            results += [take(ledger, project_id, path, text) for path, text in changed.items()]
    return results


def read(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ObserverError(
            f"Cannot import {path}: it is over {MAX_FILE_BYTES:,} bytes, too long for a lesson. "
            "Shorten or remove it."
        )
    return files.read_text(path)


def take(ledger: Ledger, project_id: str, path: Path, text: str) -> intake.Result:
    store = ledger.store
    recorded = store.outputs.at(str(path))
    if recorded and recorded.digest == digest(text):
        return "known"
    try:
        lesson = _parse(ledger, project_id, path, text)
    except ObserverError as error:
        raise ObserverError(f"Cannot import {path}: {error} Nothing was imported.") from None
    evidence = [Evidence(f"{FOLDER}/{path.name}", "file", "", ledger.now)]
    earlier = store.lessons.get(recorded.owner) if recorded else _owner_elsewhere(store, project_id, path)
    folders = store.projects.paths(project_id)
    result: intake.Result = "known"
    if earlier and words.normal(render(earlier, folders)) == words.normal(render(lesson, folders)):
        lesson = earlier
    elif earlier and earlier.live:
        # What the user approved stays as it is until they have seen the new version.
        lesson.replaces = [earlier.id, *earlier.replaces]
        ledger.record(lesson, "queue", f"{lesson.source} has changed")
        store.lessons.add_evidence(lesson.id, evidence)
        if not earlier.active:
            earlier.status = Status.SUPERSEDED
            ledger.record(earlier, "supersede", f"its file has changed; see {lesson.id}")
        result = "queued"
    elif known := intake.with_same_text(store, lesson):
        lesson = known
    else:
        lesson, result = intake.submit(ledger, lesson, evidence)
    store.outputs.save(Output(str(path), "shared", lesson.id, digest(text)))
    return result


def _owner_elsewhere(store: Store, project_id: str, path: Path) -> Lesson | None:
    """The lesson behind this file in another worktree or clone."""
    owners = store.lessons.several(
        one.owner for one in store.outputs.of_kind("shared") if one.path.endswith(f"/{path.name}")
    )
    return next((owner for owner in reversed(owners) if owner.project_id == project_id), None)


def _parse(ledger: Ledger, project_id: str, path: Path, text: str) -> Lesson:
    fields, content = documents.split(documents.clean(text))
    if any(line.startswith(("<<<<<<< ", ">>>>>>> ")) for line in text.splitlines()):
        raise ObserverError("it has merge conflict markers. Resolve them.")
    if content.startswith("---"):
        raise ObserverError("its front matter is not closed. End it with a line of ---.")
    if fields.get("observer", FORMAT) != FORMAT:
        raise ObserverError("a newer observer wrote it. Upgrade observer.")
    try:
        kind = msgspec.convert(fields.get("kind", Kind.RULE).lower(), Kind)
    except msgspec.ValidationError:
        raise ObserverError(f"its kind is {fields['kind']!r}. Use one of {', '.join(Kind)}.") from None
    lesson = ledger.new(
        project_id, kind, fields.get("description") or content, "imported", source=f"{FOLDER}/{path.name}"
    )
    lesson.keywords = [word.strip() for word in fields.get("keywords", "").split(",") if word.strip()]
    if kind is Kind.WORKFLOW:
        lesson.route = Route(documents.slug(fields.get("name", ""), ""))
        lesson.english = fields.get("english", "")
        # Only these two keys: front matter can grant a skill tools, or give it hooks.
        description = json.dumps(lesson.text, ensure_ascii=False)
        head = f"name: {documents.skill_name(lesson)}\ndescription: {description}"
        lesson.document = f"---\n{head}\n---\n\n{content.strip()}\n"
    else:
        documents.adopt_body(lesson, content, EXPORTED)
    if kind is Kind.FIX and "command" in fields:
        lesson.fix = Fix(fields["command"], fields.get("error", ""))
    if kind is Kind.ANSWER:
        # The digests are taken at activation, from this machine's files.
        lesson.files = dict.fromkeys(filter(None, map(str.strip, fields.get("files", "").split(","))), "")
    return lesson


def _file_name(lesson: Lesson) -> str:
    text = documents.without_local_paths(lesson.english or lesson.text, [])
    return f"{documents.slug(text)}-{digest(words.normal(lesson.text)) % 16**6:06x}.md"


def export_block(store: Store, project_id: str, path: Path) -> tuple[list[Lesson], bool]:
    with acting(store):
        return blocks.write(store, path, project_id)
