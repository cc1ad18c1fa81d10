"""The model is asked whether a changed instruction file contradicts a lesson, and code checks its quote."""

import json

import pytest
from support.model_server import Reply, proposal, proposing

BEFORE = "# Style\n" + "".join(f"- Keep module {number} small.\n" for number in range(40))
OPPOSITE = "- We moved. Install with npm, never with bun. It is faster in CI.\n"


@pytest.fixture
def lesson(world, model):
    (world.project / "CLAUDE.md").write_text(BEFORE)
    world.run("enable")
    return world.active("Install with bun, not npm.")


def contradicting(lesson, quote="with npm, never with bun"):
    return proposing(proposal("It asks for npm.", quote, lesson_id=lesson))


def change(world, added=OPPOSITE, name="CLAUDE.md"):
    (world.project / name).write_text(BEFORE + added)


def causes(world, lesson):
    world.run("scan")
    return world.json("show", lesson)["outdated"]


def test_only_what_changed_is_sent_once_and_the_lesson_comes_back(world, model, lesson):
    assert (causes(world, lesson), model.requests) == ([], [])
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    change(world, f"{OPPOSITE}- Log in with {token}\n")
    model.answer = contradicting(lesson)
    assert "never with bun" in world.run("scan", "--dry-run").stdout

    expected = ["CLAUDE.md now says the opposite: “Install with npm, never with bun.”"]
    assert causes(world, lesson) == causes(world, lesson) == expected
    assert [card["id"] for card in world.json("review")] == [lesson]
    assert "Install with bun" in world.told()
    (sent,) = model.windows
    assert "# Style" in sent and "module 3 " not in sent and token not in sent
    assert world.status()["curator"]["spent_today_usd"] > 0

    change(world, "")
    assert causes(world, lesson) == []
    assert len(model.requests) == 1, "lines that only went say nothing new"


def test_a_change_before_the_first_run_is_judged_also_in_a_subfolder(world, model, lesson):
    (world.project / "web").mkdir()
    change(world, name="web/AGENTS.md")
    world.commit_all()
    model.answer = contradicting(lesson)
    assert causes(world, lesson)[0].startswith("web/AGENTS.md now says")


def test_the_sentence_that_is_shown_does_not_end_at_an_abbreviation(world, model, lesson):
    change(world, "We moved. Use Node's own tools, e.g. npm, never bun, pnpm etc. for installs. Thanks.\n")
    model.answer = contradicting(lesson, "npm, never bun")
    (cause,) = causes(world, lesson)
    assert "“Use Node's own tools, e.g. npm, never bun, pnpm etc. for installs.”" in cause


def test_keep_holds_however_the_model_cuts_its_quote_and_rewording_ends_the_doubt(world, model, lesson):
    change(world)
    model.script = [contradicting(lesson), contradicting(lesson, "install with  npm")]
    assert causes(world, lesson)
    world.run("keep", lesson)
    change(world, OPPOSITE.replace("faster", "quicker"))
    assert (causes(world, lesson), len(model.requests)) == ([], 2)

    change(world, "- Bun is forbidden here.\n")
    model.answer = contradicting(lesson, "Bun is forbidden")
    assert causes(world, lesson)
    world.run("edit", lesson, "--text", "Install with npm.")
    assert causes(world, lesson) == []


@pytest.mark.parametrize(
    "fault", [{"quotes": ["Always use yarn."]}, {"quotes": ["npm"]}, {"lesson_id": "a1"}]
)
def test_an_answer_without_a_real_quote_and_lesson_is_dropped_and_counted(world, model, lesson, fault):
    change(world)
    model.answer = proposing(proposal("It asks for npm.", "never with bun", lesson_id=lesson) | fault)
    assert causes(world, lesson) == []
    assert world.status()["curator"]["dropped_proposals"] == 1


@pytest.mark.parametrize(
    "setting", [{"OBSERVER_CURATOR_BACKEND": "offline"}, {"OBSERVER_CURATOR_DAILY_BUDGET_USD": "0"}]
)
def test_it_waits_while_offline_or_out_of_budget(world, model, lesson, setting):
    change(world)
    model.answer, usual = contradicting(lesson), world.env
    world.env = usual | setting
    assert (causes(world, lesson), model.requests) == ([], [])
    world.env = usual
    assert causes(world, lesson)


@pytest.mark.parametrize("is_disabled", [False, True])
def test_nothing_is_sent_of_a_project_that_is_not_enabled(world, model, is_disabled):
    lesson = world.active("Install with bun, not npm.")
    if is_disabled:
        world.run("enable")
        world.run("disable")
    change(world)
    world.run("scan", "--all")
    assert (causes(world, lesson), model.requests) == ([], [])


def test_our_own_block_is_no_change(world, model, lesson):
    world.run("scan")
    world.run("export", "--to", "CLAUDE.md")
    assert (causes(world, lesson), model.requests) == ([], [])


def test_a_failure_shows_and_the_change_is_judged_later(world, model, lesson):
    change(world)
    model.answer = Reply(status=401)
    world.run("scan", code=1)
    assert not world.status()["healthy"]
    model.answer = contradicting(lesson)
    assert causes(world, lesson)
    assert world.status()["curator"]["last_error"] is None


def test_a_change_that_keeps_failing_is_given_up_and_said(world, model, lesson):
    change(world)
    model.answer = Reply("no JSON")
    assert [world.run("scan", code=None).returncode for _ in range(4)] == [1, 1, 1, 0]
    assert any("was not compared with its lessons" in notice for notice in world.status()["notices"])


def test_a_long_change_is_cut_to_the_models_size(world, model, lesson):
    world.env["OBSERVER_CURATOR_WINDOW_CHARS"] = "2000"
    added = [f"- Name the widget {number} well." for number in range(60)]
    change(world, "\n".join(added))
    world.run("scan")
    sent = [excerpt["text"] for window in model.windows for excerpt in json.loads(window)["excerpts"]]
    assert max(map(len, model.windows)) <= 2000
    assert set(added) <= {line for text in sent for line in text.splitlines()}


def test_nothing_of_the_files_stays_once_the_project_is_forgotten(world, model, lesson):
    (world.project / "billing").mkdir()
    change(world, name="billing/AGENTS.md")
    world.commit_all()
    model.answer = contradicting(lesson)
    assert causes(world, lesson)
    world.run("forget", "--project", world.project, "--yes")
    assert not any(text in world.stored_bytes() for text in (b"billing", b"never with bun"))
