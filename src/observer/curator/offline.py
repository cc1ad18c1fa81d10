"""The curator that calls no model: stated rules, repeated instructions, and fixes that need no judgement."""

import re
import shlex
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from functools import partial
from itertools import pairwise
from pathlib import PurePath

import msgspec
from msgspec import Struct

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core import words
from observer.core.errors import ObserverError
from observer.core.model import LIVE, NEEDS_OFFLINE, Event, Kind, Lesson, Notice, Progress, recalled_text
from observer.core.text import counted
from observer.core.times import DAY
from observer.curator import backlog, episodes, prompt, proposals, stated_rules, windows
from observer.curator.backlog import Selection
from observer.curator.episodes import actions, bare, is_same
from observer.curator.proposals import Summary
from observer.lessons.changes import transaction
from observer.lessons.grounding import Proposal, error_line
from observer.lessons.render.publish import publish
from observer.store.calls import Call
from observer.store.lessons import Filter
from observer.store.store import Store

ADVICE = (
    "The offline curator finds only rules that you state outright, so it misses most lessons. "
    "A model finds far more. `observer setup` lists the models that you can use, and says what is sent."
)
_ADVICE_KEY = "offline_advice_told_in"
_ERRORS_KEY = "offline_faults"
_ERRORS_SHOWN_SECS = 7 * DAY

_REPEATED_IN_SESSIONS = 3
# A message that shares this many sentences with another is a template, or one request sent again.
_TEMPLATE_SENTENCES = 3
_REPLACED = re.compile(r"(?i)(?:\bnot|instead of|rather than|never|statt|nicht) `?([\w.-]+)`?\W*$")

_MAX_PREPARING_STEPS = 2
_SHOWN_CHARS = 110
_ADVICE_CHARS = 240
_RENAMED_SIMILARITY = 0.8
# The command was called wrongly, or lacks something. Failing tests and type errors are fixed by edits.
_MISUSE = re.compile(
    r"(?i)not found|unrecognized|unknown (?:option|command|flag|argument|subcommand)|invalid option"
    r"|no such (?:file|option|command)|cannot find|can't find|could not find|no module named|missing script"
    r"|not recognized|is not set|requires? |unsupported|externally.managed|usage:"
)
_CHECK_FAILED = re.compile(r"\bFAIL|(?i:\d+ (?:failed|failing|errors?)\b|assert)")
_TRANSIENT = re.compile(
    r"(?i)already exists|nothing to commit|no matches found|timed? ?out|rate limit|try again"
)
_WRITES_FILES = re.compile(
    r"\bsed -i|\bperl -\w*i|\b(?:cat|echo|printf)\b[^|;&]*(?<![0-9])>(?!&| ?/dev/null)"
    r"|\btee\b|\bapply_patch\b"
)
_HOUSEKEEPING = re.compile(r"(?:git add|git commit|sleep)(?: |$)")
# Programs that do the same job with the same arguments.
_ALTERNATIVES = (
    {"npm", "pnpm", "yarn", "bun"},
    {"npx", "pnpx", "bunx"},
    {"python", "python3"},
    {"pip", "pip3"},
)
# Steps that prepare for a command. Removing, resetting and configuring are left out on purpose.
_PREPARES = re.compile(
    r"\b(?:install|ci|sync|pull|fetch|generate|codegen|build|migrate|seed|up|start|trust|tidy|download|fmt"
    r"|format|setup|bootstrap|submodule)\b|^chmod u?\+x"
)
_WEAKENS = re.compile(
    r"(?i)skip|ignor|disabl|exclu|bypass|force|insecure|unsafe|legacy|allow|baseline|snapshot|golden|dry.?run"
    r"|\bno[-_]|\b(?:sudo|echo|true|timeout|husky|ci=)|\|\||=(?:0|1|false|on|off|yes)(?!\S)"
)

Found = tuple[Proposal, list[Event]]  # a proposal, and the events that it quotes


class _Errors(Struct):
    count: int
    at: float
    session: str  # of the latest
    error: str  # its type and place; its message might quote the transcript


def run(
    store: Store, settings: Settings, selection: Selection, summary: Summary, may_go_on: Callable[[], bool]
) -> None:
    phrases, builder = Phrases(store.home), prompt.Builder(store, settings)
    searched: set[str] = set()
    for session, events, fresh in backlog.waiting(store, settings, selection):
        if not may_go_on():
            break
        project_id, skipping = session.project_id, partial(_skipping_errors, store, summary, session.key)
        searches: list[Iterator[Found]] = []  # they are lazy, so that an error in one skips only that one
        confirmed: list[int] = []
        with skipping():
            searches += _searches(phrases, events, fresh)
            confirmed += windows.confirmed_messages(events, phrases)
        if project_id not in searched:
            searched.add(project_id)
            # Once for each project, with its first session, while all of its new messages are still waiting.
            messages = store.events.recent("user", project_id, backlog.HISTORY_SESSIONS)
            searches.append(_repeated_instructions(phrases, messages))
        found: list[Found] = []
        for search in searches:
            with skipping():
                found += search
        for proposal, sources in found:
            files = builder.instructions(project_id, events)
            written = proposals.find_written(store, proposal, sources, files)
            # The outer transaction defers rendering the snapshot to the end of the run.
            with skipping(), store.transaction(), transaction(store, "curator") as ledger:
                _relate(store, phrases, project_id, proposal)
                proposals.take(ledger, project_id, proposal, sources, written, summary)
        with store.transaction():
            store.lessons.mark_confirmed(confirmed)
            store.events.advance([event for event in events if event.key in fresh], Progress.SEEN_OFFLINE)
        summary.events += len(fresh)
    if summary.events:
        queued, dropped = summary.queued, summary.dropped.total()
        store.calls.save(Call(None, time.time(), "offline", "", summary.events, 0, 0, 0.0, queued, dropped))
        publish(store)


def _searches(phrases: Phrases, events: list[Event], fresh: set[int]) -> Iterator[Iterator[Found]]:
    """Yield a search for each new message of a session, and for each failure that was fixed."""
    typed = [event for event in events if event.kind == "user"]
    retracted = {said.key for said, after in pairwise(typed) if phrases.search("retraction", after.text[:80])}
    shown = (event for event in events if event.kind != "tool")
    for *before, last in windows.chunks(shown, lambda so_far, _: so_far[-1].kind != "user"):
        if last.kind == "user" and last.key in fresh and last.key not in retracted:
            yield _stated_rules(phrases, last, before)
    fixed = set()
    # The last failure before a pass is the one that was fixed.
    for episode in reversed(episodes.episodes(events)):
        passed = episode.passed
        if passed and passed.key not in fixed and {episode.failure.key, passed.key} & fresh:
            fixed.add(passed.key)
            yield _fix(episode.failure, episode.steps, passed)


def _stated_rules(phrases: Phrases, message: Event, before: list[Event]) -> Iterator[Found]:
    """Add the command that the agent had just run, and a guard if the rule rejects that command by name."""
    command = next((event.text for event in reversed(before) if event.kind == "command"), "")
    for proposal in stated_rules.taught(phrases, message.text):
        if any(action[0] == _rejected(proposal.text) for action in actions(command)):
            proposal.guard_command = _rejected(proposal.text)
        was_the_cause = command and (proposal.guard_command or before[-1].kind == "command")
        if proposal.kind is Kind.CORRECTION and was_the_cause:
            proposal.wrong = f"The agent ran `{_first_line(bare(command))[:120]}`."
        yield proposal, [*before[-1:], message]


def _rejected(rule: str) -> str:
    """Return the word that a rule rejects, such as "npm" in "Use pnpm, not npm", if there is one."""
    return match[1].rstrip(".") if (match := _REPLACED.search(rule)) else ""


def _repeated_instructions(phrases: Phrases, messages: list[Event]) -> Iterator[Found]:
    """Yield the instructions that one project's user gives in session after session."""
    said: dict[str, dict[str, tuple[str, Event]]] = {}
    wordings: dict[int, set[str]] = {}
    for message in messages:
        parts = stated_rules.sentences(message.text)
        for part in () if stated_rules.may_be_pasted(message.text, parts) else parts:
            wording = words.normal(phrases.without_fillers(part.text)).removesuffix(" please")
            said.setdefault(wording, {})[message.session] = (part.text, message)
            wordings.setdefault(message.key, set()).add(wording)
    for by_session in said.values():
        quotes, events = zip(*by_session.values(), strict=True)
        if len(events) < 2 or not any(event.progress in NEEDS_OFFLINE for event in events):
            continue
        counts = Counter(wording for event in events for wording in wordings[event.key])
        shared = {wording for wording, count in counts.items() if count > 1}
        # Appended to different requests, twice is a pattern. Alone, it may be one request sent again.
        is_appended = all(wordings[event.key] - shared for event in events)
        if (
            (is_appended or len(events) >= _REPEATED_IN_SESSIONS)
            and len(shared) < _TEMPLATE_SENTENCES
            and _is_instruction(phrases, quotes[0])
        ):
            text = stated_rules.as_lesson(phrases, quotes[0])
            yield Proposal(Kind.RULE, text, list(dict.fromkeys(quotes))), list(events)


def _is_instruction(phrases: Phrases, sentence: str) -> bool:
    return (
        phrases.search("instruction", sentence) is not None
        and not phrases.search("chore", sentence)
        and len(sentence.split()) >= 3
        and len(stated_rules.topic_words(phrases, sentence)) >= 2
        and stated_rules.stands_alone(phrases, sentence)
    )


def _relate(store: Store, phrases: Phrases, project_id: str, proposal: Proposal) -> None:
    """Link a proposal to the known lesson that it retracts or contradicts."""
    known = store.lessons.similar(proposal.text, Filter(statuses=LIVE, projects=[project_id, None]), 5)
    if proposal.relation == "retracts":
        proposal.lesson_id = _meant(set(words.terms(proposal.text)), known)
    elif opposites := [lesson for lesson in known if is_opposite(phrases, lesson.text, proposal.text)]:
        proposal.relation, proposal.lesson_id = "conflicts", opposites[0].id


def _meant(topic: set[str], known: list[Lesson]) -> str:
    """Return the id of the lesson with most of these terms, and at least half. An active one wins a tie."""

    def shared(lesson: Lesson) -> int:
        return len(topic.intersection(words.terms(recalled_text(lesson))))

    best = max(known, key=lambda lesson: (shared(lesson), lesson.active), default=None)
    return best.id if best and 2 * shared(best) >= len(topic) > 0 else ""


def is_opposite(phrases: Phrases, first: str, second: str) -> bool:
    """Return whether two texts have the same words, with one negated or the sides of a "not" swapped."""
    topics = [words.terms(text) for text in (first, second)]
    if not topics[0] or sorted(topics[0]) != sorted(topics[1]):
        return False
    negations = [phrases.count("negation", text) for text in (first, second)]
    swapped = [_rejected(text).lower() for text in (first, second)]
    return swapped[0] != swapped[1] if all(swapped) else negations[0] % 2 != negations[1] % 2


def _fix(failure: Event, steps: list[Event], passed: Event) -> Iterator[Found]:
    """Propose a fix if the whole command passed once it was started properly, or prepared for.

    Only these shapes count, since any other change to a failing check may be a way around it.
    """
    has_edits = any(step.kind == "edit" or _WRITES_FILES.search(step.text) for step in steps)
    if has_edits or _TRANSIENT.search(failure.output):
        return
    error = error_line(failure.output)
    failing = f"If `{_shown(failure.text)}` fails" + (f' with "{_clipped(error)}"' if error else "")
    changes = [step for step in steps if step.outcome == "passed" and _changing_commands(step)]
    advice = [_shown(step.text, _ADVICE_CHARS) for step in changes or [passed]]
    if is_same(failure.text, passed.text):
        is_fix = 0 < len(changes) <= _MAX_PREPARING_STEPS and all(map(_prepares, changes))
        text = f"{failing}, run {' and '.join(f'`{command}`' for command in advice)} first."
    else:
        is_fix = not changes and _is_same_job(failure, passed) and not _shown(failure.text).endswith("…")
        text = f"{failing}, use `{advice[0]}` instead."
    if is_fix and not any(command.endswith("…") for command in advice):  # nobody could run a shortened one
        quotes = [error or _first_line(failure.text), *(_first_line(run.text) for run in (*changes, passed))]
        yield Proposal(Kind.FIX, text, quotes), [failure, *changes, passed]


def _is_same_job(failure: Event, passed: Event) -> bool:
    """Return whether only the way to start the program changed, or the spelling of a refused option."""
    try:
        tried, worked = shlex.split(bare(failure.text)), shlex.split(bare(passed.text))
    except ValueError:
        return False
    while tried and worked and tried[0] == worked[0]:
        tried, worked = tried[1:], worked[1:]
    rest: list[str] = []
    while tried and worked and tried[-1] == worked[-1]:
        rest.insert(0, tried.pop())
        worked.pop()
    if _WEAKENS.search(" ".join(worked)) or {"--version", "--help", "-h", "&&", ";"} & {*tried, *worked}:
        return False
    if len(tried) == len(worked) == 1 and any({*tried, *worked} <= group for group in _ALTERNATIVES):
        return not _CHECK_FAILED.search(failure.output)
    if not _MISUSE.search(failure.output):
        return False
    if len(tried) == len(worked) == 1 and tried[0].startswith("--"):
        (old, _, value), (new, _, new_value) = tried[0].partition("="), worked[0].partition("=")
        is_renamed = old != new and SequenceMatcher(None, old, new).ratio() > _RENAMED_SIMILARITY
        return is_renamed and value == new_value and old in failure.output
    programs = [words[0] for words in actions(failure.text)]
    if tried and worked:  # the same program, by another path
        name = PurePath(tried[0]).name
        return len(tried) == 1 and name in programs and PurePath(worked[-1]).name.removesuffix(".js") == name
    # A launcher such as `uv run` came or went, or a variable that the error names was set.
    variables = (word.partition("=")[0] for word in worked if re.match(r"\w+=", word))
    return (
        bool(rest)
        and PurePath((tried or rest)[0]).name in programs
        and len(tried) <= 1
        and all(name.endswith("PATH") or name in failure.output for name in variables)
    )


def _changing_commands(step: Event) -> list[list[str]]:
    return [words for words in actions(step.text) if not _HOUSEKEEPING.match(" ".join(words))]


def _prepares(step: Event) -> bool:
    commands = (" ".join(word for word in words[:4] if "/" not in word) for words in _changing_commands(step))
    return all(map(_PREPARES.search, commands)) and not _WEAKENS.search(bare(step.text))


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _shown(command: str, limit: int = _SHOWN_CHARS) -> str:
    first, more, _ = re.sub(r"^cd /\S+ && ", "", bare(command)).partition("\n")
    return _clipped(first.partition(' "$(cat <<')[0] + (" …" if more else ""), limit)


def _clipped(text: str, limit: int = _SHOWN_CHARS) -> str:
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0] + " …"


@contextmanager
def _skipping_errors(store: Store, summary: Summary, session: str) -> Iterator[None]:
    """Record an error and go on. Use it outside a transaction, so that a failed one is rolled back."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or (isinstance(error, ObserverError) and error.__cause__):
            raise  # a full disk or a busy database is not caused by the message, which must keep waiting
        from observer.core.log import logger  # too slow an import for `status`

        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {PurePath(frame.filename).name}:{frame.lineno}"
        logger.warning("offline curator skipped a part of a session", session=session, cause=cause)
        earlier = _recent_errors(store)
        store.meta.set(_ERRORS_KEY, _Errors(earlier.count + 1 if earlier else 1, time.time(), session, cause))
        summary.dropped["an error, which `observer status` names"] += 1


def findings(store: Store, settings: Settings) -> Iterator[Notice]:
    if errors := _recent_errors(store):
        yield Notice(
            f"The offline curator skipped some input after {counted(errors.count, 'error')}, most recently "
            f"{errors.error}, in session {errors.session}. Please report it. "
            "Add missed lessons with `observer add`."
        )


def _recent_errors(store: Store) -> _Errors | None:
    errors = msgspec.convert(store.meta.get(_ERRORS_KEY), _Errors | None)
    return errors if errors and time.time() - errors.at < _ERRORS_SHOWN_SECS else None


def pending_advice(store: Store, settings: Settings, place: str) -> str:
    """Return the advice to use a model, unless one is chosen or it was already shown in this place."""
    return "" if settings.curator.uses_model or place in store.meta.get(_ADVICE_KEY, []) else ADVICE


def advice_once(store: Store, settings: Settings, place: str) -> str:
    """Return the pending advice, and record that a person has seen it in this place."""
    if advice := pending_advice(store, settings, place):
        store.meta.set(_ADVICE_KEY, [*store.meta.get(_ADVICE_KEY, []), place])
    return advice
