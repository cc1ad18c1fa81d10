"""One repository is one project, and a disabled one is never read, wherever its sessions ran."""

import shutil

import pytest
from test_other_formats import AT, call, codex, prompt
from transcripts import append, commands, jsonl, read, typed

from observer.config.settings import Settings
from observer.core.project import Place, locate
from observer.daemon import repairs
from observer.lessons import projects
from observer.sources.ingest import Ingester
from observer.sources.scope import Scope
from observer.sources.vanished import placing

FILES = ["billing/invoice.py", "billing/refunds.py", "web/basket.ts"]


@pytest.fixture
def shop(world):
    for name in [*FILES, "src/index.ts", "src/app.ts", "src/utils.ts"]:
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
    "a branch": lambda t, _: t.agent("ok", gitBranch="dev/coupon-codes"),
    "its files": lambda t, _: touch(t, FILES),
}
NO_EVIDENCE = {
    "main": lambda t, _: t.agent("ok", gitBranch="main"),
    "a usual branch": lambda t, _: t.agent("ok", gitBranch="fix-tests"),
    "usual files": lambda t, _: touch(t, ["src/index.ts", "src/app.ts", "src/utils.ts"]),
    "a look elsewhere": lambda t, commit: t.command("git -C ~/shop log", 0, f"commit {commit}"),
    "another commit": lambda t, _: t.command("git commit -m x", 0, "[topic 0123abc] x"),
    "another origin": lambda t, _: touch(t, FILES).command("git push", 0, "To example.invalid:them/shop.git"),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("packed", [True, False])
def test_a_removed_worktree_is_read_once_its_repository_is_enabled(world, store, shop, evidence, packed):
    if packed:
        world.git("gc")
    gone = world.root / "trees" / "oslo"
    paths = [world.transcript("plain", gone).user("hello").path]
    paths.append(EVIDENCE[evidence](world.transcript("telling", gone), head(shop)).path)
    assert read_enabled(store, *paths).passed_over == 2
    project = switch(store, shop)
    assert placing.describe(read_enabled(store, *paths).joined) == [
        f"Joined the removed folder {gone} to {shop}, by {evidence}."
    ]
    assert [session.project_id for session in store.sessions.of_project(None)] == [project.id] * 2


@pytest.mark.parametrize("write", NO_EVIDENCE.values(), ids=NO_EVIDENCE)
def test_what_fits_any_repository_joins_none(world, store, shop, write):
    switch(store, shop)
    read_enabled(store, write(world.transcript("a", world.root / "oslo").user("private"), head(shop)).path)
    assert typed(store) == []


def test_a_fork_shares_commits_so_only_a_branch_or_origin_tells_them_apart(world, store, shop):
    world.git("clone", "--single-branch", shop, fork := world.root / "fork")
    switch(store, shop), switch(store, fork)
    both = EVIDENCE["a commit"](world.transcript("a", world.root / "oslo").user("either"), head(shop))
    one = EVIDENCE["a commit"](world.transcript("b", world.root / "lima").user("ours"), head(shop))
    read_enabled(store, both.path, EVIDENCE["a branch"](one, "").path)
    assert typed(store) == ["ours"]


def test_a_worktree_without_evidence_follows_those_beside_it(world, store, shop):
    switch(store, shop)
    paths = []
    for parent in ("shop", "code"):
        paths.append(touch(world.transcript(f"{parent}1", world.root / "ws" / parent / "oslo"), FILES).path)
        paths.append(world.transcript(f"{parent}2", world.root / "ws" / parent / "lima").user(parent).path)
    read_enabled(store, *paths)
    assert typed(store) == ["shop"]


@pytest.mark.parametrize("has_transcript", [True, False])
def test_projects_that_were_split_are_joined(world, store, shop, has_transcript):
    transcript = world.transcript("a", world.root / "oslo").user("hello")
    for name in FILES:
        transcript.edit(name)
    read(store, transcript.path)
    if not has_transcript:
        transcript.path.unlink()
    project = switch(store, shop)
    repairs.join_split_projects(store)
    assert [one.id for one in store.projects.all()] == [project.id]
    assert store.vanished.joined_to(project.id) == {str(transcript.cwd): "its files"}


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
    repairs.join_split_projects(store)
    assert [(one.path, one.enabled) for one in store.projects.all()] == [(str(first), False)]
    assert store.projects.find(locate(str(third))).path == str(first)


@pytest.mark.parametrize(
    "known_by", ["an earlier scan", "disabling", "git's list", "its name", "a branch", "a commit"]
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
    if known_by == "a commit":
        EVIDENCE[known_by](transcript, head(shop))
    shutil.rmtree(tree)
    if known_by != "git's list":
        world.git("worktree", "prune")
    read(store, transcript.path, world.transcript("b", world.root / "lima").user("other").path)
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
