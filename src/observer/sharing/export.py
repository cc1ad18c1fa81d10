"""A block that colleagues commit to: exporting to it, and offering their lines for review."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.model import EXPORTED, Evidence, Fix, Guard, Kind, Lesson, Project, Route, Status, digest
from observer.lessons import guards, intake, lifecycle
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents, drafts, leftovers
from observer.lessons.render.blocks import FOLDER, INDEX, lesson_files, write_index
from observer.lessons.render.documents import Fields, without_local_paths
from observer.lessons.render.snapshot import failure_signature
from observer.recall.selection import bullet
from observer.store.lessons import Filter, Output, wording_key
from observer.store.store import Store
from observer.sync import records

# One lesson as a file in a repository's .observer/: writing it, and reading a colleague's.
FORMAT = "1"
MAX_FILE_BYTES = 100_000
_WORD = re.compile(r"\w(?:[\w.@:/\\+-]*\w)?")
# Whether it warns or refuses is each person's own choice.
_GUARD_RULES = ("commands", "without", "paths", "adds", "in_paths", "except_paths")


class SharedFile(Struct):
    path: Path
    digest: int
    lesson: Lesson  # without an id or a project


def name_for(lesson: Lesson) -> str:
    text = without_local_paths(lesson.english or lesson.text, [])
    return f"{documents.slug(text)}-{digest(words.normal(lesson.text)) % 16**6:06x}.md"


def guard_rules(guard: Guard | None, folders: list[str]) -> dict[str, list[str]]:
    return {
        name: [without_local_paths(rule, folders) for rule in rules]
        for name in _GUARD_RULES
        if guard and (rules := getattr(guard, name))
    }


def render(lesson: Lesson, folders: list[str], *, with_guard: bool = True) -> str:
    """It has no ids, quotes or local paths, so it is equal on every machine."""
    texts: dict[str, str] = {}
    if lesson.fix:
        texts |= {"command": failure_signature(lesson)[0], "error": _general_error(lesson, lesson.fix)}
    if lesson.keywords:
        texts["keywords"] = ", ".join(lesson.keywords)
    if lesson.files:
        texts["files"] = ", ".join(lesson.files)
    content = documents.body(lesson, EXPORTED)
    if lesson.kind is Kind.WORKFLOW:
        texts |= {"name": documents.skill_name(lesson), "description": lesson.text}
        texts |= {"english": lesson.english} if lesson.english else {}
        content = documents.split(documents.document(lesson))[1].strip()
    # A colleague's suggestion stays in the file, whether or not it was taken up here.
    guard = lesson.guard or (lesson.suggested_guard if lesson.origin == "imported" else None)
    more = {
        "when_paths": [without_local_paths(glob, folders) for glob in lesson.when_paths],
        "when_commands": [without_local_paths(one, folders) for one in lesson.when_commands],
        "guard": guard_rules(guard, folders) if with_guard else None,
    }
    fields: dict[str, object] = {key: without_local_paths(text, folders) for key, text in texts.items()}
    fields |= {key: value for key, value in more.items() if value}
    # One line a key, which is all that version 0.1 reads.
    head = [f"{key}: {documents.quoted(value)}" for key, value in fields.items()]
    body = without_local_paths(content, folders)
    return "\n".join(["---", f"observer: {FORMAT}", f"kind: {lesson.kind}", *head, "---", body, ""])


def _general_error(lesson: Lesson, fix: Fix) -> str:
    """The error without what belongs to one run: addresses, paths, numbers, and the command's arguments.

    A word that the lesson itself has stays. A match needs only that the words which are left recur.
    """
    public = set(
        _WORD.findall(f"{failure_signature(lesson)[0]} {documents.body(lesson, EXPORTED)}".casefold())
    )
    arguments = set(re.findall(r"\w+", fix.failed.casefold()))

    def general(match: re.Match[str]) -> str:
        word = match[0].casefold()
        is_private = word in arguments or re.search(r"[.@/\\]|\w:\w|(?<![^\W\d])\d{3}", word)
        return "…" if is_private and word not in public else match[0]

    return _WORD.sub(general, fix.error)


def is_one(block: str) -> bool:
    """Whether this front matter is that of a shared file."""
    return bool(re.search(r"(?m)^\s*observer ?:", block))


def text_of(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ObserverError(
            f"Cannot import {path}: it is over {MAX_FILE_BYTES:,} bytes, too long for a lesson. "
            "Shorten or remove it."
        )
    return files.read_text(path)


def read(path: Path) -> SharedFile:
    text = text_of(path)
    try:
        return SharedFile(path, digest(text), _parse(path, text))
    except ObserverError as error:
        raise ObserverError(f"Cannot import {path}: {error} Nothing was imported.") from None


def _parse(path: Path, text: str) -> Lesson:
    if any(line.startswith(("<<<<<<< ", ">>>>>>> ")) for line in text.splitlines()):
        raise ObserverError("it has merge conflict markers. Resolve them.")
    block, content = documents.split(documents.clean(text))
    if content.startswith("---") and not block:
        raise ObserverError("its front matter is not closed. End it with a line of ---.")
    fields = documents.parse(block)

    def field(key: str) -> str:
        return documents.clean(
            documents.front_matter_text(fields, key)
        )  # again, for what an escape spelt out

    if (field("observer") or FORMAT) != FORMAT:
        raise ObserverError("a newer observer wrote it. Upgrade observer.")
    try:
        kind = msgspec.convert(field("kind").lower() or Kind.RULE, Kind)
    except msgspec.ValidationError:
        raise ObserverError(f"its kind is {field('kind')!r}. Use one of {', '.join(Kind)}.") from None
    text = documents.checked(field("description") or content)
    lesson = Lesson(id="", project_id=None, kind=kind, text=text, origin="imported", created_at=0)
    lesson.source = documents.clean(f"{FOLDER}/{path.name}")
    lesson.keywords = list(filter(None, map(documents.clean, documents.items(fields, "keywords"))))
    if kind is Kind.WORKFLOW:
        lesson.route, lesson.english = Route(documents.slug(field("name"), "")), field("english")
        # Only these two keys: front matter can grant a skill tools, or give it hooks.
        head = f"name: {documents.skill_name(lesson)}\ndescription: {documents.quoted(lesson.text)}"
        lesson.document = f"---\n{head}\n---\n\n{content.strip()}\n"
    else:
        documents.adopt_body(lesson, content, EXPORTED)
    if kind is Kind.FIX and "command" in fields:
        lesson.fix = Fix(field("command"), field("error"))
    if kind is Kind.ANSWER:
        # The digests are taken at activation, from this machine's files.
        lesson.files = dict.fromkeys(filter(None, map(str.strip, field("files").split(","))), "")
    lifecycle.set_scope(
        lesson, documents.items(fields, "when_paths"), documents.items(fields, "when_commands")
    )
    lesson.suggested_guard = _guard(fields)
    return lesson


def _guard(fields: Fields) -> Guard | None:
    if not (given := fields.get("guard")):
        return None
    try:
        lists = msgspec.convert(given, dict[str, str | list[str]])
        rules = {
            name: [one] if isinstance(one, str) else one
            for name, one in lists.items()
            if name in _GUARD_RULES
        }
        return guards.checked(msgspec.convert(rules, Guard))
    except msgspec.ValidationError:
        raise ObserverError(f"its guard must hold lists named {', '.join(_GUARD_RULES)}.") from None
    except ObserverError as error:
        raise ObserverError(f"its guard cannot be used. {error}") from None


# Lessons as files in a repository's .observer/, to be committed. What arrives there is only ever queued.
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
            path = folder / names.get(lesson.id, name_for(lesson))
            if path.is_symlink():
                raise ObserverError(f"Cannot export to {path}: it is a link. Remove it, then export again.")
            if lesson.active and lesson.id not in outdated:
                text = render(lesson, folders)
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
        read(path)
        for path in paths
        if (known := store.outputs.at(str(path))) is None or known.digest != digest(text_of(path))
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
    texts = {words.normal(render(one, folders, with_guard=False)) for one in (known, arrived)}
    seen = [guard_rules(one, folders) for one in (None, known.guard, known.suggested_guard)]
    return len(texts) == 1 and guard_rules(arrived.suggested_guard, folders) in seen


def _owner_elsewhere(store: Store, project_id: str, path: Path) -> Lesson | None:
    """The lesson behind this file in another worktree or clone."""
    owners = store.lessons.several(
        one.owner for one in store.outputs.of_kind("shared") if one.path.endswith(f"/{path.name}")
    )
    return next((owner for owner in reversed(owners) if owner.project_id == project_id), None)


def export_block(store: Store, project_id: str, path: Path) -> Exported:
    with transaction(store):
        before = _lessons_in(path)
        forgotten = [item for item in _items(path) if _is_forgotten(store, project_id, item)]
        lessons, changed = blocks.write(store, path, project_id, forgotten=forgotten)
    removed = sorted(before - _lessons_in(path))
    return Exported(
        str(path), len(lessons), [path.name] * changed, removed, receive_block(store, project_id, path)
    )


def receive_block(store: Store, project_id: str, path: Path) -> int:
    """Queue the lines that are not ours, each once. Return how many."""
    queued = 0
    for item in filter(leftovers.lesson_in, _items(path)):
        keys = (leftovers.our_key(item), leftovers.their_key(item))
        if any(store.outputs.lessons_behind(key, project_id) for key in keys):
            continue
        try:
            proposed = _parse_block_line(Ledger(store, "import"), project_id, path, item)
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


def _parse_block_line(ledger: Ledger, project_id: str, path: Path, item: str) -> Lesson:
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
