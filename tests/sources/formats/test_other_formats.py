"""Codex, Gemini CLI and the observation logs."""

import hashlib
import json

import pytest
from support.other_formats import AT, LOGS, OLD_ROLLOUT, codex, gemini_messages, prompt
from support.transcripts import append, commands, jsonl, read, typed

from observer.core.project import locate


def test_an_older_codex_rollout(world, store):
    append(
        path := world.root / "rollout.jsonl", jsonl(codex("session_meta", id="a", cwd="/shop"), *OLD_ROLLOUT)
    )
    assert read(store, path).skipped_lines == 0
    assert typed(store) == ["yes", "yes", "tidy up"]
    assert commands(store) == [("npm test", "failed"), ("pnpm test", "passed")]


def test_a_codex_fork_that_replays_its_parent_adds_only_what_is_new(world, store):
    parent = [codex("session_meta", id="a", cwd="/shop"), *OLD_ROLLOUT]
    replayed = [line | {"timestamp": "2026-04-01T00:00:00Z"} for line in [*parent, *prompt("more")]]
    append(world.root / "a.jsonl", jsonl(*parent))
    append(
        world.root / "b.jsonl",
        jsonl(codex("session_meta", id="b", cwd="/shop", forked_from_id="a"), *replayed),
    )
    read(store, world.root / "a.jsonl", world.root / "b.jsonl")
    assert (typed(store), len(commands(store))) == (["yes", "yes", "tidy up", "more"], 2)


def test_a_codex_subagents_prompts_are_not_the_users(world, store):
    meta = codex("session_meta", id="a", cwd="/shop", source={"subagent": "review"})
    append(path := world.root / "rollout.jsonl", jsonl(meta, *OLD_ROLLOUT))
    read(store, path)
    assert (typed(store), len(commands(store))) == ([], 2)


def test_codex_home_is_honoured_and_archiving_adds_nothing(world):
    world.env["CODEX_HOME"] = str(home := world.root / "codex")
    git = {"repository_url": "https://me:hunter2hunter2@example.invalid/dev/shop.git"}
    append(
        path := home / "sessions/2026/rollout.jsonl",
        jsonl(codex("session_meta", id="a", cwd="/gone", git=git), *OLD_ROLLOUT),
    )
    world.run("scan", "--all")
    (home / "archived_sessions").mkdir()
    path.rename(home / "archived_sessions" / path.name)
    world.run("scan", "--all")
    status = world.status()
    assert (status["events"]["messages"], status["agents"][0]["files"]) == (3, 1)
    assert b"hunter2" not in world.stored_bytes()


def test_a_gemini_log_with_rewrites_and_patches(world, store):
    chats = world.home / ".gemini/tmp/shop/chats"
    patch = {"$patch": {"updates": [{"id": "1", "content": [{"text": "run it"}]}], "removeIds": ["0"]}}
    append(chats.parent / ".project_root", str(world.project))
    for record in [
        {"sessionId": "g", "projectHash": "ab"},
        *gemini_messages(),
        {"$set": {"lastUpdated": AT}},
        patch,
    ]:
        append(chats / "session.jsonl", jsonl(record))
        assert read(store, chats / "session.jsonl").skipped_lines == 0
    assert (typed(store), commands(store)) == (["run it"], [("npm test", "failed")])
    assert next(store.events.of_kind("command", None)).output == "boom"
    assert [project.path for project in store.projects.all()] == [str(world.project)]


def test_a_gemini_document_that_is_rewritten_and_names_its_project_by_hash(world, store):
    store.projects.ensure(locate(str(world.project)))
    path, project_hash = world.root / "session.json", hashlib.sha256(str(world.project).encode()).hexdigest()
    for messages in (gemini_messages()[:3], [*gemini_messages()[:2], gemini_messages()[3]]):
        path.write_text(
            json.dumps({"sessionId": "g", "projectHash": project_hash, "messages": messages}, indent=2)
        )
        read(store, path)
    assert (typed(store), commands(store)) == (["run it"], [("npm test", "failed")])
    assert len(store.projects.all()) == 1


@pytest.mark.parametrize(("lines", "outcome"), LOGS.values(), ids=LOGS)
def test_observation_logs(world, store, lines, outcome):
    append(path := world.root / "observations.jsonl", jsonl(*lines))
    assert read(store, path).skipped_lines == 0
    assert commands(store) == [("npm test", outcome)]


@pytest.mark.parametrize("log_first", [True, False])
@pytest.mark.parametrize("shape", ["ours", "arcforge", "ECC"])
def test_a_call_in_a_log_and_in_a_transcript_is_one_event(world, store, shape, log_first):
    append(log := world.root / "observations.jsonl", jsonl(*LOGS[shape][0]))
    paths = [log, world.transcript().command("npm test", 1).path]
    read(store, *(paths if log_first else paths[::-1]))
    assert commands(store) == [("npm test", "failed")]


def test_a_file_in_no_known_format_is_named_and_the_rest_is_read(world):
    stranger = world.transcript().user("hello").path.with_name("metrics.jsonl")
    stranger.write_text('{"cpu": 1}\n')
    assert "metrics.jsonl" in world.scan().stderr
    assert world.status()["events"]["messages"] == 1
    world.run("scan", stranger, code=1)


def test_status_warns_when_a_file_grows_without_events(world):
    transcript = world.transcript().user("hello")
    world.scan()
    for _ in range(30):
        transcript.line("turn-v9", body="x" * 10_000)
    world.scan()
    assert any("format may have changed" in notice for notice in world.status()["notices"])
    transcript.user("hello again")
    world.scan()
    assert not any("format" in notice for notice in world.status()["notices"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"event": "prompt"}, "its `event` is neither message nor tool"),
        ({"cwd": ""}, "it needs a `cwd`"),
        ({"text": None}, "a message needs a `text`"),
        ({"role": "human"}, "a message needs a `text`, and a `role` of user or agent"),
        ({"ts": "ghp_" + "a1B2" * 9}, "Invalid isoformat string: '[REDACTED]'"),
    ],
)
def test_a_skipped_line_is_named_with_its_cause(world, change, cause):
    line = {"event": "message", "cwd": str(world.project), "role": "user", "text": "hello"}
    append(log := world.root / "log.jsonl", json.dumps(line))
    world.run("scan", log)
    append(log, "\n" + jsonl(line | change))
    assert f"{log}, line 2: {cause}" in world.run("scan", log).stdout


@pytest.mark.parametrize(
    "change",
    [
        {"event": "Tool ", "outcome": "FAILED", "tool": "bash"},
        {"duration_ms": float("nan")},
        {"output": None, "tokens": None, "id": None},
        {"session": 7, "id": 1},
    ],
    ids=["case", "nan", "nulls", "numbers"],
)
def test_a_log_as_scripts_really_write_it(world, store, change):
    line = {"event": "tool", "ts": AT, "cwd": "/shop", "tool": "Bash", "input": "make", "outcome": "failed"}
    append(path := world.root / "log.jsonl", jsonl(line | change))
    assert read(store, path).skipped_lines == 0
    assert commands(store) == [("make", "failed")]


def test_a_folder_in_a_log_may_start_with_a_tilde(world, store):
    (folder := world.home / "shop").mkdir()
    line = {"event": "message", "ts": AT, "cwd": "~/shop", "role": "user", "text": "hello"}
    append(path := world.root / "log.jsonl", jsonl(line))
    read(store, path)
    assert [project.path for project in store.projects.all()] == [str(folder)]
