import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.machine import Machine
from support.model_server import ModelServer
from support.world import SOAK, World

from observer.config.settings import Home
from observer.store.store import Store

# `make test` repeats its examples, and passes on a machine of any speed. `make soak` tries many new ones.
settings.register_profile(
    "observer",
    max_examples=20_000 if SOAK else 100,
    derandomize=not SOAK,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("observer")


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    """Every test has its own home and an empty environment, in this process and in those that it starts."""
    created = World(tmp_path.resolve())
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    for name, value in created.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(created.project)
    yield created
    created.close()


@pytest.fixture
def store(world):
    with Store(Home(Path(world.state))) as opened:
        yield opened


@pytest.fixture
def pair(world):
    """Two machines that sync through one folder."""
    machines = [Machine(world.root / name, world.root / "carried") for name in "ab"]
    with machines[0].store, machines[1].store:
        yield machines


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def model(world, server):
    """The anthropic curator, against a scripted server."""
    world.env |= {
        "OBSERVER_CURATOR_BACKEND": "anthropic",
        "OBSERVER_CURATOR_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": "key-for-the-test-server",
    }
    return server


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"chromium", "terminal", "listening"}.intersection(item.fixturenames):  # these wait in real time
            item.add_marker(pytest.mark.slow)
