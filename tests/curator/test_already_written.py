"""What becomes of a proposal that an instruction file says too."""

import sys

import pytest
from support.curating import answer
from support.model_server import proposal, proposing
from support.world import tool

from observer.core.model import Guard
from observer.core.times import DAY, HOUR, iso
from observer.lessons import actions
from observer.store.lessons import Filter

SAID, SAID_AT, RULE = "we use pnpm in here", 1_767_261_600, "Install packages with pnpm."


def commit(world, at, *command):
    world.env["GIT_COMMITTER_DATE"] = iso(at)
    world.git(*command) if command else world.commit_all()


def said(world):
    return world.transcript("said").when(SAID_AT).command("npm install").user(SAID)


def said_and_written(world):
    (world.project / "AGENTS.md").write_text(RULE)
    return said(world).edit("AGENTS.md", RULE)


def cards(store):
    return store.lessons.find(Filter(), "newest")[::-1]


def earlier_card(world, store, text):
    transcript = world.transcript("earlier").when(SAID_AT - DAY).user("mind the package manager")
    answer(store, transcript, proposal(text, "mind the package manager"))
    return cards(store)[0]


@pytest.mark.parametrize(
    ("text", "fields", "written_in"),
    [
        ("Keep commits small. Sign them.", {}, ".claude/rules/git.md"),
        ("Commit in small steps.", {"written": "Keep commits small."}, ".claude/rules/git.md"),
        ("Commit in small steps.", {"written": "This stands nowhere."}, ""),
        ("Use npm.", {}, ""),
        ("Squash merges.", {}, ""),
        ("Vendor modules.", {}, ""),
        ("Do not vendor modules.", {}, ".claude/rules/git.md"),
    ],
)
def test_a_repeat_of_what_is_written_names_the_file(world, store, text, fields, written_in):
    (world.project / ".claude/rules").mkdir(parents=True)
    (world.project / ".claude/rules/git.md").write_text(
        "1. **Keep commits small.** Sign them.\n- Never use npm.\n"
        "- Squash merges only on release branches.\n- Do not\n  vendor modules."
    )
    commit(world, SAID_AT - HOUR)
    answer(store, said(world), proposal(text, SAID, **fields))
    assert cards(store)[0].written_in == written_in


@pytest.mark.parametrize("history", ["no git", "uncommitted", "later", "merged later"])
def test_a_file_that_may_not_have_said_it_yet_is_not_named(world, store, history):
    file = world.project / "AGENTS.md"
    file.write_text("Sign tags.")
    if history != "no git":
        commit(world, SAID_AT - DAY)
    file.write_text(f"Sign tags. {RULE}")
    if history == "later":
        commit(world, SAID_AT + 5 * HOUR)
    if history == "merged later":
        world.git("switch", "-c", "colleague")
        commit(world, SAID_AT - HOUR)
        world.git("switch", "-")
        commit(world, SAID_AT + HOUR, "merge", "--no-ff", "-m", "Merge", "colleague")
    answer(store, said(world), proposal(RULE, SAID))
    assert [(card.text, card.written_in) for card in cards(store)] == [(RULE, "")]


def test_a_file_that_said_it_before_is_named_though_the_agent_then_edits_it(world, store):
    transcript = said_and_written(world)
    commit(world, SAID_AT - HOUR)
    answer(store, transcript, proposal(RULE, SAID))
    assert cards(store)[0].written_in == "AGENTS.md"


def test_what_the_agent_then_wrote_down_is_dropped(world, store):
    summary = answer(store, said_and_written(world), proposal(RULE, SAID))
    assert summary.dropped == {"the project's instructions say it already": 1} and not cards(store)


@pytest.mark.parametrize("is_combined", [True, False])
def test_a_waiting_card_keeps_the_better_wording_and_its_quotes(world, store, is_combined):
    known = earlier_card(world, store, "Mind the package manager.")
    link = {"combines": [known.id]} if is_combined else {"relation": "refines", "lesson_id": known.id}
    answer(store, said_and_written(world), proposal(RULE, SAID, **link))
    (card,) = (card for card in cards(store) if card.live)
    assert (card.text, card.written_in, len(store.lessons.evidence(card.id))) == (RULE, "", 2)


def test_a_guard_is_worth_a_card_though_the_rule_is_written(world, store):
    answer(store, said_and_written(world), proposal(RULE, SAID, guard_command="npm"))
    assert cards(store)[0].suggested_guard == Guard(commands=("npm",))


def test_a_written_opposite_of_an_active_lesson_reaches_review(world, store):
    known = earlier_card(world, store, "Install packages with npm.")
    actions.perform(store, "accept", [known.id])
    answer(store, said_and_written(world), proposal(RULE, SAID, relation="conflicts", lesson_id=known.id))
    assert cards(store)[1].conflicts_with == [known.id]


@pytest.mark.parametrize("backend", ["offline", "model"])
def test_git_is_asked_while_others_can_write(world, model, store, backend):
    rule = "Always install packages with pnpm."
    (world.project / "AGENTS.md").write_text(rule)
    commit(world, SAID_AT - HOUR)
    world.transcript("said").when(SAID_AT).user(rule)
    model.answer = proposing(proposal(rule, rule))
    if backend == "offline":
        world.env["OBSERVER_CURATOR_BACKEND"] = backend
    write = f"import sqlite3; sqlite3.connect('{store.home.database}', 0).execute('BEGIN IMMEDIATE')"
    git = world.root / "bin/git"
    git.parent.mkdir(exist_ok=True)
    git.write_text(f'#!/bin/sh\n{sys.executable} -c "{write}" && exec {tool("git")} "$@"\n')
    git.chmod(0o755)
    world.env["PATH"] = f"{git.parent}:{world.env['PATH']}"
    world.scan()
    assert cards(store)[0].written_in == "AGENTS.md"
