"""Promoting, combining and merging move a lesson whole, and leave no twin."""

import pytest
from support.hook_sessions import Session, activate
from support.machine import Machine, settle

from observer.core.errors import ObserverError
from observer.core.model import Evidence, Fix, Guard, Kind
from observer.core.project import locate
from observer.lessons import actions, guards, intake
from observer.lessons.changes import Options, transaction
from observer.review import decisions

NPM, PNPM, TABS = "Use npm.", "Use pnpm.", "Indent with tabs."
BLOCK = Guard(commands=("npm",), block=True)


@pytest.fixture
def teach(world, store):
    def teach(text, times=1, *, rival=None, refines=None, folder=world.project, **fields):
        quotes = [Evidence(text, "user", f"{text}{number}", 0.0) for number in range(times)]
        with transaction(store, "curator") as ledger:
            lesson = ledger.new(store.projects.ensure(locate(str(folder))).id, Kind.RULE, text, **fields)
            if refines:
                return intake.submit_refinement(ledger, lesson, quotes, store.lessons.get(refines), [])[0].id
            return intake.submit(ledger, lesson, quotes, rival=rival and store.lessons.get(rival))[0].id

    return teach


def active(world):
    return sorted(lesson["text"] for lesson in world.json("list", "--status", "activated"))


def refuses(store, folder, command="npm install"):
    reply = Session(store, folder).reply("PreToolUse", tool_name="Bash", tool_input={"command": command})
    return reply.get("hookSpecificOutput", {}).get("permissionDecision") == "deny"


def promoted(world, lesson, in_one_step):
    if in_one_step:
        return world.json("accept", lesson, "--global")["id"]
    return world.json("accept", world.json("promote", lesson)["id"])["id"]


@pytest.mark.parametrize("in_one_step", [False, True])
@pytest.mark.parametrize("stop", [["deactivate"], ["guard", "--off"]])
def test_a_promoted_lesson_stops_when_it_is_told_to(world, store, in_one_step, stop):
    (lesson,) = activate(store, world.project, PNPM, guard=BLOCK, why="CI has no npm.", pinned=True)
    activate(store, other := world.repository("other"), PNPM)
    wider = promoted(world, lesson, in_one_step)
    (shown,) = world.json("list", "--status", "activated")
    assert (shown["project"], shown["why"], shown["pinned"]) == (None, "CI has no npm.", True)
    assert refuses(store, world.project) and refuses(store, other)
    world.run(*stop, wider)
    assert not refuses(store, world.project)
    assert (PNPM in Session(store, other).start()) == (stop != ["deactivate"])


def test_one_undo_takes_back_accepting_for_all_projects(world, store, teach):
    lesson = teach(PNPM, 2, suggested_global=True)
    assert "accept global" in [action.name for action in actions.offered(store, store.lessons.get(lesson))]
    wider = world.json("accept", lesson, "--global")
    assert (wider["project"], wider["status"], wider["sessions"]) == (None, "activated", 2)
    assert decisions.last(store).action == "accept"
    world.run("undo", wider["id"])
    assert [(one["id"], one["status"]) for one in world.lessons()] == [(lesson, "pending_review")]


def test_undoing_it_removes_the_skill_and_files_of_the_global_lesson(world, store):
    for folder in (world.home, world.project):
        (folder / ".claude").mkdir()
    lesson = world.active("Cut a release.", "--kind", "workflow", "--step", "make dist")
    wider = world.json("accept", lesson, "--global")["id"]
    assert list(world.home.glob(".claude/skills/*/SKILL.md"))
    assert f"{wider} active" not in world.run("undo", wider).stdout
    assert list(world.project.glob(".claude/skills/*/SKILL.md"))
    assert [*world.home.glob(".claude/skills/*"), *world.state.rglob(f"{wider}*")] == []
    assert store.outputs.of(wider) == []


def test_a_running_session_hears_nothing_of_a_promotion_or_its_undo(world, store):
    (lesson,), session = activate(store, world.project, PNPM), Session(store, world.project)
    assert PNPM in session.start()
    for command in (["accept", lesson, "--global"], ["undo", lesson]):
        world.run(*command)
        assert session.prompt("Go on.") == ""


def test_adding_a_global_lesson_says_what_it_takes_over(world, store):
    (own,) = activate(store, world.repository("other"), PNPM, guard=BLOCK)
    said = world.run("add", PNPM, "--global", "--accept").stdout
    assert f"retires the active lesson {own}" in said and "now applies in all projects" in said


def test_a_merge_says_first_which_steps_and_failure_it_leaves_out(world):
    rule, steps = world.active(TABS), world.active("Release.", "--kind", "workflow", "--step", "make dist")
    fix = world.active("Configure.", "--kind", "fix", "--command", "make", "--error", "No rule")
    assert world.run("merge", steps, rule).stdout.startswith(f"It leaves out the steps of {steps}.")
    assert world.run("merge", fix, rule).stdout.startswith("It leaves out the failing command")


def test_accepting_for_all_projects_uses_the_promoted_card_that_waits(world):
    wider = world.json("promote", lesson := world.active(PNPM))["id"]
    said = world.run("accept", lesson, "--global").stdout
    assert f"{wider} active" in said and f"supersedes {wider}" not in said


def test_rewording_an_active_lesson_into_another_leaves_one(world, store):
    (first,) = activate(store, world.project, PNPM)
    (second,) = activate(store, world.project, TABS, guard=BLOCK)
    world.run("edit", second, "--text", PNPM)
    assert active(world) == [PNPM] and refuses(store, world.project)
    world.run("undo", second)
    assert active(world) == [TABS, PNPM] and world.json("show", first)["guard"] is None


def test_accepting_a_promoted_card_with_its_guard_keeps_it_blocking(world, store):
    (lesson,) = activate(store, world.project, PNPM, guard=BLOCK)
    assert actions.take(store, "accept with guard", actions.take(store, "promote", lesson).id).guard == BLOCK


def test_an_undo_that_would_bring_back_a_twin_is_refused(world, store):
    (lesson,) = activate(store, world.project, PNPM)
    wider = promoted(world, lesson, in_one_step=False)
    world.run("edit", wider, "--pin")
    assert f"Undo the later change to {wider} first" in world.run("undo", lesson, code=1).stderr
    world.run("undo", wider)
    world.run("undo", lesson)
    assert [one["id"] for one in world.json("list", "--status", "activated")] == [lesson]


def test_forgetting_a_promoted_lesson_forgets_its_original(world, store):
    (lesson,) = activate(store, world.project, PNPM)
    world.run("forget", "--lesson", promoted(world, lesson, in_one_step=False), "--yes")
    assert world.lessons() == []


def test_twins_that_differ_in_nothing_are_joined_when_an_old_home_is_opened(world, store):
    (lesson,) = activate(store, world.project, PNPM, guard=BLOCK)
    (wider,) = activate(store, None, PNPM, promoted_from=lesson, guard=BLOCK)
    store.meta.set("upgrade_due", True)
    assert active(world) == [PNPM] and refuses(store, world.project)
    world.run("deactivate", wider)
    assert not refuses(store, world.project)


@pytest.mark.parametrize("own", [{"guard": BLOCK}, {"pinned": True}, {"why": "Our CI."}, {"personal": True}])
def test_an_upgrade_makes_nothing_of_a_projects_twin_global(world, store, own):
    (lesson,) = activate(store, world.project, PNPM, **own)
    (wider,) = activate(store, None, PNPM)
    store.meta.set("upgrade_due", True)
    assert [one["id"] for one in world.json("review")] == [lesson]
    assert f"{wider} is active with the same words" in world.json("show", lesson)["attention"]
    for name, value in own.items():
        assert getattr(store.lessons.get(lesson), name) == value != getattr(store.lessons.get(wider), name)
    assert refuses(store, world.project) == ("guard" in own) and not refuses(store, world.repository("other"))
    assert f"{lesson} has the same words, and stays active" in world.run("deactivate", wider).stdout
    assert world.json("review") == []
    world.run("undo", wider)
    world.run("merge", lesson, wider)
    world.run("undo", wider)
    assert [one["id"] for one in world.json("review")] == [lesson]


def test_twins_whose_guards_do_not_join_keep_both_until_the_user_decides(world, store):
    activate(store, world.project, PNPM, guard=BLOCK)
    activate(store, world.project, PNPM, guard=Guard(commands=("yarn",), once=True))
    store.meta.set("upgrade_due", True)
    (card,) = world.json("review")
    assert refuses(store, world.project) and refuses(store, world.project, "yarn add x")
    world.run("keep", card["id"])
    store.meta.set("upgrade_due", True)
    assert world.json("review") == [] and active(world) == [PNPM, PNPM]


def test_opposites_that_a_sync_leaves_active_are_in_review_until_one_goes(world):
    a, b = (Machine(world.root / name, world.root / "carried") for name in "ab")
    old = a.learn(NPM)
    settle(a, b)
    with transaction(a.store, "curator") as ledger:
        ledger.record(new := ledger.new(a.project, Kind.RULE, PNPM, conflicts_with=[old]), "queue")
    a.take("accept", new.id)
    b.take("accept", old)
    settle(a, b)
    for machine in (a, b):
        assert [one.back_in_review for one in machine.lessons()] == [True, True]
    b.take("deactivate", old)
    settle(a, b)
    for machine in (a, b):
        assert [(one.active, one.outdated) for one in machine.lessons()] == [(True, []), (False, [])]


def test_a_merge_says_first_what_it_retires_and_that_a_guard_becomes_global(world, store, teach):
    old, other = world.active(NPM), world.active(TABS)
    card, warning = teach(PNPM, rival=old), f"Merging retires the active lesson {old} (“{NPM}”)."
    assert [one.effects for one in decisions.same_as(store, store.lessons.get(card), "tabs")] == [warning]
    assert world.run("merge", card, other).stdout.startswith(warning)
    (guarded,), (wider,) = activate(store, world.project, "No npm.", guard=BLOCK), activate(store, None, "A.")
    assert "would apply in all projects" in world.run("merge", guarded, wider).stdout.splitlines()[0]


def test_a_lesson_kept_on_one_machine_and_promoted_on_another_is_joined_by_the_user(world):
    a, b = (Machine(world.root / name, world.root / "carried") for name in "ab")
    lesson = a.active(PNPM)
    settle(a, b)
    a.take("accept global", lesson)
    settle(a, b)
    a.take("undo", lesson)
    settle(a, b)
    a.take("accept global", lesson)
    b.take("deactivate", lesson)
    b.take("accept", lesson)
    b.take("guard", lesson, guard=BLOCK)
    settle(a, b)
    for machine in (a, b):
        found = [(one.project_id, one.guard, one.in_review) for one in machine.lessons() if one.active]
        assert found == [(None, None, False), (machine.project, BLOCK, True)]
    a.take("merge", lesson, into=a.lessons()[0].id)
    settle(a, b)
    for machine in (a, b):
        assert [(one.project_id, one.guard) for one in machine.lessons() if one.active] == [(None, BLOCK)]


@pytest.mark.parametrize("link", ["rival", "refines"])
@pytest.mark.parametrize("how", ["combine", "merge", "merge into active", "promote"])
def test_what_a_card_would_settle_moves_with_it(world, teach, link, how):
    old = world.active(NPM)
    card, other = teach(PNPM, **{link: old}), world.active(TABS) if "active" in how else teach(TABS)
    if how.startswith("merge"):
        said, heir = world.run("merge", card, other).stdout, other
    else:
        heir = world.json(how, card, *([other] if how == "combine" else []))["id"]
    if how != "merge into active":
        assert old in [one["id"] for one in world.json("show", heir)["supersedes"]]
        said = world.run("accept", heir).stdout
        assert f"This supersedes {old} (active): {NPM}" in said
    assert f"It retires the active lesson {old} (“{NPM}”)." in said
    assert len(active(world)) == 1 and NPM not in active(world)
    world.run("undo", heir)
    assert NPM in active(world)


def test_undoing_a_merge_takes_back_the_conflict_that_it_brought(world, teach):
    card, other = teach(PNPM, rival=world.active(NPM)), teach(TABS)
    assert "It now conflicts with" in world.run("merge", card, other).stdout
    world.run("undo", card)
    world.run("accept", other)
    assert active(world) == [TABS, NPM]


def test_a_rival_that_waits_meets_what_its_opposite_became(world, teach):
    old, other = world.active(NPM), world.active(TABS)
    card = teach(PNPM, rival=old)
    world.run("merge", old, other)
    world.run("accept", card)
    assert active(world) == [PNPM]


def test_a_combined_card_keeps_reasons_and_suggested_guards_or_says_what_goes(world, teach):
    first = teach(PNPM, why="CI has no npm.", suggested_guard=Guard(commands=("npm",)))
    second = teach(TABS, why="gofmt does.", suggested_guard=Guard(paths=("vendor/**",)), when_paths=["*.go"])
    third = teach("Test.", suggested_guard=Guard(commands=("jest",), without=("--ci",)), fix=Fix("jest", "x"))
    combined = world.json("combine", first, second)
    assert combined["why"] == "CI has no npm; gofmt does."
    guard = combined["suggested_guard"]
    assert (guard["commands"], guard["paths"]) == (["npm"], ["vendor/**"])
    said = world.run("combine", first, second, third).stdout
    assert f"leaves out the guard suggested for {third}: `jest`" in said
    assert f"the scope of {second}" in said and f"the failing command of {third}" in said
    assert "evolve" not in said + world.run("undo", third).stdout


def test_a_merge_keeps_the_reason_scope_and_guard_of_both(world, store):
    yarn = Guard(commands=("yarn",), block=True)
    (first,) = activate(store, world.project, PNPM, guard=BLOCK, when_paths=["web/**"])
    (second,) = activate(store, world.project, "No yarn.", guard=yarn, when_paths=["api/**"], why="Zanzibar.")
    world.run("merge", second, first)
    shown = world.json("show", first)
    assert (shown["why"], shown["when_paths"]) == ("Zanzibar.", ["web/**", "api/**"])
    assert refuses(store, world.project) and refuses(store, world.project, "yarn add x")
    world.run("forget", "--lesson", second, "--yes")
    assert active(world) == [PNPM] and b"Zanzibar" not in world.stored_bytes()


@pytest.mark.parametrize("order", [1, -1])
def test_a_combined_card_is_accepted_with_its_parts(world, teach, order):
    parts = [teach(PNPM), teach(TABS)]
    ids = [*parts, world.json("combine", *parts)["id"]][::order]
    world.run("accept", *ids)
    assert active(world) == [f"{PNPM} {TABS}"]
    world.run("undo", *ids)
    assert [one["status"] for one in world.lessons()] == ["pending_review"] * 3


def test_two_rivals_in_one_accept_are_named(world, teach):
    first, other = teach(NPM), teach(TABS)
    second = teach(PNPM, rival=first)
    said = world.run("accept", other, first, second, code=1).stderr
    assert f"{first} (“{NPM}”) conflicts with {second} (“{PNPM}”)" in said and active(world) == []
    world.run("accept", other, first, second, "--keep-both")
    assert len(active(world)) == 3


def test_a_rival_is_the_last_that_a_card_may_be_the_same_as(world, store, teach):
    rival, alike = world.active("Install packages with npm."), world.active("Pin packages.")
    card = store.lessons.get(teach("Install packages with pnpm.", rival=rival))
    assert [one.lesson.id for one in decisions.same_as(store, card)] == [alike, rival]


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("Use npm.", True),
        ("Use npm instead of pnpm.", True),
        ("Always run `npm install` after a pull.", True),
        ("Use pnpm instead of npm.", False),
        ("Never run `npm install`.", False),
        ("Use `npm ci`, not `npm install`.", False),
        ("Use `npm install --ignore-scripts`.", False),
    ],
)
def test_a_guard_that_stops_what_its_lesson_asks_for_is_warned_of(store, teach, text, warns):
    card = teach(PNPM, suggested_guard=Guard(commands=("npm install",)))
    shown = {card: actions.review_fingerprint(store, store.lessons.get(card))}
    said = decisions.decide(store, "accept with guard", shown, typed={card: {"text": text}}).message
    assert ("Warning: the lesson asks for" in said) == warns


def test_the_cards_that_were_taught_often_are_accepted_at_once(world, store, teach):
    often = [teach(TABS, 3), teach("Wrap at 100.", 2)]
    once, stale = teach("Be brief."), teach("Jobs retry.", 2, attention="stale")
    rival = teach(PNPM, 2, rival=world.active(NPM))
    asked = world.run("accept", "--taught", "2", code=2)
    assert "--yes" in asked.stderr and active(world) == [NPM]
    assert [one in asked.stdout for one in (*often, once, stale, rival)] == [True, True, False, False, False]
    assert "1 in conflict" in asked.stdout and "1 out of date" in asked.stdout
    assert "Activated 2 lessons." in world.run("accept", "--taught", "2", "--yes").stdout
    assert active(world) == [TABS, NPM, "Wrap at 100."]
    assert decisions.last(store).label == "accept: 2 lessons"
    world.run("undo", often[0])
    assert active(world) == [NPM]
    assert world.json("accept", "--taught", "4") == []
    assert [one["project"] for one in world.json("accept", "--taught", "3", "--global", "-y")] == [None]


@pytest.mark.parametrize("arguments", [[], ["abcd", "--taught", "2"], ["--taught", "0"]])
def test_accept_needs_either_ids_or_a_number_of_sessions(world, arguments):
    assert "--taught" in world.run("accept", *arguments, code=2).stderr


@pytest.mark.parametrize("arguments", ["--taught 2 --yes", "--taught=1 -y --json", "abcd --global"])
def test_an_agent_cannot_accept_in_bulk_or_for_all_projects(world, store, arguments):
    activate(store, world.project, TABS)
    command = {"command": f"observer accept {arguments}"}
    reply = Session(store, world.project).reply("PreToolUse", tool_name="Bash", tool_input=command)
    assert reply["hookSpecificOutput"]["permissionDecision"] == "ask"


@pytest.mark.parametrize(
    "rule",
    [
        "npm install, yarn add",
        "npm,yarn",
        "npm i -g, yarn add",
        "pip install,npm i",
        "make , ninja",
        "npm or yarn",
    ],
)
def test_several_commands_as_one_are_refused(world, rule):
    lesson = world.active(TABS)
    for arguments in (
        ["add", "Be brief.", "--when-command"],
        ["edit", lesson, "--when-command"],
        ["guard", lesson, "--command"],
    ):
        assert "several commands" in world.run(*arguments, rule, code=2).stderr
    assert len(world.lessons()) == 1


@pytest.mark.parametrize("rule", ["cut -d, -f1", "cut -d ,", "kubectl get pods,svc", "git commit -m 'a, b'"])
def test_a_comma_may_belong_to_one_command(rule):
    assert guards.checked(Guard(commands=(rule,))).commands == (rule,)


@pytest.mark.parametrize("before", [None, "", "# Shop", "# Shop\n", "# Shop\r\n\r\nText\r\n\r\n"])
def test_undoing_a_move_restores_the_instruction_file(world, store, before):
    path = world.project / "CLAUDE.md"
    if before is not None:
        path.write_bytes(before.encode())
    (lesson,) = activate(store, world.project, PNPM, attention="repeated")
    actions.take(store, "move", lesson)
    assert PNPM in path.read_text()
    world.run("undo", lesson)
    world.active(TABS)  # the block is not kept up any more
    assert (path.read_bytes().decode() if path.exists() else None) == before


def test_undoing_a_move_keeps_what_was_written_since(world, store):
    (path := world.project / "CLAUDE.md").write_text("# Shop\n")
    (lesson,) = activate(store, world.project, PNPM, attention="repeated")
    actions.take(store, "move", lesson)
    path.write_text(f"Intro.\n{path.read_text()}\nMore.\n")
    world.run("undo", lesson)
    assert path.read_text() == "Intro.\n# Shop\n\nMore.\n"


def test_a_workflows_edited_reason_reaches_its_skill(world):
    (world.project / ".claude").mkdir()
    lesson = world.active("Cut a release.", "--kind", "workflow", "--step", "make dist")
    world.run("edit", lesson, "--why", "The tag must be signed.")
    (skill,) = world.project.glob(".claude/skills/*/SKILL.md")
    assert "The tag must be signed." in skill.read_text()


def test_an_undo_that_is_bound_to_a_decision_takes_back_no_other(world, store, teach):
    actions.take(store, "accept", lesson := teach(PNPM))
    decision = store.decision_id
    world.run("deactivate", lesson)
    with pytest.raises(ObserverError, match="another one"):
        actions.perform(store, "undo", [lesson], Options(decision=decision))
    world.run("undo", lesson)
    assert actions.take(store, "undo", lesson, decision=decision).in_review


def test_two_active_lessons_come_to_review_when_a_curator_finds_that_they_conflict(world, store):
    ids = world.active("Use pnpm."), world.active("Use yarn.")
    known, rival = map(store.lessons.get, ids)
    with transaction(store, "curator") as ledger:
        repeat = ledger.new(known.project_id, known.kind, known.text)
        intake.submit(ledger, repeat, [Evidence("use pnpm", "user", "earlier", 1.0)], rival=rival)
    world.active("Never push to main.")
    assert {lesson["id"] for lesson in world.json("review")} == set(ids)


def test_a_repeated_workflow_is_no_new_version_however_many_others_there_are(world, store, monkeypatch):
    monkeypatch.setattr(intake, "_MOST_ROUTES_COMPARED", 1)
    release = ("Release.", "--kind", "workflow", "--step")
    first = world.active(*release, "make zip")
    world.run("confirm", world.active("Deploy.", "--kind", "workflow", "--step", "kubectl apply"))
    assert world.json("add", *release, "make zip")["id"] == first
    for _ in range(2):
        world.run("add", *release, "make tar")
    assert len(world.lessons()) == 3
