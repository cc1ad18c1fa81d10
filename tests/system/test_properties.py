"""Properties and fuzzing. CI uses fixed examples; `make soak` tries many more, at random."""

import contextlib
import json
import shlex
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from support.other_formats import LOGS, OLD_ROLLOUT, codex, gemini_messages
from support.transcripts import Transcript, append, jsonl, read
from support.typed_messages import TYPED
from support.world import SOAK

from observer.config.settings import Home
from observer.core import matching, shell
from observer.core.errors import ObserverError
from observer.core.times import DAY
from observer.lessons import actions, confidence, intake
from observer.lessons.changes import transaction
from observer.recall.snapshot import GLOBAL, Snapshot
from observer.store.lessons import Filter
from observer.store.store import Store

examples = settings(max_examples=1500 if SOAK else 60)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@contextlib.contextmanager
def new_store():
    with tempfile.TemporaryDirectory() as folder, Store(Home(Path(folder))) as store:
        yield store


def samples():
    with tempfile.TemporaryDirectory() as folder:
        transcript = Transcript(Path(folder) / "one.jsonl", "one", "/shop").when(1.7e9)
        for write in TYPED.values():
            write(transcript).agent(
                "é😀", message={"id": "m", "usage": {"input_tokens": transcript.count}}
            ).command("make", 1)
        claude = [json.loads(line) for line in transcript.path.read_text().splitlines()]
    rollout = [codex("session_meta", id="a", cwd="/shop"), *OLD_ROLLOUT]
    return [
        claude,
        rollout,
        [{"sessionId": "g", "projectHash": "ab"}, *gemini_messages()],
        [line for lines, _ in LOGS.values() for line in lines],
    ]


def events(store):
    return [
        store.events.of_session(session)
        for session in sorted(store.sessions.of_project(None), key=lambda one: one.key)
    ]


@examples
@given(st.sampled_from(samples()), st.lists(st.floats(0, 1), max_size=12))
def test_however_a_file_is_cut_into_appends_the_events_are_the_same(records, cuts):
    data = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    with new_store() as store:
        path, written = store.home.root / "log.jsonl", 0
        for end in [*sorted(int(cut * len(data)) for cut in cuts), len(data)]:
            append(path, data[written:end])
            written = end
            assert read(store, path).skipped_lines == 0
        with new_store() as whole:
            read(whole, path)
            assert events(store) == events(whole) != []


def mutated(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 4)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[key] = mutated(value[key], data)
        return copy
    return data.draw(JSON)


@examples
@given(st.sampled_from(samples()), st.data())
def test_no_line_stops_a_reader(records, data):
    broken = [
        mutated(record, data)
        for record in data.draw(st.lists(st.sampled_from(records), min_size=1, max_size=6))
    ]
    with new_store() as store:
        path = store.home.root / "log.jsonl"
        append(
            path,
            jsonl(records[0], *broken).encode()
            + data.draw(st.binary(max_size=30))
            + b"\n"
            + jsonl(*records[1:]).encode(),
        )
        assert read(store, path).files == 1
        assert store.files.get(str(path)).stamp.size == path.stat().st_size
        assert events(store)


@examples
@given(
    st.text(" \t\n\\'\"`$()<>|&;#=-{}!EOFab", max_size=40) | st.text(max_size=40),
    st.text("*?/.ab", max_size=12),
)
def test_the_matcher_takes_any_text_and_quoted_text_is_no_command(line, glob):
    assert all(words and all(isinstance(word, str) for word in words) for words in shell.commands(line))
    name, pattern = "x" + line.replace("\0", "").replace("/", ""), glob.replace("/", "")
    if pattern and pattern != "**":
        assert matching.path_matches(pattern, name, "/shop") == fnmatchcase(name, pattern)
    assert shell.commands(f"echo {shlex.quote(line)} && npm install") == [["echo", line], ["npm", "install"]]


ACTIONS = {
    **{name: lambda store, one, name=name: actions.take(store, name, one) for name in actions.ACTIONS},
    "evolve": lambda store, one: actions.take(store, "evolve", one, text=f"Evolved from {one}."),
    "decay": lambda store, one: confidence.decay(store, at=time.time() + 900 * DAY, by_user=True),
}


@examples
@given(
    st.lists(
        st.tuples(st.sampled_from([*ACTIONS, "accept", "accept", "undo"]), st.integers(0, 5)), max_size=25
    )
)
def test_exactly_the_active_lessons_are_delivered_after_any_actions(steps):
    with new_store() as store:
        for text in ("One.", "Two."):
            intake.add(store, None, text)
        for action, index in steps:
            lessons = store.lessons.find(Filter(), "newest")
            with contextlib.suppress(ObserverError):
                ACTIONS[action](store, lessons[index % len(lessons)].id)
            active = [lesson for lesson in store.lessons.find(Filter()) if lesson.active]
            snapshot = Snapshot(str(store.home.root))
            assert {snapshot.lesson(n).body for n in snapshot.pool(GLOBAL)} == {one.text for one in active}
            assert {path.stem for path in store.home.instincts.rglob("*.md")} == {one.id for one in active}


@examples
@given(st.lists(st.floats(0, 110), min_size=1, max_size=15))
def test_decay_does_not_depend_on_how_often_it_runs(days):
    def after(moments):
        with new_store() as store:
            with transaction(store, "curator") as ledger:
                ledger.now = 1.7e9
                ledger.record(ledger.new(None, "rule", "Use pnpm."), "queue")
            for day in moments:
                with mock.patch("time.time", return_value=1.7e9 + day * DAY):
                    confidence.decay(store)
            return store.lessons.find(Filter())[0].confidence

    assert after(days) == after(days[-1:])
