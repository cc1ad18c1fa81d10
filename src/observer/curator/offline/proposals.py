"""What the offline curator proposes for a session and for a project, with the events that each rests on."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from observer.config.phrases import Phrases
from observer.core import words
from observer.core.model import Event, Kind
from observer.curator import failures
from observer.curator.offline import fixes, rules, statements
from observer.curator.offline.faults import Faults
from observer.curator.offline.sentences import has_document, is_long, sentences
from observer.lessons.grounding import Proposal

REPEATED_IN_SESSIONS = 3
# A message that shares this many sentences with another is a template, or one request sent again.
TEMPLATE_SENTENCES = 3
_REPLACED = re.compile(r"(?i)(?:\bnot|instead of|rather than|never|statt|nicht) `?([\w.-]+)`?\W*$")

Found = tuple[Proposal, list[Event]]


def of_session(phrases: Phrases, events: list[Event], fresh: set[int], faults: Faults) -> list[Found]:
    typed = [event for event in events if event.kind == "user"]
    retracted = {one.key for one, after in pairwise(typed) if phrases.search("retraction", after.text[:80])}
    found: list[Found] = []
    before: list[Event] = []
    for event in events:
        if event.kind == "user":
            if event.key in fresh and event.key not in retracted:
                with faults.skipping(event.session):
                    for proposal in rules.taught(phrases, event.text):
                        _name_the_command(proposal, before)
                        found.append((proposal, [*before[-1:], event]))
            before = []
        elif event.kind != "tool":
            before.append(event)
    cured = set()
    # The last failure before a pass is the one that the pass cured.
    for episode in reversed(failures.episodes(events)):
        passed = episode.passed
        if passed and passed.key not in cured and {episode.failure.key, passed.key} & fresh:
            cured.add(passed.key)
            with faults.skipping(passed.session):
                found += filter(None, [fixes.propose(episode)])
    return found


def repeated(phrases: Phrases, messages: list[Event], fresh: set[int]) -> Iterator[Found]:
    """Instructions that one project's user gives in session after session."""
    said: dict[str, dict[str, tuple[str, Event]]] = {}
    wordings: dict[int, set[str]] = {}
    for message in messages:
        parts = sentences(message.text)
        for part in () if is_long(parts) or has_document(message.text) else parts:
            wording = words.normal(phrases.without_fillers(part.text)).removesuffix(" please")
            said.setdefault(wording, {})[message.session] = (part.text, message)
            wordings.setdefault(message.key, set()).add(wording)
    for by_session in said.values():
        quotes, events = [one for one, _ in by_session.values()], [one for _, one in by_session.values()]
        if len(events) < 2 or not any(event.key in fresh for event in events):
            continue
        counts = Counter(wording for event in events for wording in wordings[event.key])
        shared = {wording for wording, count in counts.items() if count > 1}
        # Tacked on to different requests, twice is a pattern. Alone, it may be one request sent again.
        is_appended = all(wordings[event.key] - shared for event in events)
        if (
            (is_appended or len(events) >= REPEATED_IN_SESSIONS)
            and len(shared) < TEMPLATE_SENTENCES
            and _is_instruction(phrases, quotes[0])
        ):
            text = statements.as_lesson(phrases, quotes[0])
            yield Proposal(Kind.RULE, text, list(dict.fromkeys(quotes))), events


def is_opposite(phrases: Phrases, one: str, other: str) -> bool:
    """The same topic words, with one sentence negated or the two sides of a "not" swapped."""
    topics = [words.terms(text) for text in (one, other)]
    if not topics[0] or sorted(topics[0]) != sorted(topics[1]):
        return False
    negations = [phrases.count("negation", text) for text in (one, other)]
    swapped = [(match := _REPLACED.search(text)) and match[1].rstrip(".").lower() for text in (one, other)]
    return swapped[0] != swapped[1] if all(swapped) else negations[0] % 2 != negations[1] % 2


def _is_instruction(phrases: Phrases, sentence: str) -> bool:
    return (
        phrases.search("instruction", sentence) is not None
        and not phrases.search("chore", sentence)
        and len(sentence.split()) >= 3
        and len(statements.topic_words(phrases, sentence)) >= 2
        and statements.stands_alone(phrases, sentence)
    )


def _name_the_command(proposal: Proposal, before: list[Event]) -> None:
    """What the agent had just run was wrong, and is worth a guard if the lesson rejects it by name."""
    command = next((event.text for event in reversed(before) if event.kind == "command"), "")
    replaced = _REPLACED.search(proposal.text)
    rejected = replaced[1].rstrip(".") if replaced else ""
    if any(action[0] == rejected for action in failures.actions(command)):
        proposal.guard_command = rejected
    was_the_cause = command and (proposal.guard_command or before[-1].kind == "command")
    if proposal.kind is Kind.CORRECTION and was_the_cause:
        first_line = failures.bare(command).partition("\n")[0]
        proposal.wrong = f"The agent ran `{first_line[:120]}`."
