import pkgutil

import pytest
from support.transcripts import read

from observer.config.settings import Settings
from observer.curator import offline
from observer.curator.backlog import Selection
from observer.curator.run import curate
from observer.store.lessons import Filter


def lessons(store, *transcripts):
    read(store, *(transcript.path for transcript in transcripts))
    curate(store, Settings(), Selection())
    return store.lessons.find(Filter(), "newest")[::-1]


@pytest.mark.parametrize(
    ("message", "kind", "text"),
    [
        ("no, use pnpm", "correction", "Use pnpm."),
        (
            "Add the export. From now on, keep changelog entries short",
            "rule",
            "Keep changelog entries short.",
        ),
        ("remember: run make seed before e2e tests", "rule", "Run make seed before e2e tests."),
        ("please don't use mocks in tests", "rule", "Don't use mocks in tests."),
        ("That's wrong. Prices include VAT.", "correction", "Prices include VAT."),
        ("Use the logger, not print.", "correction", "Use the logger, not print."),
        ("Always run these:\n- make lint\n- make test", "rule", "Always run these: make lint; make test"),
        (
            "Never commit .env files. Except .env.example.",
            "rule",
            "Never commit .env files. Except .env.example.",
        ),
        ("we store cents on purpose", "fact", "We store cents on purpose."),
        ("Nein, das ist falsch. Verwende pnpm statt npm.", "correction", "Verwende pnpm statt npm."),
        ("Merk dir: Logs sind auf Englisch", "rule", "Logs sind auf Englisch."),
        ("Laut Doku ist das Limit 100.", "fact", "Laut Doku ist das Limit 100."),
        ("Bu düz deyil, pnpm istifadə et.", "correction", "Bu düz deyil, pnpm istifadə et."),
        ("Testləri əvvəl işlət. Həmişə belə et.", "rule", "Testləri əvvəl işlət."),
        ("yadda saxla: miqrasiyaları dəyişmə", "rule", "Miqrasiyaları dəyişmə."),
        ("Mənbədə yazılıb ki, limit 100-dür.", "fact", "Mənbədə yazılıb ki, limit 100-dür."),
        ("记住：日志用 structlog。", "rule", "日志用 structlog。"),
    ],
)
def test_what_is_said_outright_is_found(world, store, message, kind, text):
    assert [(one.kind, one.text, one.status) for one in lessons(store, world.transcript().user(message))] == [
        (kind, text, "pending_review")
    ]


def test_requests_complaints_and_pastes_are_no_lessons_however_often_they_recur(world, store):
    transcripts = [world.transcript(name) for name in "abc"]
    for transcript in transcripts:
        for message in (
            "commit",
            "commit all your recent changes",
            "add a dark mode to the settings page",
            "never mind",
            "Remember that bug from yesterday? It is back.",
            "No, use the second option.",
            "it always crashes on start",
            "don't use the cache for now",
            'it prints "never use this API" twice',
            "```\nAlways run as root\n```",
            "Error: you should use a newer version",
            "it broke\n\n10:01 cloning\n10:02 denied\nPlease make sure you have access.\n10:03 failed",
            "should we always do that?",
            "Es lädt immer noch nicht.",
        ):
            transcript.user(message)
    assert lessons(store, *transcripts) == []


def test_an_instruction_becomes_a_rule_by_being_repeated(world, store):
    for name in "abc":
        found = lessons(store, world.transcript(name).user("sort the imports alphabetically"))
        assert len(found) == (name == "c")
    assert len(store.lessons.evidence(found[0].id)) == 3


def test_equal_text_merges_once_a_session_and_opposites_never_do(world, store):
    first = world.transcript("a").user("Always use tabs, not spaces.").user("always use tabs not spaces!")
    (tabs,) = lessons(store, first, world.transcript("b").user("Always use tabs, not spaces"))
    assert tabs.confidence == 0.55
    assert len(lessons(store, world.transcript("c").user("Always use spaces, not tabs."))) == 2


def test_users_can_add_phrases(world):
    world.transcript().user("onthoud: gebruik tabs in makefiles")
    world.state.mkdir()
    (world.state / "phrases.toml").write_text('[dutch]\nremembr = ["^onthoud"]')
    assert "remembr" in world.scan(code=1).stderr
    (world.state / "phrases.toml").write_text('[dutch]\nremember = ["^onthoud"]')
    world.scan()
    assert [lesson["text"] for lesson in world.lessons()] == ["Gebruik tabs in makefiles."]


FIXES = {
    "another program": (
        lambda t: t.command("npm test", 1, "boom").command("pnpm test"),
        "use `pnpm test` instead",
    ),
    "a wrapper": (
        lambda t: t.command("pytest", 127, "pytest: command not found").command("uv run pytest | tail"),
        "use `uv run pytest` instead",
    ),
    "an option's new name": (
        lambda t: t.command("lint --format=x", 2, "unknown flag: --format").command("lint --formatter=x"),
        "use `lint --formatter=x` instead",
    ),
    "a variable that it asks for": (
        lambda t: t.command("make e2e", 1, "BASE_URL is not set").command("BASE_URL=localhost make e2e"),
        "use `BASE_URL=localhost make e2e` instead",
    ),
    "a wrapper too many": (
        lambda t: t.command("wrap bun test", 2, "unrecognized subcommand 'bun'").command("bun test"),
        "use `bun test` instead",
    ),
    "a step first": (
        lambda t: (
            t.command("git push", 1, "! [rejected]")
            .command("git status")
            .command("git pull -r")
            .command("git push")
        ),
        "run `git pull -r` first",
    ),
    "a long cure": (
        lambda t: t.command("tsc", 127, "tsc: not found").command(f"env PATH=/{'a' * 150} tsc"),
        f"use `env PATH=/{'a' * 150} tsc` instead",
    ),
    "a cure too long to show": (
        lambda t: t.command("tsc", 127, "tsc: not found").command(f"env PATH=/{'a' * 300} tsc"),
        None,
    ),
    "a step too long to show": (
        lambda t: t.command("make", 1, "error").command(f"./configure --with={'a' * 300}").command("make"),
        None,
    ),
    "an edit": (
        lambda t: t.command("make", 1, "error").edit("a.c").command("make clean").command("make"),
        None,
    ),
    "an edit by shell": (
        lambda t: t.command("make", 1, "error").command("sed -i s/a/b/ a.c").command("make"),
        None,
    ),
    "a failure that is ignored": (
        lambda t: t.command("make", 1, "cc: not found").command("make || true"),
        None,
    ),
    "a flake": (lambda t: t.command("make", 1, "error").command("make"), None),
    "fewer tests": (lambda t: t.command("pytest", 1, "1 failed").command("pytest tests/a.py"), None),
    "a pipe that hides it": (
        lambda t: t.command("npm test", 1, "boom").command("pnpm test | tail", 0, "2 failed"),
        None,
    ),
    "a search": (lambda t: t.command("grep x a", 1, "").command("rg x a"), None),
    "too late": (
        lambda t: [
            t.command("npm test", 1, "boom"),
            *(t.command("ls") for _ in range(20)),
            t.command("pnpm test"),
        ][0],
        None,
    ),
}


@pytest.mark.parametrize(("write", "advice"), FIXES.values(), ids=FIXES)
def test_fixes(world, store, write, advice):
    assert [advice in one.text for one in lessons(store, write(world.transcript()))] == (
        [True] if advice else []
    )


@pytest.mark.parametrize(
    ("failed", "error", "later"),
    [
        ("npm ci", "ERESOLVE: requires a peer", ["npm ci --force"]),
        ("git commit -m x", "hook: eslint not found", ["git commit -m x --no-verify"]),
        ("git commit -m x", "hook: eslint not found", ["HUSKY=0 git commit -m x"]),
        ("git commit -m x", "not found. Set SKIP=lint to go on", ["SKIP=lint git commit -m x"]),
        ("git commit -m x", "hook failed", ["git config core.hooksPath /dev/null", "git commit -m x"]),
        ("pytest --cov", "unrecognized arguments: --cov", ["pytest"]),
        ("pytest", "No module named 'yaml'", ["pytest --ignore tests/config"]),
        ("pytest", "No module named 'yaml'", ["pytest -k 'not config'"]),
        ("pytest", "No module named 'yaml'", ["cd unit && pytest"]),
        ("pytest", "No module named 'yaml'", ["pytest; exit 0"]),
        ("pytest", "1 failed", ["rm tests/test_slow.py", "pytest"]),
        ("pytest", "1 failed", ["git stash", "pytest"]),
        ("go test ./...", "cannot find package", ["go test ./cmd/..."]),
        ("mypy src", "mypy: command not found", ["ruff src"]),
        ("tsc", "cannot find module", ["tsc --skipLibCheck"]),
        ("make check", "1 failed", ["make generate-snapshots", "make check"]),
        ("lint --max-warnings=0", "usage: --max-warnings", ["lint --max-warnings=99"]),
        ("make test", "requires Docker, or set QUICK=1", ["QUICK=1 make test"]),
        ("npm test", "FAIL src/cart.test.ts", ["bun test"]),
        ("lint --check-all", "unknown flag: --check-all", ["lint --check-staged"]),
        ("make install", "cannot find a writable folder", ["sudo make install"]),
    ],
)
def test_no_fix_skips_weakens_or_narrows_the_check(world, store, failed, error, later):
    transcript = world.transcript().command(failed, 1, error)
    for command in later:
        transcript.command(command)
    assert lessons(store, transcript) == []


def test_a_template_is_no_repeated_instruction(world, store):
    template = "Keep replies under ten lines. Follow semantic versioning. Sign release tags."
    transcripts = [world.transcript(name).user(f"Release {name}. {template}") for name in ("ui", "api", "db")]
    assert lessons(store, *transcripts) == []


@pytest.mark.parametrize("part", ["observer.curator.stated_rules.taught", "observer.curator.proposals.take"])
def test_an_error_costs_one_message_once_and_shows_in_status(world, store, monkeypatch, part):
    working = pkgutil.resolve_name(part)

    def faulty(*arguments):
        if "poison" in str(arguments):
            raise IndexError("the poison")
        return working(*arguments)

    monkeypatch.setattr(part, faulty)
    transcript = (
        world.transcript().user("Always sign tags.").user("Never use poison.").user("Never use tabs.")
    )
    for _ in range(2):
        assert [one.text for one in lessons(store, transcript)] == ["Always sign tags.", "Never use tabs."]
    (notice,) = offline.findings(store, Settings())
    assert "1 error" in notice.detail and "IndexError" in notice.detail and "poison" not in notice.detail


def test_a_retracted_rule_is_not_queued_and_an_opposite_is_a_conflict(world, store):
    first = world.transcript("a").user("Always sign tags.").user("Sorry, scratch that. Always use tabs.")
    (old,) = lessons(store, first)
    _, new = lessons(store, world.transcript("b").user("Never use tabs."))
    assert (old.text, new.conflicts_with) == ("Always use tabs.", [old.id])
