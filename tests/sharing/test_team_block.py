"""The block in a committed instruction file, as colleagues and one person's machines share it."""

import shutil

import pytest
from support.machine import KEY
from support.world import CHECKOUT, World, wait_for

from observer.agents.spec import BLOCK_END, BLOCK_START
from observer.config.settings import Home
from observer.sync import folder

ORIGIN = "git@example.invalid:acme/shop.git"
OURS, THEIRS = "Never deploy to the zanzibar cluster.", "Never log card numbers."


@pytest.fixture
def other(world):
    second = World(world.root / "other")
    for machine in (world, second):
        machine.project = machine.repository("clone", ORIGIN)
        machine.file = machine.project / "CLAUDE.md"
        machine.run("enable")
    yield second
    second.close()


def export(machine):
    return machine.json("export", "--to", "CLAUDE.md")


def pull(machine, source):
    shutil.copy(source.file, machine.file)


def bullets(machine):
    return [line[2:] for line in machine.file.read_text().splitlines() if line.startswith("- ")]


def test_colleagues_keep_each_others_lines_and_are_offered_them_once(world, other):
    other.active(
        THEIRS, "--why", "The audit forbids it.", "--when-path", "api/**", "--when-command", "make log"
    )
    export(other)
    pull(world, other)
    ours = world.active(OURS)
    assert [export(world)["queued"], export(world)["queued"]] == [1, 0]
    assert bullets(world) == [THEIRS, OURS]
    (offered,) = world.json("review")
    assert [offered[key] for key in ("text", "why", "when_paths", "when_commands")] == [
        *(THEIRS, "The audit forbids it.", ["api/**"], ["make log"])
    ]
    pull(other, world)
    other.daemon()
    wait_for(lambda: other.json("review"))
    assert (export(other)["written"], other.file.read_text()) == ([], world.file.read_text())
    world.run("dismiss", offered["id"])
    world.run("deactivate", ours)
    assert (bullets(world), export(world)["queued"]) == ([THEIRS], 0)
    world.run("forget", "--lesson", offered["id"], "--yes")
    assert (export(world)["queued"], bullets(world)) == (0, [THEIRS])


def test_an_invalid_line_is_named_and_holds_back_no_other(world, other):
    other.active("Rebuild after a pull.", "--when-command", "make log")
    other.active(THEIRS)
    export(other)
    world.file.write_text(other.file.read_text().replace("make log", "make log, make all"))
    done = world.run("export", "--to", "CLAUDE.md", code=1)
    assert "Skipped 1 line of the block" in done.stderr
    assert [lesson["text"] for lesson in world.json("review")] == [THEIRS]


def test_a_line_that_its_owner_withdrew_is_not_put_back_by_one_who_accepted_it(world, other):
    theirs = other.active(THEIRS)
    export(other)
    pull(world, other)
    export(world)
    world.run("accept", world.json("review")[0]["id"])
    other.run("deactivate", theirs)
    pull(world, other)
    world.active(OURS)
    assert bullets(world) == [OURS]


def test_a_colleagues_line_stays_though_we_had_the_same_words_here_or_in_another_project(world, other):
    other.active(THEIRS)
    export(other)
    pull(world, other)
    twin = world.active(THEIRS)
    export(world)
    world.run("deactivate", twin)
    blog = world.repository("blog")
    elsewhere = world.active(THEIRS, "--project", blog)
    world.run("export", "--to", "CLAUDE.md", cwd=blog)
    world.run("forget", "--lesson", elsewhere, "--yes")
    export(world)
    assert bullets(world) == [THEIRS]


def test_what_someone_typed_into_the_block_stays_and_a_conflict_is_not_written_over(world, other):
    world.active(OURS)
    export(world)
    typed = "* Sign tags:\n\n    git tag -s\n\nAsk the platform team first."
    world.file.write_text(world.file.read_text().replace(OURS, f"{OURS}\n{typed}"))
    world.active("Use pnpm.")
    assert typed in world.file.read_text() and export(world)["written"] == []
    conflict = f"{BLOCK_START}\n<<<<<<< HEAD\n- {OURS}\n=======\n- {THEIRS}\n>>>>>>> main\n{BLOCK_END}\n"
    world.file.write_text(conflict)
    assert "merge conflict" in world.run("export", "--to", "CLAUDE.md", code=1).stderr
    assert world.file.read_text() == conflict


@pytest.mark.parametrize("withdraw", ["deactivate", "forget"])
def test_a_second_machine_knows_which_lines_are_ours(world, other, withdraw):
    lesson = other.active(OURS)
    export(other)
    pull(world, other)
    for machine in (other, world):
        folder.save(Home(machine.state), KEY)
        machine.run("sync", world.root / "carried", "--yes")
    if withdraw == "forget":
        world.run("forget", "--lesson", lesson, "--yes")
    else:
        world.run("deactivate", lesson)
        assert any(str(world.file) in notice for notice in world.status()["notices"])
        assert export(world)["removed"] == [OURS]
    assert (bullets(world), world.json("review")) == ([], [])


def test_a_block_of_the_release_keeps_its_lines_and_their_owner(world):
    world.project = world.repository("clone", ORIGIN)
    world.file = world.project / "CLAUDE.md"
    released = CHECKOUT / "tests/fixtures/release-0.2.0"
    shutil.copytree(released / "home", world.state, ignore=shutil.ignore_patterns("config.toml"))
    shutil.copy(released / "block.txt", world.file)
    assert export(world)["queued"] == 0
    assert bullets(world) == ["Use pnpm instead of npm.", "Never edit generated files."]
    assert "are replaced" not in world.file.read_text()
    world.run("deactivate", next(one["id"] for one in world.lessons() if one["text"] == bullets(world)[0]))
    assert bullets(world) == ["Never edit generated files."]


def test_a_disabled_project_gets_no_new_line_or_skill_until_it_is_enabled_again(world, other):
    world.active(OURS)
    export(world)
    world.run("disable")
    world.active("Use pnpm.")
    route = (
        "--step",
        "make image",
        "--check",
        "make smoke",
        "--avoids",
        "a stale image",
        "--dead-end",
        "waiting",
    )
    assert "disabled" in world.run("add", "Roll out.", "--kind", "workflow", "--accept", *route).stdout
    assert (bullets(world), list(world.project.rglob("SKILL.md"))) == ([OURS], [])
    world.run("enable")
    assert (bullets(world), len(list(world.project.rglob("SKILL.md")))) == ([OURS, "Use pnpm."], 1)
