"""Changing a lesson's text, fields, scope, sources or pin."""

from collections.abc import Sequence

import msgspec

from observer.core import matching, shell, words
from observer.core.errors import ObserverError, UsageError
from observer.core.model import EDITABLE, Kind, Lesson
from observer.core.text import one_line
from observer.lessons import answers, confidence, lifecycle, merging
from observer.lessons.render import documents, own_files
from observer.lessons.step import Done, Step
from observer.store.store import Store


def set_fields(lesson: Lesson, values: dict[str, str]) -> list[str]:
    """Set the editable fields that are given. Return the names of those that changed."""
    changed = []
    for field in (field for field in EDITABLE if field.name in values):
        value = one_line(documents.clean(values[field.name]))
        if value != getattr(lesson, field.name):
            setattr(lesson, field.name, value)
            changed.append(field.name)
    return changed


def set_scope(lesson: Lesson, paths: Sequence[str] | None, commands: Sequence[str] | None) -> bool:
    """Replace the parts of its scope that are given. Say whether that changed it."""
    before = lesson.when_paths, lesson.when_commands
    if paths is not None:
        lesson.when_paths = [path.removeprefix("./") for path in _distinct(paths)]
    if commands is not None:
        lesson.when_commands = _distinct(commands)
        for command in lesson.when_commands:
            if len(shell.commands(command)) != 1:
                raise UsageError(
                    f"{command!r} cannot be a scope. Give the start of one command, such as 'git push'."
                )
    return before != (lesson.when_paths, lesson.when_commands)


def _distinct(values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (one_line(documents.clean(value)) for value in values))))


def _with_the_same_words(store: Store, lesson: Lesson) -> Lesson | None:
    """Another lesson that this one could be merged into."""
    now_alike = (
        one
        for one in store.lessons.worded(lesson.text)
        if words.normal(one.text) == words.normal(lesson.text)
    )
    return next((one for one in now_alike if not merging.why_not(lesson, one)), None)


def edit(step: Step) -> Done:
    store, lesson, options = step.ledger.store, step.lesson, step.options
    draft = own_files.draft_path(store, lesson)
    changes, notes, before = [], [], msgspec.json.encode(lesson)
    if options.text is not None or options.fields:
        lifecycle.as_drafted(store, lesson)  # start from the user's edits, so that none is lost
        if lesson.kind is Kind.WORKFLOW and lesson.document:
            raise ObserverError(f"This skill was edited by hand. Change {draft}, then activate it again.")
        lesson.document = ""
        lesson.attention = "stale" if lesson.attention == "stale" else ""
    if options.text is not None and documents.checked(options.text) != lesson.text:
        changes.append(f"text was: {lesson.text}")
        lesson.text, lesson.english = documents.checked(options.text), ""
        if own_files.is_foreign(store, draft):
            notes.append(f"This text replaces your edits in {draft}. That file stays as it is.")
        if twin := _with_the_same_words(store, lesson):
            notes.append(f"{twin.id} has the same words: `observer merge {lesson.id} {twin.id}` joins them.")
    changes += [f"{name} changed" for name in set_fields(lesson, options.fields)]
    if problem := next(filter(None, map(matching.problem, filter(None, options.when_paths or ()))), None):
        raise UsageError(problem)
    if set_scope(lesson, options.when_paths, options.when_commands):
        changes.append("scope changed")
    if options.sources:
        if lesson.kind is Kind.ANSWER:
            lesson.files = answers.fingerprint(store, lesson.project_id, list(options.sources))
        lesson.source = documents.clean(", ".join(options.sources))
        changes.append("source changed")
    if options.pinned is not None and options.pinned != lesson.pinned:
        confidence.restart(lesson, step.ledger.now)
        lesson.pinned = options.pinned
        lesson.attention = "" if lesson.attention == "faded" else lesson.attention
        changes.append("pinned" if lesson.pinned else "unpinned")
    if changes or msgspec.json.encode(lesson) != before:
        step.finish("; ".join(changes))
    return Done(lesson, note=" ".join(notes))
