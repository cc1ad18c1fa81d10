import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.machine import KEY, readable
from support.transcripts import Transcript, read
from support.world import SOAK

from observer.config.settings import Home, Settings, Sync
from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import Kind, Workflow
from observer.core.project import locate
from observer.curator.backlog import Selection
from observer.curator.run import curate
from observer.lessons import intake
from observer.lessons.actions import perform
from observer.lessons.changes import Options, transaction
from observer.lessons.forget import begin, finish, of_lesson, of_project, of_session
from observer.lessons.render import blocks, drafts
from observer.sharing import export
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.sync import exchange, folder

PRIVATE, OTHER, THIRD = "Never deploy to zanzibar on Fridays.", "Always sign tags.", "Never use tabs."


def teach(store, *transcripts):
    read(store, *(transcript.path for transcript in transcripts))
    curate(store, Settings(), Selection())
    return {lesson.text: lesson.id for lesson in store.lessons.find(Filter())}


def act(store, name, *ids, **options):
    return perform(store, name, list(ids), Options(**options))[0].lesson.id


def holding(word, *folders):
    """The files that hold the word, or are named with it."""
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if word in (readable(path) + bytes(path)).lower()]


def forget(store, lesson_id):
    begin(store, plan := of_lesson(store, lesson_id))
    finish(store)
    return plan


def do(store, project, step, one, other):
    match step:
        case "evolve" | "evolve in other words":
            act(store, "evolve", one.id, other.id, text=None if step == "evolve" else f"Take care {one.id}.")
        case "merge":
            act(store, "merge", one.id, into=other.id)
        case "edit":
            act(store, "edit", one.id, text=f"Mind the gap {one.id}.")
        case "extend":
            act(store, "edit", one.id, text=f"{one.text} Really.")
        case "keep both":
            act(store, "accept", one.id, keep_both=True)
        case "refine":
            with transaction(store, "curator") as ledger:
                better = ledger.new(one.project_id, one.kind, one.text.replace(" ", " ever ", 1))
                better.refines, better.replaces = one.id, [one.id]
                intake.submit(ledger, better, store.lessons.evidence(one.id))
        case "change its files":
            for path in (drafts.draft_path(store, one), drafts.instinct_path(store, one)):
                if path.exists():
                    path.write_text(path.read_text() + "And more.\n")
        case "note":
            files.replace(store.home.root / "recall/notes/session", f"Noted: {one.text[:28]}…")
        case "back up":
            files.replace(store.home.backups / "observer-format-1.db", one.text)
        case "sync":
            exchange.run(store, store.home.root.with_name("synced"))
        case "export":
            export.export(store, project, Path(project.path))
        case "block":
            export.export_block(store, project.id, Path(project.path, "CLAUDE.md"))
        case _:
            act(store, step, one.id)


STEPS = [
    *("accept", "accept", "keep both", "dismiss", "deactivate", "restore", "undo", "promote", "evolve"),
    *("evolve in other words", "merge", "edit", "extend", "refine", "change its files", "note", "back up"),
    *("export", "block", "sync"),
]


@settings(max_examples=400 if SOAK else 30)
@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 5), st.integers(0, 5)), min_size=4, max_size=16
    ),
    st.sampled_from(["lesson", "session", "project"]),
)
@example(
    [("evolve", 0, 1), ("keep both", 3, 0), ("promote", 3, 0), ("edit", 4, 0), ("block", 0, 0)], "lesson"
)
@example([("accept", 0, 0), ("change its files", 0, 0), ("merge", 1, 0), ("export", 0, 0)], "session")
@example([("accept", 0, 0), ("evolve", 0, 1), ("merge", 3, 0)], "session")
@example([("merge", 1, 0), ("restore", 1, 0)], "session")
@example([("merge", 1, 0), ("restore", 1, 0), ("merge", 0, 1)], "lesson")
@example([("refine", 0, 0), ("merge", 1, 3), ("merge", 3, 0), ("undo", 1, 0)], "session")
@example([("refine", 0, 0), ("keep both", 3, 0)], "lesson")
@example([("dismiss", 0, 0), ("refine", 0, 0), ("keep both", 3, 0)], "lesson")
@example([("evolve", 0, 1), ("refine", 3, 0), ("undo", 3, 0)], "lesson")
@example([("evolve", 1, 0), ("refine", 3, 0), ("edit", 0, 0), ("undo", 3, 0)], "session")
def test_after_any_actions_forgotten_text_is_in_no_file_that_we_wrote(world, steps, what):
    root = Path(tempfile.mkdtemp(dir=world.root))
    (shop := root / "shop").joinpath(".git").mkdir(parents=True)
    (synced := root / "synced").mkdir()
    with Store(Home(root / "state")) as store:
        folder.save(store.home, KEY)
        private = Transcript(root / "a.jsonl", "private", shop).user(f"hello. {PRIVATE}")
        private.agent(f"Noted: **{PRIVATE.upper()}**")
        lesson = teach(store, private)[PRIVATE]
        teach(store, public := Transcript(root / "b.jsonl", "public", shop).user(OTHER).user(THIRD))
        project = store.projects.find(locate(str(shop)))
        for step, first, second in steps:
            known = store.lessons.find(Filter(), "newest")[::-1]
            with contextlib.suppress(ObserverError):  # not every action suits every status
                do(store, project, step, known[first % len(known)], known[second % len(known)])
        plan = {
            "lesson": lambda: of_lesson(store, lesson),
            "session": lambda: of_session(store, "private"),
            "project": lambda: of_project(store, project.id),
        }[what]()
        exchange.forget(store, Settings(sync=Sync(str(synced))), plan)
        assert holding(b"zanzibar", store.home.root, shop, synced) == []
        teach(store, private.user("go on"), public)
        assert holding(b"zanzibar", store.home.root, shop, synced) == []
    shutil.rmtree(root)


def test_a_restored_duplicate_keeps_its_own_quote(world, store):
    ids = teach(store, world.transcript("one").user(PRIVATE), world.transcript("two").user(OTHER))
    act(store, "restore", act(store, "merge", ids[OTHER], into=ids[PRIVATE]))
    act(store, "merge", ids[PRIVATE], into=ids[OTHER])
    forget(store, ids[PRIVATE])
    assert [item.quote for item in store.lessons.evidence(ids[OTHER])] == [OTHER]


def test_a_source_that_a_forgotten_lesson_had_replaced_returns_with_its_quote(world, store):
    ids = teach(store, world.transcript().user(PRIVATE).user(OTHER))
    act(store, "accept", act(store, "evolve", ids[PRIVATE], ids[OTHER]))
    forget(store, ids[PRIVATE])
    (left,) = store.lessons.find(Filter())
    assert (left.text, left.status) == (OTHER, "pending_review")
    assert [item.quote for item in store.lessons.evidence(left.id)] == [OTHER]


def test_a_lesson_that_it_was_merged_into_stays_without_its_quote(world, store):
    ids = teach(store, world.transcript().user(PRIVATE).user(OTHER))
    act(store, "merge", ids[PRIVATE], into=ids[OTHER])
    forget(store, ids[PRIVATE])
    assert [item.quote for item in store.lessons.evidence(ids[OTHER])] == [OTHER]


def test_the_same_lesson_in_another_project_stays_and_is_named(world, store):
    first = teach(store, world.transcript().user(PRIVATE))[PRIVATE]
    teach(store, world.transcript("two", world.repository("blog")).user(PRIVATE))
    (other,) = forget(store, first).same_words
    assert [item.quote for item in store.lessons.evidence(other.id)] == [PRIVATE]


def test_an_unrelated_lesson_that_once_had_the_words_keeps_its_history_and_undo(world, store):
    other = teach(store, world.transcript("two", world.repository("blog")).user(PRIVATE))[PRIVATE]
    act(store, "edit", other, text=OTHER)
    history = store.history.of(other)
    first = teach(store, world.transcript().user(PRIVATE))[PRIVATE]
    assert [lesson.id for lesson in forget(store, first).same_words] == [other]
    assert store.history.of(other) == history
    assert store.lessons.get(act(store, "undo", other)).text == PRIVATE


@pytest.mark.parametrize("what", ["lesson", "session"])
def test_forgetting_does_not_depend_on_the_wording_of_history_lines(world, store, what):
    ids = teach(store, world.transcript("secret").user(PRIVATE), world.transcript().user(OTHER).user(THIRD))
    act(store, "accept", combined := act(store, "evolve", ids[PRIVATE], ids[OTHER]), keep_both=True)
    act(store, "edit", combined, text="Mind zanzibar.")
    act(store, "restore", act(store, "merge", ids[THIRD], into=ids[PRIVATE]))
    store.database.run("UPDATE history SET cause = 'reworded', undo = NULL")
    begin(store, of_lesson(store, ids[PRIVATE]) if what == "lesson" else of_session(store, "secret"))
    finish(store)
    assert holding(b"zanzibar", world.state) == []
    left = {lesson.text: store.lessons.evidence(lesson.id) for lesson in store.lessons.find(Filter())}
    assert {text: [item.quote for item in left[text]] for text in left} == {OTHER: [OTHER], THIRD: [THIRD]}


def test_a_fix_takes_its_commands_with_it_wherever_they_ran(world, store):
    first = (
        world.transcript().command("make lint").command("pytest zanzibar", 127, "pytest: command not found")
    )
    later = world.transcript("two").command("uv run pytest zanzibar").user(OTHER)
    (fix,) = (
        one
        for text, one in teach(store, first.command("uv run pytest zanzibar"), later).items()
        if text != OTHER
    )
    forget(store, fix)
    assert holding(b"zanzibar", world.state) == [] != holding(b"make lint", world.state)


def published(world, store, where):
    project = store.projects.ensure(locate(str(world.project)))
    if where == "skill":
        route = Workflow("roll-out", ["make zanzibar"], "make smoke", "a stale image", "restarting")
        lesson, _ = intake.add(store, project.id, "Roll out a release.", Kind.WORKFLOW, route=route)
        act(store, "accept", lesson.id)
        return lesson.id, world.project / ".claude/skills/roll-out/SKILL.md"
    lesson, _ = intake.add(store, project.id, f"Keep zanzibar out of {world.project}/out.")
    act(store, "accept", lesson.id)
    export.export_block(store, project.id, world.project / "CLAUDE.md")
    return lesson.id, world.project / "CLAUDE.md"


@pytest.mark.parametrize("where", ["block", "skill"])
@pytest.mark.parametrize("withdraw", [forget, lambda store, one: act(store, "deactivate", one)])
def test_a_withdrawn_lesson_that_a_branch_brings_back_is_named_until_it_is_gone(
    world, store, where, withdraw
):
    lesson, path = published(world, store, where)
    assert [notice.detail for notice in blocks.findings(store, Settings())] == []
    committed = path.read_bytes()
    path.unlink()
    withdraw(store, lesson)
    path.write_bytes(committed)
    (notice,) = [notice.detail for notice in blocks.findings(store, Settings())]
    assert str(path) in notice and path.read_bytes() == committed
    path.write_bytes(committed.replace(b"zanzibar", b"a colleague").replace(lesson.encode(), b"f0000000"))
    assert [notice.detail for notice in blocks.findings(store, Settings())] == []


@pytest.mark.parametrize("where", ["block", "skill"])
def test_our_files_are_found_in_a_repository_that_has_moved(world, store, where):
    (world.project / ".git/config").write_text('[remote "origin"]\n\turl = git@example.invalid:a/shop.git\n')
    lesson, _ = published(world, store, where)
    moved = world.project.rename(world.root / "moved")
    store.projects.ensure(locate(str(moved)))
    forget(store, lesson)
    assert holding(b"zanzibar", moved) == []


def test_a_new_claude_md_does_not_hide_agents_md(world, store):
    (world.project / "AGENTS.md").write_text("Keep commits small.\n")
    _, path = published(world, store, "block")
    assert path.read_text().startswith("@AGENTS.md\n\n<!-- observer:begin")
