import time

from rich.cells import cell_len

from observer.core.model import Activity, Evidence, Kind
from observer.core.times import DAY, WEEK
from observer.lessons.changes import transaction


def test_without_history_it_says_so(world):
    assert "No history yet" in world.run("report").stdout


def test_commands_skills_and_sessions(world):
    transcript = world.transcript().when(1_767_600_000).user("tidy up").call("Skill", {"skill": "tidy"})
    for _ in range(2):
        transcript.agent(
            "On it.", message={"id": "msg_1", "usage": {"input_tokens": 90, "output_tokens": 10}}
        )
    transcript.user("no, use pnpm").agent("Later.", message={"id": "msg_2", "usage": {"input_tokens": 500}})
    for number in range(4):
        transcript.command("make | lint", 1, f"error: kind {number}").command("make build")
    transcript.command("make | lint").command("make twice").command("make twice").call(
        "Bash", {"command": "rm x"}, "Permission to use Bash denied", True
    )
    world.scan()
    report = world.json("report")
    assert report["weeks"] == [
        {
            "week": "2026-01-05",
            "sessions": 1,
            "corrections": 1,
            "corrections_per_session": 1.0,
            "activations": 0,
        }
    ]
    assert report["skills"] == [{"skill": "tidy", "invocations": 1, "tokens": 100, "corrections": 1}]
    assert report["commands"]["reliable"] == [{"command": "make build", "runs": 4, "mean_duration_ms": 1000}]
    (failing,) = report["commands"]["failing"]
    assert (failing["pass_rate"], failing["errors"]) == (
        0.2,
        [f"error: kind {number}" for number in range(3)],
    )
    assert len(report["commands"]["last_runs"]) == 11
    assert "Use pnpm." in [lesson["text"] for lesson in report["sessions"][0]["taught"]]
    assert "| make \\| lint | 1/5 (20%) |" in world.run("report", "--markdown").stdout
    assert "Reliable commands" in world.run("report", "--all").stdout
    assert "make build" not in world.run("report").stdout


def test_recorded_runs(world):
    hinted = world.json(
        "record",
        "deploy",
        "--error",
        "Error: quota exceeded",
        "--hint",
        "Delete old previews.",
        "--expected-cost",
        2,
        "--actual-cost",
        5,
    )
    assert (hinted["candidate"]["kind"], hinted["candidate"]["status"]) == ("fix", "pending_review")
    assert (
        "Delete old previews."
        in world.run("record", "deploy", "--exit-code", 3, "--error", "Error: quota exceeded").stdout
    )
    assert world.json("record", "deploy", "--error", "Error: no network")["known_fix"] is None
    world.run("record", "deploy", "--duration", 1.5, "--tokens", 10, "--expected-cost", 2, "--actual-cost", 1)
    commands = world.json("report")["commands"]
    assert commands["costs"] == [{"name": "deploy", "expected": 4, "actual": 6, "ratio": 1.5}]
    assert (commands["failing"][0]["fix"]["text"], commands["last_runs"][0]["duration_ms"]) == (
        "Delete old previews.",
        1500,
    )


def test_proof_compares_before_and_after_and_admits_what_it_cannot_tell(world):
    for number in range(4):
        world.transcript(f"before{number}").user("Always use pnpm." if number < 3 else "hello").user(
            "Always sign commits."
        )
    world.scan()
    ids = {lesson["text"]: world.json("accept", lesson["id"])["id"] for lesson in world.lessons()}
    helping, ignored, unmeasurable = (
        ids["Always use pnpm."],
        ids["Always sign commits."],
        world.active("Be kind."),
    )
    assert world.json("show", helping)["proof"]["verdict"] == "too early to tell"
    for number in range(5):
        world.hook("SessionStart", session=f"after{number}")
        world.transcript(f"after{number}").when(time.time() + 5).user(
            "Always sign commits." if number else "hello"
        )
    world.scan()
    proof = world.json("show", helping)["proof"]
    assert (proof["before"], proof["after"]) == ({"sessions": 4, "lapses": 3}, {"sessions": 5, "lapses": 0})
    assert world.json("show", helping)["confidence"] == 0.6, "quiet sessions are no evidence"
    assert world.json("show", unmeasurable)["proof"]["verdict"] == "not measurable"
    lessons = world.json("report")["lessons"]
    assert [[one["id"] for one in lessons[name]] for name in ("helping_most", "helping_least")] == [
        [helping],
        [ignored],
    ]
    (again,) = world.json("review")
    assert (again["id"], again["status"], "Reword it, guard it" in again["attention"]) == (
        ignored,
        "activated",
        True,
    )


def test_a_guard_is_followed_or_broken(world):
    world.run("guard", lesson := world.active("Use pnpm."), "--command", "npm")
    for name, command in {"a": "npm ci", "b": "pnpm i"}.items():
        world.hook("SessionStart", session=name)
        world.transcript(name).when(time.time() + 5).command(command)
    world.scan("--no-curate")
    proof = world.json("show", lesson)["proof"]
    assert (proof["shown"], proof["followed"], proof["broken"]) == (2, 1, 1)


def test_using_a_fix_restarts_its_decay(world, store):
    world.transcript("a").when(time.time() - 6 * WEEK).command("npm test", 1, "boom").command("pnpm test")
    world.scan()
    lesson = store.lessons.get(world.lessons()[0]["id"])
    lesson.idle_since -= 5 * WEEK
    store.lessons.save(lesson)
    world.transcript("b").when(time.time() - 3 * WEEK - DAY).command("pnpm test")
    world.scan()
    world.run("decay")
    assert store.lessons.get(lesson.id).idle_since > time.time() - 4 * WEEK


def test_sessions_that_the_curator_has_not_read_are_not_taken_for_quiet_ones(world):
    for number in range(6):
        world.transcript(f"before{number}").when(time.time() - DAY + number).user("Always use pnpm.")
    world.scan()
    lesson = world.json("accept", world.lessons()[0]["id"])["id"]
    for number in range(6):
        world.hook("SessionStart", session=f"after{number}")
        world.transcript(f"after{number}").when(time.time() + 5).user("hello")
    world.scan("--no-curate")
    assert world.json("show", lesson)["proof"]["verdict"] == "too early to tell"
    printed = world.run("report").stdout
    assert "Too early to tell." in printed and "Not yet searched for repeats: 6 sessions" in printed
    world.scan()
    assert world.json("show", lesson)["proof"]["verdict"] == "helps"
    assert world.run("report").stdout.startswith(
        "Are you repeating yourself less? Yes.\n0 repeats in your last 6 sessions, against 5 in the 6 before"
    )


def test_the_first_screen_has_forty_lines_at_most_and_the_rest_is_behind_a_flag(world, store):
    for week in range(12):
        world.transcript(f"w{week}").when(time.time() - week * WEEK - DAY).user("hello")
    world.scan("--no-curate")
    with transaction(store) as ledger:
        for number in range(9):
            lesson = ledger.new(None, Kind.RULE, f"Rule {number} \x1b[2J " + "长\n" * 100)
            taught = [Evidence("so", "user", f"w{w}", time.time() - w * WEEK - DAY) for w in range(12)]
            ledger.record(lesson, "add", evidence=taught)
            store.activity.add([Activity(lesson.id, "w0", what, 0) for what in ("blocked", "warned")])
    lines = world.run("report").stdout.splitlines()
    assert len(lines) <= 40 and max(map(cell_len, lines)) <= 80 and "\x1b" not in "".join(lines)
    assert "Still repeated (4 of 9)" in lines
    assert world.run("report", "--markdown").stdout.count("observer accept") == 9
