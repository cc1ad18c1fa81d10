"""Takes secrets out of text before it is stored, logged or sent."""

import re

import redact_secret

from observer.core import secret_rules, secret_search, secret_values

MASK = "[REDACTED]"
GAP = " […] "
# Text beyond a cut that is searched too, so that a secret is known by the name in front of it.
MARGIN = 120

_ESCAPES = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033)\[[0-9;]*[A-Za-z]|\\[nrt]")
_TOKEN = re.compile(r"[!-~]*")


def redact(text: str) -> str:
    return _masked(text, 0, len(text))


def excerpt(text: str, head: int, tail: int = 0) -> str:
    """The redacted start and end of a text. Cuts fall between words, so they leave no part of a secret."""
    if len(text) <= head + tail:
        return _masked(text, 0, len(text))
    end = head - _token_length(text[head - 1 :: -1]) if head else 0
    start = len(text) - tail
    start += _token_length(text[start:])
    return (_masked(text, 0, end).rstrip() + GAP + _masked(text, start, len(text)).lstrip()).strip()


def _token_length(text: str) -> int:
    match = _TOKEN.match(text)
    return match.end() if match else 0


def _masked(text: str, start: int, end: int) -> str:
    """text[start:end] with each secret that reaches into it replaced."""
    if start == end:
        return ""
    offset = start - MARGIN if start > MARGIN else 0
    searched = text[offset : end + MARGIN]
    if not searched.isascii():
        searched = searched.encode(errors="replace").decode()  # lone surrogates
    position, end = start - offset, end - offset
    secrets = _secrets(searched)
    if not secrets:
        return searched[position:end]
    parts: list[str] = []
    for secret_start, secret_end in sorted(secrets):
        if secret_start < end and secret_end > position and not searched.startswith(MASK, secret_start):
            if secret_start > position or not parts:
                parts += [searched[position:secret_start], MASK]
            position = secret_end
    return "".join(parts) + searched[position:end]


def _secrets(text: str) -> list[tuple[int, int]]:
    hints = secret_search.hints_in(text)
    spans, has_long_word = secret_search.pgpass_passwords(text), secret_search.has_long_word(text)
    if not hints and not has_long_word:
        return spans
    spans += secret_search.find(text, hints)
    if has_long_word:
        spans += [span for span, decoded in secret_search.encoded_texts(text) if _secrets(decoded)]
    # A token right after a colour code or a literal \n would be missed. The length stays, so spans still fit.
    if "\\" in text or "\x1b" in text:
        blanked = _ESCAPES.sub(lambda match: "\n".rjust(len(match[0])), text)
        blanked = blanked.replace("\\\n", "  ").replace("\\\r\n", "   ")  # a command continued over lines
        if blanked != text:
            text = blanked
            spans += secret_search.find(text, hints)
    for finding in redact_secret.scan(text, policy=_redact_all):
        if not secret_rules.is_harmless(text, finding.start, finding.end):
            spans.append((finding.start, finding.end))
    found = ((span, text[span[0] : span[1]]) for span in spans)
    return [
        span
        for span, value in found
        if not (secret_values.is_setting(value) or secret_values.is_placeholder(value))
    ]


def _redact_all(finding: object, context: object) -> str:
    return "redact"
