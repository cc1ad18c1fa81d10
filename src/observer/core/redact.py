"""Removes secrets from text before it is stored, logged or sent.

A scan passes all stored text through here. For speed, a rule runs only if the text has one of its hints.
"""

import binascii
import functools
import re
from collections.abc import Iterator

import redact_secret

from observer.core import secret_rules
from observer.core.secret_rules import AROUND_HINT, AT_HINT, Check

MASK = "[REDACTED]"
_GAP = " […] "
# Text beyond a cut that is searched too, so that a secret is known by the name in front of it.
_MARGIN_CHARS = 120
# A rule is matched against this much text after its hint, so that a line full of hints takes linear time.
_REACH_CHARS = 500
_ESCAPES = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033)\[[0-9;]*[A-Za-z]|\\[nrt]")
_TOKEN_CHARACTERS = "".join(map(chr, range(ord("!"), ord("~") + 1)))
_BASE64 = re.compile(r"[ \"'=]([A-Za-z0-9+/]{24,}={0,2})(?![\w-])")
# The middle of a key has no name near it: only lines of base64.
_BASE64_LINE = re.compile(r"\n[ \t]*([A-Za-z0-9+/]{60,76}={0,2})(?=[ \r]*(?:\n|\Z))")
# Tables that turn a class of characters into "a". Translating and searching is much faster than a pattern.
_WORD_AS_A = re.sub(rb"[\w+=-]", b"a", bytes(range(256)))
_BASE64_AS_A = re.sub(rb"[A-Za-z0-9+/]", b"a", bytes(range(256)))
_RAREST_FIRST = "@$<=zqxk_:wbgpuc-f"

# Whatever the syntax, a generated string close to one of these names is a secret.
_NAME = re.compile(
    r"passw(?:or[dt]|d)?|passphrase|pwd|secret|credential|token(?!s|iz)|(?:(?<=api)|(?<=api.)|(?<=access.))key"
)
_NAME_HINTS = ("pass", "pw", "secret", "credential", "token", "key")
_STRING = re.compile(r"""[^\s"'`<>|;,=:：()\[\]{}\\]{8,}""")
# From a name to its value: signs alone, or a little code and then a quotation mark or tag.
_TO_A_VALUE = re.compile(
    r"""[^\n]{0,40}(?:[ (=,]["']|[a-z"']>)|(?:'s| --value| (?:will|should) be| \([\w ]+\))?[^\w\n./]{1,6}"""
)
_NEAR_CHARS = 60

_Span = tuple[int, int]


def redact(text: str) -> str:
    return _masked(text, 0, len(text))


def excerpt(text: str, head: int, tail: int = 0) -> str:
    """Return a text's redacted start and end. Cuts fall between words, so they leave no part of a secret."""
    if len(text) <= head + tail:
        return redact(text)
    end = len(text[:head].rstrip(_TOKEN_CHARACTERS))
    start = len(text) - len(text[len(text) - tail :].lstrip(_TOKEN_CHARACTERS))
    return (_masked(text, 0, end).rstrip() + _GAP + _masked(text, start, len(text)).lstrip()).strip()


def _masked(text: str, start: int, end: int) -> str:
    """Return text[start:end], with each secret that overlaps it replaced."""
    if start == end:
        return ""
    offset = start - _MARGIN_CHARS if start > _MARGIN_CHARS else 0
    searched = text[offset : end + _MARGIN_CHARS]
    if not searched.isascii():
        searched = searched.encode(errors="replace").decode()  # lone surrogates
    position, end = start - offset, end - offset
    parts: list[str] = []
    for secret_start, secret_end in sorted(_secrets(searched)):
        if secret_start < end and secret_end > position and not searched.startswith(MASK, secret_start):
            if secret_start > position or not parts:
                parts += [searched[position:secret_start], MASK]
            position = secret_end
    return "".join(parts) + searched[position:end]


def _secrets(text: str) -> list[_Span]:
    """Find secrets by our rules and the library's. Most text has no hint or long word, and returns early."""
    hints, encoded = _hints_in(lower(text)), text.encode()
    has_long_word = b"a" * 16 in encoded.translate(_WORD_AS_A)
    spans = secret_rules.pgpass_passwords(text)
    if not hints and not has_long_word:
        return spans
    spans += _by_our_rules(text, hints)
    if has_long_word and b"a" * 24 in encoded.translate(_BASE64_AS_A):
        spans += _in_base64(text)
    # A token right after a colour code or a literal \n would be missed. The length stays, so spans still fit.
    if "\\" in text or "\x1b" in text:
        blanked = _ESCAPES.sub(lambda match: "\n".rjust(len(match[0])), text)
        blanked = blanked.replace("\\\n", "  ").replace("\\\r\n", "   ")  # a command continued over lines
        if blanked != text:
            text = blanked
            spans += _by_our_rules(text, hints)
    for finding in redact_secret.scan(text, policy=lambda _finding, _context: "redact"):
        if not secret_rules.is_false_alarm(text, finding.start, finding.end):
            spans.append((finding.start, finding.end))
    return [(start, end) for start, end in spans if not secret_rules.is_harmless(text[start:end])]


def lower(text: str) -> str:
    """Return the text in lower case, at the same length. Only "İ" would become two characters."""
    return text.replace("İ", "I").lower()


def _in_base64(text: str) -> Iterator[_Span]:
    """Find base64 that holds a secret: Kubernetes and Docker keep whole files of credentials that way."""
    for match in _BASE64.finditer(" " + text):
        digits = match[1].rstrip("=")
        decoded = binascii.a2b_base64(digits[: len(digits) // 4 * 4])  # it may be cut off
        if decoded.isascii() and _secrets(decoded.decode()):
            yield match.start(1) - 1, match.end(1) - 1


def _by_our_rules(text: str, hints: list[str]) -> Iterator[_Span]:
    lowered = lower(text) if hints else ""
    for hint in hints:
        at_hint, around_hint = _rules_for(hint)
        positions = _positions(hint, lowered)
        for pattern, check in at_hint:
            yield from _at_positions(pattern, check, text, positions)
        for pattern, check in around_hint:
            yield from (
                match.span(match.lastindex or 0) for match in pattern.finditer(text) if _passes(check, match)
            )
        for position in positions if hint in _NAME_HINTS else ():
            if name := _NAME.match(lowered, position):
                yield from _generated_near(name, text)
    for match in _BASE64_LINE.finditer("\n" + text) if len(text) >= 60 else ():
        if _is_key_material(match[1]):
            yield match.start(1) - 1, match.end(1) - 1


@functools.cache
def _rules_for(hint: str) -> list[list[tuple[re.Pattern[str], Check]]]:
    """Compile a hint's rules on first use, since most commands redact nothing."""
    return [
        [(re.compile(rule.pattern), rule.check) for rule in rules if hint in rule.hint_list()]
        for rules in (AT_HINT, AROUND_HINT)
    ]


def _positions(hint: str, lowered: str) -> list[int]:
    positions = []
    position = -1
    while (position := lowered.find(hint, position + 1)) >= 0:
        positions.append(position)
    return positions


def _at_positions(pattern: re.Pattern[str], check: Check, text: str, positions: list[int]) -> Iterator[_Span]:
    found_until = 0
    for position in positions:
        reach = position + _REACH_CHARS
        if reach > found_until and (match := pattern.match(text, position, reach)) and _passes(check, match):
            match = pattern.match(text, position) or match  # the secret may go on beyond the reach
            start, found_until = match.span(match.lastindex or 0)
            yield start, found_until


def _passes(check: Check, match: re.Match[str]) -> object:
    return check(match, match[match.lastindex or 0])


def _generated_near(name: re.Match[str], text: str) -> Iterator[_Span]:
    """Find random-looking strings before the name of a secret on its line, or after it."""
    # In lower case, "token" and "secret" are mostly followed by names from code, which have digits too.
    takes_any = name[0].startswith("p") or text[name.start() : name.end()].isupper()
    earliest = max(0, name.start() - _NEAR_CHARS - 200)
    start = max(earliest, text.rfind("\n", earliest, name.start()) + 1)
    for string in _STRING.finditer(text, start, name.end() + _NEAR_CHARS + 400):
        value = string[0].rstrip(".?")
        if string.start() > name.end() + _NEAR_CHARS:
            break
        is_given = takes_any and _TO_A_VALUE.fullmatch(text, name.end(), string.start())
        if (is_given and secret_rules.looks_like_password(value)) or (
            string.end() >= name.start() - _NEAR_CHARS and secret_rules.is_token(value)
        ):
            yield string.start(), string.start() + len(value)


def _is_key_material(line: str) -> bool:
    is_path = line.count("/") > 4
    return not is_path and any(c.isdigit() for c in line) and line not in (line.lower(), line.upper())


def _hints_in(lowered: str) -> list[str]:
    pattern, by_character = _hint_search()
    return [
        hint for found in {"", *pattern.findall(lowered)} for hint in by_character[found] if hint in lowered
    ]


@functools.cache
def _hint_search() -> tuple[re.Pattern[str], dict[str, list[str]]]:
    """Group the hints by their rarest character, or "", with a pattern that finds it inside any of them.

    One pass that stops only at rare characters is four times as fast as a search for each hint.
    """
    groups: dict[str, list[str]] = {}
    for hint in dict.fromkeys(hint for rule in AT_HINT + AROUND_HINT for hint in rule.hint_list()):
        groups.setdefault(next((c for c in _RAREST_FIRST if c in hint), ""), []).append(hint)
    patterns = []
    for rare in reversed(_RAREST_FIRST):
        rests = (f"{re.escape(hint.partition(rare)[2])}(?<={re.escape(hint)})" for hint in groups[rare])
        patterns.append(f"{re.escape(rare)}(?={'|'.join(rests)})")
    return re.compile("|".join(patterns)), groups
