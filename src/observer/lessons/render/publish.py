"""Makes the hook's snapshot and the lessons' files follow the database.

A changed lesson stays marked until this has run, so a crash in between is mended by the next command.
"""

import marshal
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from observer.config import settings
from observer.core import files, shell, words
from observer.core.errors import ObserverError, explain
from observer.core.lesson_fields import recalled_text
from observer.core.model import Guard, Kind, Lesson, Status
from observer.core.wording import one_line
from observer.lessons.render import blocks, documents, own_files, skills
from observer.recall import selection, snapshot
from observer.store.lessons import Filter
from observer.store.store import Store


def publish(store: Store) -> None:
    with store.transaction():  # also keeps two processes from writing the same files at once
        files.replace(store.home.snapshot, _snapshot(store))
        problems: dict[str, str] = store.meta.get("unwritten", {})
        retried = store.lessons.several(problems)
        # Those that leave go first: a new version of a skill takes over the old one's folder.
        changed = sorted(store.lessons.unpublished() + retried, key=lambda lesson: lesson.active)
        tasks: dict[str, Callable[[], None]] = {
            lesson.id: partial(_sync, store, lesson) for lesson in changed
        }
        scopes = {lesson.project_id for lesson in changed}
        for block in store.outputs.of_kind("block"):
            if block.owner in scopes or block.path in problems:
                tasks[block.path] = partial(blocks.refresh, store, block)
        problems = {}
        for name, task in tasks.items():
            try:
                task()
            except (OSError, ObserverError) as error:
                # One bad file must not stop the others; status shows it.
                problems[name] = explain(error)
        store.meta.set("unwritten", problems or None)
        store.lessons.mark_published()


def guard_words(guard: Guard) -> list[str]:
    return next(iter(shell.commands(guard.command)), None) or shlex.split(guard.command)


def failure_signature(lesson: Lesson) -> tuple[str, str]:
    """The program and error terms by which a fix's failure is known again."""
    if not lesson.fix:
        return "", ""
    programs = [command[0] for command in shell.commands(lesson.fix.failed) if command[0] != "cd"]
    return programs[0] if programs else "", selection.error_terms(lesson.fix.error)


def _sync(store: Store, lesson: Lesson) -> None:
    own_files.sync(store, lesson)
    if lesson.kind is Kind.WORKFLOW:
        skills.sync(store, lesson)


def _card(store: Store, lesson: Lesson, folders: list[str] | None) -> tuple[Any, ...]:
    body = documents.body(lesson)
    recurs = False
    if lesson.kind is Kind.FIX:
        sessions = {item.session for item in store.lessons.evidence(lesson.id)}
        recurs = len(sessions.union(store.sightings.of(lesson.id, "broken"))) > 1
    guard = lesson.guard and (guard_words(lesson.guard), lesson.guard.path, lesson.guard.block)
    in_block = body if folders is None else blocks.wording(lesson, folders)
    return (
        *(lesson.id, str(lesson.kind), body, (lesson.confidence, lesson.created_at), lesson.pinned, recurs),
        " ".join(dict.fromkeys(words.terms(recalled_text(lesson)))),
        *failure_signature(lesson),
        *(lesson.files or None, guard, "" if in_block == body else in_block),
    )


def _snapshot(store: Store) -> bytes:
    stamp = snapshot.config_stamp(str(store.home.root))
    folders = {block.owner: store.projects.paths(block.owner) for block in store.outputs.of_kind("block")}
    pools: dict[tuple[str, bool], list[tuple[Any, ...]]] = {}
    for lesson in store.lessons.find(Filter(statuses=[Status.ACTIVATED])):
        scope = lesson.project_id or snapshot.GLOBAL
        pools.setdefault((scope, lesson.guard is not None), []).append(
            _card(store, lesson, folders.get(scope))
        )
    failure = store.meta.get("curator_failure")
    content = {
        "config_stamp": stamp,
        # The hook applies the overrides of its own environment.
        "recall": msgspec.to_builtins(settings.load(store.home, overrides=False).recall),
        "default_recall": msgspec.to_builtins(settings.Recall()),
        "failure": one_line(failure["cause"])[:100] if failure else "",
        "in_review": store.lessons.in_review_by_project(),
        "keys": store.projects.by_key(),
        "enabled": {p.id: p.enabled for p in store.projects.all()}
        | {snapshot.GLOBAL: store.projects.default()},
        "pools": {key: marshal.dumps(cards, 2) for key, cards in pools.items()},
    }
    return marshal.dumps(content, 2)  # the same bytes for the same content, in every Python
