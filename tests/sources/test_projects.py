import pytest

from observer.core.project import normal_origin


def paths(world):
    return [project["path"] for project in world.json("project", "list")]


def test_worktrees_subfolders_and_clones_are_one_project_and_a_namesake_is_another(world):
    world.commit_all()
    world.git("remote", "add", "origin", "git@example.invalid:dev/shop.git")
    world.git("worktree", "add", worktree := world.root / "elsewhere")
    (subfolder := world.project / "src" / "deep").mkdir(parents=True)
    clone = world.repository("clone", "https://example.invalid/Dev/shop")
    namesake = world.repository("other/shop")
    world.active("Use pnpm.")
    for number, folder in enumerate([worktree, subfolder, clone, namesake]):
        assert ("Use pnpm." in world.told(cwd=folder)) == (folder != namesake)
        world.transcript(f"s{number}", folder).user("hello")
    world.scan()
    assert paths(world) == [str(namesake), str(world.project)]


@pytest.mark.parametrize(
    "url",
    [
        "ssh://git@example.invalid:22/dev/shop.git",
        "https://me:pw@example.invalid/dev/shop/",
        "example.invalid:dev/shop",
    ],
)
def test_origins_have_one_spelling(url):
    assert normal_origin(url) == "example.invalid/dev/shop"


def test_a_vanished_folder_joins_what_contains_it_and_merge_joins_the_rest(world):
    for name, folder in {
        "a": "/gone/app/sub",
        "b": "/gone/app",
        "c": "/gone/app/.worktrees/x",
        "d": "/gone/tree",
        "e": world.project / "deleted",
    }.items():
        world.transcript(name, folder).user(f"Always run make seed-{name} before the tests.")
    world.scan()
    assert sorted(paths(world)) == ["/gone/app", "/gone/tree", str(world.project)]
    lesson = world.json("list", "--project", "/gone/tree")[0]
    world.run("accept", lesson["id"])
    world.run("project", "merge", "/gone/tree", world.project)
    assert lesson["text"] in world.told()
    assert len(list(world.state.glob("instincts/*/*.md"))) == 1


def test_nothing_is_read_until_it_is_enabled(world):
    world.transcript().user("a private remark")
    assert "Left out 1 file" in world.run("scan").stdout
    assert b"private remark" not in world.stored_bytes()
    assert paths(world) == []
    world.run("enable")
    world.run("scan")
    assert world.status()["events"]["messages"] == 1


def test_a_disabled_project_is_not_read_not_sent_and_gets_nothing(world, model):
    world.active("Use pnpm.", "--global")
    transcript = world.transcript().user("read before")
    world.scan("--no-curate")
    world.run("disable")
    world.run("enable", "--all")
    transcript.user("typed after")
    world.scan()
    world.run("scan", "--all")
    assert (model.requests, world.hook("SessionStart")) == ([], {})
    assert (world.status()["events"]["messages"], world.status()["events"]["waiting"]) == (1, 0)


@pytest.mark.parametrize("skipped", ["trials", "tri*", "{root}/trials"])
def test_skip_paths(world, skipped):
    world.run("config", "set", "observe.skip_paths", skipped.format(root=world.root))
    world.transcript("a", world.root / "trials" / "one").user("skipped")
    world.transcript("b", world.root / "no-trials").user("read")
    world.scan()
    assert paths(world) == [str(world.root / "no-trials")]


def test_a_changed_origin_keeps_the_project_and_another_repository_at_its_path_does_not(world):
    world.commit_all()
    world.active("Use pnpm.")
    for change in ("add", "set-url"):
        world.git("remote", change, "origin", f"git@example.invalid:dev/{change}.git")
        assert world.told()
        world.run("enable")
    moved = world.project.rename(world.root / "moved")
    world.repository("shop", "git@example.invalid:other/unrelated.git")
    world.transcript().user("private")
    world.run("scan")
    assert (world.told(), world.status()["events"]["messages"]) == ("", 0)
    assert world.told(cwd=moved)
    world.run("enable", moved)
    assert paths(world) == [str(moved)]
