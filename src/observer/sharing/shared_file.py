"""One lesson as a file in a repository's .observer/: writing it, and reading a colleague's."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.model import EXPORTED, Fix, Guard, Kind, Lesson, Route, digest
from observer.lessons import guards, lifecycle
from observer.lessons.render import documents
from observer.lessons.render.blocks import FOLDER
from observer.lessons.render.documents import Fields, without_local_paths
from observer.lessons.render.snapshot import failure_signature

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
