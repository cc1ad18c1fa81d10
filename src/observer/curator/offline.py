"""The curator that needs no model. It finds what people say outright, and prefers silence to junk."""

import re
from collections.abc import Iterator

from observer.curator import failures, offline_fixes
from observer.lessons.grounding import Proposal
from observer.lessons.phrases import Phrases
from observer.model import Event, Kind
from observer.recall import words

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

Found = tuple[Proposal, list[Event]]


def sentences(message: str) -> list[str]:
    # In a paragraph with several lines of a log, the lines that read like prose are the log's too.
    paragraphs = _FENCED.sub("", message).split("\n\n")
    own = "\n".join(_PASTED.sub("", one) for one in paragraphs if len(_PASTED.findall(one)) < 3)
    parts = (part.strip().lstrip("-*• ") for part in _SENTENCE_END.split(own))
    return [" ".join(part.split()) for part in parts if 0 < len(part) <= MAX_SENTENCE_CHARS]


class Offline:
    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases

    def propose(self, events: list[Event], fresh: set[int]) -> Iterator[Found]:
        """From one session's events, each proposal with the events that it rests on."""
        before: list[Event] = []
        for event in events:
            if event.kind == "user":
                if event.key in fresh:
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
                if found := offline_fixes.propose(episode):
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
            is_rider = len({words.normal(event.text) for event in events}) > 1 and all(
                len(sentences(e.text)) > 1 for e in events
            )
            if len(events) < (2 if is_rider else REPEATED_IN_SESSIONS) or not any(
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
        used = -1
        for index, sentence in enumerate(parts):
            kind = (
                self._kind(sentence, is_long=len(message.text) > MAX_TEACHING_CHARS) if index > used else None
            )
            if kind is None:
                continue
            quotes, text = [sentence], self._worded(sentence)
            if self._only_points(sentence):
                # "That's wrong." The substance is in the next sentence or, after "remember that", the last.
                neighbours = parts[index + 1 : index + 2] or (
                    parts[index - 1 : index] if index - 1 > used else []
                )
                if neighbours and not self._only_points(neighbours[0]):
                    if self._phrases.search("one_off", neighbours[0]):
                        continue
                    quotes, text, index = [sentence, neighbours[0]], self._worded(neighbours[0]), index + 1
            used = index
            proposal = Proposal(kind, text, quotes)
            if len(quotes) == 1 and self._only_points(sentence):
                proposal.text, proposal.missing = sentence, UNCLEAR
            commands = [event.text for event in before if event.kind == "command"]
            replaced = _REPLACED.search(text)
            for action in failures.actions(commands[-1]) if commands else ():
                if replaced and action[0] == replaced[1]:
                    proposal.guard_command = action[0]
            if (
                kind is Kind.CORRECTION
                and commands
                and (proposal.guard_command or before[-1].kind == "command")
            ):
                proposal.wrong = f"The agent ran `{failures.bare(commands[-1]).splitlines()[0][:120]}`."
            yield proposal

    def _kind(self, sentence: str, *, is_long: bool) -> Kind | None:
        search = self._phrases.search
        own_words = _QUOTED.sub("_", sentence)
        if search("one_off", own_words):
            return None
        if search("remember", own_words):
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
