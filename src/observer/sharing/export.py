"""Shares lessons with colleagues through git: as files in .observer/, or in an instruction file's block.

Lessons that come from a repository are always queued for review, never activated.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.model import (
    EXPORTED,
    Evidence,
    Fix,
    Guard,
    Kind,
    Lesson,
    Project,
    Status,
    Workflow,
    digest,
)
from observer.core.text import counted
from observer.lessons import guard_rules, guards, intake, lifecycle
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents, drafts
from observer.lessons.render.documents import Fields, without_local_paths
from observer.lessons.render.snapshot import failure_signature
from observer.recall.selection import bullet
from observer.store.lessons import Filter, Output, wording_key
from observer.store.store import Store
from observer.sync import records

_FORMAT = "1"
_MAX_FILE_BYTES = 100_000
_WORD = re.compile(r"\w(?:[\w.@:/\\+-]*\w)?")
# Whether a guard warns or refuses is each person's own choice.
_GUARD_RULES = ("commands", "without", "allow", "paths", "adds", "in_paths", "except_paths")


class Exported(Struct):
    path: str
    lessons: int
    written: list[str] = []
    removed: list[str] = []
    queued: int = 0
    personal: int = 0  # the active lessons that were left out


class SharedFile(Struct):
    path: Path
    digest: int
    lesson: Lesson  # without an id or a project


def export(store: Store, project: Project, checkout: Path) -> Exported:
    """Write the project's active lessons to .observer/, one file each."""
    folder = checkout / blocks.FOLDER
    if folder.is_symlink() or folder.resolve() == store.home.root.resolve():
        raise ObserverError(
            f"Cannot export to {folder}: it is a link, or observer's own home. "
            f"Export from a project with a plain {blocks.FOLDER} folder."
        )
    with transaction(store):
        queued = receive(store, project.id, folder)  # first, so that no colleague's change is overwritten
        lessons = store.lessons.find(Filter(projects=[project.id]), "newest")[::-1]
        # A lesson keeps its file's name, in every worktree. Of several with one name, the last has it.
        owners = {Path(output.path).name: output.owner for output in store.outputs.of_kind("shared")}
        names = {owner: name for name, owner in owners.items()}
        folders = store.projects.paths(project.id)
        # If a colleague changed a lesson's file, the old version is not exported again beside it.
        theirs = [lesson for lesson in lessons if lesson.id in names and lesson.origin == "imported"]
        outdated = {old_id for lesson in theirs for old_id in lesson.replaces}
        result = Exported(str(folder), sum(lesson.exportable for lesson in lessons), queued=queued)
        for lesson in lessons:
            path = folder / names.get(lesson.id, _file_name(lesson))
            if path.is_symlink():
                raise ObserverError(f"Cannot export to {path}: it is a link. Remove it, then export again.")
            if lesson.exportable and lesson.id not in outdated:
                text = render(lesson, folders)
                if not path.exists() or files.read_text(path) != text:
                    drafts.write(store, path, text, "shared", lesson.id, 0o644)
                    result.written.append(path.name)
            elif lesson.id in names and path in blocks.exported_files(store, lesson):
                drafts.remove(store, path)
                result.removed.append(path.name)
        if blocks.write_index(folder):
            result.written.append(blocks.INDEX)
    return result


def _file_name(lesson: Lesson) -> str:
    text = without_local_paths(lesson.english or lesson.text, [])
    return f"{documents.slug(text)}-{digest(words.normal(lesson.text)) % 16**6:06x}.md"


def render(lesson: Lesson, folders: list[str]) -> str:
    """Return a lesson's shared file. It has no ids, quotes or local paths, so all machines write the same."""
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
    fields: Fields = {key: without_local_paths(text, folders) for key, text in texts.items()}
    fields |= _lists(lesson, ("when_paths", "when_commands"), folders)
    # A colleague's suggestion stays in the file, whether or not it was taken up here.
    if guard := lesson.guard or (lesson.origin == "imported" and lesson.suggested_guard):
        fields["guard"] = _lists(guard, _GUARD_RULES, folders)
    # One line a key, which is all that version 0.1 reads.
    head = [f"{key}: {documents.quoted(value)}" for key, value in fields.items()]
    body = without_local_paths(content, folders)
    return "\n".join(["---", f"observer: {_FORMAT}", f"kind: {lesson.kind}", *head, "---", body, ""])


def _lists(owner: Lesson | Guard, names: tuple[str, ...], folders: list[str]) -> dict[str, list[str]]:
    """Return those of the named attributes that are not empty, without local paths."""
    lists = {name: [without_local_paths(item, folders) for item in getattr(owner, name)] for name in names}
    return {name: items for name, items in lists.items() if items}


def _general_error(lesson: Lesson, fix: Fix) -> str:
    """Return the error without the details of one run: addresses, paths, numbers and arguments.

    Words that are in the lesson itself stay. The hook matches an error by the remaining words.
    """
    shared_text = f"{failure_signature(lesson)[0]} {documents.body(lesson, EXPORTED)}"
    public = set(_WORD.findall(shared_text.casefold()))
    arguments = set(re.findall(r"\w+", fix.failed.casefold()))

    def general(match: re.Match[str]) -> str:
        word = match[0].casefold()
        is_private = word in arguments or re.search(r"[.@/\\]|\w:\w|(?<![^\W\d])\d{3}", word)
        return "…" if is_private and word not in public else match[0]

    return _WORD.sub(general, fix.error)


# A colleague's files


def receive(store: Store, project_id: str, folder: Path) -> int:
    """Queue what is new or changed in a shared folder, and return how many. One invalid file stops all."""
    changed = [read(path) for path in blocks.lesson_files(folder) if not _is_unchanged(store, path)]
    if not changed:
        return 0
    with transaction(store, "import") as ledger:
        return sum(result == "queued" for _, result in take(ledger, project_id, changed))


@contextmanager
def importing(path: Path) -> Iterator[None]:
    """Name the file in an error that stops an import."""
    try:
        yield
    except ObserverError as error:
        raise ObserverError(f"Cannot import {path}: {error} Nothing was imported.") from None


def read(path: Path) -> SharedFile:
    text = _read_text(path)
    with importing(path):
        return SharedFile(path, digest(text), _parse(path, text))


def _is_unchanged(store: Store, path: Path) -> bool:
    recorded = store.outputs.at(str(path))
    return recorded is not None and recorded.digest == digest(_read_text(path))


def _read_text(path: Path) -> str:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ObserverError(
            f"Cannot import {path}: it is over {_MAX_FILE_BYTES:,} bytes. Shorten or remove it."
        )
    return files.read_text(path)


def _parse(path: Path, text: str) -> Lesson:
    if any(line.startswith(("<<<<<<< ", ">>>>>>> ")) for line in text.splitlines()):
        raise ObserverError("it has merge conflict markers. Resolve the conflict.")
    front_matter, content = documents.split(documents.clean(text))
    if content.startswith("---") and not front_matter:
        raise ObserverError("its front matter is not closed. End it with a line of ---.")
    fields = documents.parse(front_matter)

    def field(key: str) -> str:
        return documents.clean(documents.field_text(fields, key))  # again, now that YAML escapes are decoded

    if (field("observer") or _FORMAT) != _FORMAT:
        raise ObserverError("a newer observer wrote it. Upgrade observer.")
    try:
        kind = Kind(field("kind").lower() or Kind.RULE)
    except ValueError:
        raise ObserverError(f"its kind is {field('kind')!r}. Use one of {', '.join(Kind)}.") from None
    lesson = _unsaved(kind, field("description") or content, f"{blocks.FOLDER}/{path.name}")
    lesson.keywords = list(filter(None, map(documents.clean, documents.field_list(fields, "keywords"))))
    if kind is Kind.WORKFLOW:
        lesson.route, lesson.english = Workflow(documents.slug(field("name"), "")), field("english")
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
    paths, commands = (documents.field_list(fields, key) for key in ("when_paths", "when_commands"))
    lifecycle.set_scope(lesson, paths, commands)
    if fields.get("guard"):  # release 0.2 wrote no exceptions
        lesson.suggested_guard = guard_rules.with_exceptions(_parse_guard(fields["guard"]), lesson)
    return lesson


def _parse_guard(field: object) -> Guard:
    try:
        given = msgspec.convert(field, dict[str, str | list[str]])
        lists = {name: [value] if isinstance(value, str) else value for name, value in given.items()}
        return guards.checked(msgspec.convert({name: lists.get(name, ()) for name in _GUARD_RULES}, Guard))
    except msgspec.ValidationError:
        raise ObserverError(f"its guard must have lists named {', '.join(_GUARD_RULES)}.") from None
    except ObserverError as error:
        raise ObserverError(f"its guard cannot be used. {error}") from None


def _unsaved(kind: Kind, text: str, source: str) -> Lesson:
    """Return an imported lesson that has no id or project yet."""
    text = documents.checked(text)
    lesson = Lesson(id="", project_id=None, kind=kind, text=text, origin="imported", created_at=0)
    return replace(lesson, source=documents.clean(source))


def _with_id(ledger: Ledger, project_id: str, lesson: Lesson) -> Lesson:
    new = ledger.new(project_id, lesson.kind, lesson.text)
    return replace(lesson, id=new.id, project_id=project_id, created_at=ledger.now, idle_since=ledger.now)


def take(ledger: Ledger, project_id: str, arrived: Iterable[SharedFile]) -> Iterator[intake.Submitted]:
    """Queue each of a colleague's files, unless it is known, and record which lesson it belongs to."""
    store, owners_by_name = ledger.store, defaultdict(list)
    for output in store.outputs.of_kind("shared"):
        owners_by_name[Path(output.path).name].append(output.owner)
    for shared in arrived:
        if recorded := store.outputs.at(str(shared.path)):
            earlier = store.lessons.get(recorded.owner)
        else:  # the file may be known from another worktree or clone
            owners = store.lessons.several(owners_by_name[shared.path.name])
            earlier = next((owner for owner in reversed(owners) if owner.project_id == project_id), None)
        if recorded and recorded.digest == shared.digest:
            yield earlier or shared.lesson, "known"
            continue
        lesson, result = _queue(ledger, _with_id(ledger, project_id, shared.lesson), earlier)
        # A colleague's file that only has the same text as a personal lesson is not ours to remove.
        was_ours = earlier or store.outputs.lessons_behind(blocks.file_key(shared.path), project_id)
        owner = "" if lesson.personal and not was_ours else lesson.id
        store.outputs.save(Output(str(shared.path), "shared", owner, shared.digest))
        yield lesson, result


def _queue(ledger: Ledger, lesson: Lesson, earlier: Lesson | None) -> intake.Submitted:
    """Queue a file's lesson as a new one, or as a new version of the one that the file had `earlier`."""
    store, evidence = ledger.store, [Evidence(lesson.source, "file", "", ledger.now)]
    if earlier and _says_the_same(earlier, lesson, store.projects.paths(lesson.project_id or "")):
        return earlier, "known"
    if earlier and earlier.live:
        # What the user accepted stays as it is until they have reviewed the new version.
        lesson.replaces = [earlier.id, *earlier.replaces]
        lesson.refines = earlier.id if earlier.active else earlier.refines
        ledger.record(lesson, "queue", f"{lesson.source} has changed", evidence=evidence)
        if not earlier.active:
            earlier.status = Status.SUPERSEDED
            ledger.record(earlier, "supersede", f"its file has changed; see {lesson.id}")
        return lesson, "queued"
    if not (known := intake.with_same_text(store, lesson)):
        return intake.submit(ledger, lesson, evidence)
    if lesson.suggested_guard and not (known.guard or known.suggested_guard):
        known.suggested_guard = lesson.suggested_guard
        ledger.record(known, "evidence", f"{lesson.source} suggests a guard")
    return known, "known"


def _says_the_same(known: Lesson, arrived: Lesson, folders: list[str]) -> bool:
    """Compare them as exported. The file's guard is a change only if it is neither set nor suggested here."""
    texts = [
        render(replace(lesson, guard=None, suggested_guard=None), folders) for lesson in (known, arrived)
    ]
    new, *seen = (
        guard and _lists(replace(guard, allow=()), _GUARD_RULES, folders)
        for guard in (arrived.suggested_guard, None, known.guard, known.suggested_guard)
    )
    return words.normal(texts[0]) == words.normal(texts[1]) and new in seen


# The block in an instruction file


def export_block(store: Store, project_id: str, path: Path) -> Exported:
    """Write the project's active lessons to the file's block, and queue the colleagues' items."""
    with transaction(store):
        before = blocks.items_in(path)
        forgotten = records.forgotten_among(store, project_id, map(blocks.our_key, before))
        lessons, changed = blocks.write(store, path, project_id, forgotten=forgotten)
    removed = sorted(_first_lines(before) - _first_lines(blocks.items_in(path)))
    queued = receive_block(store, project_id, path)
    return Exported(str(path), len(lessons), [path.name] if changed else [], removed, queued)


def receive_block(store: Store, project_id: str, path: Path) -> int:
    """Queue the colleagues' items that were never offered before. Return how many."""
    new, errors = {}, []
    for item in _unseen_items(store, project_id, path):
        try:
            lesson = replace(_parse_item(path, item), project_id=project_id)
        except ObserverError as error:
            errors.append(error)
            continue
        known = intake.with_same_text(store, lesson)
        is_own = known is not None and known.origin != "imported"
        if not is_own and not store.events.tombstoned([*_item_keys(item), wording_key(lesson.text)]):
            new[item] = lesson
    queued = _queue_items(store, project_id, new) if new else 0
    if errors:  # only now, so that one invalid item does not hold back the others
        raise ObserverError(f"Skipped {counted(len(errors), 'line')} of the block in {path}: {errors[0]}")
    return queued


def _queue_items(store: Store, project_id: str, new: dict[str, Lesson]) -> int:
    queued = 0
    with transaction(store, "import") as ledger:
        for item, parsed in new.items():
            proposed = _with_id(ledger, project_id, parsed)
            lesson, result = _queue(ledger, proposed, None)
            lines = (item, bullet(blocks.wording(proposed, [])))  # theirs, and as we would write it
            store.outputs.note_lines([(blocks.their_key(line), lesson.id) for line in lines])
            queued += result == "queued"
    return queued


def _unseen_items(store: Store, project_id: str, path: Path) -> Iterator[str]:
    items = list(filter(blocks.lesson_in, blocks.items_in(path)))
    forgotten = records.forgotten_among(store, project_id, map(blocks.our_key, items))
    for item in items:
        is_seen = any(store.outputs.lessons_behind(key, project_id) for key in _item_keys(item))
        if not is_seen and blocks.our_key(item) not in forgotten:
            yield item


def _item_keys(item: str) -> tuple[int, int]:
    return blocks.our_key(item), blocks.their_key(item)


def _parse_item(path: Path, item: str) -> Lesson:
    body, _, scope = blocks.lesson_in(item).partition("\nFor: `")
    lesson = _unsaved(Kind.RULE, body, f"a colleague's line in {path.name}")
    documents.adopt_body(lesson, lesson.text)
    # The line does not say which are paths and which commands.
    names = re.findall(r"`([^`\n]+)`", f"`{scope}")
    paths = [name for name in names if " " not in name and re.search(r"[/*.]", name)]
    lifecycle.set_scope(lesson, paths, [name for name in names if name not in paths])
    return lesson


def _first_lines(items: list[str]) -> set[str]:
    return {blocks.lesson_in(item).partition("\n")[0] for item in items}
