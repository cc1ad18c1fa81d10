"""The ways in which people teach, correct and confirm, from phrases.toml and the user's additions to it."""

import re
from functools import cached_property
from importlib.resources import files as package_files
from itertools import accumulate

import msgspec
import tomli

from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError

_CLAUSE_START = r"(?:^|(?<=[,;:(—–]) ?|(?<= - ))"

_GAP = f" ({'|'.join('_ ' * count for count in range(7))}) "  # up to six words


def _pattern(phrase: str) -> str:
    """Turn a phrase into a regular expression. The head of phrases.toml explains the marks."""
    text = phrase.strip("^$ ")
    pattern = re.sub(r"\b_\b", r"\\S+", re.escape(text))
    for mark, meaning in (
        (r"\ \*\ ", r",?(?: \S+){0,6}? "),
        (r"\*", r"\w*"),
        (r"\(", "(?:"),
        (r"\|", "|"),
        (r"\)", ")"),
        (r"\ ", r",? "),
        ("'", "['’]?"),
    ):
        pattern = pattern.replace(mark, meaning)
    is_spaced = text[:1] < "\u2e80" and text[-1:] < "\u2e80"
    start, end = (r"(?<![\w/.-])", r"(?![\w/-])") if is_spaced else ("", "")
    return f"{start}(?:{pattern}){end}" + (r"\W*$" if phrase.endswith("$") else "")


def _spelled_out(phrase: str) -> list[str]:
    """Return the phrase once for each choice among its alternatives."""
    if not (group := re.search(r"\(([^()]*)\)", phrase)):
        return phrase.split("|")
    choices = (phrase[: group.start()] + choice + phrase[group.end() :] for choice in group[1].split("|"))
    return [spelling for choice in choices for spelling in _spelled_out(choice)]


def _is_paired(phrase: str) -> bool:
    depths = list(accumulate(((char == "(") - (char == ")") for char in phrase), initial=0))
    return min(depths) == depths[-1] == 0


def _languages(text: str) -> list[dict[str, list[str]]]:
    return list(msgspec.convert(tomli.loads(text), dict[str, dict[str, list[str]]]).values())


class Phrases:
    def __init__(self, home: Home | None = None) -> None:
        self._languages = _languages(package_files(__package__).joinpath("phrases.toml").read_text("utf-8"))
        self._compiled: dict[str, re.Pattern[str]] = {}
        if home and home.phrases.exists():
            groups = list(self._languages[0])  # English has them all
            try:
                for language in _languages(files.read_text(home.phrases)):
                    self._add(language, groups)
            except ValueError as error:
                raise ObserverError(
                    f"Cannot use {home.phrases}: {error}. "
                    f"Each [language] holds lists named {', '.join(groups)}."
                ) from None

    def _add(self, language: dict[str, list[str]], groups: list[str]) -> None:
        for group, phrases in language.items():
            if group not in groups:
                raise ValueError(f"there is no list named {group!r}")
            if unpaired := next((phrase for phrase in phrases if not _is_paired(phrase)), None):
                raise ValueError(f"the brackets in {unpaired!r} do not pair")
        self._languages.append(language)

    def search(self, group: str, text: str) -> re.Match[str] | None:
        return self._expression(group).search(text)

    def count(self, group: str, text: str) -> int:
        return len(self._expression(group).findall(text))

    def without(self, group: str, text: str) -> str:
        """Replace each of the group's phrases with a neutral word."""
        return self._expression(group).sub(" topic", text).lstrip()

    def is_literal(self, group: str, text: str) -> bool:
        """Return whether the text is one of the group's phrases that have no gap for other words."""
        gapless = (phrase for phrase in self._phrases(group) if not re.search(r" \* |\b_\b", phrase))
        return any(re.fullmatch(_pattern(phrase), text, re.IGNORECASE) for phrase in gapless)

    def as_words(self, group: str) -> list[tuple[list[str], bool]]:
        """For the hook, which has no `re`: the words of each spelling, and if they must open a clause."""
        return [
            (words, phrase.startswith("^"))
            for phrase in self._phrases(group)
            for spelling in _spelled_out(phrase.strip("^$ ").lower().replace(" * ", _GAP))
            if (words := spelling.replace(",", " ").split())
        ]

    def without_fillers(self, sentence: str) -> str:
        return re.sub(f"(?i)^{self._fillers}", "", sentence)

    def opens_with(self, group: str, message: str) -> bool:
        return bool((match := self.search(group, message[:200])) and match.start() == 0)

    def confirms(self, message: str) -> bool:
        return self.opens_with("confirmation", message) and not self.search("objection", message[:200])

    def objects(self, message: str) -> bool:
        return self.opens_with("objection", message) or bool(self.search("correction", message[:400]))

    def _expression(self, group: str) -> re.Pattern[str]:
        if group not in self._compiled:
            phrases = self._phrases(group)
            anchored = "|".join(_pattern(phrase) for phrase in phrases if phrase.startswith("^"))
            free = [_pattern(phrase) for phrase in phrases if not phrase.startswith("^")]
            opening = [f"{_CLAUSE_START}{self._fillers}(?:{anchored})"] if anchored else []
            self._compiled[group] = re.compile("|".join(opening + free) or "(?!)", re.IGNORECASE)
        return self._compiled[group]

    @cached_property
    def _fillers(self) -> str:
        return rf"(?:(?:{'|'.join(map(_pattern, self._phrases('filler')))})[\s,.:!…-]+){{0,4}}"

    def _phrases(self, group: str) -> list[str]:
        listed = (phrase for language in self._languages for phrase in language.get(group, []))
        return [phrase for phrase in listed if phrase.strip("^$* ")]
