"""What a card in the page shows and offers, and how lessons are found."""

import time

from playwright.sync_api import expect
from support.inboxes import queue, raise_by_model, states
from support.keys_in_page import is_current, press, settled
from support.model_server import Reply, proposal, proposing
from support.world import tool

from observer.core.model import Evidence
from observer.lessons.changes import transaction


def test_search_finds_the_start_of_a_word_and_an_id(world, store, page):
    wanted, _ = queue(store, world.project, "Run the migrations first.", "Sign tags.")
    for path, selector in (("/lessons", ".row"), ("/", ".card")):
        for words in ("migr", wanted, wanted[:5]):
            page.goto(f"{path}?q={words}")
            expect(page.locator(selector)).to_have_id(f"lesson-{wanted}")


def test_a_card_shows_that_it_is_personal_until_it_is_shared(world, store, page):
    queue(store, world.project, "Reply in German.")
    page.reload()
    press(page, "M", "It is personal")
    expect(page.locator(".facts")).to_contain_text("Personal")
    press(page, "M", "no longer kept out")
    expect(page.locator(".facts")).not_to_contain_text("Personal")


def test_two_projects_of_one_name_look_different(world, store, page):
    queue(store, world.repository("work/api"), "One.")
    queue(store, world.repository("hobby/api"), "Two.")
    page.reload()
    expect(page.locator(".card .project")).to_have_text(["work/api", "hobby/api"])
    page.get_by_label("Project").select_option(label="hobby/api (1)")
    expect(page.locator(".card .text")).to_have_text(["Two."])


def test_every_cut_has_a_sign_and_the_lessons_page_has_the_rest(world, store, page):
    for number in range(8):
        world.transcript(f"s{number}").agent("word " * 200).user(
            f"{'It went badly. ' * 25}Never push to main. {'It was late. ' * 25}"
        )
    world.scan()
    page.reload()
    said = page.locator(".exchange .user span").first.inner_text()
    assert said.startswith("… ") and said.endswith(" …")
    assert page.locator(".exchange .context span").first.inner_text().startswith("…")
    page.get_by_text("7 more quotes").click()
    page.get_by_role("link", name="and 2 more on its page").click()
    expect(page.locator(".exchange")).to_have_count(8)
    lesson = world.json("show", world.lessons()[0]["id"])
    expect(page.locator("section:has-text('History') tr")).to_have_count(len(lesson["history"]))


def test_health_shows_the_last_success_of_the_curator_that_it_names(world, page):
    world.transcript().user("Never push to main.")
    world.scan()
    page.goto("/health")
    heading = page.locator("h2:has-text('Curator')")
    expect(heading).to_contain_text("offline")
    expect(heading).not_to_contain_text("never")
    world.run("config", "set", "curator.backend", "anthropic")
    expect(heading).to_contain_text("anthropic")
    expect(heading).to_contain_text("last success never")


def test_same_as_offers_the_closest_and_merges_the_evidence(world, store, page):
    world.active("Sign every tag.")
    kept = world.active("Open a pull request for main.")
    world.transcript("a").user("Never push to main.")
    world.scan()
    page.reload()
    page.keyboard.press("=")
    expect(page.locator(".choice span").first).to_have_text("Open a pull request for main.")
    page.keyboard.type("sig")
    expect(page.locator(".choice span").first).to_have_text("Sign every tag.")
    page.get_by_label("Same as").fill(kept)
    expect(page.locator(".choice span").first).to_have_text("Open a pull request for main.")
    press(page, "Enter", f"Merged into {kept}")
    assert [one.quote for one in store.lessons.evidence(kept)] == ["Never push to main."]
    press(page, "u", "Undid merge")
    is_current(page, "Never push to main.")
    assert store.lessons.evidence(kept) == []


def test_scope_and_guard_are_edited_on_the_card(world, store, page):
    (lesson,) = queue(store, world.project, "Use the logger.")
    page.reload()
    page.keyboard.press("e")
    page.get_by_label("Path scope").fill("src/**\nlib/*.{js,ts}")
    page.get_by_label("Command scope").fill("make && make test")
    press(page, "Enter", "cannot be a scope")
    page.get_by_label("Command scope").fill("make")
    press(page, "Enter", "Saved")
    expect(page.locator(".facts")).to_contain_text("src/**, lib/*.{js,ts}, make")
    page.keyboard.press("g")
    page.get_by_label("Adds", exact=True).fill(r"console\.log")
    page.keyboard.press("Tab")
    page.keyboard.type("*.ts\n")
    expect(page.locator("form .backtest")).to_contain_text("no past session")
    press(page, "Enter", "Its guard refuses")
    found = store.lessons.get(lesson)
    assert (found.active, found.when_paths, found.when_commands) == (
        True,
        ["src/**", "lib/*.{js,ts}"],
        ["make"],
    )
    assert (found.guard.adds, found.guard.in_paths, found.guard.once) == ((r"console\.log",), ("*.ts",), True)


def test_a_card_shows_all_that_steers_recall_and_one_key_accepts_its_guard(world, store, model, page):
    (world.project / "CLAUDE.md").write_text("- Install packages with pnpm only.\n")
    (world.bin / "git").symlink_to(tool("git"))
    world.env["GIT_COMMITTER_DATE"] = "2020-01-01T00:00:00Z"  # before the user had to say it
    world.commit_all()
    fields = {
        "trigger": "installing",
        "why": "One lockfile.",
        "english": "Take pnpm.",
        "keywords": ["payroll"],
    }
    more = {
        "when_paths": ["web/**"],
        "guard_command": "npm ci",
        "written": "Install packages with pnpm only.",
    }
    raise_by_model(world, model, "Nimm pnpm.", "nimm doch pnpm", **fields, **more)
    page.reload()
    for words in ("installing", "One lockfile.", "Take pnpm.", "payroll", "web/**", "refuse once: npm ci"):
        expect(page.locator(".card")).to_contain_text(words, use_inner_text=True)
    expect(page.locator(".card .note")).to_contain_text("Written in CLAUDE.md, and not followed. A guard")
    expect(page.locator(".facts .backtest")).to_contain_text("1 past tool call, of which 1 failed")
    press(page, "a", "Activated")
    assert world.lessons()[0]["guard"] is None
    press(page, "u", "Undid")
    press(page, "G", "Its guard refuses")
    reply = world.hook("PreToolUse", tool_name="Bash", tool_input={"command": "npm ci"})
    assert reply["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_a_conflict_stands_side_by_side_and_is_decided_each_way(world, store, model, page):
    old = world.active("Use npm.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    page.reload()
    left, right = (side.bounding_box() for side in page.locator(".draft").all())
    assert left["y"] == right["y"]
    for key, told in (("o", ["Use npm."]), ("b", ["Use npm.", "Use pnpm."]), ("a", ["Use pnpm."])):
        press(page, key, "Dismissed" if key == "o" else "Activated")
        assert sorted(line[2:] for line in world.told(session=key).splitlines() if line[:2] == "- ") == told
        press(page, "u", "Undid")


def test_a_refinement_stands_beside_what_it_replaces(world, store, model, page):
    old = world.active("Run the tests.")
    better = "Run the tests and the linter."
    raise_by_model(world, model, better, "the linter too, please", relation="refines", lesson_id=old)
    page.reload()
    expect(page.locator(".refined")).to_contain_text("Run the tests.")
    press(page, "a", "Activated")
    assert states(store) == {"Run the tests.": "superseded", better: "active"}
    assert [line for line in world.told().splitlines() if line[:2] == "- "] == [f"- {better}"]


def test_the_inbox_catches_up_without_the_daemon_and_advises_an_offline_user(world, page):
    expect(page.locator("#advice")).to_contain_text("observer setup")
    world.run("enable")
    world.transcript().when(time.time()).user("Never push to main.")
    page.reload()
    is_current(page, "Never push to main.")
    expect(page.locator("#advice")).to_have_count(0)
    assert "offline curator" not in world.run("review").stdout


def test_with_a_model_it_counts_what_waits_and_one_key_sends_what_consent_covers(world, model, page):
    world.run("enable")
    world.transcript("old").user("some old history")
    world.transcript().when(time.time() + 60).user("why is there no changelog entry?")
    page.reload()
    expect(page.locator("#unsent")).to_contain_text("1 message waits")
    assert model.requests == []
    model.answer = Reply(status=401)
    press(page, "S", "Sending")
    expect(page.locator("#failure")).to_contain_text("The curator failed")
    model.answer = proposing(proposal("Add a changelog entry.", "why is there no changelog entry?"))
    page.keyboard.press("S")
    is_current(page, "Add a changelog entry.")
    settled(page, "Sending")
    expect(page.locator("#unsent, #curating, #failure")).to_have_count(0)
    assert "old history" not in "".join(model.windows)


def test_the_quote_that_is_closest_to_the_lesson_comes_first(world, store, page):
    (lesson,) = queue(store, world.project, "Run the linter before you commit.")
    said = ("hm, that is red", "you did not run the linter", "please fix it")
    with transaction(store) as ledger:
        quotes = [Evidence(quote, "user", f"s{at}", at) for at, quote in enumerate(said)]
        ledger.record(store.lessons.get(lesson), "evidence", evidence=quotes)
    page.reload()
    expect(page.locator("mark")).to_have_text([said[1], said[2], said[0]])
