"""Lessons come back to review when their paths go or their fixes become needless. No model is asked."""

import subprocess
import time

import pytest
from support.machine import settle
from support.world import tool, wait_for

from observer.config.settings import Settings
from observer.core.model import Evidence, Fix, Guard, Kind, Status, Workflow
from observer.curator import outdated
from observer.lessons.changes import transaction

FILES = [
    "bun.lockb",
    "Makefile",
    "scripts/deploy.sh",
    "src/app/main.ts",
    "src/app/old.ts",
    "src/generated/api.ts",
    "docs/release notes.md",
    "données/été.csv",
    "app/[id]/page.tsx",
    "test/unit.ts",
]


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"The content of {name}\n")


@pytest.fixture
def shop(world):
    write(world.project, *FILES)
    world.commit_all()
    world.run("enable")
    return world


def remove(world, *names, cwd=None):
    world.git("--literal-pathspecs", "rm", "-r", *names, cwd=cwd)
    world.git("commit", "-m", "Remove", cwd=cwd)


def causes(world, lesson_id):
    world.run("scan")
    return world.json("show", lesson_id)["outdated"]


def queue(world):
    return [lesson["id"] for lesson in world.json("review")]


def stored(store, world, text, kind=Kind.RULE, evidence=(), **fields):
    with transaction(store, "curator") as ledger:
        project = store.projects.named(str(world.project))
        lesson = ledger.new(project.id, kind, text, **{"status": Status.ACTIVATED} | fields)
        ledger.record(lesson, "queue", evidence=evidence)
    return lesson.id


def test_after_the_move_from_bun_to_npm_its_lessons_are_back_in_review(shop):
    guarded = shop.active("Use bun, not npm: bun.lockb is the lockfile.")
    shop.run("guard", guarded, "--command", "npm", "--block")
    pinned = shop.active("Deploy with scripts/deploy.sh.")
    shop.run("edit", pinned, "--pin")
    shop.active("Keep src/app/main.ts small.")
    shop.run("scan")
    assert queue(shop) == []

    write(shop.project, "package-lock.json")
    shop.git("add", "-A")
    remove(shop, "bun.lockb", "scripts")

    assert "2 active lessons may be out of date" in shop.run("scan").stdout
    assert sorted(queue(shop)) == sorted([guarded, pinned])
    assert "bun.lockb is gone from the repository (removed in " in shop.json("show", guarded)["attention"]
    assert "out of date" in shop.run("status", code=None).stdout
    npm = {"tool_name": "Bash", "tool_input": {"command": "npm install"}}
    assert "bun.lockb" in shop.told(), "only the user retires a lesson"
    assert shop.hook("PreToolUse", **npm)["hookSpecificOutput"]["permissionDecision"] == "deny"

    shop.run("archive", guarded)
    shop.run("keep", pinned)
    assert shop.hook("PreToolUse", session="s2", **npm) == {}
    assert queue(shop) == []
    assert "out of date" not in shop.run("status", code=None).stdout


def test_each_way_to_name_a_path_is_checked_and_nothing_else(shop, store):
    gone = [
        {"text": "Run ./scripts/deploy.sh, then wait."},
        {"text": f"Run {shop.project}/scripts/deploy.sh first."},
        {"text": "Never edit **deploy.sh** by hand."},
        {"text": "See app/old.ts:12 for the style."},
        {"text": "Helpers go in scripts/."},
        {"text": "Add each target to the Makefile."},
        {"text": "Update `docs/release notes.md` too."},
        {"text": "Read [the page](app/[id]/page.tsx)."},
        {"text": "不要修改src/app/old.ts文件"},
        {"text": "Ne touche pas données/été.csv."},
        {"text": "Be careful.", "trigger": "editing src/generated/api.ts"},
        {"text": "Be quick.", "when_paths": ["src/generated/**"]},
        {"text": "Be brief.", "when_paths": ["*.{lockb,csv}"]},
        {"text": "Be kind.", "guard": Guard(paths=("src/generated",))},
        {"text": "Ship it.", "kind": Kind.WORKFLOW, "route": Workflow("ship", ["sh scripts/deploy.sh"])},
    ]
    still_true = [
        {"text": "Keep app/main.ts and main.ts small."},
        {"text": "Be tidy.", "when_paths": ["src/app/*.ts"]},
        {"text": "Create docs/adr/0001.md, and/or use Node.js."},
        {"text": "Always write a test and keep the docs short."},
        {"text": "Read https://example.invalid/scripts/deploy.sh or /opt/scripts/deploy.sh."},
        {"text": "Use npm.", "why": "bun.lockb was removed"},
    ]
    expected = {stored(store, shop, **fields): fields in gone for fields in gone + still_true}
    remove(shop, *(name for name in FILES if name != "src/app/main.ts"))
    shop.run("scan")

    assert {lesson["id"]: lesson["in_review"] for lesson in shop.lessons()} == expected


def test_a_rename_names_the_new_path_and_an_edit_ends_the_doubt(shop):
    lesson = shop.active("Deploy with scripts/deploy.sh.")
    (shop.project / "tools").mkdir()
    shop.git("mv", "scripts", "tools/scripts")
    shop.commit_all()
    assert "renamed to tools/scripts/deploy.sh in " in causes(shop, lesson)[0]

    shop.run("edit", lesson, "--text", "Always deploy with scripts/deploy.sh.")
    assert queue(shop) == [lesson]
    shop.run("edit", lesson, "--text", "Deploy with tools/scripts/deploy.sh.")
    assert queue(shop) == []
    assert causes(shop, lesson) == []


def test_keep_settles_one_cause_for_good_and_a_new_cause_brings_it_back(shop):
    lesson = shop.active("Never bring back bun.lockb or the Makefile.")
    remove(shop, "bun.lockb")
    assert causes(shop, lesson)
    shop.run("keep", lesson)
    shop.run("undo", lesson)
    assert queue(shop) == [lesson]
    shop.run("keep", lesson)
    shop.git("revert", "--no-edit", "HEAD")
    assert causes(shop, lesson) == []
    remove(shop, "bun.lockb")
    assert causes(shop, lesson) == []

    remove(shop, "Makefile")
    (cause,) = causes(shop, lesson)
    assert cause.startswith("Makefile is gone")
    write(shop.project, "Makefile")
    assert causes(shop, lesson) == [], "it is in the checkout again"
    (shop.project / "Makefile").unlink()
    assert causes(shop, lesson) == [cause]


def test_keep_travels_with_sync_and_a_doubt_does_not(world, pair):
    for machine in pair:
        write(machine.clone, "bun.lockb")
        world.commit_all(machine.clone)
    first, second = pair
    lesson = first.active("Commit bun.lockb.")

    def in_review():
        for machine in pair:
            outdated.check(machine.store, Settings())
        settle(*pair)
        return [machine.store.lessons.get(lesson).in_review for machine in pair]

    remove(world, "bun.lockb", cwd=first.clone)
    assert in_review() == [True, False]
    first.take("keep", lesson)
    assert in_review() == [False, False]
    remove(world, "bun.lockb", cwd=second.clone)
    assert in_review() == [False, False]


def test_a_candidate_says_so_and_ranks_last(shop):
    old, other = (shop.json("add", text)["id"] for text in ("Commit bun.lockb.", "Sign every tag."))
    assert queue(shop) == [old, other]
    remove(shop, "bun.lockb")
    assert causes(shop, old)
    assert queue(shop) == [other, old]
    assert "bun.lockb is gone" in shop.run("accept", old).stdout, "accepting settles it for good"
    assert causes(shop, old) == []


def test_a_path_must_be_gone_from_the_default_branch_and_the_checkout(shop):
    removed, added = shop.active("Commit bun.lockb."), shop.active("Commit package-lock.json.")
    shop.git("switch", "-c", "npm")
    write(shop.project, "package-lock.json")
    shop.git("add", "-A")
    remove(shop, "bun.lockb")
    shop.git("branch", "old", "main")
    assert causes(shop, removed) == []
    shop.git("switch", "old")
    assert causes(shop, added) == [], "it has not reached the default branch yet"
    shop.git("branch", "-f", "main", "npm")
    assert causes(shop, removed) == []
    shop.git("worktree", "add", "--detach", shop.root / "left-over")
    shop.git("switch", "main")
    assert causes(shop, removed)


def test_the_default_branch_is_the_remotes_and_the_later_of_its_two_tips(shop):
    shop.git("branch", "-m", "stable")
    clone = shop.root / "clone"
    shop.git("clone", shop.project, clone)
    shop.git("branch", "main", cwd=clone)
    lesson = shop.json("add", "Commit bun.lockb.", "--accept", cwd=clone)["id"]
    remove(shop, "bun.lockb")
    shop.git("fetch", cwd=clone)
    assert causes(shop, lesson) == []
    shop.git("switch", "-c", "work", "origin/stable", cwd=clone)
    assert causes(shop, lesson)


def test_a_file_that_came_and_went_between_two_checks_is_found(shop):
    lesson = shop.active("Fill in PLAN.md.")
    assert causes(shop, lesson) == []
    write(shop.project, "PLAN.md")
    shop.commit_all()
    remove(shop, "PLAN.md")
    assert causes(shop, lesson)


def test_a_file_that_is_now_ignored_is_generated_and_not_gone(shop):
    lessons = [
        shop.active(f"Never edit {path}.") for path in ("src/generated/", "src/generated/**", "api.ts")
    ]
    (shop.project / ".gitignore").write_text("generated/\n")
    remove(shop, "src/generated")
    assert [causes(shop, lesson) for lesson in lessons] == [[], [], []]


@pytest.mark.parametrize("state", ["disabled", "unmounted", "replaced", "no git", "global"])
def test_nothing_is_concluded_without_the_projects_own_repository(shop, state):
    lesson = shop.active("Commit bun.lockb.", *(["--global"] if state == "global" else []))
    assert causes(shop, lesson) == []
    remove(shop, "bun.lockb")
    if state == "disabled":
        shop.run("disable")
    elif state != "global":
        (shop.project / ".git" if state == "no git" else shop.project).rename(shop.root / "away")
        shop.project.mkdir(exist_ok=True)
    if state == "replaced":
        shop.commit_all()
        shop.git("remote", "add", "origin", "git@example.invalid:other/thing.git")
    assert causes(shop, lesson) == []


def test_git_is_not_run_while_nothing_changes(shop, store, monkeypatch):
    shop.active("Commit bun.lockb.")
    remove(shop, "bun.lockb")
    outdated.check(store, Settings())
    started = []
    monkeypatch.setattr(subprocess, "Popen", lambda *arguments, **options: started.append(arguments))
    outdated.check(store, Settings())
    assert started == []


def test_a_repository_that_git_cannot_read_shows_in_status(shop):
    lesson = shop.active("Commit bun.lockb.")
    tree = subprocess.check_output([tool("git"), "rev-parse", "HEAD^{tree}"], text=True).strip()
    (shop.project / ".git/objects" / tree[:2] / tree[2:]).unlink()
    assert causes(shop, lesson) == []
    assert any("`git ls-tree` failed" in notice for notice in shop.status()["notices"])


@pytest.mark.slow
def test_the_daemon_checks_too(shop):
    lesson = shop.active("Commit bun.lockb.")
    shop.daemon()
    remove(shop, "bun.lockb")
    wait_for(lambda: queue(shop) == [lesson])


def session(world, name, hours_ago, *runs):
    transcript = world.transcript(name).when(time.time() - hours_ago * 3600).user("run the tests")
    for command, exit_code in runs:
        transcript.command(command, exit_code, "ModuleNotFoundError: shop" if exit_code else "ok")


def taught_fix(world, store, cure, *later):
    session(world, "taught", 9, ("pytest", 1), (cure, 0), *later)
    world.run("scan", "--no-curate")
    failure = next(run for run in store.events.of_kind("command", None) if run.failed)
    evidence = [Evidence("pytest", "tool", failure.session, failure.at)]
    return stored(store, world, f"Run {cure}.", Kind.FIX, evidence, fix=Fix("pytest", "ModuleNotFound", cure))


def test_a_fix_is_in_doubt_while_its_command_passes_unchanged(shop, store):
    session(shop, "earlier", 20, ("pytest", 0))
    lesson = taught_fix(shop, store, "uv run pytest")
    session(shop, "others", 8, ("pytest --version", 0))
    session(shop, "cured", 7, ("uv run pytest", 0), ("pytest", 0))
    assert causes(shop, lesson) == []
    session(shop, "passes", 6, ("pytest 2>&1", 0))
    assert causes(shop, lesson) == ["`pytest` now passes without this fix."]
    session(shop, "fails again", 5, ("pytest", 1))
    assert causes(shop, lesson) == []


def test_a_fix_that_prepares_for_its_command_is_expected_to_make_it_pass(shop, store):
    lesson = taught_fix(shop, store, "docker compose up -d", ("pytest", 0))
    session(shop, "still up", 6, ("pytest", 0))
    assert causes(shop, lesson) == []
