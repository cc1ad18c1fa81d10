import pytest

from observer.core.model import Guard, Kind
from observer.lessons import actions, guard_rules, intake
from observer.lessons.changes import transaction
from observer.recall.guards import command_meets

BETTER = "Use `uv run pytest`, never bare pytest."


def guarded(store, text, *commands):
    lesson = actions.take(store, "accept", intake.add(store, None, text)[0].id)
    return actions.take(store, "guard", lesson.id, guard=Guard(commands=commands, block=True))


def stops(lesson, command):
    return bool(command_meets(guard_rules.compiled(lesson.guard), command, {}))


@pytest.mark.parametrize(
    ("rule", "asked", "mistake", "both"),
    [
        ("git commit", "git commit -s", "git commit --no-verify", "git commit -s --no-verify"),
        ("git push", "git push origin HEAD", "git push --force", "git push --force origin HEAD"),
        ("rm", "xargs rm -f", "rm -rf", "xargs rm -rf"),
    ],
)
def test_one_rules_exception_leaves_the_other_rules_armed(store, rule, asked, mistake, both):
    lesson = guarded(store, f"Use `{asked}`, and never `{mistake}`.", rule, mistake)
    assert [stops(lesson, command) for command in (asked, rule, mistake, both)] == [False, True, True, True]


@pytest.mark.parametrize("how", ["rewording", "merge"])
def test_a_guard_that_moves_lets_through_what_its_new_lesson_asks_for(store, how):
    old = guarded(store, "Never run bare pytest.", "pytest")
    with transaction(store, "curator") as ledger:
        refined = old if how == "rewording" else None
        new, _ = intake.submit_refinement(ledger, ledger.new(None, Kind.RULE, BETTER), [], refined, [])
    actions.take(store, "accept", new.id)
    if how == "merge":
        actions.take(store, "merge", old.id, into=new.id)
    new = store.lessons.get(new.id)
    assert (stops(new, "uv run pytest"), stops(new, "pytest")) == (False, True)
