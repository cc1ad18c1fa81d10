"""One repository under another name is one project, and another repository at its path is not."""

import os
import shutil
import sys

import pytest
from support.transcripts import append, read, typed

from observer import upgrade
from observer.commands.context import as_on_disk
from observer.config.settings import Observe, Settings
from observer.core.project import locate, normal_origin, origin_keys
from observer.lessons import projects
from observer.sources.discovery import Scope

LESSON = "Install packages with pnpm."
SHOP = "git@example.invalid:dev/shop.git"


def repository(world, name, origin=None):
    (folder := world.root / name).mkdir()
    world.git("init", cwd=folder)
    world.git("commit", "--allow-empty", "-m", f"Start {os.urandom(4).hex()}", cwd=folder)
    if origin:
        world.git("remote", "add", "origin", origin, cwd=folder)
    return folder


def taught(world, folder):
    world.run("enable", folder)
    world.active(LESSON, "--project", folder)
    return folder


def notices(world):
    return " ".join(world.status()["notices"])


@pytest.fixture(params=["git's template", "own template"])
def has_description(request, world):
    if request.param == "own template":
        (world.home / "template" / "hooks").mkdir(parents=True)
        append(world.home / ".gitconfig", f"[init]\n\ttemplateDir = {world.home}/template\n")
    return request.param == "git's template"


@pytest.mark.parametrize("old", [SHOP, None])
@pytest.mark.parametrize("new", ["git@example.invalid:client/payroll.git", None])
def test_a_new_repository_at_an_old_ones_path_is_another_project(world, has_description, old, new):
    shutil.rmtree(taught(world, repository(world, "work", old)))
    work = repository(world, "work", new)
    world.transcript("a", work).user("private")
    world.run("scan")
    assert (world.told(cwd=work), b"private" in world.stored_bytes()) == ("", False)
    world.run("enable", work)
    assert (world.told(cwd=work), len(world.json("project", "list"))) == ("", 2)


@pytest.mark.parametrize("old", [SHOP, None])
def test_a_repository_keeps_its_project_when_its_origin_changes(world, has_description, old):
    work = taught(world, repository(world, "work", old))
    world.git("remote", "set-url" if old else "add", "origin", "git@example.invalid:new/store.git", cwd=work)
    assert LESSON in world.told(cwd=work)
    world.run("enable", work)
    assert len(world.json("project", "list")) == 1


def test_a_repository_without_an_origin_that_is_restored_from_a_copy_keeps_its_project(world):
    work = taught(world, repository(world, "work"))
    shutil.copytree(work.rename(world.root / "backup"), work, copy_function=shutil.copy)
    assert LESSON in world.told(cwd=work)


@pytest.mark.parametrize("was_seen", [True, False])
def test_the_old_sessions_of_a_disabled_repository_are_not_read_with_the_next_at_its_path(world, was_seen):
    world.run("disable", work := repository(world, "work", SHOP))
    os.utime(world.transcript("old", work).user("private").path, (1e9, 1e9))
    if was_seen:
        world.run("scan")
    shutil.rmtree(work)
    world.run("enable", repository(world, "work", "git@example.invalid:me/toy.git"))
    world.transcript("new", work).user("public")
    world.run("scan", "--all")
    assert (b"private" in world.stored_bytes(), b"public" in world.stored_bytes()) == (False, True)


def renamed(world, work):
    world.git("remote", "set-url", "origin", "git@example.invalid:dev/store.git", cwd=work)
    return work.rename(world.root / "store")


def test_a_rename_of_origin_and_folder_is_followed_or_named(world, has_description):
    store = renamed(world, work := taught(world, repository(world, "work", SHOP)))
    world.run("enable", store)
    assert (f"`observer project merge {work} {store}`" in notices(world)) != has_description
    if not has_description:
        world.run("project", "merge", work, store)
    assert LESSON in world.told(cwd=store)
    assert "project merge" not in notices(world)


def test_a_disabled_repository_stays_unread_under_a_new_name(world, has_description):
    world.run("disable", work := repository(world, "work", SHOP))
    world.transcript("a", store := renamed(world, work)).user("private")
    for _ in ("unknown", "known"):
        world.run("scan", "--all")
        assert b"private" not in world.stored_bytes()
        world.run("add", LESSON, "--project", store)
    world.run("enable", store)
    world.run("scan")
    assert b"private" in world.stored_bytes()


def test_a_fork_beside_its_upstream_is_another_project_without_a_word(world):
    world.git("clone", taught(world, repository(world, "work", SHOP)), fork := world.root / "fork")
    world.git("remote", "set-url", "origin", "git@example.invalid:me/shop.git", cwd=fork)
    world.run("enable", fork)
    assert (world.told(cwd=fork), "project merge" in notices(world)) == ("", False)


@pytest.mark.parametrize(
    "other", ["ex:dev/shop", "git@work:dev/shop.git", "ssh://git@work:22/dev/shop", "w:shop"]
)
@pytest.mark.parametrize("other_first", [True, False])
def test_a_shorthand_or_an_ssh_alias_leads_to_the_same_project(world, other, other_first):
    if not shutil.which("ssh", path=os.defpath):
        pytest.skip("ssh is not installed")
    append(world.home / ".ssh" / "config", "Host work\n  HostName example.invalid\n")
    append(world.home / ".gitconfig", '[url "https://example.invalid/"]\ninsteadOf = ex:\n')
    append(world.home / ".gitconfig", '[url "git@work:dev/"]\ninsteadOf = w:\n')
    first, second = (other, SHOP) if other_first else (SHOP, other)
    taught(world, repository(world, "one", first))
    two = repository(world, "two", second)
    assert LESSON in world.told(cwd=two)
    assert world.told(cwd=repository(world, "three", "git@elsewhere.invalid:dev/shop.git")) == ""
    world.run("enable", two)
    assert len(world.json("project", "list")) == 1


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("https://github.com/dev/shop", "ssh://git@ssh.github.com:443/dev/shop.git"),
        ("https://org@dev.azure.com/org/team/_git/shop", "git@ssh.dev.azure.com:v3/org/team/shop"),
        ("https://org.visualstudio.com/team/_git/shop", "org@vs-ssh.visualstudio.com:v3/org/team/shop"),
    ],
)
def test_a_hosts_other_addresses(usual, other):
    assert origin_keys(normal_origin(usual))[-1] == origin_keys(normal_origin(other))[-1]


def jj_workspace(world, main, git_target):
    append(main / ".jj/repo/store/git_target", git_target)
    append(world.root / "second/.jj/repo", f"../../{main.name}/.jj/repo")
    return world.root / "second"


@pytest.mark.parametrize("origin", [SHOP, None])
@pytest.mark.parametrize("is_colocated", [True, False])
def test_a_jj_workspace_is_part_of_its_repository(world, origin, is_colocated):
    main = repository(world, "work", origin)
    second = jj_workspace(world, main, "../../../.git" if is_colocated else "git")
    if not is_colocated:
        (main / ".git").rename(main / ".jj/repo/store/git")
    taught(world, main)
    assert LESSON in world.told(cwd=second / "src")
    world.transcript("a", second).user("hello")
    world.run("scan")
    assert [(one["path"], one["sessions"]) for one in world.json("project", "list")] == [(str(main), 1)]


def test_a_jj_workspace_that_was_a_project_of_its_own_keeps_its_state(world, store):
    (world.root / "second").mkdir()
    world.run("disable", world.root / "second")
    second = jj_workspace(world, main := taught(world, repository(world, "work", SHOP)), "../../../.git")
    upgrade.identify_projects(store)
    read(store, world.transcript("a", second).user("private").path)
    assert (typed(store), world.told(cwd=second)) == ([], "")
    assert f"`observer project merge {second} {main}`" in notices(world)


def test_two_stored_projects_that_turn_out_to_be_one_keep_their_states(world, store):
    taught(world, one := repository(world, "one", SHOP))
    world.run("disable", two := repository(world, "two", "ex:dev/shop"))
    append(world.home / ".gitconfig", '[url "https://example.invalid/"]\ninsteadOf = ex:\n')
    store.projects.remove_key(locate(str(two)).clone_keys()[0])  # an earlier format had none
    upgrade.identify_projects(store)
    assert (LESSON in world.told(cwd=one), world.told(cwd=two)) == (True, "")
    assert f"`observer project merge {two} {one}`" in notices(world)


def test_a_partial_clone_fetches_nothing_when_it_is_asked_about_a_commit(world, store):
    source = repository(world, "source")
    world.git("config", "uploadpack.allowFilter", "true", cwd=source)
    world.git("config", "uploadpack.allowAnySHA1InWant", "true", cwd=source)
    world.git("clone", "--filter=blob:none", f"file://{source}", clone := world.root / "clone")
    world.git("commit", "--allow-empty", "-m", "Later", cwd=source)
    later = (source / ".git/refs/heads/main").read_text().strip()
    projects.set_enabled(store, locate(str(clone)), True)
    packs = set((clone / ".git/objects/pack").iterdir())
    read(store, world.transcript("a", world.home / "gone").command("git log", 0, f"commit {later}").path)
    assert set((clone / ".git/objects/pack").iterdir()) == packs


def test_letter_case_does_not_matter_on_a_mac(world, store, monkeypatch):
    assert as_on_disk(str(world.root / "SHOP")) == str(world.project)
    settings = Settings(observe=Observe(skip_paths=["Trials"]))
    for platform in ("darwin", "linux"):
        monkeypatch.setattr(sys, "platform", platform)
        assert Scope(store, settings).skips("/code/trials/one") == (platform == "darwin")
