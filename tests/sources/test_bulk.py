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


def fail(*_):
    raise SystemExit(1)


@pytest.mark.parametrize("helper", [ingest._help, fail])
def test_every_file_is_read_whether_or_not_the_second_process_fails(world, store, monkeypatch, helper):
    monkeypatch.setattr(ingest, "SHARE_FROM_BYTES", 0)
    monkeypatch.setattr(ingest, "_help", helper)
    paths = [str(world.transcript(f"s{number}").user(f"message {number}").path) for number in range(9)]
    ingester = ingest.Ingester(store, Settings(), Scope(store, Settings(), named=True))
    ingest.read_in_bulk(ingester, ingester.changed(paths), lambda _: None)
    assert ingester.tally.files == ingester.tally.events == len(typed(store)) == 9
