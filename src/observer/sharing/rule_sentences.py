"""Distinguishes instructions from descriptions by their grammar, mainly in English."""

import re

from observer.core.text import split_sentences

_VERBS = """
abort accept act add address adhere adjust aim align allow annotate answer append apply ask assert assign
assume attach avoid await batch be break bring build bump cache call capture catch change check choose cite
clean clear clone close co-locate collect colocate combine comment commit compare compose configure confirm
consider consult convert copy cover create debug declare decouple deduplicate default defer define delegate
delete deploy derive describe design destroy destructure determine disable discuss disregard do document
double-check drop edit eliminate emit enable encode end enforce ensure escape exclude execute explain export
expose extend extract fail fall favor favour fetch find finish fix flag focus follow format gate generate get
give go group guard handle hardcode hide honor honour ignore implement import include indent inject inspect
install investigate isolate keep leave let leverage limit lint list load log look maintain make mark match
mention merge migrate minimise mirror mock monitor move name narrow omit open order override parse pass pause
pick pin place plan prefer prefix prepare preserve prevent print prioritise propagate propose protect provide
publish pull push put quote raise re-run read rebase rebuild record redact refactor refer reference regenerate
register reject rely remember remove rename replace reply report reproduce require rerun reset resolve respect
respond restart restrict retain retry return reuse revert review run save say search seek select send separate
set share show sign skip sort speak split squash start state stay stick stop store strive structure stub
submit suggest supply surface switch sync take target tell test think throw track treat trust try type-check
understand unwrap update upgrade use validate wait warn work wrap write
"""
_ADVERB = r"(?:(?:please|also|then|first|just|only|instead|\w{3,}ly),? )*"
# A noun that looks like a verb is followed by the real verb: "Test files live in…", "Build output is…".
_NOUN = (
    r"(?:(?!(?:the|a|an|all|any|that|it|sure|what|\w+ly) )[\w-]+ ){0,2}"
    r"(?:is|are|was|has|have|lives?|uses|runs|goes|contains?|includes|happens|requires|takes|comes|[-—–=→|]) "
)
_CONDITIONS = "when(?:ever)?|if|before|after|while|unless|once|for|in|on|to|where|during|instead of"
_NOT_VERBS = (
    f"{_CONDITIONS}|about|all|and|at|because|both|but|by|from|here|inside|not|now|of|only|or|over|see|since|so"
    r"|that|then|through|today|under|via|with|within|without|\w+(?:[^s]s|ed|ing|ly)"
)
# A verb that is not listed is recognized by its ending, or by the object after it: "Escalate every failure".
_OTHER_VERB = (
    rf"\w{{3,}}(?:ize|ify)|(?!(?:{_NOT_VERBS}) )[a-z-]+(?= (?:the|an?|all|any|every|each|your|them) )"
)
# "No default exports" forbids. "No linter is configured" and "No build required" describe.
_DESCRIBES_A_LACK = (
    r"longer|(?:[\w‹›+-]+ ){1,3}(?:(?:is|are|was|exists?)\b|(?!allowed)\w+ed(?: yet| for| \W|\W?$))"
)
_ORDER = re.compile(
    rf"(?i){_ADVERB}(?:(?:always|never|don't|no(?! (?:{_DESCRIBES_A_LACK}))) \S"
    rf"|(?:{'|'.join(_VERBS.split())}|{_OTHER_VERB}) (?!of |{_NOUN})\S)"
)
_DUTY = re.compile(
    r"(?i)\b(?:must|should|shall|mustn't|shouldn't|ought to|ha(?:ve|s) to|needs? to|may not|do not ever"
    r"|(?:is|are) (?:not )?(?:required|allowed|expected to)|mandatory|forbidden|prohibited|banned|preferred"
    r"|discouraged|require|belongs? in|go(?:es)? in(?:side)?"
    r"|(?:we|i|you) (?:always|never|only|prefer|don't|do not|want|use|avoid|follow))\b"
    r"|^one .{,30}\bper\b|^(?:important|critical):|(?-i:\b(?:NEVER|ALWAYS|DO NOT|ONLY)\b)"
)
# Words that distinguish a general rule from a step or a task: they say when, or what to choose.
_STANDING = re.compile(
    r"(?i)\b(?:always|never|don't|do not|must|should|only|instead|when|if|before|after|every|each"
    r"|use|prefer|avoid|keep|follow)\b"
)
# An instruction may follow a label, a condition or a description: "Imports: sort them", "If it fails, ask".
_CLAUSE_BREAK = re.compile(r"[:;] | [-—–]+ |—|, (?:so|but) |(?<=\)) ")
_CONDITION = re.compile(rf"(?i)(?:{_CONDITIONS})\b")
_ORDER_IN_HAN = re.compile(
    "必须|必須|禁止|严禁|不要|不得|不能|不允许|应该|应当|需要|请|务必|使用|优先|避免|一律|只能|始终|确保|保持|遵循"
    "|不可|勿|尽量|统一|记得|(?:こと|[うくすつむる]|ない)。?$|ください|必ず|べき|ないで"
)
_ENGLISH = re.compile(r"(?i)\b(?:the|and|with|for|of|to|is|are|this|when|use|not|never|always|before)\b")
_POINTS_BACK = re.compile(r"(?i)(?:this|that|these|those|it|they|then|otherwise|instead|also)\b")
_UNFINISHED = re.compile(
    r"(?i)(?:[,;(/&+—–-]|\b(?:the|an?|and|or|but|of|to|in|into|for|with|from|by|as|at|than|is|are|be|use))$"
)


def plain(markdown: str) -> str:
    """Return the words without Markdown's marks, and with a placeholder for each piece of code."""
    text = re.sub(r"(`+).+?\1", "‹code›", markdown).replace("’", "'")
    text = re.sub(r"!?\[([^\[\]]*)\]\([^()]*\)", r"\1", text)
    return re.sub(r"^[^\w‹]+", "", re.sub(r"\*+|\b_+|_+\b", "", text)).strip()


def statements(markdown: str) -> list[str]:
    """Split into sentences, and join to each those after it that cannot stand alone."""
    found: list[str] = []
    for sentence in split_sentences(markdown):
        found.append(f"{found.pop()} {sentence}" if found and points_back(sentence) else sentence)
    return found


def continues(line: str, previous: str, width: int, *, in_lower_case: bool) -> bool:
    """Return whether a line continues the previous one, in a paragraph that is `width` wide."""
    if _UNFINISHED.search(previous) or points_back(line):
        return True
    if previous.endswith((":", "：")) or (_is_order(line) and (in_lower_case or not line[:1].islower())):
        return False
    # Wrapping breaks a line only when the next word does not fit, and wrapped sentences end with a stop.
    is_full = len(previous) + len(line.partition(" ")[0]) >= width and not previous.endswith((".", "!", "。"))
    return line[:1].islower() or (is_full and bool(re.search(r"[.!。](?: |$)", line)))


def instructs(markdown: str) -> bool:
    return any(_instructs(plain(sentence)) for sentence in split_sentences(markdown))


def _is_order(markdown: str) -> bool:
    """Return whether it opens with an imperative."""
    return bool(_ORDER.match(plain(markdown)))


def is_standing(markdown: str) -> bool:
    return bool(_STANDING.search(plain(markdown)))


def is_condition(markdown: str) -> bool:
    return bool(_CONDITION.match(plain(markdown)))


def points_back(markdown: str) -> bool:
    """Return whether it refers to the sentence before it."""
    return bool(_POINTS_BACK.match(plain(markdown)))


def is_english(markdown: str) -> bool:
    """Guess from common words. Short notes may lack them, so ASCII text with an imperative counts too."""
    text = plain(markdown).replace("‹code›", "")
    foreign = foreign_share(text)
    share = len(_ENGLISH.findall(text)) / max(len(text.split()), 1)
    return foreign < 0.2 and (share >= 0.04 or (not foreign and any(map(_is_order, text.split("\n")))))


def foreign_share(words: str) -> float:
    """Return the share of the letters that are not ASCII."""
    letters = list(filter(str.isalpha, words.replace("‹code›", "")))
    return sum(not letter.isascii() for letter in letters) / max(len(letters), 1)


def may_instruct_in_another_language(words: str) -> bool:
    """Chinese and Japanese mark an instruction with a few words. Elsewhere only short labels are left out."""
    if re.search("[\u3040-\u30ff\u4e00-\u9fff]", words):
        return bool(_ORDER_IN_HAN.search(words))
    return len(re.findall(r"\w[\w'-]*", words.replace("‹code›", ""))) >= 4


def _instructs(sentence: str) -> bool:
    if sentence.endswith("?"):
        return False
    if re.match(r"(?i)(?:if|when|before|after) [^:]*: ‹code›", sentence):
        return True
    first, *later = _CLAUSE_BREAK.split(sentence)
    # In a list of commands or files, the captions read like orders: "`make`: build it", "Run tests: `make`".
    if "‹code›" in first and len(first.replace("‹code›", "").split()) <= 2:
        later = list(filter(is_standing, later))
    elif re.match(r"(?:\S+ ){0,3}\S+: ‹code›", sentence) and not is_standing(sentence):
        first = ""
    clauses = [first, *later]
    clauses += [part for clause in clauses if _CONDITION.match(clause) for part in clause.split(", ")[1:]]
    clauses += re.findall(
        r"(?i)(?:, |\band |\()((?:never|always|don't|do not) (?![a-z]+(?:s|ed)\b).*)", sentence
    )
    return bool(_DUTY.search(sentence)) or any(_ORDER.match(clause) for clause in clauses)
