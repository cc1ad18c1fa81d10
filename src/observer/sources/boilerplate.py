"""Scripts' prompts, known by their template: it recurs across sessions that have no other message."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from observer.core.model import Event, digest
from observer.sources.reader import PRINT_MODE
from observer.store.store import Store

MIN_SESSIONS = 3
COMPARED_MESSAGES = 500
MESSAGES_AT_ONCE = 3000
TEMPLATE_CHARS = 400  # of a prompt's start, which is searched for phrases
SCRIPT = "a script's prompt"

_SENTENCE = re.compile(
    r"(?m)</?[A-Za-z][\w-]*(?:\s[^>\n]{0,200})?>|\S.*?(?:[.!?](?=\s)|[。！？]|$|(?=</[A-Za-z]))"
)
_PHRASE = re.compile(r"(?<!\S)(?=((?:\S+\s+){3}\S+))")
# What a template fills in: paths, file names, numbers and quoted names.
_VARIABLE = re.compile(r"(?<!\S)(?=\S*?(?:[/\\\d`]|\w\.\w))\S+")


class _Sentence(NamedTuple):
    key: int
    start: int
    end: int


class _Comparison:
    """Some messages, and those of their sentences that several sessions have."""

    def __init__(self, messages: Iterable[Event], split: Callable[[str], list[_Sentence]]) -> None:
        self.sentences: dict[int, list[_Sentence]] = {}
        sessions: dict[int, set[str]] = defaultdict(set)
        for message in messages:
            self.sentences[message.key] = sentences = split(message.text)
            for key in {one.key for one in sentences}:
                sessions[key].add(message.session)
        self.recurring = {key for key, found in sessions.items() if len(found) >= MIN_SESSIONS}


def remove_boilerplate(store: Store) -> None:
    """Compare the prompts stored since the last time with the latest ones, and retract a script's."""
    retractions = store.retractions
    while waiting := retractions.unsifted(MESSAGES_AT_ONCE, COMPARED_MESSAGES):
        messages, last = waiting
        scripted, templates = _scripts(retractions.only_prompts(messages), retractions.boilerplate(SCRIPT))
        with store.transaction():
            retractions.add_boilerplate(SCRIPT, templates)
        retractions.retract(dict.fromkeys(scripted, ""), SCRIPT)
        retractions.mark_sifted(last)


def _sentences(text: str) -> list[_Sentence]:
    return [_Sentence(_key(found[0].rstrip()), *found.span()) for found in _SENTENCE.finditer(text)]


def _phrases(text: str) -> list[_Sentence]:
    """Each run of four words: a template may fill in any word of a sentence."""
    return [_Sentence(_key(found[1]), *found.span(1)) for found in _PHRASE.finditer(text[:TEMPLATE_CHARS])]


def _key(sentence: str) -> int:
    """One that is all paths and numbers, such as a line of JSON, recurs only if it does so exactly."""
    template = _VARIABLE.sub("*", sentence)
    return digest(template if template.count("*") * 2 <= template.count(" ") + 1 else sentence)


def _scripts(prompts: list[Event], known: set[int]) -> tuple[set[int], set[int]]:
    """Of the only prompts of sessions without a terminal: those made from a template, and its sentences."""
    printed = _Comparison((one for one in prompts if one.tool == PRINT_MODE), _phrases)
    compared = _Comparison(prompts, _sentences)
    recurring = printed.recurring | compared.recurring | known
    scripted, templates = set(), set()
    for prompt in prompts:
        sentences = [one for one in compared.sentences[prompt.key] if one.key in recurring]
        phrases = [one for one in printed.sentences.get(prompt.key, ()) if one.key in recurring]
        worded = {one.key for one in sentences if " " in prompt.text[one.start : one.end]}
        covered = {at for one in phrases for at in range(one.start, one.end)}
        # Desktop front ends drive the SDK too, and there one sentence may be a person's standing rule.
        if len(worded) > 1 or len(covered) * 2 > min(len(prompt.text), TEMPLATE_CHARS):
            scripted.add(prompt.key)
            templates |= {one.key for one in sentences + phrases}
    return scripted, templates - known
