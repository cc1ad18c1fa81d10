"""Renders the hook's snapshot from the database."""

import msgspec

from observer.config import settings
from observer.core import globs, shell, words, wrappers
from observer.core.lesson_fields import TOLD, recalled_text
from observer.core.model import TAUGHT_KINDS, Kind, Lesson, Status
from observer.core.wording import one_line
from observer.lessons.guard import guard_rules
from observer.lessons.render import blocks, documents
from observer.recall import fixes, snapshot, written
from observer.recall.packing import Entry, pack
from observer.store import teachings
from observer.store.lessons import Filter
from observer.store.store import Store

_WITHOUT_REASON = tuple(field for field in TOLD if field.name != "why")


def render(store: Store) -> bytes:
    stamp = snapshot.config_stamp(str(store.home.root))
    folders = {block.owner: store.projects.paths(block.owner) for block in store.outputs.of_kind("block")}
    taught, recurring = (
        teachings.sessions_by_lesson(store.database),
        teachings.recurring_fixes(store.database),
    )
    lessons = store.lessons.find(Filter(statuses=[Status.ACTIVATED]), "newest")
    lessons.sort(
        key=lambda one: (one.pinned, _times_taught(one, taught[one.id]), one.confidence), reverse=True
    )
    entries = [_entry(one, folders.get(one.project_id or ""), recurs=one.id in recurring) for one in lessons]
    failure = store.meta.get("curator_failure")
    enabled = {project.id: project.enabled for project in store.projects.all()}
    head = {
        "config_stamp": stamp,
        # The hook applies the overrides of its own environment.
        "recall": msgspec.to_builtins(settings.load(store.home, overrides=False).recall),
        "default_recall": msgspec.to_builtins(settings.Recall()),
        "failure": one_line(failure["cause"])[:100] if failure else "",
        "in_review": store.lessons.in_review_by_project(),
        "enabled": enabled | {snapshot.GLOBAL: store.projects.default()},
    }
    return pack(head, store.projects.by_key(), entries)


def failure_signature(lesson: Lesson) -> tuple[str, str]:
    """The program and error terms by which a fix's failure is known again."""
    if not lesson.fix:
        return "", ""
    programs = [command[0] for command in shell.commands(lesson.fix.failed) if command[0] != "cd"]
    return programs[0] if programs else "", fixes.error_terms(lesson.fix.error)


def _times_taught(lesson: Lesson, sessions: int) -> int:
    """Adding or importing a lesson is a teaching too, though it is in no session."""
    return max(1, sessions + (lesson.origin in ("user", "imported")))


def _entry(lesson: Lesson, block_folders: list[str] | None, *, recurs: bool) -> Entry:
    entry = Entry()
    entry.id, entry.kind, entry.created_at = lesson.id, str(lesson.kind), lesson.created_at
    entry.project, entry.files = lesson.project_id or snapshot.GLOBAL, lesson.files or None
    scope_line = documents.scope_line(lesson)
    entry.body = documents.body(lesson) + scope_line
    entry.brief = documents.body(lesson, _WITHOUT_REASON) + scope_line if lesson.why else entry.body
    entry.terms = list(dict.fromkeys(words.terms(recalled_text(lesson))))
    entry.wordings = [written.sentences(lesson.text)]
    if block_folders is not None:
        entry.wordings += [written.sentences(blocks.wording(lesson, block_folders))]
    entry.paths = [(globs.longest_literal(glob), glob) for glob in lesson.when_paths]
    rules = filter(None, map(shell.rule_words, lesson.when_commands))
    entry.commands = [(globs.longest_literal(wrappers.layers(rule)[-1][1][0]), rule) for rule in rules]
    entry.failure = failure_signature(lesson)
    entry.guard = lesson.guard and guard_rules.compiled(lesson.guard, lesson)
    entry.claim = _claim(lesson, entry, recurs=recurs)
    return entry


def _claim(lesson: Lesson, entry: Entry, *, recurs: bool) -> str:
    is_scoped = bool(entry.paths or entry.commands)
    if lesson.pinned:
        return snapshot.PINNED
    if lesson.kind in TAUGHT_KINDS:
        return snapshot.SCOPED if is_scoped else snapshot.TAUGHT
    # No failure can bring up a fix that names no error, so it comes at the start too.
    if lesson.kind is Kind.FIX and (recurs or not entry.failure[1]):
        return snapshot.SCOPED if is_scoped else snapshot.RECURRING
    return snapshot.SKILL if lesson.kind is Kind.WORKFLOW else snapshot.ON_DEMAND
