"""Nothing says that a lesson will arrive, or that all is well, while no agent can get it."""

import json
import marshal
import os
import random
import shutil
import signal
import time

import pytest
from support.hook_sessions import Session, activate, connect
from support.world import wait_for

from observer import __version__
from observer.config.settings import Home
from observer.core import locks
from observer.lessons import delivery

RULE = "Use pnpm."


def edit_settings(world, change):
    path = world.home / ".claude/settings.json"
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def rename(world):
    """A new clone under a new name: nothing ties it to the old one."""
    old, world.project = world.project, world.repository("store")
    os.chdir(world.project)
    shutil.rmtree(old)


def turn_off_in_project(world):
    (world.project / ".claude").mkdir()
    (world.project / ".claude/settings.json").write_text('{"disableAllHooks": true}')


SWITCH = ("config", "set", "recall.inject_activated_instincts", "false")
# What is done, a word of the cause, and the exit code of `status`.
OBSTACLES = {
    "recall off": (lambda world: world.run(*SWITCH), "switched off", 0),
    "hooks removed by setup": (
        lambda world: world.run("setup", "--remove", "--yes"),
        "No agent is set up",
        0,
    ),
    "hooks removed by hand": (lambda world: edit_settings(world, dict.clear), "hooks are missing", 1),
    "launcher gone": (lambda world: Home(world.state).launcher.unlink(), "cannot run", 1),
    "hooks off in the project": (turn_off_in_project, "turns hooks off", 0),
    "disabled": (lambda world: world.run("disable"), "disabled", 0),
    "renamed": (rename, "is gone", 0),
}


@pytest.fixture
def lesson(world):
    world.set_up()
    world.run("guard", name := world.active(RULE), "--command", "npm", "--block")
    return name


@pytest.fixture
def daemon_lock(world, store):
    """Held as by a daemon that works."""

    with locks.lock(store.home.daemon_lock) as lock:
        locks.write_lock_holder(lock, __version__)
        yield store.home.daemon_lock


@pytest.mark.parametrize(("obstruct", "cause", "code"), OBSTACLES.values(), ids=OBSTACLES)
def test_an_obstacle_shows_wherever_delivery_is_mentioned(world, store, lesson, obstruct, cause, code):
    shown = world.run("show", lesson).stdout
    assert "will see it" in shown and "blocks" in shown and RULE in world.run("preview").stdout
    waiting = world.json("add", "Sign commits.")["id"]
    obstruct(world)
    status = world.json("status", code=code)
    assert status["state"] != "ok" and "Healthy" not in status["headline"]
    said = world.run("status", code=code).stdout
    assert status["headline"] in said and cause in said
    for command in (("show", lesson), ("accept", waiting), ("guard", lesson, "--block")):
        said = world.run(*command).stdout.partition("queue → ")[0]  # the history tells of the past
        assert cause in said and "will see it" not in said and "blocks" not in said, command
    assert world.run("preview").stdout == ""
    assert {one["arrives"] for one in world.json("list")} == {"never"}


def test_the_page_says_the_same(world, lesson, daemon_lock):
    get = world.page()
    assert '"badge activated">Healthy<' in get("/health") and "will see it" in get(f"/lessons/{lesson}")
    world.run(*SWITCH)
    assert '"badge pending_review">No lesson can reach an agent<' in get("/health")
    page = get(f"/lessons/{lesson}").partition("History")[0]
    assert "switched off" in page and not any(one in page for one in ("will see it", "blocks", "agent gets<"))


def test_before_setup_nothing_is_broken_and_nothing_arrives(world):
    world.active(RULE)
    assert world.json("status")["headline"] == "No lesson can reach an agent"
    done = world.run("preview")
    assert done.stdout == "" and "observer setup" in done.stderr


def test_an_agent_that_was_never_set_up_has_no_preview(world, lesson):
    shown = world.json("preview", "--agent", "codex")
    assert shown["text"] == "" and "observer setup --agent codex" in shown["note"]


def test_one_agent_that_is_cut_off_does_not_speak_for_the_others(world, store):
    connect(store, "claude-code", "gemini")
    edit_settings(world, dict.clear)
    said = world.run("add", RULE, "--accept").stdout
    assert "Gemini CLI will see it" in said and "does not reach Claude Code" in said
    assert world.json("preview")["agent"] == "gemini"


def test_hooks_that_are_only_out_of_date_still_give_lessons(world, lesson):
    edit_settings(world, lambda data: data["hooks"].pop("SubagentStart"))
    assert not world.status()["healthy"] and RULE in world.run("preview").stdout


def test_a_project_that_is_disabled_elsewhere_is_named_and_one_that_is_lost_is_a_warning(
    world, lesson, daemon_lock
):
    other = world.repository("blog")
    world.run("add", "Be brief.", "--accept", cwd=other)
    world.run("disable", cwd=other)
    status = world.status()
    assert (status["state"], status["headline"]) == ("ok", "Healthy")
    assert "1 disabled project" in " ".join(status["notices"])
    assert world.json("status", cwd=other)["headline"] == "No lesson can reach an agent here"
    world.run("enable", cwd=other)
    shutil.rmtree(other)
    assert world.status()["headline"] == "The lessons of 1 project may reach no agent"
    world.run("disable", other)
    assert world.status()["state"] == "ok"


def test_the_remedy_for_a_rename_works(world, lesson, daemon_lock):
    rename(world)
    notice = world.status()["notices"][0]
    for command in notice.split("`")[1:4:2]:
        world.run(*command.split()[1:])
    assert RULE in world.told() and world.status()["state"] == "ok"


def test_a_moved_repository_that_the_hook_still_knows_is_no_warning(world, lesson, daemon_lock):
    world.project = world.project.rename(world.root / "store")
    assert RULE in world.told() and world.status()["state"] == "ok"


def test_a_daemon_without_a_sign_of_life_is_frozen(world, lesson, daemon_lock):
    assert world.status()["state"] == "ok"
    os.utime(daemon_lock, (time.time() - 600,) * 2)
    assert "frozen" in world.json("status", code=1)["problems"][0]


def test_the_daemon_shows_life_and_a_suspended_one_is_named_and_can_be_stopped(world, lesson):
    daemon, lock = world.daemon(), Home(world.state).daemon_lock
    os.utime(lock, (time.time() - 600,) * 2)
    wait_for(lambda: lock.stat().st_mtime > time.time() - 60)
    daemon.send_signal(signal.SIGSTOP)
    if not os.path.isdir("/proc"):
        os.utime(lock, (time.time() - 600,) * 2)
    wait_for(lambda: "frozen" in " ".join(world.status()["problems"]))
    world.run("stop")
    assert daemon.wait(60) == 0


def test_lessons_that_are_out_of_date_are_in_the_headline(world, daemon_lock):
    (world.project / "tools").mkdir()
    (script := world.project / "tools/seed.sh").write_text("true\n")
    shutil.rmtree(world.project / ".git")
    world.commit_all()
    world.set_up()
    name = world.active("Run `tools/seed.sh` before the tests.")
    script.unlink()
    world.commit_all()
    world.run("scan")
    status = world.json("status")
    assert (status["state"], status["headline"]) == ("warning", "1 active lesson may be out of date")
    world.run("keep", name)
    assert world.status()["state"] == "ok"


def damages(whole):

    yield from (b"", b"garbage", whole[:-10], whole[: len(whole) // 2], whole + b"x", bytes(len(whole)))
    for shape in (None, [], {}, {"parts_size": 0}, {"parts_size": 0, "recall": 7, "failure": ""}):
        head = marshal.dumps(shape)
        yield len(head).to_bytes(4) + head
    yield whole.replace(b"pnpm", b"yarn")
    chance = random.Random(1)
    for _ in range(40):
        at = chance.randrange(len(whole))
        yield whole[:at] + bytes([whole[at] ^ chance.randrange(1, 256)]) + whole[at + 1 :]


def test_any_damage_to_the_snapshot_is_mended_by_whatever_reads_it(world, store):
    connect(store, "claude-code")
    (name,) = activate(store, world.project, RULE)
    whole = store.home.snapshot.read_bytes()
    commands = [("status",), ("list",), ("show", name), ("search", "pnpm"), ("preview",), ("confirm", name)]
    for number, damaged in enumerate(damages(whole)):
        store.home.snapshot.write_bytes(damaged)
        world.run(*commands[number % len(commands)])
        assert RULE in Session(store, world.project).start() and "yarn" not in str(
            store.home.snapshot.read_bytes()
        )
        assert not delivery.obstacle(store, None)


def test_the_hook_rebuilds_a_snapshot_whose_words_were_changed(world, lesson):
    path = Home(world.state).snapshot
    path.write_bytes(path.read_bytes().replace(b"pnpm", b"yarn"))
    assert "yarn" not in world.told()
    wait_for(lambda: RULE in world.told())


def test_a_scan_of_sessions_that_were_read_before_says_that_they_wait(world, model):
    world.transcript().user("no, use pnpm instead of npm")
    world.scan("--no-curate")
    done = world.scan("--yes")
    assert "Estimate: 1 call" in done.stderr and "Read 0" not in done.stdout and "1 session" in done.stdout
