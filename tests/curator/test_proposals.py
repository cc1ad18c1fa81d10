"""What becomes of a model's proposals."""

import json
import os
import subprocess
from itertools import permutations

import pytest
from support.curating import answer, shown
from support.model_server import proposal
from support.world import OBSERVER, tool

from observer import upgrade
from observer.core.model import LIVE, Guard, Kind, Status
from observer.lessons import actions, lifecycle
from observer.lessons.changes import transaction
from observer.store.lessons import Filter

DAY, START = 86400, 1_767_261_600
BRITISH, AMERICAN = "Use British spelling.", "Use American spelling."


@pytest.fixture
def teach(world, store):
    def teach(day, text, relation="new", known=None, **fields):
        said = f"this is what I said on day {day}"
        transcript = world.transcript(f"day{day}").when(START + day * DAY).user(said)
        given = proposal(text, said, relation=relation, lesson_id=known and known.id, **fields)
        return answer(store, transcript, given)

    return teach


def waiting(store):
    return store.lessons.find(Filter(in_review=True), "newest")[::-1]


def days(store, lesson):
    return [int(item.at - START) // DAY for item in store.lessons.evidence(lesson.id)]


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("views", [(BRITISH, BRITISH, AMERICAN), (AMERICAN, BRITISH, AMERICAN)])
def test_only_the_latest_view_reaches_review_in_any_order(store, teach, order, views):
    for day in order:
        known = next(iter(waiting(store)), None)
        teach(day, views[day], "same" if known and known.text == views[day] else "conflicts", known)
    assert [(one.text, one.conflicts_with) for one in waiting(store)] == [(AMERICAN, [])]
    assert sorted(day for one in store.lessons.find(Filter()) for day in days(store, one)) == [0, 1, 2]


def test_an_outdated_view_says_why_and_can_be_restored_as_a_conflict(store, teach):
    teach(5, AMERICAN)
    later = actions.take(store, "accept", waiting(store)[0].id)
    assert teach(1, BRITISH, "conflicts", later).dropped == {"you said otherwise later": 1}
    teach(2, BRITISH)
    (earlier,) = store.lessons.find(Filter(statuses=[Status.SUPERSEDED]))
    assert "later, on 2026-01-06" in store.history.of(earlier.id)[-1].cause
    assert actions.take(store, "restore", earlier.id).conflicts_with == [later.id]


@pytest.mark.parametrize(("action", "options"), [("accept", {}), ("edit", {"text": "Spell as in Britain."})])
def test_what_the_user_has_accepted_or_edited_is_theirs_to_retire(store, teach, action, options):
    teach(1, BRITISH)
    earlier = actions.take(store, action, waiting(store)[0].id, **options)
    teach(5, AMERICAN, "conflicts", earlier)
    assert store.lessons.get(earlier.id).live
    assert waiting(store)[-1].conflicts_with == [earlier.id]


def test_a_refinement_rewords_a_waiting_candidate(store, teach):
    teach(1, "Test the parser.", when_paths=["src/parser/**"], why="It breaks often.")
    (first,) = waiting(store)
    teach(2, "Test every change.", "Refines", first)
    teach(3, "Test the parser.")
    (after,) = waiting(store)
    assert (after.id, after.text, after.when_paths) == (first.id, "Test every change.", [])
    assert (after.why, days(store, after)) == ("It breaks often.", [1, 2, 3])


@pytest.mark.parametrize("decision", ["accept", "dismiss"])
def test_a_refinement_of_an_active_lesson_is_one_candidate(store, teach, decision):
    teach(1, "Test the parser.")
    active = actions.take(store, "accept", waiting(store)[0].id)
    teach(4000, "Test all parsers.", "refines", active)
    teach(4001, "Test every change.", "refines", active)
    (card,) = waiting(store)
    assert (card.text, card.refines) == ("Test every change.", active.id)
    assert store.lessons.get(active.id).text == "Test the parser."
    actions.take(store, decision, card.id)
    (stayed,) = store.lessons.find(Filter(statuses=LIVE))
    assert (stayed.id, days(store, stayed)) == (
        (card if decision == "accept" else active).id,
        [1, 4000, 4001],
    )
    teach(2, "Test the parser.")
    assert 2 in days(store, stayed)


@pytest.mark.parametrize("relation", ["new", "refines"])
def test_a_rule_that_covers_waiting_candidates_is_their_one_card(store, teach, relation):
    teach(1, "Close files in tests.")
    teach(2, "Close sockets.")
    files, sockets = waiting(store)
    ids = [sockets.id] if relation == "refines" else [files.id, sockets.id]
    teach(3, "Close what you open.", relation, files, combines=ids)
    teach(4, "Close sockets.")
    assert [(one.text, days(store, one)) for one in waiting(store)] == [
        ("Close what you open.", [1, 2, 3, 4])
    ]
    assert actions.take(store, "restore", sockets.id).in_review


@pytest.mark.parametrize("relation", ["same", "refines"])
def test_a_repeat_can_show_that_two_waiting_cards_are_one(store, teach, relation):
    teach(1, "Close what you open.")
    teach(2, "Close sockets.")
    wide, narrow = waiting(store)
    if relation == "same":
        teach(3, "", "same", wide, combines=[narrow.id])
    else:
        teach(3, wide.text, "refines", narrow)
    assert [(one.id, days(store, one)) for one in waiting(store)] == [(wide.id, [1, 2, 3])]


def test_a_combined_rule_replaces_what_the_user_decided_only_once_it_is_accepted(store, teach):
    for day, text in enumerate(["Close files.", "Close pipes.", "Close sockets."]):
        teach(day, text)
    parts = waiting(store)
    actions.take(store, "accept", parts[0].id)
    actions.take(store, "edit", parts[1].id, text="Close both ends of a pipe.")
    teach(3, "Close what you open.", combines=[one.id for one in parts])
    edited, combined = waiting(store)
    assert (edited.id, store.lessons.get(parts[0].id).active) == (parts[1].id, True)
    actions.take(store, "accept", combined.id)
    assert [days(store, one) for one in store.lessons.find(Filter(statuses=LIVE))] == [[0, 1, 2, 3]]


def test_a_proposal_that_is_too_unclear_to_act_on_takes_in_no_candidate(store, teach):
    teach(1, "Close files.")
    (clear,) = waiting(store)
    teach(2, "Close things.", combines=[clear.id], missing="Which things?")
    assert store.lessons.get(clear.id).status is Status.PENDING


def test_the_closest_lesson_is_left_alone_by_a_new_one(store, teach):
    teach(1, "Close files.")
    teach(2, "Open files in binary mode.", "new", waiting(store)[0])
    assert [days(store, one) for one in waiting(store)] == [[1], [2]]


def test_a_refinement_leaves_the_users_own_words(store, teach):
    teach(1, "Test the parser.")
    edited = actions.take(store, "edit", waiting(store)[0].id, text="Fuzz the parser.")
    teach(2, "Fuzz all parsers.", "refines", edited)
    assert [one.text for one in waiting(store)] == ["Fuzz the parser.", "Fuzz all parsers."]


@pytest.mark.parametrize(
    ("relation", "cards", "evidence"), [("new", 1, [1]), ("same", 1, [1, 2]), ("conflicts", 2, [1])]
)
def test_old_words_reinforce_an_edited_lesson_only_if_the_model_says_so(
    store, teach, relation, cards, evidence
):
    teach(1, "Indent with tabs.")
    edited = actions.take(store, "edit", waiting(store)[0].id, text="Indent with spaces.")
    teach(2, "Indent with tabs.", relation, edited)
    assert (len(waiting(store)), days(store, edited)) == (cards, evidence)


def test_later_evidence_follows_a_merge_and_a_repeat_needs_no_text(store, teach):
    teach(1, "Use pnpm.")
    teach(2, "Install with pnpm.")
    stayed, merged = waiting(store)
    actions.take(store, "merge", merged.id, into=stayed.id)
    teach(3, "Install with pnpm.")
    teach(4, "", "same", merged)
    assert [days(store, one) for one in waiting(store)] == [[1, 2, 3, 4]]


def test_a_bad_proposal_costs_only_itself(world, store):
    said = "we sign our tags"
    bad = [
        proposal("A.", said, kind="wish"),
        proposal("B.", said, keywords=7),
        proposal("C \ud800.", said),
        proposal("D.", said, kind="answer", files=["a\0b"]),
        proposal("E.", said, kind="answer", files=["x" * 5000]),
        "F",
    ]
    summary = answer(store, world.transcript().user(said), *bad, proposal("Sign tags.", said, kind="RULE"))
    assert ([one.text for one in waiting(store)], summary.dropped.total()) == (["Sign tags."], len(bad))


def test_a_scope_is_kept_where_it_is_one(store, teach):
    paths = ["**", "/home/me/x", "*.ts,*.tsx", "../api/**", "docs/**"]
    teach(1, "Sign tags.", when_paths=paths, when_commands=["git tag", "a && b"])
    assert (waiting(store)[0].when_paths, waiting(store)[0].when_commands) == (["docs/**"], ["git tag"])


@pytest.mark.parametrize(
    ("fields", "guard"),
    [
        ({"guard_command": "npm install"}, Guard(commands=("npm install",))),
        ({"guard_command": "yarn", "guard_path": "src/**"}, Guard(paths=("src/**",))),
        ({"guard_command": "npm install", "guard_without": ["left-pad"]}, None),
        ({"guard_command": "npm; rm"}, None),
        ({"guard_adds": r": any\b", "guard_in": ["*.ts"]}, Guard(adds=(r": any\b",), in_paths=("*.ts",))),
        ({"guard_adds": r": any\b", "guard_in": ["*.py"]}, None),
        ({"guard_adds": "console"}, None),
        ({"guard_adds": "any("}, None),
    ],
)
def test_a_guard_stays_only_if_it_meets_the_mistake(world, store, fields, guard):
    transcript = world.transcript().command("npm install left-pad").edit("src/a.ts", "let a: any")
    transcript.user("that is not how we do it").command("yarn")
    answer(store, transcript, proposal("Do it our way.", "not how we do it", kind="correction", **fields))
    assert waiting(store)[0].suggested_guard == guard


@pytest.mark.parametrize("fields", [{"guard_command": "pnpm"}, {"guard_path": "*.ts"}, {"guard_adds": "let"}])
@pytest.mark.parametrize("quotes_the_cure", [True, False])
def test_a_guard_goes_if_no_call_came_before_the_users_words(world, store, fields, quotes_the_cure):
    transcript = world.transcript().user("please do it our way").edit("a.ts", "let a").command("pnpm install")
    quotes = ["do it our way", "pnpm install"] if quotes_the_cure else ["do it our way"]
    answer(store, transcript.user("and now the docs"), proposal("Do it our way.", *quotes, **fields))
    assert waiting(store)[0].suggested_guard is None


def test_of_long_instructions_the_closest_parts_are_shown(world, store):
    filler = [f"- Keep widget{n} below its own limit." for n in range(600)]
    rules = [*filler[:300], "- Rotate the signing certificate yearly.", *filler[300:]]
    (world.project / "CLAUDE.md").write_text("\n".join(rules))
    text = shown(store, world.transcript().user("did you rotate the certificate?"))
    assert "signing certificate" in text
    assert text.count("widget") < 300


def test_personal_and_outside_files_stay_out(world, store):
    (world.home / ".claude").mkdir()
    (world.home / ".claude/CLAUDE.md").write_text("My own habits.")
    (world.root / "diary.md").write_text("My diary.")
    (world.project / "more.md").write_text("Imported rule.")
    (world.project / "CLAUDE.md").write_text("@../diary.md\n@more.md\n")
    (world.project / "AGENTS.md").symlink_to(world.root / "diary.md")
    text = shown(store, world.transcript().user("hello there"))
    assert ("Imported rule." in text, "My diary" in text, "My own" in text) == (True, False, False)


def test_an_unreadable_instruction_file_is_skipped_and_shown(world, model):
    (world.project / "GEMINI.md").write_text("Readable rule.")
    (world.project / "CLAUDE.md").touch(0)
    world.transcript().user("hello there")
    limited = [tool("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    for command in (["scan", "--all"], ["status", "--json"]):
        done = subprocess.run([*limited, OBSERVER, *command], env=world.env, capture_output=True, check=True)
    assert "Readable rule." in model.windows[0]
    assert any("CLAUDE.md: Permission denied" in notice for notice in json.loads(done.stdout)["notices"])


def test_bundles_of_the_released_version_are_withdrawn_and_the_users_own_stay(store, teach):
    teach(1, "Log in English.")
    teach(2, "Log to stderr.")
    parts = waiting(store)
    ids = [one.id for one in parts]
    for actor in ("curator", "user"):
        with transaction(store, actor) as ledger:
            bundle = ledger.new(parts[0].project_id, Kind.RULE, f"About log: by {actor}.", replaces=ids)
            lifecycle.derive(ledger, bundle, parts, "evolve")
    upgrade.withdraw_bundles(store)
    assert [one.text for one in waiting(store)] == [
        "Log in English.",
        "Log to stderr.",
        "About log: by user.",
    ]


@pytest.mark.parametrize(("source", "kept"), [("docs/ports.md", "docs/ports.md"), ("docs/other.md", "")])
def test_a_source_is_kept_only_if_the_window_names_it(world, store, source, kept):
    said = "the proxy owns port 81, see docs/ports.md"
    answer(store, world.transcript().user(said), proposal("The proxy owns port 81.", said, source=source))
    assert [lesson.source for lesson in waiting(store)] == [kept]
