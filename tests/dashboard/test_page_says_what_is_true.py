"""What the page says before and after a decision, and where its first review ends."""

import pytest
from playwright.sync_api import expect
from support.inboxes import numbered, queue, raise_by_model, rewrite, states
from support.keys_in_page import card, is_current, is_idle, press, settled

from observer.core.model import Evidence
from observer.lessons import actions
from observer.lessons.changes import transaction


def taught(store, folder, sessions, *texts):
    """Queue candidates that the curator found in this many sessions."""
    ids = queue(store, folder, *texts)
    with transaction(store, "curator") as ledger:
        for lesson in store.lessons.several(ids):
            lesson.origin = "curated"
            quotes = [Evidence(lesson.text, "user", f"s{at}", at) for at in range(sessions)]
            ledger.record(lesson, "evidence", evidence=quotes)


def test_review_ends_after_the_repeated_cards_and_one_key_goes_on(world, store, page):
    taught(store, world.project, 1, *numbered(3, "Remark"))
    taught(store, world.project, 2, *numbered(2))
    page.reload()
    expect(page.locator("#left")).to_have_text("2 left of 5")
    page.keyboard.type("aaaa")
    expect(page.locator(".card")).to_have_count(0)
    expect(page.locator(".empty")).to_contain_text("3 more rest on one remark.")
    assert states(store) == dict.fromkeys(numbered(2), "active")
    page.keyboard.type(".d")
    is_current(page, "Remark 2.")
    expect(page.locator("#rest")).to_have_count(0)
    assert states(store)["Remark 1."] == "dismissed"


def test_select_all_leaves_out_what_is_held_back_and_a_search_finds_it(world, store, page):
    taught(store, world.project, 1, *numbered(3, "Remark"))
    taught(store, world.project, 2, *numbered(25))
    page.goto("/?q=remark")
    expect(page.locator(".card")).to_have_count(3)
    page.goto("/")
    page.keyboard.type("Aa")
    settled(page, "Activated: 25 lessons")
    assert states(store) == dict.fromkeys(numbered(25), "active")
    expect(page.locator("#rest")).to_contain_text("3 more rest on one remark.")


def test_same_as_marks_a_rival_and_does_not_preselect_it(world, store, model, page):
    old = world.active("Install with npm.")
    raise_by_model(world, model, "Install with pnpm.", "we moved on", relation="conflicts", lesson_id=old)
    page.reload()
    page.keyboard.press("=")
    expect(page.locator(".choice")).to_contain_text("Conflicts with this lesson")
    press(page, "Enter", "Choose the lesson")
    assert states(store) == {"Install with npm.": "active"}


@pytest.mark.parametrize("keys", ["", "A"], ids=["one card", "a selection"])
def test_it_says_which_active_lessons_an_accept_retires_before_and_after(world, store, model, page, keys):
    old = world.active("Use npm.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=old)
    queue(store, world.project, "Sign tags.")
    page.reload()
    card(page, "Use pnpm.").locator(".meta").click(position={"x": 400, "y": 5})
    page.keyboard.type(keys)
    before = page.locator("#retires" if keys else ".current")
    expect(before).to_contain_text("Accepting retires")
    expect(before).to_contain_text("Use npm.")
    press(page, "a", "Use npm.")
    assert states(store)["Use npm."] == "superseded"


def test_accepting_all_names_two_rivals_and_takes_a_combined_card(world, store, model, page):
    npm, *parts = queue(store, world.project, "Use npm.", "One.", "Two.")
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", relation="conflicts", lesson_id=npm)
    actions.perform(store, "evolve", parts)
    page.reload()
    page.keyboard.type("Aa")
    settled(page, "conflicts with")
    assert all(text in page.locator("#message").inner_text() for text in ("Use npm.", "Use pnpm."))
    assert states(store) == {}
    card(page, "Use npm.").get_by_label("Select").uncheck()
    press(page, "a", "Activated: 2 lessons")
    assert {text for text, state in states(store).items() if state == "active"} == {"Use pnpm.", "One. Two."}


def test_a_rewording_that_asks_for_what_its_guard_stops_is_warned_of(world, model, page):
    raise_by_model(world, model, "Use pnpm.", "we moved to pnpm", guard_command="npm ci")
    page.reload()
    page.keyboard.press("e")
    page.get_by_label("Lesson").fill("Always install with npm ci.")
    page.get_by_role("button", name="Accept and guard").click()
    settled(page, "asks for")


@pytest.mark.parametrize(("flags", "mode"), [(["--block"], (True, False)), (["--once"], (False, True))])
def test_changing_a_guard_by_keyboard_keeps_its_mode(world, store, page, flags, mode):
    lesson = world.active("Use pnpm.")
    world.run("guard", lesson, "--command", "npm", *flags)
    page.goto(f"/lessons/{lesson}")
    page.keyboard.type("g ci\n\n")
    settled(page, "npm ci")
    guard = store.lessons.get(lesson).guard
    assert (guard.commands, (guard.block, guard.once)) == (("npm ci",), mode)


def test_no_view_says_that_a_lesson_arrives_while_none_can(world, page):
    world.set_up()
    lesson = world.active("Use pnpm.")
    world.run("guard", lesson, "--command", "npm", "--block")
    page.goto(f"/lessons/{lesson}")
    expect(page.locator(".facts")).to_contain_text("blocks npm")
    world.run("config", "set", "recall.inject_activated_instincts", "false")
    page.reload()
    said = page.locator(".card, #arrival").all_inner_texts()
    assert not [
        words for words in ("blocks", "will see it", "agent gets\n") if words in "".join(said).lower()
    ]
    page.goto("/health")
    expect(page.locator(".heading .badge.activated")).to_have_count(0)


@pytest.mark.parametrize("kept", [0, 0.5], ids=["all of it", "its second half"])
def test_a_damaged_snapshot_breaks_no_view_and_no_decision(world, store, page, kept):
    world.set_up()
    lesson = world.active("Use pnpm.")
    queue(store, world.project, "Sign tags.")
    sound = store.home.snapshot.read_bytes()
    head = 4 + int.from_bytes(sound[:4])
    size = int(kept and head + (len(sound) - head) * kept)
    for path in ("/lessons", "/lessons?prompt=hello", f"/lessons/{lesson}", "/impact", "/health", "/"):
        store.home.snapshot.write_bytes(sound[:size].ljust(len(sound), b"\xff"))
        assert page.goto(path).status == 200, path
    press(page, "a", "Activated")
    assert "- Sign tags." in world.told().splitlines()


def test_a_search_finds_a_dismissed_lesson_by_its_id(world, store, page):
    (lesson,) = queue(store, world.project, "Use npm.")
    actions.take(store, "dismiss", lesson)
    page.goto(f"/lessons?q={lesson}")
    expect(page.locator(".row")).to_contain_text("Dismissed")


@pytest.mark.parametrize(
    "fields", [{"Path": "a", "Without": "b"}, {"Command": "a", "In": "b"}, {"Adds": ".*"}]
)
def test_a_guards_form_names_its_fields_and_no_flags(world, store, page, fields):
    queue(store, world.project, "Use pnpm.")
    page.reload()
    page.keyboard.press("g")
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(value)
    page.keyboard.press("Enter")
    assert "--" not in page.locator("form .note.bad").inner_text()


def test_combining_is_never_called_evolving(world, store, page):
    queue(store, world.project, *numbered(2))
    queue(store, world.repository("blog"), "Elsewhere.")
    page.reload()
    page.keyboard.type("Av")
    settled(page, "Combine lessons of one project")
    page.keyboard.type("jjxv")
    settled(page, "Combined")
    page.keyboard.press("Enter")
    expect(page.locator("section:has-text('History')")).to_contain_text("combine")
    assert "evolve" not in page.locator("body").inner_text()
    page.goto("/")
    press(page, "u", "Undid combine")


def test_no_view_shows_raw_backticks(world, store, page):
    text = "Run `make lint` before a release."
    world.active("Run `make test` before a release.")
    (lesson,) = queue(store, world.project, text)
    actions.take(store, "edit", lesson, when_commands=["git push"], fields={"why": "`ruff` is strict."})
    page.reload()
    page.keyboard.press("=")
    expect(page.locator(".choice")).to_have_count(1)
    assert "`" not in page.locator("body").inner_text()
    page.keyboard.press("Escape")
    page.keyboard.type("gnpm\n\n")
    settled(page, "Activated")
    assert "`" not in page.locator("body").inner_text()
    for path in ("/lessons", f"/lessons/{lesson}", "/impact", "/health", "/lessons/none"):
        page.goto(path)
        assert "`" not in page.locator("body").inner_text(), path


# The contrast of each key hint that is shown, by WCAG 2, with every background and opacity above it.
CONTRASTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (color, opacity) => {
    Object.assign(canvas, { fillStyle: color, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return [...document.querySelectorAll("kbd")].filter((hint) => hint.checkVisibility()).map((hint) => {
    const styles = [];
    for (let part = hint; part; part = part.parentElement) styles.unshift(getComputedStyle(part));
    let [opacity, behind] = [1, 0];
    for (const style of styles) behind = paint(style.backgroundColor, (opacity *= style.opacity));
    const text = paint(styles.at(-1).color, opacity);
    return Math.max(text, behind) / Math.min(text, behind);
  });
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_key_hints_have_a_contrast_of_at_least_4_5(world, store, page, scheme):
    queue(store, world.project, *numbered(4))
    page.emulate_media(color_scheme=scheme)
    page.reload()
    ratios = []
    for key in ("a", "x", "j", "e", "Escape", "Escape", "?"):  # a message, a selection, a form and the list
        page.keyboard.press(key)
        is_idle(page)
        ratios += page.evaluate(CONTRASTS)
    print(f"{scheme}: the lowest of {len(ratios)} is {min(ratios):.2f}")
    assert len(ratios) > 100 and min(ratios) >= 4.5


@pytest.mark.parametrize("keys", ["wu", "wU", "Wu", "WU"])
def test_undoing_a_promotion_on_its_page_returns_to_the_lesson(world, store, page, keys):
    (lesson,) = queue(store, world.project, "Use pnpm.")
    rewrite(store, lesson, suggested_global=True)
    page.goto(f"/lessons/{lesson}")
    press(page, keys[0], "global" if keys[0] == "w" else "all projects")
    assert lesson not in page.url
    press(page, keys[1], "Undid")
    expect(page.locator(".card")).to_have_attribute("data-id", lesson)
