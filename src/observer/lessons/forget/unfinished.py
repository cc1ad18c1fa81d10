"""The record of a forgetting, from before its first change until nothing is left. It stays light."""

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core.model import Findings, Lesson
from observer.store.events import Session
from observer.store.store import Store


class Plan(Struct):
    lessons: list[Lesson] = []
    sessions: list[Session] = []
    raw_history: bool = False  # every event; lessons keep their quotes
    project_id: str | None = None
    namesakes: list[Lesson] = []  # they stay, though they hold the same words: they were not made from these


class Job(Struct):
    """What is still to do. With neither, only the database's free pages still hold the words."""

    plan: Plan | None = None
    words: list[str] | None = None  # once the rows are gone: what to look for in the files


def load(store: Store) -> Job | None:
    stored = store.meta.get("forgetting")
    return None if stored is None else msgspec.convert(stored, Job, strict=False)  # SQLite's 0 is False


def save(store: Store, job: Job | None) -> None:
    store.meta.set("forgetting", job)


def findings(store: Store, _: Settings) -> Findings:
    found = Findings()
    if load(store):
        found.problems.append(
            "A forget is not finished, so its words may still be on disk. Run `observer forget` to finish it."
        )
    return found
