"""Other writers go on while the snapshot is rendered, and nothing that they do is lost."""

import time

import pytest

from observer.core.model import Kind, Status
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import drafts, snapshot
from observer.lessons.render.publish import publish
from observer.recall.snapshot import Snapshot
from observer.store import database
from observer.store.store import Store


def test_a_change_made_while_the_snapshot_is_rendered_is_published_next(store, monkeypatch):
    render = snapshot.render

    def render_beside_an_edit(store):
        rendered = render(store)
        with Store(store.home) as other, other.transaction():  # its process dies before it publishes
            edited = other.lessons.get(lesson.id)
            edited.text = "Sign every commit."
            Ledger(other, "user").record(edited, "edit")
        return rendered

    with monkeypatch.context() as patch:
        patch.setattr(database, "BUSY_SECS", 0)
        patch.setattr(snapshot, "render", render_beside_an_edit)
        with transaction(store) as ledger:
            lesson = ledger.new(None, Kind.RULE, "Sign every tag.", status=Status.ACTIVATED)
            ledger.record(lesson, "add")
    assert "Sign every commit." in drafts.instinct_path(store, lesson).read_text()
    assert [one.id for one in store.lessons.unpublished()] == [lesson.id]
    publish(store)
    assert Snapshot(str(store.home.root)).lesson(0).body == "Sign every commit."
    assert not store.lessons.unpublished()


def test_long_work_commits_in_turns_and_each_item_whole(store):
    def write(name):
        store.meta.set(name, True)
        if name == "second":
            raise OSError
        time.sleep(database.TURN_SECS)

    with pytest.raises(OSError):
        store.database.in_turns(["first", "second"], write)
    assert (store.meta.get("first"), store.meta.get("second")) == (True, None)
