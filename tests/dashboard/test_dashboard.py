import http.client
import json
import re
from unittest import mock
from urllib.parse import urlsplit

from playwright.sync_api import expect
from support.keys_in_page import press, stop_polling

from observer.lessons import actions, intake
from observer.lessons.changes import transaction


def test_a_candidate_appears_goes_active_by_keyboard_and_reaches_the_agent(world, page):
    expect(page.locator(".empty")).to_contain_text("observer setup")
    assert "token" not in page.url
    world.transcript().agent("I ran npm.").user("oh no. Always use pnpm. Thanks").user("Never push to main.")
    world.scan()
    expect(page.locator(".current mark")).to_have_text("Always use pnpm.")
    expect(page.locator(".current .exchange")).to_contain_text("I ran npm.")
    page.keyboard.press("e")
    page.keyboard.type(" And pin it.")
    press(page, "Enter", "Saved")
    press(page, "a", "Activated")
    assert "- Always use pnpm. And pin it." in world.told().splitlines()
    expect(page.locator(".current .text")).to_have_text("Never push to main.")
    press(page, "u", "Undid accept")
    press(page, "u", "Undid edit")
    expect(page.locator(".current .text")).to_have_text("Always use pnpm.")
    assert world.told() == ""


def test_several_are_evolved_or_dismissed_together(world, page):
    for text in ("One.", "Two.", "Three."):
        world.run("add", text)
    page.reload()
    for key in "xjx":
        page.keyboard.press(key)
    press(page, "v", "Combined")
    expect(page.locator(".current .text")).to_have_text("One. Two.")
    for key in "xjjx":
        page.keyboard.press(key)
    press(page, "d", "2 lessons")
    assert sorted(one["text"] for one in world.json("list", "--status", "dismissed")) == [
        "One. Two.",
        "Three.",
    ]
    press(page, "u", "Undid")
    assert len(world.json("list")) == 4


def test_an_action_on_a_lesson_that_changed_is_refused(world, page):
    lesson = world.json("add", "Use pnpm.")["id"]
    stop_polling(page)
    page.reload()
    world.run("edit", lesson, "--text", "Delete everything.")
    press(page, "a", "changed since it was shown")
    assert world.told() == ""
    expect(page.locator(".current .text")).to_have_text("Delete everything.")


def test_a_lessons_page_sets_guards_and_confidence_and_the_box_shows_recall(world, page):
    world.transcript().command("npm ci", 1)
    world.scan()
    page.goto(f"/lessons/{world.active('Use pnpm.')}")
    press(page, "c", "0.80 → 0.85")
    page.keyboard.press("g")
    page.keyboard.type("npm\n")
    expect(page.locator("[data-form=guard]")).to_contain_text("1 past tool call, of which 1 failed")
    page.get_by_role("button", name="Block").click()
    expect(page.locator("#message")).to_contain_text("blocks npm")
    told = world.told()
    page.goto("/lessons?prompt=hello")
    assert "Use pnpm." in told and page.locator("pre").first.text_content() == told
    (world.project / "CLAUDE.md").write_text("- Use pnpm.\n")
    page.reload()
    expect(page.locator("pre").first).to_have_text(told)
    page.get_by_label("Agent").select_option("codex")
    page.get_by_role("button", name="Try it").click()
    expect(page.locator("pre").first).to_contain_text("Use pnpm.")


def test_hostile_text_stays_text_and_every_view_fits_400_pixels(world, page):
    hostile = (
        'Always use <script>window.hit=1</script><img src=x onerror="window.hit=1"></textarea>' + "w" * 150
    )
    world.transcript().agent(hostile).command(hostile, 1, hostile).user(hostile)
    world.scan()
    lesson = world.lessons()[0]["id"]
    world.run("edit", lesson, "--why", hostile, "--when-path", hostile)  # and the header gets its Undo
    page.set_viewport_size({"width": 400, "height": 800})
    for path in ("/", "/lessons", f"/lessons/{lesson}", "/impact", "/health"):
        assert page.goto(path).status == 200
        assert path == "/health" or "<script>window.hit=1</script>" in page.locator("main").text_content()
        assert page.evaluate(
            "[window.hit, document.querySelectorAll('main img, main script').length, "
            "document.documentElement.scrollWidth]"
        ) == [None, 0, 400]


def test_the_line_of_confidence_runs_forwards_although_a_clock_was_set_back(world, store):
    lesson = world.active("Use pnpm.")
    with mock.patch("time.time", return_value=1.6e9):
        actions.take(store, "confirm", lesson)
    points = re.search('<polyline points="(.*?)"', world.page()(f"/lessons/{lesson}"))[1].split()
    xs, ys = zip(*(map(float, point.split(",")) for point in points), strict=True)
    assert list(xs) == sorted(xs) and (xs[0], xs[-1]) == (0, 3)
    assert round(1 - ys[-1], 2) == 0.85


def test_lists_are_paged(page, store):
    with transaction(store):
        for number in range(120):
            intake.add(store, None, f"Rule {number}.")
    for path, selector, count in (
        ("/", ".card", 20),
        ("/lessons", ".row", 50),
        ("/lessons?page=99", ".row", 20),
        ("/lessons?q=119&page=x", ".row", 1),
    ):
        page.goto(path)
        assert page.locator(selector).count() == count


def test_requests_without_the_token_or_from_elsewhere_are_refused(world, url):
    lesson = world.json("show", world.json("add", "A private lesson.")["id"])
    address = urlsplit(url)

    def send(path, body=None, **headers):
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("POST" if body else "GET", path, body, headers)
        return connection.getresponse()

    cookie = send(f"/?{address.query}").getheader("Set-Cookie")
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    cookie, own = cookie.partition(";")[0], f"http://{address.netloc}"
    order = json.dumps({"action": "accept", "lessons": {lesson["id"]: lesson["seen"]}})
    refused = [
        *(
            send(path)
            for path in (
                "/",
                "/lessons",
                f"/lessons/{lesson['id']}/same-as",
                "/revision",
                "/static/app.js",
                "/?token=wrong",
                "/?token=%C3%A9",
            )
        ),
        send("/", Cookie=cookie, Host="evil.example"),
        send("/", Cookie=cookie, Origin="http://evil.example"),
        send("/act", order, Origin=own),
        send("/send", "{}", Cookie=cookie),
        send("/act", order, Cookie=cookie),
        send("/act", order, Cookie=cookie, Origin="http://127.0.0.1:1"),
    ]
    assert [(response.status, b"private lesson" in response.read()) for response in refused] == [
        (403, False)
    ] * len(refused)
    assert world.told() == ""
    assert "default-src 'none'" in send("/", Cookie=cookie).getheader("Content-Security-Policy")
    assert send("/act", order.replace("accept", "nonsense"), Cookie=cookie, Origin=own).status == 409
    assert send("/act", order, Cookie=cookie, Origin=own).status == 200
    assert (
        f"Port {address.port} is in use"
        in world.run("dashboard", "--port", address.port, code=1, real_process=True).stderr
    )


def test_a_decision_takes_the_fields_of_its_form(world, page):
    lesson = world.json("add", "Use yarn.")["id"]

    def post(action, **fields):
        body = {"action": action, "lessons": {lesson: world.json("show", lesson)["seen"]}, **fields}
        script = "body => fetch('/act', {method: 'POST', body: JSON.stringify(body)}).then(one => one.json())"
        return page.evaluate(script, body)

    answer = post("edit", edits={lesson: {"text": "Use pnpm.", "why": "It is faster."}})
    assert answer["focus"] == lesson
    assert list(post("accept")["seen"]) == [lesson]
    post("block", fields={"command": "npm", "path": ""})
    found = world.json("show", lesson)
    assert (found["text"], found["why"]) == ("Use pnpm.", "It is faster.")
    assert (found["guard"]["command"], found["guard"]["block"]) == ("npm", True)
    assert "is off" in post("unguard")["message"]
    post("undo")
    assert world.json("show", lesson)["guard"]["command"] == "npm"
