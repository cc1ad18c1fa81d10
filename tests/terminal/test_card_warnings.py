"""What a card says before the user decides, and that it stays true."""

from support.inboxes import queue, raise_by_model, rewrite

from observer.core.model import Doubt, Guard
from observer.store.lessons import Filter


def flat(screen):
    return " ".join(screen.split())


def test_the_card_the_list_and_the_message_name_the_active_lesson_that_goes(world, store, terminal, model):
    old = world.active("Use npm.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    queue(store, world.project, "Sign tags.")
    terminal.review(size=(80, 24))
    terminal.press("/pnpm", "Enter", then=f"Accepting retires the active lesson {old}.")
    terminal.press("Escape", then="2 left")
    terminal.press("A", then=(f"retires 1 active lesson: {old}", f"retires {old} (active): Use npm."))
    assert f"retires the active lesson {old}" in flat(terminal.press("a", then="Activated: 2 lessons"))


def test_a_new_wording_says_that_the_old_one_goes(world, model):
    old = world.active("Test your changes.")
    raise_by_model(world, model, "Run make test.", "run make test!", relation="refines", lesson_id=old)
    printed = world.run("show", world.json("review")[0]["id"]).stdout
    assert f"you had to repeat. Accepting retires the active lesson {old}." in printed


def test_a_lesson_that_was_taken_back_offers_to_deactivate_or_keep_it(world, store, terminal):
    lesson = world.active("Update the Chinese version.")
    rewrite(store, lesson, doubts=[Doubt("revoked", "Forget the rule about the Chinese version", "s1")])
    assert f"`observer deactivate {lesson}`, or `observer keep {lesson}`" in world.run("show", lesson).stdout
    screen = flat(terminal.review(size=(80, 24)))
    assert all(part in screen for part in ("You took it back", "“Deactivate” (i)", "“Keep” (y)"))
    terminal.press("i", then="Deactivated")
    assert not store.lessons.get(lesson).active


def test_a_card_for_every_project_is_made_global_by_its_key(world, store, terminal):
    lesson, _ = queue(store, world.project, "Reply in German.", "Sign tags.")
    rewrite(store, lesson, suggested_global=True)
    assert "“Accept for all projects” (W)" in terminal.review()
    terminal.press("Wu", then=("Undid accept", "│ Reply in German."))
    terminal.press("Wa", then="last one")
    active = store.lessons.find(Filter(statuses=["activated"]))
    assert {one.text: one.project_id is None for one in active} == {
        "Reply in German.": True,
        "Sign tags.": False,
    }


def test_a_rewording_that_its_suggested_guard_would_stop_is_warned_of(world, store, terminal):
    (lesson,) = queue(store, world.project, "Use pnpm.")
    rewrite(store, lesson, suggested_guard=Guard(commands=("npm install",)))
    assert "Warning" not in terminal.review()
    terminal.press("e", "C-u", "Use `npm install`.", "Enter", then="the lesson asks for `npm install`")


def test_a_card_claims_no_delivery_and_no_blocking_while_no_agent_is_set_up(world):
    lesson = world.active("Use pnpm.")
    world.run("guard", lesson, "--command", "npm install", "--block")
    printed = world.run("show", lesson).stdout
    assert "The agent would get" in printed and "off while no agent gets the lesson" in printed
    world.set_up()
    printed = world.run("show", lesson).stdout
    assert "The agent gets" in printed and "off while" not in printed


def test_prompts_name_no_flags_and_combining_has_one_name(world, store, terminal):
    queue(store, world.project, "Use pnpm.", "Sign tags.")
    terminal.review()
    screen = terminal.press("g", "Tab", "dry", "Tab", "src/**", "Enter", then="exempts a command")
    assert "--without" not in screen and "--command" not in screen
    terminal.press("Escape", then="q quit")
    assert "evolve" not in terminal.press("xjxv", then="u undo combine").lower()


def test_same_as_says_what_the_merge_would_retire(world, terminal, model):
    old = world.active("Use npm.")
    world.active("Lock versions with pnpm.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    terminal.review(size=(80, 24))
    terminal.press("=", then=f"Merging retires the active lesson {old}")
