import time

import pytest

from observer.core.errors import ObserverError
from observer.core.model import Evidence, Kind, Status
from observer.core.project import locate
from observer.core.times import WEEK
from observer.lessons import actions, confidence, intake
from observer.lessons.changes import transaction
from observer.lessons.render import drafts

INACTIVE = "pending_review needs_more_evidence approved materialized deactivated"
EXPECTED = {
    "approve": ("pending_review needs_more_evidence", "approved"),
    "defer": ("pending_review", "needs_more_evidence"),
    "materialize": ("approved deactivated", "materialized"),
    "activate": ("materialized deactivated", "activated"),
    "accept": (INACTIVE, "activated"),
    "deactivate": ("activated", "deactivated"),
    "dismiss": (INACTIVE, "dismissed"),
    "restore": ("dismissed archived quarantined superseded", "pending_review"),
}


@pytest.fixture
def teach(world, store):
    project = store.projects.ensure(locate(str(world.project)))

    def teach(text="Use pnpm.", session="a", rival=None, at=0.0, **fields):
        evidence = Evidence(text, "user", session, at, event_key=hash((text, session)))
        with transaction(store, "curator") as ledger:
            return intake.submit(
                ledger, ledger.new(project.id, Kind.RULE, text, **fields), [evidence], rival=rival
            )[0]

    return teach


@pytest.mark.parametrize("action", EXPECTED)
def test_each_action_from_each_status_and_its_undo(store, teach, action):
    sources, target = EXPECTED[action]
    for status in Status:
        lesson = teach(f"Rule for {status}.", status=status)
        if status in sources.split():
            assert actions.take(store, action, lesson.id).status == target
            assert actions.take(store, "undo", lesson.id).status == status
        else:
            with pytest.raises(ObserverError, match=f"it is {status.label}. Allowed now: "):
                actions.take(store, action, lesson.id)
        assert drafts.instinct_path(store, lesson).exists() == (status == "activated")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_hand_edits_reach_the_agent_and_are_never_overwritten(world, store, teach, newline):
    lesson = teach()
    world.run("approve", lesson.id)
    world.run("materialize", lesson.id)
    assert world.told() == ""
    draft, instinct = drafts.draft_path(store, lesson), drafts.instinct_path(store, lesson)
    edited = (
        ("\ufeff" + draft.read_text().replace("pnpm", "pnpm 9") + "Also in CI.\n")
        .replace("\n", newline)
        .encode()
    )
    draft.write_bytes(edited)
    instinct.parent.mkdir(parents=True)
    instinct.write_text("someone else's file")
    assert world.json("activate", lesson.id)["text"] == "Use pnpm 9.\nAlso in CI."
    assert world.told().endswith("- Use pnpm 9.\n  Also in CI.")
    assert [path.read_text() for path in world.state.glob("backups/*/*")] == ["someone else's file"]
    world.run("undo", lesson.id)
    assert (world.told(), instinct.read_text()) == ("", "someone else's file")
    world.run("activate", lesson.id)
    assert "replaces your edits" in world.run("edit", lesson.id, "--text", "Use pnpm 10.").stdout
    world.run("deactivate", lesson.id)
    world.run("accept", lesson.id)
    assert (draft.read_bytes(), world.told().splitlines()[1:]) == (edited, ["- Use pnpm 10."])
    actions = [change["action"] for change in world.json("show", lesson.id)["history"]]
    assert actions == [
        "queue",
        "approve",
        "materialize",
        "activate",
        "undo",
        "activate",
        "edit",
        "deactivate",
        "accept",
    ]


def test_a_conflict_supersedes_unless_both_are_kept(world, store, teach):
    old = actions.take(store, "accept", teach("Use npm.").id)
    new = teach(rival=old)
    assert f"supersedes {old.id}" in world.run("accept", new.id).stdout
    assert world.told().splitlines()[1:] == ["- Use pnpm."]
    world.run("undo", new.id)
    assert world.told().splitlines()[1:] == ["- Use npm."]
    assert world.json("accept", new.id, "--keep-both")["conflicts_with"] == []
    assert len(world.told().splitlines()) == 3


def test_evolve_and_promote_make_candidates_that_undo_removes(world):
    first, second = world.active("Use pnpm."), world.active("Pin versions.")
    combined = world.json("evolve", first, second)
    assert (combined["status"], combined["text"]) == ("pending_review", "Use pnpm. Pin versions.")
    world.run("accept", combined["id"])
    assert sorted(one["status"] for one in world.lessons()) == ["activated", "superseded", "superseded"]
    wider = world.json("promote", combined["id"])
    assert (wider["project"], wider["status"]) == (None, "pending_review")
    world.run("undo", combined["id"])
    assert len(world.lessons()) == 3


def test_a_combined_lesson_keeps_the_scopes_conditions_pin_and_one_guard(world):
    first = world.active("Use pnpm.", "--when-command", "npm", "--trigger", "installing")
    second = world.active("Use tabs.", "--when-path", "*.go")
    world.run("edit", second, "--pin")
    world.run("guard", first, "--command", "npm", "--block")
    world.run("guard", second, "--path", "vendor/**")
    combined = world.json("evolve", first, second)
    assert combined["text"] == "Use pnpm. (When: installing) Use tabs."
    assert (combined["when_paths"], combined["when_commands"], combined["guard"]) == (["*.go"], ["npm"], None)

    said = world.run("accept", combined["id"]).stdout
    assert f"The guard of {second} no longer applies." in said and f"guard of {first}" not in said
    accepted = world.json("show", combined["id"])
    assert accepted["pinned"] and accepted["guard"]["commands"] == ["npm"]
    reply = world.hook("PreToolUse", tool_name="Bash", tool_input={"command": "npm install"})
    assert reply["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_combined_with_a_lesson_for_everywhere_a_scope_is_dropped(world):
    scoped, everywhere = world.active("Use tabs.", "--when-path", "*.go"), world.active("Wrap at 100.")
    assert world.json("evolve", scoped, everywhere)["when_paths"] == []


def test_an_opposite_does_not_take_over_the_guard(world, store, teach):
    old = actions.take(store, "accept", teach("Use npm.").id)
    world.run("guard", old.id, "--command", "pnpm")
    new = teach(rival=store.lessons.get(old.id))
    assert f"The guard of {old.id} no longer applies." in world.run("accept", new.id).stdout
    assert world.json("show", new.id)["guard"] is None


def test_a_lesson_keeps_its_scope_in_the_instruction_file(world):
    world.active("Indent with tabs.", "--when-path", "*.go")
    world.run("export", "--to", "CLAUDE.md")
    assert "- Indent with tabs.\n  For: `*.go`\n" in (world.project / "CLAUDE.md").read_text()
    assert "Indent with tabs.\n  For: `*.go`" in world.told()


def test_a_lesson_active_in_two_projects_suggests_promotion_and_stays_local(world):
    world.active("Use pnpm.")
    second = world.json("add", "Use pnpm.", cwd=world.repository("other"))
    assert f"observer promote {second['id']}" in world.run("accept", second["id"]).stdout
    assert [bool(lesson["project"]) for lesson in world.lessons()] == [True, True]


@pytest.mark.parametrize(
    ("status", "after"),
    [
        *(
            (status, "pending_review")
            for status in ("archived", "deactivated", "superseded", "needs_more_evidence")
        ),
        *((status, status) for status in ("dismissed", "quarantined", "activated", "approved")),
    ],
)
def test_teaching_it_again(teach, status, after):
    teach(status=Status(status))
    assert teach().status == status, "the same evidence changes nothing"
    assert teach(session="b").status == after


def test_an_edited_lesson_is_not_proposed_again_in_its_old_words(store, teach):
    lesson = actions.take(store, "edit", teach().id, text="Use pnpm for everything.")
    assert teach(session="b").id == lesson.id


@pytest.mark.parametrize(("origin", "values"), [("curated", [0.55, 0.45, 0.39]), ("user", [0.85, 0.8, 0.77])])
def test_confidence_steps(store, teach, origin, values):
    lesson = teach(origin=origin)
    seen = [
        actions.take(store, "confirm", lesson.id).confidence,
        actions.take(store, "contradict", lesson.id).confidence,
    ]
    ((decayed, _),) = confidence.decay(store, at=time.time() + 3.9 * WEEK, dry_run=True)
    assert [*seen, decayed.confidence] == values
    assert store.lessons.get(lesson.id).confidence == values[1]
    assert [actions.take(store, "confirm", lesson.id).confidence for _ in range(12)][-1] == 0.9
    assert [actions.take(store, "contradict", lesson.id).confidence for _ in range(20)][-1] == 0.1
    assert store.lessons.get(lesson.id).status == "archived"


def test_a_second_harmful_quarantines(world):
    lesson = world.active("Delete the cache.")
    assert "0.80 → 0.75" in world.run("contradict", lesson, "--harmful").stdout
    assert world.json("contradict", lesson, "--harmful")["status"] == "quarantined"
    assert world.told() == ""
    assert world.json("restore", lesson)["confidence"] == 0.8


def test_the_daemon_archives_only_inactive_lessons(world, store, teach, monkeypatch):
    idle, active, pinned = teach("Idle."), teach("Active."), teach("Pinned.", pinned=True)
    actions.take(store, "accept", active.id)
    later = time.time() + 18.5 * WEEK
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: later)
        confidence.decay(store)
    states = [
        (one.status, one.confidence, one.in_review)
        for one in store.lessons.several([idle.id, active.id, pinned.id])
    ]
    assert states == [("archived", 0.14, False), ("activated", 0.14, True), ("pending_review", 0.5, True)]
    assert "Active." in world.told()
    assert any("clock" in notice for notice in world.status()["notices"])
    assert world.json("keep", active.id)["confidence"] == 0.5


def test_decay_as_of_a_date(world, teach):
    lesson = teach()
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() + 11 * WEEK))
    assert [one["confidence"] for one in world.json("decay", "--as-of", day, "--dry-run")] == [0.28]
    assert lesson.id in world.run("list").stdout
    for _ in range(2):
        world.run("decay", "--as-of", day)
    assert lesson.id not in world.run("list").stdout
    assert [one["confidence"] for one in world.json("decay")] == [0.28]
    assert "YYYY-MM-DD" in world.run("decay", "--as-of", "01/02/2027", code=2).stderr
