"""The curator that needs no model. It finds what people say outright, and prefers silence to junk."""

import re
from collections.abc import Iterator
from itertools import pairwise

from observer.config.phrases import Phrases
from observer.core import words
from observer.core.model import Event, Kind
from observer.core.wording import one_line
from observer.curator import failures
from observer.curator.offline import fixes
from observer.lessons.grounding import Proposal

MAX_SENTENCE_CHARS = 320
# A longer message is a specification or a paste, where "always" describes the task at hand.
MAX_TEACHING_CHARS = 900
REPEATED_IN_SESSIONS = 3
UNCLEAR = "What exactly should the agent do, or stop doing, next time?"
_FENCED = re.compile(r"(?s)```.*?(?:```|\Z)")
_PASTED = re.compile(r"(?m)^(?:>|\$ |\s{4}|\t|\||#+ |\d\d:\d\d|\w*(?:[Ee]rror|[Ww]arning|fatal|hint):)[^\n]*")
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.\.)(?<=[.!?])\s+|(?<=[。！？])|\n+")
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|`[^`]*`')
_REPLACED = re.compile(r"(?i)(?:\bnot|instead of|rather than|never|statt|nicht) `?([\w.-]+)`?\W*$")
_NEGATION = re.compile(
    r"(?i)\b(?:never|not|don.?t|stop|avoid|instead of|rather than|nie|niemals|nicht|statt)\b"
)

Found = tuple[Proposal, list[Event]]


def sentences(message: str) -> list[str]:
    # In a paragraph with several lines of a log, the lines that read like prose are the log's too.
    paragraphs = _FENCED.sub("", message).split("\n\n")
    own = "\n".join(_PASTED.sub("", one) for one in paragraphs if len(_PASTED.findall(one)) < 3)
    parts = (part.strip().lstrip("-*• ") for part in _SENTENCE_END.split(own))
    return [one_line(part) for part in parts if 0 < len(part) <= MAX_SENTENCE_CHARS]


def asks_to_remember(phrases: Phrases, message: str) -> bool:
    """Whether a typed message says outright to remember something."""
    return any(phrases.search("remember", one) and not one.endswith("?") for one in sentences(message))


class Offline:
    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases

    def propose(self, events: list[Event], fresh: set[int]) -> Iterator[Found]:
        """From one session's events, each proposal with the events that it rests on."""
        typed = [event for event in events if event.kind == "user"]
        retracted = {
            one.key for one, after in pairwise(typed) if self._phrases.search("retraction", after.text[:80])
        }
        before: list[Event] = []
        for event in events:
            if event.kind == "user":
                if event.key in fresh and event.key not in retracted:
                    yield from ((proposal, [*before[-1:], event]) for proposal in self._taught(event, before))
                before = []
            elif event.kind != "tool":
                before.append(event)
        cured = set()
        # The last failure before a pass is the one that the pass cured.
        for episode in reversed(failures.episodes(events)):
            if (
                episode.passed
                and episode.passed.key not in cured
                and {episode.failure.key, episode.passed.key} & fresh
            ):
                cured.add(episode.passed.key)
                if found := fixes.propose(episode):
                    yield found

    def repeated(self, messages: list[Event], fresh: set[int]) -> Iterator[Found]:
        """Instructions that one project's user gives in session after session."""
        said: dict[str, dict[str, tuple[str, Event]]] = {}
        for message in (one for one in messages if len(one.text) <= MAX_TEACHING_CHARS):
            for sentence in sentences(message.text):
                wording = words.normal(self._phrases.without_fillers(sentence)).removesuffix(" please")
                said.setdefault(wording, {})[message.session] = (sentence, message)
        for wording, by_session in said.items():
            events = [event for _, event in by_session.values()]
            # Tacked on to different requests, twice is a pattern. Alone, it may be one request sent again.
            is_appended = len({words.normal(event.text) for event in events}) > 1 and all(
                len(sentences(e.text)) > 1 for e in events
            )
            if len(events) < (2 if is_appended else REPEATED_IN_SESSIONS) or not any(
                e.key in fresh for e in events
            ):
                continue
            sentence = next(iter(by_session.values()))[0]
            is_instruction = self._phrases.search("instruction", sentence) and not sentence.endswith("?")
            has_substance = len(words.terms(wording)) >= 2 and len(wording.split()) >= 3
            is_routine = any(self._phrases.search(group, sentence) for group in ("chore", "one_off"))
            if is_instruction and has_substance and not is_routine:
                quotes = list(dict.fromkeys(quote for quote, _ in by_session.values()))
                yield Proposal(Kind.RULE, self._worded(sentence), quotes), events

    def _taught(self, message: Event, before: list[Event]) -> Iterator[Proposal]:
        parts = sentences(message.text)
        used: set[str] = set()
        for index, sentence in enumerate(parts):
            kind = self._kind(sentence, is_long=len(message.text) > MAX_TEACHING_CHARS)
            if kind and sentence not in used:
                earlier = [one for one in parts[:index][-1:] if one not in used]
                if proposal := self._completed(kind, sentence, earlier, parts[index + 1 :], message.text):
                    used.update(proposal.quotes)
                    _name_the_command(proposal, before)
                    yield proposal

    def _completed(
        self, kind: Kind, sentence: str, earlier: list[str], later: list[str], message: str
    ) -> Proposal | None:
        """The lesson in a sentence, with the neighbours that belong to it."""
        bullets = [one for one in later if re.search(rf"(?m)^\s*[-*•] +{re.escape(one)}", message)]
        if sentence.endswith(":") and bullets:
            text = f"{self._worded(sentence)} {'; '.join(bullets)}"
            return Proposal(kind, text, [sentence, *bullets])
        if not self._only_points(sentence):
            exceptions = [one for one in later[:1] if self._phrases.search("exception", one)]
            return Proposal(kind, " ".join([self._worded(sentence), *exceptions]), [sentence, *exceptions])
        # "That's wrong." The substance is in the next sentence or, after "remember that", the last.
        neighbour = next(iter(later or earlier), None)
        if neighbour is None or self._only_points(neighbour):
            return Proposal(kind, sentence, [sentence], missing=UNCLEAR)
        if self._phrases.search("one_off", neighbour):
            return None
        return Proposal(kind, self._worded(neighbour), [sentence, neighbour])

    def _kind(self, sentence: str, *, is_long: bool) -> Kind | None:
        search = self._phrases.search
        own_words = _QUOTED.sub("_", sentence)
        if search("one_off", own_words):
            return None
        # "Can you add this to CLAUDE.md?" asks for a rule. "Remember that bug?" asks a question.
        if (cue := search("remember", own_words)) and (cue.start() or not sentence.endswith("?")):
            return Kind.RULE
        if search("correction", own_words) and not is_long:
            return Kind.CORRECTION
        if sentence.endswith("?"):
            return None
        # In a long message only a sentence that opens as a rule counts.
        if (rule := search("rule", own_words)) and not (is_long and rule.start()):
            return Kind.RULE
        return Kind.FACT if search("fact", own_words) and not is_long else None

    def _only_points(self, sentence: str) -> bool:
        rest = sentence
        for group in ("remember", "correction", "rule", "fact"):
            if (
                (cue := self._phrases.search(group, rest))
                and len(cue[0].split()) <= 6
                and self._is_bare_cue(cue[0], group)
            ):
                rest = f"{rest[: cue.start()]} {rest[cue.end() :]}"
        return not any(
            not self._phrases.search("pointer", term) and words.terms(term)
            for term in re.findall(r"\w+", rest)
        )

    def _is_bare_cue(self, cue: str, group: str) -> bool:
        """Whether a matched phrase is only a signal. One with a gap in it has the substance inside."""
        return group == "remember" or self._phrases.is_literal(
            group, self._phrases.without_fillers(cue.strip())
        )

    def _worded(self, sentence: str) -> str:
        text = self._phrases.without_fillers(sentence)
        for group in ("remember", "correction", "rule"):
            cue = self._phrases.search(group, text)
            rest = text[cue.end() :] if cue and cue.start() == 0 else ""
            is_preamble = group == "remember" or (
                rest[:1] in (",", ":") and self._is_bare_cue(cue[0] if cue else "", group)
            )
            if is_preamble and len(rest.split()) > 1:
                text = self._phrases.without_fillers(
                    re.sub(r"^[\s,:，：、]*(?:(?:that|to|ki),? )?", "", rest)
                )
        text = text or sentence
        if text.startswith("(") and text.endswith(")"):
            text = text[1:-1]
        # A name keeps its spelling: "pnpm is ..." must not become "Pnpm".
        first, *rest_of_it = text.split()
        is_name = not first.rstrip(",").replace("'", "").isalpha() or rest_of_it[:1] in (
            ["is"],
            ["has"],
            ["needs"],
        )
        text = text if is_name else text[0].upper() + text[1:]
        text = text.rstrip("!")
        return text + "." if text[-1:].isalnum() and text[-1] < "\u2e80" else text


def _name_the_command(proposal: Proposal, before: list[Event]) -> None:
    """What the agent had just run was wrong, and is worth a guard if the lesson rejects it by name."""
    command = next((event.text for event in reversed(before) if event.kind == "command"), "")
    replaced = _REPLACED.search(proposal.text)
    rejected = replaced[1].rstrip(".") if replaced else ""
    if any(action[0] == rejected for action in failures.actions(command)):
        proposal.guard_command = rejected
    if (
        proposal.kind is Kind.CORRECTION
        and command
        and (proposal.guard_command or before[-1].kind == "command")
    ):
        first_line = failures.bare(command).partition("\n")[0]
        proposal.wrong = f"The agent ran `{first_line[:120]}`."


def is_opposite(one: str, other: str) -> bool:
    """The same topic words, with one sentence negated or the two sides of a "not" swapped."""
    topics = [words.terms(text) for text in (one, other)]
    if not topics[0] or sorted(topics[0]) != sorted(topics[1]):
        return False
    negations = [len(_NEGATION.findall(text)) for text in (one, other)]
    swapped = [(match := _REPLACED.search(text)) and match[1].rstrip(".").lower() for text in (one, other)]
    return swapped[0] != swapped[1] if all(swapped) else negations[0] % 2 != negations[1] % 2
