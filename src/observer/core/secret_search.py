"""Finds secrets by our own rules. All that a scan stores comes here, so a rule runs only at its hint."""

import re
from collections.abc import Iterable, Iterator

from observer.core import secret_values as values
from observer.core.secret_rules import AT_A_NAME, NEAR_A_NAME, Rule

# The middle of a key has no name near it: only lines of base64.
_BASE64_LINE = re.compile(r"\n[ \t]*([A-Za-z0-9+/]{60,76}={0,2})(?=[ \r]*(?:\n|\Z))")


# Whatever the syntax, a generated string close to one of these names is a secret.
_NAME = re.compile(
    r"pass(?:w|phr)|pwd|secret|credential|token(?!s|iz)|(?:(?<=api)|(?<=api.)|(?<=access.))key"
)
_NAME_HINTS = ("pass", "pw", "secret", "credential", "token", "key")
_STRING = re.compile(r"""[^\s"'`<>|;,=:()\[\]{}\\]{12,}""")
NEAR_CHARS = 60

_Compiled = list[tuple[re.Pattern[str], Rule, bool]]


def _by_hint() -> dict[str, _Compiled]:
    table: dict[str, _Compiled] = {}
    for rule in AT_A_NAME + NEAR_A_NAME:
        for hint in rule.hints.split():
            table.setdefault(hint, []).append((re.compile(rule.pattern), rule, rule in AT_A_NAME))
    return table


def _by_rarest_character(hints: Iterable[str]) -> dict[str, list[str]]:
    """Looking for one character is much quicker than for a word, and rules out most hints."""
    groups: dict[str, list[str]] = {}
    for hint in hints:
        rarest = next((c for c in "@şパ密=_zqx:-kw" if c in hint), "")
        groups.setdefault(rarest, []).append(hint)
    return groups


_RULES = _by_hint()
_HINTS = list(_by_rarest_character(_RULES).items())


def find(text: str) -> list[tuple[int, int]]:
    spans = []
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    for hint in [hint for rarest, hints in _HINTS if rarest in lowered for hint in hints if hint in lowered]:
        for pattern, rule, is_anchored in _RULES[hint]:
            for match in _at_each(hint, lowered, pattern, text) if is_anchored else pattern.finditer(text):
                group = match.lastindex or 0
                if rule.confirms(match, match[group]):
                    spans.append(match.span(group))
        if hint in _NAME_HINTS:
            for name in _at_each(hint, lowered, _NAME, lowered):
                spans += _generated_near(name, text)
    for match in _BASE64_LINE.finditer("\n" + text) if len(text) >= 60 else ():
        if _is_key_material(match[1]):
            spans.append((match.start(1) - 1, match.end(1) - 1))
    return spans


def _generated_near(name: re.Match[str], text: str) -> Iterator[tuple[int, int]]:
    """Before the name on its line, or after it."""
    start = max(name.start() - NEAR_CHARS - 200, text.rfind("\n", 0, name.start()) + 1)
    for string in _STRING.finditer(text, start, name.end() + NEAR_CHARS + 400):
        value = string[0].rstrip(".?")
        if string.start() > name.end() + NEAR_CHARS:
            break
        if (
            string.end() >= name.start() - NEAR_CHARS
            and values.looks_generated(value)
            and not (values.is_hash(value) or values.is_path(value) or values.is_reference(value))
        ):
            yield string.start(), string.start() + len(value)


def _at_each(hint: str, lowered: str, pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    matches = []
    position = -1
    while (position := lowered.find(hint, position + 1)) >= 0:
        if match := pattern.match(text, position):
            matches.append(match)
    return matches


def _is_key_material(line: str) -> bool:
    is_path = line.count("/") > 4
    return not is_path and any(c.isdigit() for c in line) and line not in (line.lower(), line.upper())
