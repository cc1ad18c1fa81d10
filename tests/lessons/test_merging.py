import time

import pytest

from observer.core.errors import ObserverError
from observer.core.model import Evidence, Guard, Kind, Status
from observer.core.project import locate
from observer.lessons import actions, intake, views
from observer.lessons.changes import Options, transaction
from observer.review import cards, decisions
from observer.store.lessons import Filter

# All at one time, or the later of two opposites would replace the other. After any lesson was activated.
TAUGHT_AT = time.time() + 86400


def taught(store, text, session="one", project_id=None, rival=None, **fields):
    with transaction(store, "curator") as ledger:
        lesson = ledger.new(project_id, Kind.RULE, text, **fields)
        return intake.submit(ledger, lesson, [Evidence(text, "user", session, TAUGHT_AT)], rival=rival)[0]


def statuses(store, *lessons):
    return [store.lessons.get(lesson.id).status for lesson in lessons]


def test_a_merge_counts_as_a_repeat_and_undo_takes_the_evidence_back(world, store):
    kept = actions.take(store, "accept", taught(store, "Use pnpm.").id)
    twin = taught(store, "Install packages with pnpm.", "two")
    assert [one.lesson.id for one in decisions.same_as(store, twin)] == [kept.id]
    assert world.json("merge", twin.id, kept.id)["merged_into"] == kept.id
    after = world.json("show", kept.id)
    assert (after["sessions"], after["confidence"], after["in_review"]) == (2, 0.55, True)
    assert world.json("undo", twin.id)["status"] == "pending_review"
    after = world.json("show", kept.id)
    assert (after["sessions"], after["confidence"], after["in_review"]) == (1, 0.5, False)
    assert len(store.lessons.evidence(twin.id)) == 1


def test_a_merge_never_takes_a_lesson_or_its_guard_from_the_agent(store):
    guarded = actions.take(
        store, "accept with guard", taught(store, "Use pnpm.").id, guard=Guard(commands=("npm",))
    )
    other = taught(store, "Install with pnpm.")
    with pytest.raises(ObserverError, match="would get neither"):
        actions.take(store, "merge", guarded.id, into=other.id)
    actions.take(store, "accept", other.id)
    actions.take(store, "merge", guarded.id, into=other.id)
    assert store.lessons.get(other.id).guard == Guard(commands=("npm",))


def test_one_undo_takes_back_a_lot_even_where_one_superseded_another(store):
    earlier = actions.take(store, "dismiss", taught(store, "Sign tags.").id)
    first = taught(store, "Use tabs.")
    second = taught(store, "Use spaces.", rival=first)
    third = taught(store, "Keep commits small.")
    actions.perform(store, "accept", [third.id, second.id])
    assert statuses(store, first, second, third) == [Status.SUPERSEDED, Status.ACTIVATED, Status.ACTIVATED]
    decision = decisions.last(store)
    assert (decision.action, decision.lesson_ids) == ("accept", [second.id, third.id])
    actions.perform(store, "undo", [first.id, *decision.lesson_ids])
    assert statuses(store, first, second, third) == [Status.PENDING] * 3
    assert (decisions.last(store).action, decisions.last(store).lesson_ids) == ("dismiss", [earlier.id])


def test_accepting_with_new_words_and_a_guard_is_one_decision(store):
    lesson = taught(store, "Use pnpm.", suggested_guard=Guard(commands=("npm install",)))
    with transaction(store):
        actions.take(store, "edit", lesson.id, text="Only pnpm.", when_commands=["npm"])
        done = actions.take(store, "accept with guard", lesson.id)
    assert (done.active, done.text, done.when_commands) == (True, "Only pnpm.", ["npm"])
    assert done.guard == Guard(commands=("npm install",), once=True)
    undone = actions.take(store, "undo", lesson.id)
    assert (undone.status, undone.text, undone.guard) == (Status.PENDING, "Use pnpm.", None)


def test_a_rival_that_was_reworded_is_not_superseded_unseen(store):
    rival = actions.take(store, "accept", taught(store, "Use tabs.").id)
    lesson = taught(store, "Use spaces.", rival=rival)
    shown = {lesson.id: views.detail(store, lesson).seen}
    actions.take(store, "edit", rival.id, text="Use tabs in Makefiles.")
    with pytest.raises(ObserverError, match="now says: Use tabs in Makefiles"):
        actions.perform(store, "accept", [lesson.id], shown=shown)


def test_a_projects_exception_says_that_the_global_lesson_stays_and_offers_a_way_out(world, store):
    rival = actions.take(store, "accept", taught(store, "Use tabs.").id)
    project = store.projects.ensure(locate(str(world.project)))
    lesson = taught(store, "Use spaces.", project_id=project.id, rival=rival)
    assert "both stay active" in world.run("accept", lesson.id).stdout
    assert "supersede" in [one.name for one in actions.offered(store, store.lessons.get(lesson.id))]
    actions.perform(store, "supersede", [lesson.id], Options())
    assert statuses(store, rival, lesson) == [Status.SUPERSEDED, Status.ACTIVATED]


def test_a_refinement_keeps_the_pin_and_the_guard_of_the_old_wording(store):
    old = actions.take(
        store, "accept with guard", taught(store, "Use pnpm.").id, guard=Guard(commands=("npm",))
    )
    actions.take(store, "pin", old.id)
    new = taught(store, "Use pnpm, also in scripts.", refines=old.id, replaces=[old.id])
    new = actions.take(store, "accept", new.id)
    assert (new.pinned, new.guard, statuses(store, old)) == (
        True,
        Guard(commands=("npm",)),
        [Status.SUPERSEDED],
    )


def test_add_takes_a_scope_and_shows_the_closest_active_lessons(world):
    known = world.active("Always squash commits before merging.")
    world.active("Write dates in UTC.")
    said = world.run(
        "add", "Never squash commits.", "--when-command", "git merge", "--when-path", "./a/**"
    ).stdout
    assert known in said and "UTC" not in said
    (added,) = world.json("review")
    assert (added["when_paths"], added["when_commands"]) == (["a/**"], ["git merge"])
    edited = world.json("edit", added["id"], "--when-path", "")
    assert (edited["when_paths"], edited["when_commands"]) == ([], ["git merge"])
    assert "one command" in world.run("edit", added["id"], "--when-command", "a && b", code=2).stderr


@pytest.mark.parametrize("search", ["pagina", "paginati", "Pagination", "paginations", "cursor pag"])
def test_search_finds_the_start_of_a_word(store, search):
    lesson = taught(store, "Use cursor pagination.")
    taught(store, "Sign tags.")
    assert store.lessons.find(Filter(search=search)) == [lesson]


def test_search_finds_an_id_and_its_start(store):
    lesson = taught(store, "Use cursor pagination.")
    for search in (lesson.id, f" {lesson.id[:5].upper()} "):
        assert store.lessons.find(Filter(search=search)) == [lesson]


def test_projects_of_one_name_get_different_labels(world, store):
    for name in ("work/api", "private/api", "shop"):
        store.projects.ensure(locate(str(world.root / name)))
    assert sorted(cards.project_labels(store).values()) == ["private/api", "shop", "work/api"]


def test_an_edit_into_the_words_of_another_lesson_offers_the_merge(world):
    first, second = world.active("Use pnpm."), world.active("Use tabs.")
    assert f"`observer merge {second} {first}`" in world.run("edit", second, "--text", "use pnpm").stdout
    assert "same words" not in world.run("edit", first, "--text", "Use tabs.").stdout
