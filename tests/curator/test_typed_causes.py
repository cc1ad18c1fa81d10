"""Decisions go by a failure's or a pause's type, whatever its message says."""

import pytest
from support.transcripts import read

from observer.config import settings
from observer.core.model import Notice, Problem
from observer.curator import budget, run
from observer.curator.backends.protocol import Failure, Response
from observer.curator.backends.worker import Worker
from observer.curator.backlog import Selection

WORDINGS = ["Anders gesagt.", "A whole day's budget is too small for a single call", "the reply was cut off"]


@pytest.fixture
def chosen(world, model, store, monkeypatch):
    """Settings for a model, for which one message waits."""
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    read(store, world.transcript().user("hello there").path)
    return settings.load(store.home)


def scan(store, chosen):
    return run.curate_history(store, chosen, Selection(history=store.sessions.of_project(None)), print)


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize(("cause", "kind"), [("too_small", Problem), ("spent", Notice), ("overage", Notice)])
def test_rewording_a_pause_does_not_change_how_status_ranks_it(
    store, chosen, monkeypatch, wording, cause, kind
):
    with monkeypatch.context() as patch:
        patch.setattr(budget, "check", lambda *_: budget.Pause(wording, cause))
        assert scan(store, chosen).paused == wording
    assert list(budget.findings(store, chosen)) == [kind(wording)]


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize(("fault", "set_aside"), [("window", 1), ("timeout", 0), ("service", 0)])
def test_rewording_a_failure_does_not_change_what_is_set_aside(
    store, chosen, monkeypatch, wording, fault, set_aside
):
    def ask(worker, request, *_):
        if "hello" in request.prompt:
            return Response(failure=Failure(wording, wording, fault))
        return Response('{"proposals": []}')

    monkeypatch.setattr(Worker, "ask", ask)
    scan(store, chosen)
    assert budget.last_failure(store).fault == fault
    assert [scan(store, chosen).set_aside for _ in range(2)] == [0, set_aside]


def test_a_failure_that_an_older_release_stored_is_read(store):
    stored = {"backend": "anthropic", "cause": "HTTP 500", "remedy": "Wait.", "at": 1.0, "in_a_row": 2}
    store.meta.set("curator_failure", stored)
    assert str(budget.last_failure(store)) == "HTTP 500. Wait."
