"""kill -9 at random moments. `make soak` makes 50 kills in each of the four tests, and CI 4."""

import random
import re
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest
from support.model_server import proposal, proposing
from support.transcripts import typed
from support.world import CHECKOUT, SOAK, wait_for

from observer.config.settings import Home
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.lessons.render import documents, drafts
from observer.store.lessons import Filter
from observer.store.store import Store

pytestmark = pytest.mark.slow

SEEDS = range(50 if SOAK else 4)
ACTIVATE_FOR_EVER = """
from observer.config.settings import Home
from observer.lessons import actions
from observer.store.lessons import Filter
from observer.store.store import Store
store = Store(Home())
print(flush=True)
while True:
    for lesson in store.lessons.find(Filter()):
        actions.take(store, "deactivate" if lesson.active else "accept", lesson.id)
"""
MIGRATE = """
from observer.config.settings import Home
from observer.store import migrations
from observer.store.store import Store
migrations.MIGRATIONS.append('''
CREATE TABLE added (number);
WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)
INSERT INTO added SELECT i FROM n;
''')
print(flush=True)
Store(Home())
"""


def kill_soon(process, seed, within_secs):
    time.sleep(random.Random(seed).uniform(0, within_secs))
    process.kill()
    process.communicate()


def script(world, code):
    process = subprocess.Popen([sys.executable, "-c", code], env=world.env, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"\n", "the script did not start"
    return process


@pytest.mark.parametrize("seed", SEEDS)
def test_while_reading(world, store, seed):
    expected = []
    for session in range(60):
        transcript = world.transcript(f"s{session}")
        for number in range(20):
            transcript.user(f"message {session}.{number}").command("make")
            expected.append(f"message {session}.{number}")
    scan = world.start("scan", "--all")
    while not store.database.value("SELECT 1 FROM files") and scan.poll() is None:
        time.sleep(0.002)
    kill_soon(scan, seed, 0.15)
    world.run("scan", "--all")
    assert sorted(typed(store)) == sorted(expected)
    assert world.status()["events"] == {
        "messages": 1200,
        "commands": 1200,
        "waiting": 0,
        "set_aside": 0,
        "skipped_lines": 0,
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_while_curating(world, model, seed):
    for number in range(30):
        world.transcript(f"s{number}", f"/project{number}").user(f"teach me {number}!")
    model.answer = lambda body: proposing(
        *(proposal(f"Rule: {quote}", quote) for quote in re.findall(r"teach me \d+!", body))
    )
    scan = world.start("scan", "--all")
    wait_for(lambda: model.requests)
    kill_soon(scan, seed, 0.8)
    world.run("scan", "--all")
    assert [(one["confidence"], len(one["evidence"])) for one in world.lessons()] == [(0.5, 1)] * 30
    assert len(model.requests) <= 31, "only the call that was under way is made again"
    assert world.status()["events"]["waiting"] == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_while_activating(world, store, seed):
    with transaction(store):
        lessons = [intake.add(store, None, f"Rule {number}. " + "words " * 100)[0] for number in range(4)]
    kill_soon(script(world, ACTIVATE_FOR_EVER), seed, 0.2)
    assert {path.read_text() for path in world.state.rglob("*.md")} <= set(map(documents.document, lessons))
    world.status()
    told = world.told()
    for lesson in store.lessons.find(Filter()):
        assert (lesson.text in told, drafts.instinct_path(store, lesson).exists()) == (
            lesson.active,
            lesson.active,
        )
        assert store.history.of(lesson.id)[-1].status == lesson.status


@pytest.mark.parametrize("seed", SEEDS)
def test_while_migrating(world, seed):
    world.state.mkdir()
    shutil.copy(CHECKOUT / "tests" / "fixtures" / "format-1.db", world.state / "observer.db")
    kill_soon(script(world, MIGRATE), seed, 0.3)
    assert script(world, MIGRATE).wait() == 0
    database = sqlite3.connect(world.state / "observer.db")
    assert database.execute("SELECT count(*), (SELECT count(*) FROM lessons) FROM added").fetchone() == (
        1_000_000,
        8,
    )
    database.close()
    (backup,) = world.state.glob("backups/*.db")
    (restored := world.root / "restored").mkdir()
    shutil.copy(backup, restored / "observer.db")
    with Store(Home(restored)) as store:
        assert store.lessons.count(Filter()) == 8
