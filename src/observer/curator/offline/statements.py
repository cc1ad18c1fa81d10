"""Whether a sentence can be understood by an agent that never saw the conversation, and its wording."""

import re

from observer.config.phrases import Phrases
from observer.core import words
from observer.curator.offline.sentences import own_words

MAX_STATEMENT_CHARS = 240
MAX_GENERAL_WORDS = 16
_BREAKS_OFF = re.compile(r"(?:[,;:(-]|\.\.\.|…)$")
_QUESTION_MARK = re.compile(r"[?？]\W*$")
_BOLD = re.compile(r"\*\*(\w[^*]*(?<! ))\*\*")
_SMILEY = re.compile(r" [:;]-?[)(DP]$")
_ONE_SPOT = re.compile(r"\bin (?:[a-z]+[A-Z]|\S+\.\w)")  # a function or a file


def plain(phrases: Phrases, sentence: str) -> str:
    """Without bold marks, and without a closing smiley or "please"."""
    text = _SMILEY.sub("", _BOLD.sub(r"\1", sentence))
    courtesy = phrases.search("courtesy", text)
    return text[: courtesy.start()].rstrip(" ,") if courtesy and courtesy.start() else text


def is_question(phrases: Phrases, sentence: str) -> bool:
    opening = phrases.without_fillers(own_words(sentence))
    return bool(_QUESTION_MARK.search(sentence)) or phrases.opens_with("question", opening)


def topic_words(phrases: Phrases, text: str) -> list[str]:
    """The terms that say what a text is about. Words such as "this" and "wrong" only point at something."""
    return words.terms(
        " ".join(word for word in re.findall(r"\w+", text) if not phrases.search("pointer", word))
    )


def is_cut_off(phrases: Phrases, sentence: str) -> bool:
    return bool(_BREAKS_OFF.search(sentence) or phrases.search("unfinished", own_words(sentence)))


def is_statement(phrases: Phrases, text: str) -> bool:
    """All that is asked of what follows "remember:": it is no question, fragment or name of a thing."""
    length = len(words.split(text, False))
    names_a_thing = (
        length <= 3 and phrases.opens_with("particular", text) and not phrases.search("verb", text)
    )
    return length > 1 and not (names_a_thing or is_cut_off(phrases, text) or _QUESTION_MARK.search(text))


def stands_alone(phrases: Phrases, sentence: str) -> bool:
    """Whether it is a whole statement that is meant to last, and points at nothing outside itself."""
    if len(sentence) > MAX_STATEMENT_CHARS or is_cut_off(phrases, sentence) or is_question(phrases, sentence):
        return False
    said = own_words(sentence)
    if said.count("(") != said.count(")") or "`" in said or phrases.search("one_off", said):
        return False
    said = phrases.without("harmless", said)
    if phrases.search("context", said):
        return False
    # "When you add a migration, run it" has named the thing. In "never squash it", only a verb comes first.
    pronoun = phrases.search("pronoun", said)
    return not pronoun or bool(words.terms(" ".join(said[: pronoun.start()].split()[:-1])))


def is_general(phrases: Phrases, sentence: str) -> bool:
    """Whether it is short and about a kind of thing ("mocks in tests"), not a particular one ("the mock")."""
    said = phrases.without("harmless", own_words(sentence))
    return (
        len(sentence.split()) <= MAX_GENERAL_WORDS
        and len(topic_words(phrases, sentence)) >= 2
        and not (phrases.search("particular", said) or _ONE_SPOT.search(said))
        and stands_alone(phrases, sentence)
    )


def without_fillers(phrases: Phrases, sentence: str) -> str:
    """The "no" of "no, use tabs" goes. That of "no tabs" stays."""
    rest = phrases.without_fillers(sentence)
    last = re.search(r"\w+ $", sentence.removesuffix(rest))
    if last and phrases.search("negation", last[0]):
        opens_a_clause = any(phrases.opens_with(group, rest) for group in ("rule", "fact", "instruction"))
        return rest if opens_a_clause else last[0] + rest
    return rest


def as_lesson(phrases: Phrases, sentence: str) -> str:
    """Without fillers, with a capital and a full stop."""
    text = without_fillers(phrases, sentence).strip() or sentence
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1].strip()
    # A name keeps its spelling: "pnpm is ..." must not become "Pnpm".
    first, _, rest = text.partition(" ")
    is_name = not re.sub("[,'’]", "", first).isalpha() or rest.startswith(("is ", "has ", "needs "))
    text = (text if is_name or not first.islower() else text[0].upper() + text[1:]).rstrip("!")
    return text + "." if text[-1:] == "`" or (text[-1:].isalnum() and text[-1] < "\u2e80") else text
