"""Text as words. The hook, the search index and duplicate checks all split it here, so they agree."""

# Words that say nothing about a topic. Negations are among them: words only shortlist, they never decide.
_COMMON = """
a about above actually add added after again all already also always am an and any anything are aren as ask
at avoid back be because been before being better both but by call called can cannot change changed changes
check code could create d did didn do does doesn doing don done each else ensure etc even ever every
everything file files find first fix for from get give go going good got had has have he help her here him
his how i if in instead into is isn it its just keep know let lets like ll look looks m made make making
many may maybe me might more most much must my need needs never new next no not now of off ok okay on once
one only or other our out over own please prefer project put rather re really repo right run running s same
say see seem seems set she should show since so some something start still such sure t take tell than thanks
that the their them then there these they thing things think this those though through to too try two under
up update us use used user uses using ve very via want was way we well were what when where whether which
while who why will with without won work working works would write yeah yes yet you your aber als am auch
auf aus bei bitte das dem den der des die du ein eine einen es für ich im immer ist kein keine mit nach
nicht nie nur oder sind statt und vom von vor wir zu zum zur bir bu et həmişə ilə üçün və con de del el en
la las los para por que un una y
"""
COMMON = frozenset(_COMMON.split())
_SEPARATORS = dict.fromkeys([code for code in range(128) if not chr(code).isalnum()], " ")
_SUFFIXES = tuple("ations ation ments ment ings ing ies ied ers er es ed ly s e y".split())  # noqa: SIM905


def normal(text: str) -> str:
    """Normalise a lesson's text for comparison: case, spacing and quotation marks do not count."""
    marks = dict.fromkeys(map(ord, "`\"'‘’“”„«»"))
    stripped = (word.rstrip(".,;:!。，！") or word for word in text.translate(marks).split())
    # Options keep their case: `git branch -d` and `-D` are different advice.
    return " ".join(word if word.startswith("-") else word.casefold() for word in stripped)


def stems(text: str) -> list[str]:
    return [_stem(word) for word in split(text)]


def terms(text: str) -> list[str]:
    """Return the stems of the words that carry a topic."""
    return [
        _stem(word) for word in split(text) if word not in COMMON and (len(word) > 1 or not word.isascii())
    ]


def _stem(word: str) -> str:
    if len(word) > 3 and word.endswith(_SUFFIXES) and not word.endswith("ss"):
        for suffix in _SUFFIXES:
            if word.endswith(suffix) and len(word) - len(suffix) >= 3:
                word = word[: -len(suffix)]
                break
    return word[:-1] if len(word) > 3 and word[-1] == word[-2] and word[-1].isalpha() else word


def _is_unspaced(char: str) -> bool:
    """Return whether it is Chinese, Japanese, Korean or Thai."""
    return "\u3040" <= char <= "\u9fff" or "\uac00" <= char <= "\ud7af" or "\u0e00" <= char <= "\u0e7f"


def split(text: str, single_characters: bool = False) -> list[str]:
    text = text.replace("İ", "i").lower().translate(_SEPARATORS)
    if text.isascii():
        return text.split()
    # Chinese and Japanese have no spaces, so each pair of neighbouring characters is a word.
    spaced = "".join(c if c.isalnum() and not _is_unspaced(c) else " " for c in text).split()
    for run in "".join(c if _is_unspaced(c) else " " for c in text).split():
        spaced += [run[index : index + 2] for index in range(max(1, len(run) - 1))]
        if single_characters and len(run) > 1:
            spaced.append(run[-1])
    return spaced
