import pytest
from support.transcripts import read, typed

from observer.config.settings import Settings
from observer.sources import ingest
from observer.sources.discovery import Scope


def scan(store, paths, scope=Scope):
    ingester = ingest.Ingester(store, Settings(), scope(store, Settings(), named=True))
    sizes, progress = ingester.changed(map(str, paths)), []
    ingest.read_in_bulk(ingester, sizes, progress.append)
    assert sum(progress) == sum(sizes.values())
    return ingester.tally


@pytest.mark.parametrize("events_at_once", [7, ingest.EVENTS_AT_ONCE])
def test_files_that_are_stored_together_keep_their_order_and_positions(
    world, store, monkeypatch, events_at_once
):
    monkeypatch.setattr(ingest, "EVENTS_AT_ONCE", events_at_once)
    messages = [f"message {number}" for number in range(ingest.FILES_AT_ONCE + 3)]
    paths = [world.transcript(f"s{number}").user(text).path for number, text in enumerate(messages)]
    tally = scan(store, paths)
    assert tally.files == tally.events == len(messages)
    assert store.database.column("SELECT text FROM events ORDER BY id") == messages
    assert read(store, *paths).files == 0


def test_a_file_that_cannot_be_stored_costs_its_group_nothing(world, store):
    class Failing(Scope):
        def skips(self, path):
            if path.endswith("broken.py"):
                raise OSError(5, "Input/output error")
            return False

    paths = [
        world.transcript("a").user("before").path,
        world.transcript("b").user("lost").edit("broken.py", "x").path,
        world.transcript("c").user("after").path,
    ]
    tally = scan(store, paths, Failing)
    assert (tally.files, tally.events, len(tally.unreadable)) == (2, 2, 1)
    assert sorted(typed(store)) == ["after", "before"]
    assert [(r.path, r.is_unreadable) for r in store.files.with_problems()] == [(str(paths[1]), True)]
    assert store.database.column("SELECT id FROM projects") == [store.sessions.get("a").project_id]
