"""One repository is one project, and a disabled one is never read, wherever its sessions ran."""

import shutil
from unittest import mock

import pytest
from support.other_formats import AT, call, codex, prompt
from support.transcripts import append, commands, jsonl, read, typed

from observer import upgrade
from observer.config.settings import Settings
from observer.core.project import Place, locate
from observer.lessons import changes, projects
from observer.sources import removed_folders
from observer.sources.discovery import Scope
from observer.sources.ingest import Ingester
from observer.store.lessons import Filter

FILES = ["billing/invoice.py", "billing/refunds.py", "web/basket.ts"]
RULE = "Always run make seed before the end-to-end tests."
OLD, NEW = "/Users/me/laptop/shop", "/Users/me/desktop/storefront"


def pushes(transcript, to="example.invalid:dev/shop.git"):
    return transcript.command("git push", 0, f"To {to}\n * [new branch]")


def lists(transcript, *hashes):
    return transcript.command("git log --oneline", 0, "".join(f"{one} Change\n" for one in hashes))


def commits(transcript, short):
    return transcript.command("git commit -m x", 0, f"[main {short}] x")


def paths_after(store, *transcripts):
    read(store, *(one.path for one in transcripts))
    projects.join_removed_folders(store)
    return [one.path for one in store.projects.all()]


@pytest.fixture
def shop(world):
    for name in FILES:
        append(world.project / name, name)
    world.commit_all()
    world.git("remote", "add", "origin", "git@example.invalid:dev/shop.git")
    for branch in ("dev/coupon-codes", "fix-tests"):
        world.git("branch", branch)
    return world.project


def head(repository):
    return (repository / ".git/logs/HEAD").read_text().splitlines()[-1].split()[1]


def switch(store, folder, enabled=True):
    return projects.set_enabled(store, locate(str(folder)), enabled)[0]


def read_enabled(store, *paths):
    ingester = Ingester(store, Settings(), Scope(store, Settings()))
    ingester.read_all(ingester.changed(map(str, paths)))
    return ingester.tally


def touch(transcript, names):
    for name in names:
        transcript.call("Read", {"file_path": f"{transcript.cwd}/{name}"})
    return transcript


EVIDENCE = {
    "a commit": lambda t, commit: t.command("git commit -m x", 0, f"[topic {commit[:7]}] x"),
    "its origin": lambda t, _: t.command("git push", 0, "To example.invalid:dev/shop.git\n * [new branch]"),
}
NO_EVIDENCE = {
    "a branch": lambda t, _: t.agent("ok", gitBranch="dev/coupon-codes"),
    "its files": lambda t, _: touch(t, FILES),
    "main": lambda t, _: t.agent("ok", gitBranch="main"),
    "a look elsewhere": lambda t, commit: t.command("git -C ~/shop log", 0, f"commit {commit}"),
    "another commit": lambda t, _: t.command("git commit -m x", 0, "[topic 0123abc] x"),
    "another origin": lambda t, _: touch(t, FILES).command("git push", 0, "To example.invalid:them/shop.git"),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("packed", [True, False])
def test_a_removed_worktree_is_read_once_its_repository_is_enabled(world, store, shop, evidence, packed):
    if packed:
        world.git("gc")
    gone = world.home / "trees" / "oslo"
    paths = [world.transcript("plain", gone).user("hello").path]
    paths.append(EVIDENCE[evidence](world.transcript("telling", gone), head(shop)).path)
    assert read_enabled(store, *paths).passed_over == 2
    project = switch(store, shop)
    assert removed_folders.describe(read_enabled(store, *paths).joined) == [
        f"Joined the removed folder {gone} to {shop}, by {evidence}."
    ]
    assert [session.project_id for session in store.sessions.of_project(None)] == [project.id] * 2


@pytest.mark.parametrize("write", NO_EVIDENCE.values(), ids=NO_EVIDENCE)
def test_what_fits_any_repository_joins_none(world, store, shop, write):
    switch(store, shop)
    read_enabled(store, write(world.transcript("a", world.home / "oslo").user("private"), head(shop)).path)
    assert typed(store) == []


def test_a_fork_shares_commits_so_only_an_origin_tells_them_apart(world, store, shop):
    world.git("clone", "--single-branch", shop, fork := world.root / "fork")
    switch(store, shop), switch(store, fork)
    both = EVIDENCE["a commit"](world.transcript("a", world.home / "oslo").user("either"), head(shop))
    one = EVIDENCE["a commit"](world.transcript("b", world.home / "lima").user("ours"), head(shop))
    read_enabled(store, both.path, EVIDENCE["its origin"](one, "").path)
    assert typed(store) == ["ours"]


def test_one_scan_follows_a_chain_of_commits_to_an_origin_that_is_not_cloned(world, store):
    hashes = [f"{number}abcdef" for number in range(6)]
    first = lists(pushes(world.transcript("a", OLD).user("one")), *hashes[:2])
    later = [
        lists(world.transcript(name, f"/Users/me/{name}").user(name), *hashes[start : start + 4])
        for name, start in (("c", 2), ("b", 0))
    ]
    assert paths_after(store, *later, first) == [OLD]


def test_only_the_sessions_with_news_are_placed_again(world, store, monkeypatch):
    old = [lists(world.transcript(f"s{n}", f"/Users/me/{n}").user("x"), f"{n}abcdef") for n in range(5)]
    paths = [transcript.path for transcript in old]
    read(store, *paths)
    looked_at, place = [], removed_folders._Placer.place
    monkeypatch.setattr(
        removed_folders._Placer,
        "place",
        lambda placer, sessions: looked_at.extend(s.key for s in sessions) or place(placer, sessions),
    )
    read(store, old[0].user("no news").path, world.transcript("new", NEW).user("hello").path)
    assert looked_at == ["new"]


def test_a_new_commit_of_a_placed_session_places_an_older_one(world, store):
    placed, older = pushes(world.transcript("a", OLD)), commits(world.transcript("b", NEW), "12ab34c")
    for _ in range(2):
        assert paths_after(store, placed, older) == [NEW, OLD]
    assert paths_after(store, lists(placed, "12ab34c")) == [OLD]


@pytest.mark.parametrize("short", ["1234567", "abcdefa", "12ab34c"])
def test_a_commit_that_a_session_made_counts_whatever_its_digits(world, store, short):
    first = commits(pushes(world.transcript("a", OLD).user("one")), short)
    assert paths_after(store, first, commits(world.transcript("b", NEW).user("two"), short)) == [OLD]


def test_a_folder_that_cannot_be_placed_is_named_with_the_merge_that_joins_it(world, shop):
    world.run("enable")
    trees = world.home / "trees" / "shop"
    pushes(world.transcript("a", trees / "oslo").user("hello"))
    world.transcript("b", trees / "lima").user(RULE)
    world.transcript("c", other := world.home / "old blog").user("private")
    said = " ".join(world.run("scan").stdout.split())
    for text in (said, " ".join(world.status()["notices"])):
        assert f"`observer project merge {trees}/lima {shop}`" in text
        assert f"`observer project merge '{other}' PROJECT`" in text
    assert world.lessons() == []
    world.run("project", "merge", trees / "lima", shop)
    world.run("disable", other)
    assert "project merge" not in world.run("scan").stdout
    assert [(one["text"], one["project"]) for one in world.lessons()] == [(RULE, str(shop))]


@pytest.mark.parametrize("has_transcript", [True, False])
def test_projects_that_were_split_are_joined(world, store, shop, has_transcript):
    transcript = world.transcript("a", world.home / "oslo").user("hello")
    lists(transcript, head(shop))
    read(store, transcript.path)
    if not has_transcript:
        transcript.path.unlink()
    project = switch(store, shop)
    upgrade.join_split_projects(store)
    assert [one.id for one in store.projects.all()] == [project.id]
    assert store.removed_folders.joined_to(project.id) == {str(transcript.cwd): "a commit"}


def test_a_submodule_is_part_of_its_superproject_unless_it_was_disabled_itself(world, store, shop):
    world.commit_all(library := world.repository("paykit"))
    world.git("-c", "protocol.file.allow=always", "submodule", "add", library, "libs/paykit")
    project, inside = switch(store, shop), locate(str(shop / "libs/paykit"))
    assert (store.projects.ensure(inside), store.projects.enabled(inside)) == (project, True)
    world.git("clone", library, alone := world.root / "alone")
    switch(store, alone, False)
    assert store.projects.enabled(inside) is False


def test_the_worktrees_of_a_bare_repository_are_one_project(world, store, shop):
    world.git("clone", "--bare", shop, bare := world.root / "bare.git")
    world.git("remote", "remove", "origin", cwd=bare)
    first, second, third = (world.root / name for name in "abc")
    for folder in (first, second, third):
        world.git("worktree", "add", folder, cwd=bare)
    for folder in map(str, (first, second)):  # as an earlier version stored them
        store.projects.set_enabled(store.projects.ensure(Place(folder, folder)).id, folder == str(first))
    upgrade.join_split_projects(store)
    assert [(one.path, one.enabled) for one in store.projects.all()] == [(str(first), False)]
    assert store.projects.find(locate(str(third))).path == str(first)


@pytest.mark.parametrize(
    "known_by",
    ["an earlier scan", "disabling", "git's list", "its name", "a branch", "its files", "a commit"],
)
def test_a_removed_worktree_of_a_disabled_project_is_not_read(world, store, shop, known_by):
    switch(store, shop, False)
    world.git(
        "worktree", "add", "--detach", tree := world.root / ("shop-fix" if known_by == "its name" else "oslo")
    )
    transcript = world.transcript("a", tree).user("private", gitBranch="fix-tests" * (known_by == "a branch"))
    if known_by == "an earlier scan":
        read(store, transcript.path)
    if known_by == "disabling":
        switch(store, shop, False)
    if known_by in ("a commit", "its files"):
        (EVIDENCE | NO_EVIDENCE)[known_by](transcript, head(shop))
    shutil.rmtree(tree)
    if known_by != "git's list":
        world.git("worktree", "prune")
    read(store, transcript.path, world.transcript("b", world.home / "lima").user("other").path)
    read(store, world.transcript("later", tree).user("private too").path)
    assert typed(store) == ["other"]


def test_nothing_is_kept_of_what_a_session_does_in_a_disabled_project(world, store):
    switch(store, client := world.repository("client"), False)
    transcript = (
        world.transcript()
        .user("before")
        .call("Bash", {"command": "cd ../client; cat x"}, "private", True, cwd=str(client))
    )
    transcript.cwd = client
    read(store, transcript.user("private").command("make private").agent("private").path)
    transcript.cwd = world.project
    transcript.user("after").edit("../client/private.py")
    rollout = [
        codex("session_meta", id="r", cwd=str(world.project)),
        *call("c1", "exec_command", "private", cmd="make private", workdir="../client"),
        codex("turn_context", cwd=str(client)),
        *prompt("private"),
    ]
    log = [
        {"event": "message", "ts": AT, "session": "o", "cwd": str(folder), "role": "user", "text": text}
        for folder, text in ((world.project, "logged"), (client, "private"))
    ]
    for name, lines in (("rollout", rollout), ("log", log)):
        append(world.root / f"{name}.jsonl", jsonl(*lines))
    paths = [transcript.path, world.root / "rollout.jsonl", world.root / "log.jsonl"]
    assert read(store, *paths).passed_over == 3
    assert (sorted(typed(store)), len(commands(store))) == (["after", "before", "logged"], 1)
    assert b"private" not in world.stored_bytes()
    switch(store, client)
    read(store, *paths)
    assert typed(store).count("private") == 3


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
        (lambda t: pushes(lists(t, "12ab34c", "56de78f")), lambda t: lists(t, "56de78f0", "12ab34c9"), 1),
        (lambda t: pushes(lists(t, "12ab34c")), lambda t: commits(t, "12ab34c"), 1),
        (lambda t: lists(t, "12ab" * 10), lambda t: pushes(lists(t, "12ab" * 10)), 1),
        (lambda t: pushes(lists(t, "12ab34c")), lambda t: lists(t, "12ab34c"), 2),
        (
            lambda t: pushes(lists(t, "1700000000", "1700000100")),
            lambda t: lists(t, "1700000000", "1700000100"),
            2,
        ),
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


def test_the_group_joins_its_repository_once_that_appears(world, store):
    group = [pushes(world.transcript(name, folder)) for name, folder in (("a", NEW), ("b", OLD))]
    assert paths_after(store, *group) == [NEW]
    world.commit_all()
    world.git("remote", "add", "origin", "git@example.invalid:dev/shop.git")
    switch(store, world.project)
    assert paths_after(store, *group) == [str(world.project)]


def test_what_was_read_is_barred_once_it_may_be_of_a_disabled_project(world, store, shop):
    transcript = world.transcript("a", NEW).user("hello", gitBranch="fix-tests")
    paths_after(store, transcript)
    switch(store, shop, False)
    paths_after(store, transcript)
    assert not Scope(store, Settings(), named=True).allows(NEW)
    switch(store, NEW)
    assert Scope(store, Settings()).allows(NEW)


def test_a_clone_of_a_removed_project_that_was_disabled_is_disabled_too(world, store):
    paths_after(store, pushes(world.transcript("a", OLD)))
    projects.set_enabled(store, locate(OLD), False)
    assert paths_after(store, pushes(world.transcript("b", NEW)), world.transcript("c", NEW).user("x")) == [
        OLD
    ]
    assert not Scope(store, Settings(), named=True).allows(NEW)


def test_clues_are_stored_only_of_what_is_read_and_go_with_their_session(world, store):
    world.run("enable")
    commits(world.transcript("a", OLD), "12ab34c")
    world.run("scan")
    assert b"12ab34c" not in world.stored_bytes()
    world.run("scan", "--all")
    assert b"12ab34c" in world.stored_bytes()
    world.run("forget", "--project", OLD, "--yes")
    assert b"12ab34c" not in world.stored_bytes()


def test_the_folders_that_an_earlier_version_stored_are_joined(world, store):
    transcripts = [world.transcript("a", OLD).user("one"), world.transcript("b", NEW).user("two")]
    assert paths_after(store, *transcripts) == [NEW, OLD]
    for transcript in transcripts:  # so that the store has no clue of it, as then
        pushes(transcript)
    upgrade.join_split_projects(store)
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


MOUNTS = ["/mounted-here", "/usr/src/mounted-here"]


def homes(store):
    return {one.key: store.projects.get(one.project_id).name for one in store.sessions.of_project(None)}


@pytest.mark.parametrize("mount", MOUNTS)
@pytest.mark.parametrize("state", [True, False, None])
@pytest.mark.parametrize("in_one_scan", [True, False])
def test_each_session_in_a_container_goes_by_its_own_evidence(world, store, shop, mount, state, in_one_scan):
    switch(store, shop)
    blog = world.repository("blog", "git@example.invalid:dev/blog.git")
    if state is not None:
        switch(store, blog, state)
    transcripts = [
        pushes(world.transcript("a", mount).user("shop")),
        pushes(world.transcript("b", mount).user("blog"), "example.invalid:dev/blog.git"),
        world.transcript("c", mount).user("either"),
        commits(
            world.transcript("d", mount).user("shop").call("Edit", {"file_path": f"{mount}/x"}), head(shop)
        ),
    ]
    for count in [4] if in_one_scan else [1, 2, 3, 4]:
        read_enabled(store, *(one.path for one in transcripts[:count]))
    assert homes(store) == {"a": "shop", "d": "shop"} | ({"b": "blog"} if state else {})
    assert len(list(store.events.of_kind("edit", None))) == 1
    read(store, *(one.path for one in transcripts))
    assert ("either" in typed(store)) == ("blog" in typed(store)) == (state is not False)


def test_a_session_in_a_container_is_read_whole_once_it_has_shown_its_repository(world, store, shop):
    switch(store, shop)
    transcript = world.transcript("a", MOUNTS[0]).user("early")
    read_enabled(store, transcript.path)
    assert typed(store) == []
    helper = world.transcript("a/subagents/one", MOUNTS[0])
    helper.session, helper.count = "a", 100
    read_enabled(store, pushes(transcript).path, helper.command("make").path)
    assert (typed(store), len(commands(store))) == (["early"], 2)


def test_codex_sessions_in_a_container_do_not_take_the_folder_from_each_other(world, store, shop):
    switch(store, shop), switch(store, world.repository("blog", "git@example.invalid:dev/blog.git"), False)
    for name in ("blog", "shop"):
        git = {"repository_url": f"git@example.invalid:dev/{name}.git"}
        lines = [codex("session_meta", id=name, cwd=MOUNTS[1], git=git), codex("turn_context", cwd=MOUNTS[1])]
        append(world.root / f"{name}.jsonl", jsonl(*lines, *prompt(name)))
        read(store, world.root / f"{name}.jsonl")
    read(store, world.transcript("c", MOUNTS[1]).user("either").path)
    assert typed(store) == ["shop"]


def test_sessions_that_were_read_from_a_container_take_their_lessons_to_their_repositories(world, shop):
    rules = {"shop": RULE, "blog": "Never use emoji in post titles."}
    transcripts = {name: world.transcript(name, MOUNTS[0]).user(rule) for name, rule in rules.items()}
    world.scan()
    for name, transcript in transcripts.items():
        pushes(transcript, f"example.invalid:dev/{name}.git")
    world.scan()
    assert [one["sessions"] for one in world.json("project", "list")] == [1, 1]
    world.run("enable")
    assert [one["text"] for one in world.json("list", "--project", shop)] == [RULE]


def test_a_session_that_turns_out_to_be_of_a_disabled_project_is_not_sent(world, model, shop):
    world.run("disable")
    transcript = world.transcript("a", world.home / "oslo").user("the merger closes on friday")
    world.scan("--no-curate")
    pushes(transcript)
    world.scan()
    assert model.requests == []


def test_a_folder_stops_drawing_sessions_once_it_has_held_a_second_repository(world, store, shop):
    switch(store, shop)
    folder = world.home / "work"
    read_enabled(
        store, pushes(world.transcript("a", folder)).path, world.transcript("b", folder).user("b").path
    )
    read_enabled(store, pushes(world.transcript("c", folder).user("c"), "example.invalid:x/y").path)
    read_enabled(store, world.transcript("d", folder).user("d").path)
    assert homes(store) == {"a": "shop", "b": "shop"}


def test_lessons_that_follow_their_sessions_are_published_together(world, store, shop, monkeypatch):
    rules = [RULE, "Never use emoji in post titles.", "Always sign release tags."]
    transcripts = [world.transcript(f"s{n}", MOUNTS[0]).user(rule) for n, rule in enumerate(rules)]
    world.scan()
    project = switch(store, shop)
    read(store, *(pushes(transcript).path for transcript in transcripts))
    monkeypatch.setattr(changes, "publish", publish := mock.Mock())
    projects.join_removed_folders(store)
    assert (store.lessons.count(Filter(projects=[project.id])), publish.call_count) == (3, 1)


def test_git_is_asked_once_about_a_repository_without_commits(world, store, monkeypatch):
    monkeypatch.setattr("observer.store.projects.old_commit", old_commit := mock.Mock(return_value=""))
    read(store, *(world.transcript(f"s{n}").user("hello").path for n in range(3)))
    assert old_commit.call_count == 1
