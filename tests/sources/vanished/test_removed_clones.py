"""Removed folders of one repository are one project, even where that repository is not on this machine."""

import pytest
from test_other_formats import codex, prompt
from transcripts import append, jsonl, read, typed

from observer.config.settings import Settings
from observer.core.project import locate
from observer.lessons import projects
from observer.sources.scope import Scope
from observer.sources.vanished import placing

RULE = "Always run make seed before the end-to-end tests."
OLD, NEW = "/gone/laptop/shop", "/gone/desktop/storefront"


def pushes(transcript, to="example.invalid:dev/shop.git"):
    return transcript.command("git push", 0, f"To {to}\n * [new branch]")


def lists(transcript, *hashes):
    return transcript.command("git log --oneline", 0, "".join(f"{one} Change\n" for one in hashes))


def commits(transcript, short):
    return transcript.command("git commit -m x", 0, f"[main {short}] x")


def paths_after(store, *transcripts):
    read(store, *(one.path for one in transcripts))
    projects.join_vanished_folders(store)
    return [one.path for one in store.projects.all()]


def test_two_removed_clones_give_one_card_and_the_scan_says_so(world):
    pushes(world.transcript("a", OLD).user(RULE))
    world.transcript("b", OLD).user("hello")
    world.transcript("c", NEW).user(RULE).line("pr-link", prUrl="https://example.invalid/dev/shop/pull/7")
    said = " ".join(world.run("scan", "--all").stdout.split())
    assert f"Joined the removed folder {NEW} to {OLD}, by its origin." in said
    assert [lesson["sessions"] for lesson in world.json("list", "--all")] == [2]
    (project,) = world.json("project", "list")
    assert (project["joined"], project["enabled"]) == ({NEW: "its origin"}, False)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pushes, lambda t: pushes(t, "https://me:pw@example.invalid/dev/shop"), 1),
        (lambda t: lists(t, "12ab34c", "56de78f"), lambda t: lists(t, "56de78f0", "12ab34c9"), 1),
        (lambda t: commits(commits(t, "12ab34c"), "56de78f"), lambda t: lists(t, "12ab34c", "56de78f"), 1),
        (lambda t: lists(t, "12ab" * 10), lambda t: pushes(lists(t, "12ab" * 10)), 1),
        (lambda t: lists(t, "12ab34c"), lambda t: lists(t, "12ab34c"), 2),
        (lambda t: lists(t, "1700000000", "1700000100"), lambda t: lists(t, "1700000000", "1700000100"), 2),
        (pushes, lambda t: pushes(t, "example.invalid:them/shop.git"), 2),
        (lambda t: pushes(t, "../mirror.git"), lambda t: pushes(t, "../mirror.git"), 2),
        (pushes, lambda t: t.command("cd ../shop && git push", 0, "To example.invalid:dev/shop.git"), 2),
    ],
    ids=["origin", "listed", "made", "full hash", "chance", "numbers", "namesake", "relative", "elsewhere"],
)
@pytest.mark.parametrize("in_one_scan", [True, False])
def test_only_sure_evidence_joins(world, store, first, second, expected, in_one_scan):
    earlier = first(world.transcript("a", OLD).user("one"))
    if not in_one_scan:
        paths_after(store, earlier)
        earlier.path.unlink()
    assert len(paths_after(store, earlier, second(world.transcript("b", NEW).user("two")))) == expected


def test_one_short_commit_is_enough_between_folders_of_one_name(world, store):
    made = commits(world.transcript("a", OLD), "12ab34c")
    assert len(paths_after(store, made, lists(world.transcript("b", "/gone/desktop/shop"), "12ab34c"))) == 1


def test_what_a_session_does_after_it_left_its_folder_is_no_evidence(world, store):
    visitor = world.transcript("b", NEW).user("two")
    visitor.cwd = OLD
    assert paths_after(store, pushes(world.transcript("a", OLD)), pushes(visitor)) == [NEW, OLD]


def test_a_fork_and_a_folder_that_fits_both_stay_apart(world, store):
    folders = {OLD: "dev", NEW: "dev", "/gone/fork": "them", "/gone/either": ""}
    transcripts = [lists(world.transcript(f"s{n}", one), "12ab" * 10) for n, one in enumerate(folders)]
    for transcript, owner in zip(transcripts[:3], folders.values(), strict=False):
        pushes(transcript, f"example.invalid:{owner}/shop.git")
    assert paths_after(store, *transcripts) == [NEW, "/gone/either", "/gone/fork"]


def test_a_folder_joins_the_origin_that_a_codex_rollout_names(world, store):
    meta = codex("session_meta", id="r", cwd=OLD, git={"repository_url": "git@example.invalid:dev/shop.git"})
    append(rollout := world.root / "rollout.jsonl", jsonl(meta, *prompt("one")))
    read(store, rollout)
    assert paths_after(store, pushes(world.transcript("b", NEW))) == [OLD]


def test_a_worktree_without_evidence_follows_those_beside_it_and_a_clone_draws_nobody(world, store):
    telling = [
        pushes(world.transcript("a", "/gone/trees/shop/oslo")),
        pushes(world.transcript("b", "/gone/shop/shop")),
    ]
    silent = [world.transcript("c", "/gone/trees/shop/lima"), world.transcript("d", "/gone/shop/blog")]
    assert paths_after(store, *telling, *(one.user("hello") for one in silent)) == [
        "/gone/shop/blog",
        "/gone/shop/shop",
    ]


@pytest.mark.parametrize("evidence", ["its origin", "its files"])
def test_the_group_joins_its_repository_once_that_appears(world, store, evidence):
    head, member = (
        lists(world.transcript(name, folder), "12ab" * 10) for name, folder in (("a", NEW), ("b", OLD))
    )
    files = ["billing/invoice.py", "billing/refunds.py", "web/basket.ts"]
    if evidence == "its origin":
        pushes(member)
    else:
        for name in files:
            member.call("Edit", {"file_path": f"{OLD}/{name}"})
    assert paths_after(store, head, member) == [NEW]
    for name in files:
        append(world.project / name, name)
    world.commit_all()
    world.git("remote", "add", "origin", "git@example.invalid:dev/shop.git")
    projects.set_enabled(store, locate(str(world.project)), True)
    assert paths_after(store, head, member) == [str(world.project)]
    assert store.vanished.joined_to(store.projects.all()[0].id)[NEW] == evidence


def test_a_doubt_about_one_folder_bars_its_whole_group(world, store):
    group = [
        pushes(world.transcript(name, folder), "example.invalid:x/y")
        for name, folder in (("a", NEW), ("b", OLD))
    ]
    assert paths_after(store, *group) == [NEW]
    projects.set_enabled(store, locate(str(world.project)), False)  # it has the name of the second
    paths_after(store, *group)
    read(store, world.transcript("c", OLD).user("private").path)
    scope = Scope(store, Settings(), named=True)
    assert (scope.allows(OLD), scope.allows(NEW), typed(store)) == (False, False, [])
    projects.set_enabled(store, locate(OLD), True)
    assert Scope(store, Settings()).allows(OLD)


def test_a_folder_that_may_be_disabled_does_not_become_readable_by_joining_another(world, store):
    paths_after(store, pushes(world.transcript("a", OLD), "example.invalid:x/y"))
    projects.set_enabled(store, locate(str(world.project)), False)
    other = pushes(world.transcript("b", NEW), "example.invalid:x/y")
    assert {OLD, NEW} <= set(paths_after(store, other))
    assert not Scope(store, Settings(), named=True).allows(OLD)


def test_a_clone_of_a_removed_project_that_was_disabled_is_disabled_too(world, store):
    paths_after(store, pushes(world.transcript("a", OLD)))
    projects.set_enabled(store, locate(OLD), False)
    assert paths_after(store, pushes(world.transcript("b", NEW)), world.transcript("c", NEW).user("x")) == [
        OLD
    ]
    assert not Scope(store, Settings(), named=True).allows(NEW)


def test_clues_are_stored_only_of_what_is_read_and_go_with_their_session(world, store):
    pushes(world.transcript("a", OLD))
    world.run("scan")
    assert b"dev/shop" not in world.stored_bytes()
    world.run("scan", "--all")
    assert b"dev/shop" in world.stored_bytes()
    world.run("forget", "--project", OLD, "--yes")
    assert b"dev/shop" not in world.stored_bytes()


def test_the_folders_that_an_earlier_version_stored_are_joined(world, store):
    transcripts = [world.transcript("a", OLD).user("one"), world.transcript("b", NEW).user("two")]
    assert paths_after(store, *transcripts) == [NEW, OLD]
    for transcript in transcripts:  # so that the store has no clue of it, as then
        pushes(transcript)
    placing.place_released_strays(store)
    assert paths_after(store) == [NEW]


@pytest.mark.parametrize("is_accepted", [True, False])
def test_what_two_projects_were_both_taught_is_one_lesson_once_they_are_joined(world, is_accepted):
    transcripts = [world.transcript(name, folder).user(RULE) for name, folder in (("a", NEW), ("b", OLD))]
    world.scan()
    kept = world.json("list", "--project", OLD)[0]["id"]
    if is_accepted:
        world.run("accept", kept)
    for transcript in transcripts:
        pushes(transcript)
    world.scan()
    live = [one for one in world.json("list", "--all") if one["status"] != "superseded"]
    assert [(one["sessions"], one["status"] == "activated") for one in live] == [(2, is_accepted)]


def test_a_deleted_transcripts_commit_still_finds_the_repository(world, store):
    world.commit_all()
    transcript = world.transcript("a", NEW)
    lists(transcript, (world.project / ".git/refs/heads/main").read_text().strip())
    paths_after(store, transcript)
    transcript.path.unlink()
    projects.set_enabled(store, locate(str(world.project)), True)
    assert paths_after(store) == [str(world.project)]
