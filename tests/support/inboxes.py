"""Inboxes for the tests of review, in the page and in the terminal."""

import zlib

from msgspec.structs import replace

from observer.core.model import Guard
from observer.core.project import locate
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.store.lessons import Filter
from support.model_server import proposal, proposing


def queue(store, folder, *texts):
    """Put these in review, in this order, and return their ids. With no folder they are global."""
    with transaction(store):
        project_id = folder and store.projects.ensure(locate(str(folder))).id
        return [intake.add(store, project_id, text)[0].id for text in texts]


def numbered(count, word="Rule"):
    return [f"{word} {number}." for number in range(1, count + 1)]


def states(store):
    """The status of each lesson that has left review, by its text."""
    return {
        one.text: one.status.label for one in store.lessons.find(Filter()) if one.status.label != "in review"
    }


def raise_by_model(world, model, text, said, **fields):
    """The user says something, and the scripted model proposes a lesson from it."""
    world.transcript(f"session-{len(model.requests)}").command("npm ci", 1).user(said)
    model.answer = proposing(proposal(text, said, **fields))
    world.scan()


def teach(world, sessions_by_text):
    """The user says each sentence in that many sessions, and the offline curator finds it."""
    for text, sessions in sessions_by_text.items():
        for number in range(sessions):
            world.transcript(f"{zlib.crc32(text.encode())}-{number}").user(text)
    world.scan()


def rewrite(store, lesson_id, **values):
    """Set attributes that only the daemon or a curator would."""
    with store.transaction():
        store.lessons.save(replace(store.lessons.get(lesson_id), **values))


def suggest_guards_with_endless_backtests(world, store, count):
    """Queue candidates that each suggest a guard. In the programs started from now on, no backtest ends."""
    for number, lesson_id in enumerate(queue(store, world.project, *numbered(count)), 1):
        rewrite(store, lesson_id, suggested_guard=Guard(commands=(f"tool{number}",), once=True))
    folder = world.home / "endless"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import time\nfrom observer.impact import backtest\nbacktest.run = lambda *_, **__: time.sleep(600)\n"
    )
    world.env["PYTHONPATH"] = str(folder)
