import codecs
import contextlib
import json
import os

import pytest
from support.other_formats import codex
from support.transcripts import Transcript, append, jsonl, read, typed

from observer.sources import ingest, tailer
from observer.sources.lines import MAX_LINE_BYTES


@pytest.fixture
def transcript(world):
    return world.transcript().user("first")


def test_a_half_written_line_waits_for_its_end(store, transcript):
    line = jsonl(transcript.record("user", "second"))
    append(transcript.path, line[:40])
    assert read(store, transcript.path).skipped_lines == 0
    append(transcript.path, line[40:-1])
    read(store, transcript.path)
    assert typed(store) == ["first", "second"]
    append(transcript.path, "\n")
    assert read(store, transcript.user("third").path).skipped_lines == 0
    assert typed(store) == ["first", "second", "third"]


@pytest.mark.parametrize("text", ["x", "other", "a much longer message than the first"])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_truncated_or_replaced_file_is_read_anew(store, transcript, text, in_place):
    read(store, transcript.path)
    target = transcript.path if in_place else transcript.path.with_suffix(".new")
    target.write_text(jsonl(transcript.record("user", text)))
    target.replace(transcript.path)
    read(store, transcript.path)
    assert typed(store) == ["first", text]


def test_moved_copied_and_deleted_files_add_nothing(store, transcript):
    append(transcript.path, "broken\n")
    read(store, transcript.path)
    moved = transcript.path.rename(transcript.path.with_name("moved.jsonl"))
    assert read(store, moved, transcript.path).skipped_lines == 0
    copy = moved.with_name("copy.jsonl")
    copy.write_bytes(moved.read_bytes())
    moved.unlink()
    read(store, moved, copy)
    assert typed(store) == ["first"]


@pytest.mark.parametrize(
    "damage",
    [
        b"{broken",
        b"\0\0\0",
        b"\xff\xfe",
        b"[1, 2]",
        b'{"type": "user", "message": 5}',
        b'{"a":' * 1_000_000 + b"1" + b"}" * 1_000_000,
    ],
    ids=["cut", "zeros", "bytes", "array", "shape", "nesting"],
)
def test_a_damaged_line_is_counted_and_the_rest_is_read(store, transcript, damage):
    append(transcript.path, damage + b"\n")
    assert read(store, transcript.user("last").path).skipped_lines == 1
    assert typed(store) == ["first", "last"]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\n" + codecs.BOM_UTF8),
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.replace(b"\n", b"", 1),
        lambda data: data.replace(b"\n", b"\n\0\0\0", 1),
        lambda data: data.replace(b'"role"', b'"half an emoji \\ud83d": 1, "role"'),
        lambda data: data.replace(b'"role"', b'"deep": ' + b"[" * 200 + b"]" * 200 + b', "role"'),
        bytes.rstrip,
    ],
    ids=[
        "mark",
        "marks",
        "crlf",
        "cr",
        "blank lines",
        "joined",
        "zeros",
        "surrogate",
        "nested",
        "no newline",
    ],
)
def test_untidy_files_lose_nothing(store, transcript, save):
    path = transcript.user("second").path
    path.write_bytes(save(path.read_bytes()))
    assert read(store, path).skipped_lines == 0
    assert typed(store) == ["first", "second"]


@pytest.mark.parametrize(("size", "skipped"), [(MAX_LINE_BYTES, 0), (MAX_LINE_BYTES + 10, 1)])
def test_the_limit_on_a_lines_length(store, transcript, size, skipped):
    record = transcript.record("user", "huge", padding="")
    append(transcript.path, jsonl(record | {"padding": "x" * (size - len(json.dumps(record)))}))
    assert read(store, transcript.user("last").path).skipped_lines == skipped
    assert typed(store) == ["first", *["huge"] * (not skipped), "last"]


def test_a_scan_that_is_shared_with_a_second_process_reads_every_file(world):
    for number in range(30):
        world.transcript(f"s{number}").user(f"message {number}").line(
            "progress", data="x" * (ingest.SHARE_FROM_BYTES // 29)
        )
    assert "Read 30 new events from 30 files" in world.scan("--no-curate").stdout
    assert world.status()["events"]["messages"] == 30


def test_odd_files_cost_only_themselves(world, transcript):
    folder = transcript.path.parent
    world.run("disable", world.repository("client"))
    os.mkfifo(folder / "pipe.jsonl")
    (folder / "loop.jsonl").symlink_to("loop.jsonl")
    (folder / "folder.jsonl").mkdir()
    (folder / "binary.jsonl").write_bytes(bytes(range(256)))
    with contextlib.suppress(OSError):  # macOS refuses such a name
        (folder / os.fsdecode(b"caf\xe9.jsonl")).write_bytes(transcript.path.read_bytes())
    # At the top, a removed folder may be a container's with the disabled project, so those stay unread.
    odd = [top + name for top in ("/", "/old/") for name in ("a\0b", "half\ud83d", "x" * 5000)]
    for number, cwd in enumerate([*odd, "C:\\code", ""]):
        world.transcript(f"odd{number}", cwd or ".").user("odd")
    chats = world.home / ".gemini/tmp/shop/chats"
    append(chats / "a.jsonl", jsonl({"sessionId": "g", "projectHash": "ab"}, {"id": "1", "type": "user"}))
    append(chats.parent / ".project_root", b"\xff\xfe")
    world.transcript("z").user("last")
    done = world.run("scan", "--all", "--no-curate", code=1)
    assert "loop.jsonl" in done.stderr and "binary.jsonl" in done.stderr and "project_root" in done.stderr
    assert world.status()["events"]["messages"] == 7


def test_the_text_of_edits_can_be_read_again(world, store, transcript):
    written = {"file_path": "/shop/a.py", "content": "new"}
    transcript.edit("b.py", "added").call("Write", written, toolUseResult={"originalFile": "old"})
    change = {"type": "FileChange", "id": "p", "changes": {"/shop/c.py": {"unified_diff": "@@\n-x\n+y"}}}
    lines = [
        codex("session_meta", id="a", cwd="/shop"),
        codex("event_msg", type="item_completed", item=change),
    ]
    append(rollout := world.root / "rollout.jsonl", jsonl(*lines))
    read(store, transcript.path, rollout)
    edits = tailer.edits_in(str(transcript.path)) | tailer.edits_in(str(rollout))
    found = [(edits[event.key].old, edits[event.key].new) for event in store.events.of_kind("edit", None)]
    assert sorted(found) == [("", "added"), ("old", "new"), ("x", "y")]
    assert tailer.edits_in(str(world.root / "gone.jsonl")) == {}


def test_every_profile_that_was_set_up_is_read(world):
    world.env["CLAUDE_CONFIG_DIR"] = str(work := world.home / ".claude-work")
    Transcript(work / "projects/shop/w.jsonl", "w", world.project).user("at work")
    world.run("setup", "--yes", "--no-service", "--agent", "claude-code")
    del world.env["CLAUDE_CONFIG_DIR"]
    world.transcript().user("at home")
    world.run("scan", "--no-curate")
    assert world.status()["events"]["messages"] == 2
