"""Unknown wrappers and scripts' prompts, known by their sign: they recur word for word across sessions.

People repeat themselves too, and that is what we are here to notice. So a short sentence is never taken for a
wrapper, and neither is one that only sometimes comes with it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from observer.core.model import Event, digest
from observer.sources import wrappers
from observer.sources.formats import READERS
from observer.sources.reader import PRINT_MODE, Reader
from observer.store.store import Store

MIN_SESSIONS = 3
PASSAGE_CHARS = 200
# A wrapper wraps something. A whole message that recurs may be a favourite prompt, unless it is this long.
WHOLE_MESSAGE_CHARS = 500
COMPARED_MESSAGES = 500
MESSAGES_AT_ONCE = 3000
TEMPLATE_CHARS = 400  # of a prompt's start, which is searched for phrases
WRAPPER, SCRIPT, REWIND = "a front end's wrapper", "a script's prompt", "a message that you rewound"

# A tag counts as a sentence of its own, so that what is typed right beside one does not hide it.
_SENTENCE = re.compile(
    r"(?m)(</?[A-Za-z][\w-]*(?:\s[^>\n]{0,200})?>)|\S.*?(?:[.!?](?=\s)|[。！？]|$|(?=</[A-Za-z]))"
)
_PHRASE = re.compile(r"(?<!\S)(?=((?:\S+\s+){3}\S+))")
# What a template fills in: paths, file names, numbers and quoted names.
_VARIABLE = re.compile(r"(?<!\S)(?=\S*?(?:[/\\\d`]|\w\.\w))\S+")
_TAGGED = re.compile(r"(?ms)^[ \t]*<([A-Za-z][\w-]*)(?:\s[^>\n]*)?>.*?</\1>")


class _Sentence(NamedTuple):
    key: int
    start: int
    end: int
    is_tag: bool = False


class _Comparison:
    """Some messages, and for each of their sentences the messages and sessions that have it."""

    def __init__(self, messages: Iterable[Event], split: Callable[[str], list[_Sentence]]) -> None:
        self.sentences: dict[int, list[_Sentence]] = {}
        self.messages: Counter[int] = Counter()
        sessions: dict[int, set[str]] = defaultdict(set)
        for message in messages:
            self.sentences[message.key] = sentences = split(message.text)
            for key in {one.key for one in sentences}:
                self.messages[key] += 1
                sessions[key].add(message.session)
        self.recurring = {key for key, found in sessions.items() if len(found) >= MIN_SESSIONS}


def may_recur(message: Event) -> bool:
    return bool(message.tool) or len(message.text) >= PASSAGE_CHARS or "</" in message.text


def sift(store: Store) -> None:
    """Compare the messages stored since the last time with the latest ones, and retract what nobody typed."""
    while waiting := store.retractions.unsifted(PASSAGE_CHARS, MESSAGES_AT_ONCE, COMPARED_MESSAGES):
        _sift(store, *waiting)


def _sift(store: Store, messages: list[Event], last: int) -> None:
    prompts = store.retractions.only_prompts([one for one in messages if one.tool])
    scripted, templates = _scripts(prompts, store.retractions.boilerplate(SCRIPT))
    rest = [one for one in messages if one.key not in scripted]
    trimmed, passages = _wrapped(rest, store.retractions.boilerplate(WRAPPER))
    with store.transaction():
        store.retractions.add_boilerplate(SCRIPT, templates)
        store.retractions.add_boilerplate(WRAPPER, passages)
    store.retractions.retract(dict.fromkeys(scripted, ""), SCRIPT)
    store.retractions.retract(trimmed, WRAPPER)
    store.retractions.mark_sifted(last)


def unwrap_stored(store: Store) -> None:
    """Take wrappers out of the messages that a version stored which did not know them."""
    readers = {one.key: READERS.get(one.agent, Reader) for one in store.sessions.of_project(None)}
    trimmed = {}
    for message in store.events.of_kind("user", None):
        text = readers[message.session].unwrap(wrappers.split_pastes(message.text)[0])
        if text != message.text:
            trimmed[message.key] = text
    store.retractions.retract(trimmed, WRAPPER)
    store.meta.set("unsifted_after", 0)
    sift(store)


def _sentences(text: str) -> list[_Sentence]:
    return [
        _Sentence(_key(found[0].rstrip()), *found.span(), bool(found[1]))
        for found in _SENTENCE.finditer(text)
    ]


def _phrases(text: str) -> list[_Sentence]:
    """Each run of four words: a template may fill in any word of a sentence."""
    return [_Sentence(_key(found[1]), *found.span(1)) for found in _PHRASE.finditer(text[:TEMPLATE_CHARS])]


def _key(sentence: str) -> int:
    """One that is all paths and numbers, such as a line of JSON, recurs only if it does so exactly."""
    template = _VARIABLE.sub("*", sentence)
    return digest(template if template.count("*") * 2 <= template.count(" ") + 1 else sentence)


def _chars(sentences: Iterable[_Sentence]) -> int:
    return sum({one.key: one.end - one.start for one in sentences}.values())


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


def _wrapped(messages: list[Event], known: set[int]) -> tuple[dict[int, str], set[int]]:
    """What is left of each message that has a wrapper, and the sentences of the new wrappers."""
    compared = _Comparison(messages, _sentences)
    found = {key for message in messages for key in _passages(message, compared)} - known
    boilerplate, trimmed = known | found, {}
    for message in messages:
        sentences = [one for one in compared.sentences[message.key] if one.key in boilerplate]
        if sentences and (text := _without(message.text, sentences)) != message.text:
            trimmed[message.key] = text
    return trimmed, found


def _passages(message: Event, compared: _Comparison) -> Iterable[int]:
    """The sentences of a message that always come together, in several sessions, and are long together."""
    sentences = compared.sentences[message.key]
    recurring = [one for one in sentences if one.key in compared.recurring]
    for block in _TAGGED.finditer(message.text) if recurring else ():
        inside = [one for one in recurring if block.start() <= one.start < block.end()]
        if inside and _may_hold_typed(block):  # then only what comes as often as its tag is the wrapper's
            inside = [one for one in inside if compared.messages[one.key] >= compared.messages[inside[0].key]]
        # People write <rules> or <div>; programs write <workspace_context>.
        if not block[1].isalnum() or _chars(inside) >= PASSAGE_CHARS:
            yield from (one.key for one in inside)
            recurring = [one for one in recurring if one not in inside]
    together = defaultdict(list)
    for one in recurring:
        together[compared.messages[one.key]].append(one)
    for count, passage in together.items():
        if _chars(passage) >= (PASSAGE_CHARS if len(passage) < len(sentences) else WHOLE_MESSAGE_CHARS):
            start, end = passage[0].start, passage[-1].end
            # Lines that it shares with another version of itself are more frequent.
            yield from (
                one.key
                for one in recurring
                if start <= one.start < end and compared.messages[one.key] >= count
            )


def _may_hold_typed(block: re.Match[str]) -> bool:
    """If all of a message stands in tags, what was typed is in the last of them."""
    return block.end() == len(block.string) and not _TAGGED.sub("", block.string).strip()


def _without(text: str, sentences: list[_Sentence]) -> str:
    """A block in tags goes whole, with what was filled in. Elsewhere one sentence alone is a coincidence."""
    spans = []
    for block in _TAGGED.finditer(text):
        inside = [one for one in sentences if block.start() <= one.start < block.end()]
        sentences = [one for one in sentences if one not in inside]
        if all(one.is_tag for one in inside) or _may_hold_typed(block):
            spans += [(one.start, one.end) for one in inside]
        elif _chars(inside) >= min(PASSAGE_CHARS, len(block[0]) / 2):
            spans.append(block.span())
    if _chars(sentences) >= PASSAGE_CHARS * 0.75:
        spans += [(one.start, one.end) for one in sentences]
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + text[end:].lstrip()
    return text.strip()
