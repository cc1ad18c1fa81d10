"""Tells an English sentence that gives an instruction from one that describes, by its grammar."""

import re

_VERBS = """
accept add address adhere adjust aim align allow annotate answer append apply ask assert assign assume
attach avoid await batch be break bring build bump cache call capture catch centralize change check choose
cite clarify clean clear close co-locate collect colocate combine comment commit compare compose configure
confirm consider consult convert copy cover create debug declare decouple default defer define delegate
delete deploy derive describe design destructure disable disregard do document drop edit eliminate emit
enable end enforce ensure escape exclude execute explain export expose extend extract fail fall favor favour
fetch find finish fix flag focus follow format generate get give go group guard handle hide honor honour
identify ignore implement import include indent inject inspect install investigate isolate keep leave let
leverage limit lint list load log look maintain make mark match mention merge minimise minimize mirror mock
modify monitor move name omit open optimize order organize parse pass pick pin place plan prefer prefix
prepare preserve prevent print prioritise prioritize propagate propose protect provide pull push put raise
re-run read rebase rebuild record refactor refer reference regenerate register reject rely remember remove
rename replace reply report require rerun resolve respect respond restart retain return reuse review run
sanitize save say search select send separate set show sign simplify skip sort specify split squash start
state stay stick stop store strive structure submit suggest summarize surface take target tell test think
throw track treat trust try update upgrade use utilize validate verify wait work wrap write
"""
_ADVERB = r"(?:(?:please|also|then|first|just|only|instead|\w{3,}ly),? )*"
# A noun that looks like a verb is followed by its own: "Test files live in…", "Build output is…".
_NOUN = (
    r"(?:(?!(?:the|a|an|all|any|that|it|sure|what|\w+ly) )[\w-]+ ){0,2}"
    r"(?:is|are|was|has|have|lives?|uses|runs|goes|contains?|includes|happens|requires|takes|comes|[-—–=→|]) "
)
_ORDER = re.compile(
    rf"(?i){_ADVERB}(?:(?:always|never|don't|no) (?!longer)\S"
    rf"|(?:{'|'.join(_VERBS.split())}) (?!of |{_NOUN})\S)"
)
_DUTY = re.compile(
    r"(?i)\b(?:must|should|shall|mustn't|shouldn't|ought to|ha(?:ve|s) to|needs? to|may not|do not ever"
    r"|(?:is|are) (?:not )?"
    r"(?:required|mandatory|forbidden|prohibited|banned|allowed|preferred|discouraged|expected to)"
    r"|(?:we|i|you) (?:always|never|only|prefer|don't|do not|want|use|avoid|follow))\b"
    r"|(?-i:\b(?:NEVER|ALWAYS|DO NOT)\b)"
)
# An instruction may follow a label, a condition or a description: "Imports: sort them", "If it fails, ask".
_CLAUSE_BREAK = re.compile(r"[:;] | [-—–]+ |—|, (?:so|but) |(?<=\)) ")
_CONDITION = re.compile(
    r"(?i)(?:when(?:ever)?|if|before|after|while|unless|once|for|in|on|to|where|during|instead of)\b"
)
_PROHIBITION = re.compile(
    r"(?i)\b(?:never|don'?ts?|not|avoid|forbidden|prohibited|banned|anti-?patterns?|ask (?:first|before))\b"
    # To miss one would turn the items under it into their opposites, so other languages count here too.
    r"|\b(?:nie|niemals|nicht|verboten|vermeiden|jamais|interdit\w*|pas|[eé]vit[ae]r?|nunca"
    r"|proh?ibid[oa]s?|não|no hacer|vietato|нельзя|никогда|запрещ\w*)\b"
    r"|禁止|不要|严禁|避免|いけない|しないこと|금지|[❌🚫⛔]"
)
_ORDER_IN_HAN = re.compile(
    "必须|必須|禁止|严禁|不要|不得|不能|不允许|应该|应当|需要|请|务必|使用|优先|避免|一律|只能|始终|确保|保持|遵循"
    "|(?:こと|[うくすつむる]|ない)。?$|ください|必ず|べき|ないで"
)
_ENGLISH = re.compile(r"(?i)\b(?:the|and|with|for|of|to|is|are|this|when|use|not|never|always|before)\b")


def plain(markdown: str) -> str:
    """Its words, with a placeholder for each piece of code and none of the marks."""
    text = re.sub(r"(`+).+?\1", "‹code›", markdown).replace("’", "'")
    text = re.sub(r"!?\[([^\[\]]*)\]\([^()]*\)", r"\1", text)
    return re.sub(r"^[^\w‹]+", "", re.sub(r"\*+|\b_+|_+\b", "", text)).strip()


def sentences(markdown: str) -> list[str]:
    hidden = re.sub(r"(`+).+?\1|\b(?:e\.g|i\.e|etc|vs)\.", lambda match: "x" * len(match[0]), markdown)
    ends = [match.end() for match in re.finditer(r"[.!?][*_)\"]* (?=[^a-wyz])|[。！]", hidden)]
    parts = (markdown[start:end].strip() for start, end in zip([0, *ends], [*ends, None], strict=True))
    return [part for part in parts if part]


def instructs(markdown: str) -> bool:
    return any(_instructs(plain(sentence)) for sentence in sentences(markdown))


def is_order(markdown: str) -> bool:
    """Whether it opens with an imperative."""
    return bool(_ORDER.match(plain(markdown)))


def is_condition(markdown: str) -> bool:
    return bool(_CONDITION.match(plain(markdown)))


def prohibits(markdown: str) -> bool:
    return bool(_PROHIBITION.search(markdown.replace("’", "'")))


def is_english(markdown: str) -> bool:
    """Short notes may lack the small words, so text in ASCII alone needs few."""
    text = plain(markdown).replace("‹code›", "")
    letters = [one for one in text if one.isalpha()]
    foreign = sum(not one.isascii() for one in letters) / max(len(letters), 1)
    share = len(_ENGLISH.findall(text)) / max(len(text.split()), 1)
    return foreign < 0.2 and (share >= 0.04 or (not foreign and any(map(is_order, text.split("\n")))))


def may_instruct_in_another_language(words: str) -> bool:
    """Chinese and Japanese mark an instruction with a few words. Elsewhere only short labels are left out."""
    if re.search("[\u3040-\u30ff\u4e00-\u9fff]", words):
        return bool(_ORDER_IN_HAN.search(words))
    return len(re.findall(r"[^\s:]+", words.replace("‹code›", ""))) >= 4


def _instructs(sentence: str) -> bool:
    if sentence.endswith("?"):
        return False
    first, *later = _CLAUSE_BREAK.split(sentence)
    # After a command or a file comes what it does, which reads like an order: "`make`: build the site".
    if "‹code›" in first and len(first.replace("‹code›", "").split()) <= 2:
        later = [
            one for one in later if re.search(r"(?i)\b(?:always|never|don't|do not|before|after)\b", one)
        ]
    clauses = [first, *later]
    clauses += [part for one in clauses if _CONDITION.match(one) for part in one.split(", ")[1:]]
    clauses += re.findall(r"(?i)(?:,|\band) ((?:never|always|don't|do not) (?![a-z]+(?:s|ed)\b).*)", sentence)
    return bool(_DUTY.search(sentence)) or any(_ORDER.match(clause) for clause in clauses)
