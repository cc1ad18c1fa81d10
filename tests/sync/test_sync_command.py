"""`observer sync` as people use it: with git, with the daemon, and on a new machine."""

import shutil

import pytest
from support.machine import KEY, Machine, readable
from support.world import World, wait_for

from observer.config.settings import Home
from observer.sync.folder import load, save

ORIGIN = "git@example.invalid:acme/shop.git"


@pytest.fixture
def laptop(world):
    """A second machine. Both have a clone of one repository, in different places."""
    other = World(world.root / "laptop")
    world.project = world.repository("home/shop", ORIGIN)
    other.project = other.repository("work", "https://example.invalid/acme/shop")
    for machine in (world, other):
        save(Home(machine.state), KEY)
    yield other
    other.close()


def shared(machine):
    keys = ("id", "text", "status", "pinned", "guard", "when_paths", "confidence")
    found = [
        (*(one[key] for key in keys), one["project"] is None, [item["quote"] for item in one["evidence"]])
        for one in machine.lessons()
    ]
    return sorted(found, key=lambda one: one[0])


def test_the_first_sync_shows_what_arrives_and_one_command_restores_everything(world, laptop):
    world.transcript().user("my cat says hi. Always sign tags.")
    world.scan()
    world.run(
        "guard", world.active("Use pnpm.", "--when-path", "web/**"), "--command", "npm install", "--block"
    )
    world.run("edit", world.active("Be brief.", "--global"), "--pin")
    world.run("sync", folder := world.root / "carried", "--yes")
    (written,) = folder.iterdir()
    assert (b"Always sign tags." in readable(written), b"my cat" in readable(written)) == (True, False)

    asked = laptop.run("sync", folder, code=2)
    for said in ("Use pnpm.", "npm install", "quotes", "encrypted"):
        assert said in asked.stdout
    assert (laptop.lessons(), list(folder.iterdir())) == ([], [written])
    assert len(laptop.json("sync", folder, "--yes")["arrived"]) == 3
    assert shared(laptop) == shared(world)
    assert "Be brief." in laptop.told()
    call = {"tool_name": "Bash", "tool_input": {"command": "npm install"}}
    assert laptop.hook("PreToolUse", **call)["hookSpecificOutput"]["permissionDecision"] == "deny"

    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert [machine.json("sync")["written"] for machine in (world, laptop)] == [False, False]
    assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_a_long_first_sync_is_summed_up_with_the_active_lessons_first(world):
    other = Machine(world.root / "other", folder := world.root / "carried")
    for number in range(40):
        other.learn(f"Candidate {number}.")
    other.active("Use pnpm.")
    other.sync()
    other.store.database.close()
    save(Home(world.state), KEY)
    world.project = world.repository("clone", ORIGIN)
    asked = world.run("sync", folder, code=2).stdout
    assert "(40 in review, 1 active)" in asked and "Use pnpm." in asked.splitlines()[1]
    assert (asked.count("Candidate"), "26 more" in asked) == (14, True)
    assert world.run("sync", folder, "--dry-run").stdout.count("Candidate") == 40


def test_an_empty_argument_does_not_put_the_quotes_into_the_current_folder(world):
    assert "Name the folder" in world.run("sync", "", "--yes", code=2).stderr


def test_an_empty_home_finds_its_projects_where_they_were_and_the_rest_wait(world):
    folder, places = world.root / "carried", [world.project, world.repository("home/api", ORIGIN)]
    for place in places:
        world.active(f"Test {place.name} first.", "--project", place)
    world.run("sync", folder, "--yes")
    expected = shared(world)
    key = load(Home(world.state))
    shutil.rmtree(world.state)
    save(Home(world.state), key)
    moved = places[1].rename(world.home / "moved")
    world.repository("home/api", "git@example.invalid:acme/unrelated.git")
    done = world.run("sync", folder, "--yes", cwd=world.home)
    assert "1 lesson of example.invalid/acme/shop" in done.stdout
    assert ([one["text"] for one in world.lessons()], world.status()["sync"]["waiting"]) == (
        ["Test shop first."],
        1,
    )
    world.run("sync", cwd=moved)
    assert shared(world) == expected
    assert "Test api first." in world.told(cwd=moved)


def test_two_machines_meet_no_merge_conflict_in_git(world, laptop):
    world.git("init", "--bare", remote := world.root / "dotfiles.git")
    (seed := world.root / "seed").mkdir()
    world.commit_all(seed)
    world.git("push", remote, "main", cwd=seed)
    for machine in (world, laptop):
        machine.git("clone", remote, machine.home / "dotfiles")
        machine.active("Use pnpm.")
        machine.run("sync", machine.home / "dotfiles/observer", "--yes")

    def exchange():
        """Both commit before either pulls. A conflict would fail the pull."""
        for machine in (world, laptop):
            machine.run("sync")
            machine.commit_all(machine.home / "dotfiles")
        for machine in (world, laptop, world):
            machine.git("pull", "--no-rebase", "--no-edit", cwd=machine.home / "dotfiles")
            machine.git("push", cwd=machine.home / "dotfiles")
        for machine in (world, laptop):
            machine.run("sync")

    exchange()
    (lesson,) = (one["id"] for one in world.lessons())
    world.run("edit", lesson, "--text", "Use yarn.")
    laptop.run("edit", lesson, "--text", "Use zanzibar.")
    exchange()
    assert shared(world) == shared(laptop)
    assert "zanzibar" in world.told()
    assert "git's history keeps the text" in world.run("forget", "--lesson", lesson, "--yes").stdout
    exchange()
    exchange()
    for machine in (world, laptop):
        carried = readable(*(machine.home / "dotfiles/observer").iterdir())
        assert b"zanzibar" not in machine.stored_bytes() + carried


def test_the_daemon_syncs_once_the_user_has_agreed_and_status_shows_a_failure(world, laptop):
    world.active("Use pnpm.")
    world.run("sync", folder := world.root / "carried", "--yes")
    laptop.run("config", "set", "sync.folder", folder)
    assert any("observer sync" in notice for notice in laptop.status()["notices"])
    laptop.run("sync", code=2)
    laptop.run("sync", "--yes")
    laptop.daemon()
    world.active("Sign tags.")
    world.run("sync")
    wait_for(lambda: "Sign tags." in laptop.told())
    assert laptop.status()["sync"]["last_sync"] and "1 other machine" in laptop.run("status").stdout

    folder.rename(away := world.root / "unmounted")
    wait_for(lambda: any(str(folder) in problem for problem in laptop.status()["problems"]))
    assert not folder.exists()
    away.rename(folder)
    wait_for(lambda: laptop.status()["healthy"])
