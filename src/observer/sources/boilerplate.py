"""Detects scripts' prompts by their template, which recurs across sessions that have no other message."""

import re
from collections import Counter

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
# Each run of four words: a template may fill in any word of a sentence.
_PHRASE = re.compile(r"(?<!\S)(?=((?:\S+\s+){3}\S+))")
# What a template fills in: paths, file names, numbers and quoted names.
_VARIABLE = re.compile(r"(?<!\S)(?=\S*?(?:[/\\\d`]|\w\.\w))\S+")

_Parts = list[tuple[int, int, int]]  # a prompt's sentences or phrases: key, start and end


def remove_boilerplate(store: Store) -> None:
    """Compare the prompts stored since the last time with the latest ones, and retract a script's."""
    retractions = store.retractions
    while unchecked := retractions.unchecked_prompts(MESSAGES_AT_ONCE, COMPARED_MESSAGES):
        prompts, last_id = unchecked
        scripted, templates = _scripts(prompts, retractions.templates())
        retractions.add_templates(templates, SCRIPT)
        retractions.retract(dict.fromkeys(scripted, ""), SCRIPT)
        retractions.mark_checked(last_id)


def _scripts(prompts: list[Event], known: set[int]) -> tuple[set[int], set[int]]:
    """Return the keys of the prompts that were made from a template, and those of its new parts."""
    all_sentences = [_sentences(prompt.text) for prompt in prompts]
    all_phrases = [_phrases(prompt.text) if prompt.tool == PRINT_MODE else [] for prompt in prompts]
    recurring = _recurring(all_sentences) | _recurring(all_phrases) | known
    scripted, templates = set(), set()
    for prompt, sentences, phrases in zip(prompts, all_sentences, all_phrases, strict=True):
        worded = {key for key, start, end in sentences if key in recurring and " " in prompt.text[start:end]}
        covered = {at for key, start, end in phrases if key in recurring for at in range(start, end)}
        # Desktop front ends drive the SDK too, and there one sentence may be a person's standing rule.
        if len(worded) > 1 or len(covered) * 2 > min(len(prompt.text), TEMPLATE_CHARS):
            scripted.add(prompt.key)
            templates |= {key for key, _, _ in sentences + phrases} & recurring
    return scripted, templates - known


def _recurring(prompts: list[_Parts]) -> set[int]:
    counts = Counter(key for parts in prompts for key in {key for key, _, _ in parts})
    return {key for key, count in counts.items() if count >= MIN_SESSIONS}


def _sentences(text: str) -> _Parts:
    return [(_key(found[0].rstrip()), *found.span()) for found in _SENTENCE.finditer(text)]


def _phrases(text: str) -> _Parts:
    return [(_key(found[1]), *found.span(1)) for found in _PHRASE.finditer(text[:TEMPLATE_CHARS])]


def _key(sentence: str) -> int:
    """A sentence that is all paths and numbers, such as a line of JSON, must recur exactly."""
    template = _VARIABLE.sub("*", sentence)
    return digest(template if template.count("*") * 2 <= template.count(" ") + 1 else sentence)
