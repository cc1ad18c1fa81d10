import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from observer.config.phrases import Phrases
from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.curator.stated_rules import asks_to_remember, taught

PHRASES = Phrases()
SPECIFICATION = "The importer reads each row and writes one order for each customer. " * 12


def texts(message, phrases=PHRASES):
    return [proposal.text for proposal in taught(phrases, message)]


@pytest.mark.parametrize(
    "message",
    [
        "Don't do that",
        "Never do that again.",
        "Always run it first.",
        "never touch that file",
        "Use pagination.",
        "and remember to use caching",
        "That's wrong.",
        "That's wrong, look at the stack trace",
        "That's wrong. I can see the column in staging.",
        "düz deyil",
        "You pushed straight to main. Never do that.",
        "Can we use our date helpers?",
        "why do we always rebuild images",
        "can you make sure to always close connections",
        "Always use the same approach as above.",
        "maybe we should always retry uploads",
        "The helper is exported, never called by anyone.",
        "This makes parse() always return null.",
        "Always fails on Windows.",
        "don't use the cached token",
        "Never deploy on Fridays, and also...",
        "Always do the following:",
        "12 +Always close connections.",
        "I did not say deploy anything.",
        "do you remember the migration order",
        "remember when we broke staging",
        "Remember: ()",
        f'That\'s wrong. "{"Handlers receive raw request bodies and " * 4}headers" says the manual',
        "fix the one in setup, we always want typed ids",
        "Remember: don't do that",
        "don't forget the tests",
        "remember that bug in the parser",
        "every time you commit something breaks",
        "we should never have merged it",
        "stop running the tests",
        "we never release the mutex",
        "when the queue is full, we always drop new jobs",
        "Going forward with the rewrite.",
        "In the future, we need Windows builds.",
        "Each time you resize, the grid flickers.",
        "Whenever you are free, take a look.",
        "the tooltip says: never reuse passwords",
        "For this task, never retry uploads.",
        "use 30, not 60",
        "use a slider instead of text fields",
        "Use git blame to see which lines were not reviewed",
        "Use trim instead of strip in parseHeader.",
        "Never import the",
        "Remember me tokens expire too early",
        "remember: did the backup run?",
        "remember:\n\n[pasted text]\n\nand fix the build",
        "here is theirs:\n\n# Contributing\n\nAlways sign commits.\nNever vendor modules.",
        f"{SPECIFICATION}Never write partial orders. {SPECIFICATION}",
    ],
)
def test_a_question_a_fragment_or_a_sentence_that_needs_its_context_is_no_lesson(message):
    assert texts(message) == []


@pytest.mark.parametrize(
    "text",
    [
        "Always indent with tabs in this package.",
        "Never write tests that sleep.",
        "When you add a migration, always run it locally.",
        "Always seed the database before e2e tests.",
        "Never call `this.render()` directly.",
        "Don't push without asking.",
        "Prefer composition over inheritance.",
        "Use `uv run pytest`, never bare pytest.",
        "Use pnpm instead of npm.",
        "We only ever use pnpm here.",
        "Use slog instead of fmt for logging.",
        "No emoji in commit messages from now on.",
        "We never merge on weekends.",
        "Fixtures should always live in the support folder.",
        "The gateway must never cache tokens.",
        "I need you to always sign tags.",
        "For dates always use the clock module.",
        "Always tell me what you changed.",
        "Each time you add a flag, document it.",
        "Use arrow functions, not function declarations.",
        "Use zod, not yup, for validation.",
        "Use the clock instead of raw timestamps.",
        "Use 2 spaces, not tabs.",
        "Install packages with uv, not pip.",
        "If a deploy fails, never retry it blindly.",
    ],
)
def test_a_sentence_that_stands_alone_keeps_its_words(text):
    assert texts(text) == texts(f"The build is red. {text} Thanks") == [text]


@pytest.mark.parametrize(
    ("message", "lesson"),
    [
        ("**Never** sign with RSA keys please", "Never sign with RSA keys."),
        ("fyi we always tag releases :)", "We always tag releases."),
        ("Moving forward, sign the release tags.", "Sign the release tags."),
        ("From this point on: no wildcard imports", "No wildcard imports."),
        ("new rule: migrations need a rollback", "Migrations need a rollback."),
        ("Great work, but never inline secrets.", "Never inline secrets."),
        ("fix the typo and from now on spellcheck headings", "From now on spellcheck headings."),
        ("that broke prod again, never deploy without a canary", "Never deploy without a canary."),
    ],
)
def test_a_rule_loses_what_is_said_around_it_and_is_quoted_as_typed(message, lesson):
    (proposal,) = taught(PHRASES, message)
    assert (proposal.text, proposal.quotes) == (lesson, [message])


@pytest.mark.parametrize(
    ("message", "lessons"),
    [
        ("**Remember:** prices are in cents", ["Prices are in cents."]),
        ("remember: what matters is the p99", ["What matters is the p99."]),
        ("remember: now we ship weekly", ["Now we ship weekly."]),
        ("remember: write `&&`, never `and`", ["Write `&&`, never `and`."]),
        ("Remember for later: prices are in cents", ["Prices are in cents."]),
        ("remember this - prices are in cents", ["Prices are in cents."]),
        ("remember:\n1. Sign tags. They are audited.", ["Sign tags. They are audited."]),
        ("remember: use pnpm", ["Use pnpm."]),
        ("remember: no emoji", ["No emoji."]),
        ("remember: always ask first", ["Always ask first."]),
        ("remember the proxy strips cookies", ["The proxy strips cookies."]),
        ("REMEMBER: this service stays on port 81 for now", ["This service stays on port 81 for now."]),
        ("remember this: prices are in cents", ["Prices are in cents."]),
        ("Remember - prices are in cents", ["Prices are in cents."]),
        ("Please remember that we deploy from main", ["We deploy from main."]),
        ("remember we deploy from main", ["We deploy from main."]),
        ("Can you remember that deploys need the VPN?", ["Deploys need the VPN."]),
        ("remember to run the linter before you commit", ["Run the linter before you commit."]),
        ("remember to use pnpm, not npm", ["Use pnpm, not npm."]),
        ("don't forget: never edit vendored code", ["Never edit vendored code."]),
        ("Prices are in cents. Remember that.", ["Prices are in cents."]),
        ("prices are in cents, remember that for next time", ["Prices are in cents."]),
        ("Prices are in cents. Can you add this to CLAUDE.md?", ["Prices are in cents."]),
        ("remember:\nprices are in cents", ["Prices are in cents."]),
        ("Remember:\n- sign tags\n- squash merges", ["Sign tags.", "Squash merges."]),
        (f"{SPECIFICATION}\n\nremember: prices are in cents", ["Prices are in cents."]),
        (f"{SPECIFICATION}\n\nremember: prices are in cents. Thanks!", ["Prices are in cents."]),
        (f"remember: {'very ' * 80}long names are fine", [f"Very {'very ' * 79}long names are fine."]),
    ],
)
def test_a_request_to_remember_is_heard_and_becomes_a_lesson(message, lessons):
    assert asks_to_remember(PHRASES, message)
    assert texts(message) == lessons


@pytest.mark.parametrize(
    "message",
    [
        "Remember that bug?",
        "I remember now",
        "remember to rebase",
        'it prints "remember: me"',
        "Always sign tags.",
    ],
)
def test_other_talk_of_remembering_is_no_request(message):
    assert not asks_to_remember(PHRASES, message)


@pytest.mark.parametrize("item", [":", "...", "that", "(?)"])
def test_a_list_item_that_says_nothing_is_no_lesson(item):
    assert texts(f"remember:\n- {item}") == []
    assert texts(f"remember:\n- {item}\n- use tabs") == ["Use tabs."]
    assert texts(f"Always run these:\n- {item}\n- `make lint`") == ["Always run these: `make lint`"]


@pytest.mark.parametrize(
    "item", ["is the cache warm?", "why is CI slow", "the billing page", "redis", "lint the", "sign tags and"]
)
def test_a_list_item_that_is_a_question_or_a_fragment_is_no_lesson(item):
    assert texts(f"remember:\n- {item}\n- use tabs") == ["Use tabs."]


PIECES = (
    "remember|Always|never|That's wrong|Note|no|use|tabs|that|please|"
    '**|:|.|,|?|!|(|)|`|"|-|\n|\n- |…|记住|\u2028|\x1c'
)


@given(st.lists(st.sampled_from([*PIECES.split("|"), " ", " "]), max_size=12).map("".join))
@example("记住Note:``")
def test_any_message_gives_lessons_with_words_or_none(message):
    asks_to_remember(PHRASES, message)
    assert all(any(map(str.isalnum, text)) for text in texts(message))


def test_a_users_phrases_work_in_each_group_of_the_first_release(tmp_path):
    home = Home(tmp_path)
    home.phrases.write_text(
        """
        [dutch]
        rule = ["^gebruik altijd"]
        correction = ["^nee gebruik"]
        fact = ["volgens de handleiding"]
        remember = ["^onthoud"]
        exception = ["^behalve"]
        filler = ["nou"]
        one_off = ["vandaag"]
        pointer = ["dat"]
        retraction = []
        objection = []
        confirmation = []
        instruction = []
        chore = []
        [mine]
        rule = ["^make this a habit"]
        """
    )
    message = (
        "Nou, gebruik altijd tabs. Behalve in YAML. Gebruik altijd spaties vandaag. Nee, gebruik pnpm. "
        "Volgens de handleiding mag alles. Prijzen zijn centen. Onthoud dat. Make this a habit: sign tags"
    )
    assert texts(message, Phrases(home)) == [
        "Gebruik altijd tabs. Behalve in YAML.",
        "Nee, gebruik pnpm.",
        "Volgens de handleiding mag alles.",
        "Prijzen zijn centen.",
        "Sign tags.",
    ]


def test_a_phrase_with_brackets_the_wrong_way_round_is_named(tmp_path):
    home = Home(tmp_path)
    home.phrases.write_text('[mine]\nrule = ["a) or (b"]')
    with pytest.raises(ObserverError, match="do not pair"):
        Phrases(home)
