"""The lessons that a message states outright. A sentence that might be about the task at hand is left out."""

import re
from collections.abc import Iterator
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from observer.config.phrases import Phrases
from observer.core import words
from observer.core.model import Kind
from observer.core.text import one_line, split_sentences
from observer.lessons.grounding import Proposal
from observer.sources.typed_text import PASTE_MARK

# More prose than this is a specification or a paste, where "always" describes the task at hand.
_MAX_TEACHING_CHARS = 700
_FENCED = re.compile(r"(?s)```.*?(?:```|\Z)")
_PASTED = re.compile(
    r"(?m)^(?:>|\$ |[ ]{4}|\t|\||#+ |\d\d:\d\d|\w*(?:[Ee]rror|[Ww]arning|fatal|hint):"
    r"| *(?:\d+ *[+|→-]|\+|//|/\*|@@))[^\n]*"
)
_DOCUMENT = re.compile(r"(?m)^(?:#+ \S|</[\w-]+>)")  # a heading, or a closing tag on a line of its own
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)]) +")
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|`[^`]*`')
_MAX_STATEMENT_CHARS = 240
_MAX_GENERAL_WORDS = 16
_BREAKS_OFF = re.compile(r"(?:[,;:(-]|\.\.\.|…)$")
_QUESTION_MARK = re.compile(r"[?？]\W*$")
_BOLD = re.compile(r"\*\*(\w[^*]*(?<! ))\*\*")
_SMILEY = re.compile(r" [:;]-?[)(DP]$")
_IN_ONE_PLACE = re.compile(r"\bin (?:[a-z]+[A-Z]|\S+\.\w)")  # a function or a file
_CLOSING_SENTENCES = 3
_LEAD = re.compile(r"(?i)\W*\w.*(?:[,;:—–]| -| and| but) ?")  # whole clauses, before one that states a rule
_CLAUSE_END = re.compile(r"(?:[,;]| [-—–]+) (?:and |but )?")
# What joins "remember" or "from now on" to the lesson.
_LINK = re.compile(
    r"(?i)[\s,，、]*(?:also\b,? ?)?"
    r"(?:(?P<colon>(?:this|that)? ?(?:[:：]|[—–-]+ ))|(?P<to>to )|(?P<that>that )|(?:ki|dass|que),? )?\s*"
)


class Sentence(NamedTuple):
    text: str
    item: int  # the number of the line, if that is an item of a list; else 0


class Withdrawal(NamedTuple):
    topic: str  # the words that say which lesson
    rest: str  # of the sentence


def taught(phrases: Phrases, message: str) -> Iterator[Proposal]:
    typed = sentences(message)
    parts = [part._replace(text=_plain(phrases, part.text)) for part in typed]
    as_typed = {part.text: original.text for part, original in zip(parts, typed, strict=True)}
    used: set[str] = set()
    for index in _may_teach(phrases, message, typed):
        if withdrawn := _withdrawal(phrases, parts[index].text):
            yield Proposal(Kind.RULE, withdrawn.topic, [typed[index].text], relation="retracts")
            # What follows in the sentence may be the rule that takes its place.
            parts[index] = parts[index]._replace(text=withdrawn.rest)
            as_typed[withdrawn.rest] = typed[index].text
        if parts[index].text not in used:
            for proposal in _lessons_at(phrases, parts, index):
                has_words = any(map(str.isalnum, proposal.text))  # rewording drops fillers
                if has_words and not used.issuperset(proposal.quotes[-1:]):
                    used.update(proposal.quotes)
                    proposal.quotes = [as_typed[quote] for quote in proposal.quotes]
                    yield proposal


def asks_to_remember(phrases: Phrases, message: str) -> bool:
    """Return whether a typed message says outright to remember something, or to forget a lesson."""
    requests = (_request_to_remember(phrases, sentence) for sentence in _teaching(phrases, message))
    return any(request is not None for request in requests) or takes_back(phrases, message)


def takes_back(phrases: Phrases, message: str) -> bool:
    return any(_withdrawal(phrases, sentence) for sentence in _teaching(phrases, message))


def _teaching(phrases: Phrases, message: str) -> list[str]:
    parts = sentences(message)
    return [_plain(phrases, parts[index].text) for index in _may_teach(phrases, message, parts)]


def says_everywhere(phrases: Phrases, message: str, quote: str) -> bool:
    """Return whether a sentence that the quote is from says that it applies to all projects."""
    quote = one_line(quote)
    for part in sentences(message):
        said = _own_words(part.text)
        if (quote in part.text or part.text in quote) and (cue := phrases.search("everywhere", said)):
            word_before = "".join(said[: cue.start()].split()[-1:])
            if not phrases.search("negation", word_before):
                return True
    return False


def _withdrawal(phrases: Phrases, sentence: str) -> Withdrawal | None:
    """Return what a sentence such as "Forget the rule about tabs" takes back, unless just for this once."""
    cue, said = phrases.search("withdrawal", sentence), _own_words(sentence)
    if not cue or not phrases.search("withdrawal", said):
        return None
    is_question = _is_question(phrases, sentence) and not phrases.search("request", sentence)
    if is_question or phrases.search("one_off", phrases.without("withdrawal", said)):
        return None
    end = _CLAUSE_END.search(sentence, cue.end() + 1)
    clause, rest = (sentence[: end.start()], sentence[end.end() :]) if end else (sentence, "")
    named = phrases.without_fillers(clause).split()
    return Withdrawal(" ".join(word for word in named if not phrases.search("withdrawal_word", word)), rest)


def sentences(message: str) -> list[Sentence]:
    """Split a message into the sentences that its author wrote, without pasted code and logs."""
    # In a paragraph with several lines of a log, the lines that read like prose are the log's too.
    paragraphs = _FENCED.sub("", message).replace(PASTE_MARK, "…").split("\n\n")
    own = "\n".join(_PASTED.sub("", text) for text in paragraphs if len(_PASTED.findall(text)) < 3)
    found = []
    for number, line in enumerate(own.splitlines(), 1):
        bullet = _BULLET.match(line)
        parts = split_sentences(line[bullet.end() :] if bullet else line)
        found += [Sentence(one_line(part), number if bullet else 0) for part in parts]
    return found


def may_be_pasted(message: str, parts: list[Sentence]) -> bool:
    return _has_document(message) or sum(len(part.text) for part in parts) > _MAX_TEACHING_CHARS


def _has_document(message: str) -> bool:
    return bool(_DOCUMENT.search(_FENCED.sub("", message)))


def _may_teach(phrases: Phrases, message: str, parts: list[Sentence]) -> list[int]:
    """Return the indexes of the sentences that may teach: in a pasted text, only those typed around it."""
    if not may_be_pasted(message, parts):
        return list(range(len(parts)))
    is_document = _has_document(message)
    return [
        index
        for index, (text, item) in enumerate(parts)
        if (index == 0 and message.lstrip().startswith(text.partition(" ")[0]))
        or (index == len(parts) - 1 and not (is_document or item) and phrases.opens_with("rule", text))
        or (index >= len(parts) - _CLOSING_SENTENCES and not item and phrases.opens_with("remember", text))
    ]


def _lessons_at(phrases: Phrases, parts: list[Sentence], index: int) -> list[Proposal]:
    sentence, later = parts[index].text, parts[index + 1 :]
    remembered = _request_to_remember(phrases, sentence)
    meant = _rule_clause(phrases, sentence) if remembered is None else sentence
    kind = Kind.RULE if remembered is not None else _kind(phrases, meant)
    if kind is None:
        return []
    said = _without_preamble(phrases, meant) if remembered is None else remembered
    if sentence.endswith(":") and later and later[0].item:
        return _from_list(phrases, kind, sentence, said, later)
    if not _says_something(phrases, said, least_words=2 if remembered else 4):
        return _from_neighbour(phrases, parts, index, kind, is_remembered=remembered is not None)
    # What follows "That's wrong," is as often the next request.
    follows_complaint = kind is Kind.CORRECTION and said != _without_fillers(phrases, meant)
    is_lesson = _is_general if follows_complaint and not _kind(phrases, said) else stands_alone
    if not (_is_statement(phrases, said) if remembered else is_lesson(phrases, said)):
        return []
    more = [part.text for part in later[:1] if phrases.search("exception", part.text)]
    return [Proposal(kind, " ".join([as_lesson(phrases, said), *more]), [sentence, *more])]


def _rule_clause(phrases: Phrases, sentence: str) -> str:
    """Return the rule alone, where it follows a remark or a task: "Looks good, but always sign tags"."""
    cue = phrases.search("rule", sentence)
    if not cue or not _LEAD.fullmatch(lead := sentence[: cue.start()]):
        return sentence
    clause = sentence[cue.start() :].lstrip()
    if (
        any(phrases.search(group, sentence) for group in ("dependent", "one_off"))
        or not phrases.search("rule", _own_words(sentence))
        or not topic_words(phrases, clause)
        or not stands_alone(phrases, clause)
    ):
        return sentence
    is_remark = any(phrases.opens_with(group, lead) for group in ("confirmation", "chore"))
    return clause if is_remark or not stands_alone(phrases, sentence) else sentence


def _says_something(phrases: Phrases, text: str, least_words: int) -> bool:
    """Return whether it has a topic, or is a whole instruction in everyday words: "Always ask me first"."""
    rest = _without_cues(phrases, text)
    return bool(topic_words(phrases, rest)) or (
        len(text.split()) >= least_words and bool(rest.strip(" .!")) and stands_alone(phrases, text)
    )


def _from_list(
    phrases: Phrases, kind: Kind, sentence: str, said: str, later: list[Sentence]
) -> list[Proposal]:
    """Return a lesson for each item after "Remember:", and one for them all after "Always run these:"."""
    lines = groupby(takewhile(lambda part: part.item, later), lambda part: part.item)
    items = [[part.text for part in line if not _is_question(phrases, part.text)] for _, line in lines]
    items = [item for item in items if topic_words(phrases, " ".join(item))]
    if len(said.split()) > 1 or topic_words(phrases, _without_cues(phrases, said)):
        text = f"{as_lesson(phrases, said)} {'; '.join(map(' '.join, items))}"
        return [Proposal(kind, text, [sentence, *chain(*items)])] if items else []
    return [
        Proposal(kind, as_lesson(phrases, " ".join(item)), [sentence, *item])
        for item in items
        if _is_statement(phrases, " ".join(item))
    ]


def _from_neighbour(
    phrases: Phrases, parts: list[Sentence], index: int, kind: Kind, *, is_remembered: bool
) -> list[Proposal]:
    """Return the lesson beside a bare cue: after "That's wrong." or "Remember:", before "Always do that."."""
    sentence, earlier, later = parts[index].text, parts[:index][-1:], parts[index + 1 : index + 2]
    introduces = sentence.endswith(":")
    neighbours = later if kind is Kind.CORRECTION or introduces else earlier or later
    if not neighbours or not topic_words(phrases, neighbour := neighbours[0].text):
        return []
    if is_remembered:
        is_lesson = (_is_statement if introduces else stands_alone)(phrases, neighbour)
    else:  # "Never do that" would turn its neighbour into the opposite
        reverses = kind is not Kind.CORRECTION and phrases.search("negation", sentence)
        is_lesson = not reverses and _is_general(phrases, neighbour)
    return [Proposal(kind, as_lesson(phrases, neighbour), [sentence, neighbour])] if is_lesson else []


def _request_to_remember(phrases: Phrases, sentence: str) -> str | None:
    """Return what it asks to remember: empty if it only refers to that, None if it is no such request."""
    cue = phrases.search("remember", sentence)
    if not cue or not phrases.search("remember", _own_words(sentence)):
        return None
    link = _LINK.match(sentence, cue.end())
    assert link
    before, after = sentence[: cue.start()].strip(" ,;:—–-"), sentence[link.end() :]
    if link["colon"]:
        return after
    # "Can you remember that we use pnpm?" asks for it. "Remember that bug?" asks a question.
    if phrases.search("one_off", _own_words(sentence)) or (
        _is_question(phrases, sentence) and not phrases.search("request", sentence)
    ):
        return None
    said = after.rstrip("?") if topic_words(phrases, after) else before
    if not topic_words(phrases, said):
        return ""
    # "Remember to use pagination" is a reminder within a task, unless it says when or how.
    is_reminder = link["to"] and not (
        len(topic_words(phrases, said)) >= 3 or phrases.search("condition", said) or _kind(phrases, said)
    )
    names_a_thing = (link["that"] or phrases.opens_with("particular", said)) and not (
        phrases.search("verb", said) or _kind(phrases, said)
    )
    return said if stands_alone(phrases, said) and not (is_reminder or names_a_thing) else None


def _kind(phrases: Phrases, sentence: str) -> Kind | None:
    said = _own_words(sentence)
    for group, kind in (("correction", Kind.CORRECTION), ("rule", Kind.RULE), ("fact", Kind.FACT)):
        if phrases.search(group, said):
            return None if phrases.search("one_off", said) or _is_question(phrases, sentence) else kind
    return Kind.RULE if phrases.search("preference", said) and _is_general(phrases, sentence) else None


def _without_preamble(phrases: Phrases, sentence: str) -> str:
    """Drop an opening such as "From now on," but never one that negates what follows."""
    text = _without_fillers(phrases, sentence)
    for group in ("correction", "rule"):
        cue = phrases.search(group, text)
        if cue and not cue.start() and " " in cue[0] and phrases.is_literal(group, cue[0]):
            rest = text[len(cue[0].rstrip(",:")) :]
            negates = group == "rule" and phrases.search("negation", cue[0])
            if rest[:1] in (",", ":") and len(rest.split()) > 1 and not negates:
                return rest[1:].strip()
    return text


def _without_cues(phrases: Phrases, text: str) -> str:
    """Remove the phrases that only signal a lesson. One with a gap in it has the substance inside."""
    for group in ("correction", "rule", "fact"):
        cue = phrases.search(group, text)
        if cue and phrases.is_literal(group, phrases.without_fillers(cue[0].strip())):
            text = f"{text[: cue.start()]} {text[cue.end() :]}"
    return text


def _own_words(sentence: str) -> str:
    """Replace each quotation and code span with a neutral word, since their words are only mentioned."""
    return _QUOTED.sub("quotation", sentence)


def _plain(phrases: Phrases, sentence: str) -> str:
    """Remove bold marks, and a closing smiley or "please"."""
    text = _SMILEY.sub("", _BOLD.sub(r"\1", sentence))
    courtesy = phrases.search("courtesy", text)
    return text[: courtesy.start()].rstrip(" ,") if courtesy and courtesy.start() else text


def _is_question(phrases: Phrases, sentence: str) -> bool:
    opening = phrases.without_fillers(_own_words(sentence))
    return bool(_QUESTION_MARK.search(sentence)) or phrases.opens_with("question", opening)


def topic_words(phrases: Phrases, text: str) -> list[str]:
    """Return the terms that say what a text is about, without words such as "this" and "wrong"."""
    return words.terms(
        " ".join(word for word in re.findall(r"\w+", text) if not phrases.search("pointer", word))
    )


def _is_cut_off(phrases: Phrases, sentence: str) -> bool:
    return bool(_BREAKS_OFF.search(sentence) or phrases.search("unfinished", _own_words(sentence)))


def _is_statement(phrases: Phrases, text: str) -> bool:
    """Return whether it is no question, fragment or name of a thing. After "remember:", that is enough."""
    length = len(words.split(text, False))
    names_a_thing = (
        length <= 3 and phrases.opens_with("particular", text) and not phrases.search("verb", text)
    )
    return length > 1 and not (names_a_thing or _is_cut_off(phrases, text) or _QUESTION_MARK.search(text))


def stands_alone(phrases: Phrases, sentence: str) -> bool:
    """Return whether it is a whole statement that is meant to last, and refers to nothing outside itself."""
    if (
        len(sentence) > _MAX_STATEMENT_CHARS
        or _is_cut_off(phrases, sentence)
        or _is_question(phrases, sentence)
    ):
        return False
    said = _own_words(sentence)
    if said.count("(") != said.count(")") or "`" in said or phrases.search("one_off", said):
        return False
    said = phrases.without("harmless", said)
    if phrases.search("context", said):
        return False
    # "When you add a migration, run it" has named the thing. In "never squash it", only a verb comes first.
    pronoun = phrases.search("pronoun", said)
    return not pronoun or bool(words.terms(" ".join(said[: pronoun.start()].split()[:-1])))


def _is_general(phrases: Phrases, sentence: str) -> bool:
    """Return whether it is short and about a kind of thing ("mocks in tests"), not one ("the mock")."""
    said = phrases.without("harmless", _own_words(sentence))
    return (
        len(sentence.split()) <= _MAX_GENERAL_WORDS
        and len(topic_words(phrases, sentence)) >= 2
        and not (phrases.search("particular", said) or _IN_ONE_PLACE.search(said))
        and stands_alone(phrases, sentence)
    )


def _without_fillers(phrases: Phrases, sentence: str) -> str:
    """Remove opening fillers, such as the "no" of "no, use tabs" but not that of "no tabs"."""
    rest = phrases.without_fillers(sentence)
    last = re.search(r"\w+ $", sentence.removesuffix(rest))
    if last and phrases.search("negation", last[0]):
        opens_a_clause = any(phrases.opens_with(group, rest) for group in ("rule", "fact", "instruction"))
        return rest if opens_a_clause else last[0] + rest
    return rest


def as_lesson(phrases: Phrases, sentence: str) -> str:
    """Return the sentence without fillers, and with a capital and a full stop."""
    text = _without_fillers(phrases, sentence).strip() or sentence
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1].strip()
    # A name keeps its spelling: "pnpm is ..." must not become "Pnpm".
    first, _, rest = text.partition(" ")
    is_name = not re.sub("[,'’]", "", first).isalpha() or rest.startswith(("is ", "has ", "needs "))
    text = (text if is_name or not first.islower() else text[0].upper() + text[1:]).rstrip("!")
    return text + "." if text[-1:] == "`" or (text[-1:].isalnum() and text[-1] < "\u2e80") else text
