"""Takes secrets out of text before it is stored, logged or sent."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import redact_secret

MASK = "[REDACTED]"
GAP = " […] "
# Text beyond a cut that is searched too, so that a secret is known by the name in front of it.
MARGIN = 120

Span = tuple[int, int]

_NAME = (
    r"(?:pass(?:word|wd|wort|phrase)?|pwd|secret|token|credentials?|auth|(?:api|access|private|secret)?key)"
)
_VALUE = r"""(?:\\?"(?P<double>[^"\n]+?)\\?(?:"|$)|'(?P<single>[^'\n]+)(?:'|$)|(?P<bare>[^\s"'`]+))"""
_WORD = r"""(?:"(?P<double>[^"\n]+)"|'(?P<single>[^'\n]+)'|`(?P<tick>[^`\n]+)`|(?P<bare>[^\s"'`]+))"""
_REFERENCE = re.compile(r"\$[A-Z_{(]|\$[a-z_]+$|<.*>$|\{|%\w+%$|\[REDACTED|\*+$|\.\.\.|[=>(\[]")
_CODE = re.compile(
    r"(?i:true|false|null|none|nil|undefined|str|string|int|bool|boolean|number|await|new|read|write)\W*$"
    r"|[A-Za-z_][\w.]*[(\[]|(?:process|os|self|this|env|config|settings|secrets|req|args)\.[\w.]+\W*$"
)
_HASH = re.compile(r"[0-9a-f]{7,12}$|[0-9a-f]{40}$|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-_/.'’][^\W\d_]+)*\W*$")
_ESCAPES = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033)\[[0-9;]*[A-Za-z]|\\[nrt]")
_TOKEN_START = re.compile(r"[!-~]*")


def _is_literal(match: re.Match[str], value: str) -> bool:
    return not _REFERENCE.match(value)


def _looks_random(value: str) -> bool:
    return len(value) >= 16 and any(c.isdigit() for c in value) and any(c.isalpha() for c in value)


def _is_assigned_secret(match: re.Match[str], value: str) -> bool:
    name = match["name"].lower()
    before = match.string[max(0, match.start() - 24) : match.start()]
    bare = match.lastgroup == "bare"
    if _REFERENCE.match(value) or (bare and _CODE.match(value)):
        return False
    if name in ("pass", "pwd", "auth", "key"):
        # Everyday words. Only a prefix such as DB_ or API_ makes them names of secrets.
        if name == "key" and not re.search(
            r"(?i)(api|access|secret|private|signing|encryption|master).?$", before
        ):
            return before.endswith("_") and _looks_random(value) and not _HASH.match(value)
        if name != "key" and not before.endswith(("_", "-", "PG", "DB")):
            return name == "pass" and match["sign"] == "=" and not value.isdigit()
    if "pass" not in name and value.rstrip(",;").isdigit():
        return len(value) > 9
    # "token: expired" is prose, where "password: letmein" on a line of its own is a setting.
    if bare and match["sign"] != "=" and _PLAIN_WORD.match(value):
        ends_line = not match.string[match.end() :].partition("\n")[0].strip()
        return len(value) >= 16 or (ends_line and ("pass" in name or "secret" in name))
    return len(value) >= 3


def _is_spoken_secret(match: re.Match[str], value: str) -> bool:
    is_password = match["name"].lower().startswith(("pass", "parol", "şifr", "kennwort"))
    linked = bool(match["link"])
    if (
        _REFERENCE.match(value)
        or value.startswith(("/", "~", "./", "http", "-", "@"))
        or (value.isupper()
        and "_" in value)
    ):
        return False
    if not is_password:
        return _looks_random(value) and (linked or not _HASH.match(value))
    if match.lastgroup != "bare":
        return linked or not _PLAIN_WORD.match(value)
    if _PLAIN_WORD.match(value):
        last = not match.string[match.end() :].strip() or value.endswith((".", ","))
        describes = re.match(
            r"(?i)\w+(ed|ing|ect|id|al|ble)\W*$|(wrong|empty|set|fine|right|weak|same|ok)", value
        )
        return linked and not describes and (value.count("-") >= 2 or (last and len(value) >= 6))
    return len(value) >= 6 and (linked or any(c.isdigit() for c in value))


def _is_key_material(match: re.Match[str], value: str) -> bool:
    return any(c.isdigit() for c in value) and value not in (value.lower(), value.upper())


class Rule(NamedTuple):
    hints: tuple[str, ...]  # the pattern runs only where one of these occurs, in any case
    pattern: re.Pattern[str]  # its last matched group is the secret
    confirms: Callable[[re.Match[str], str], bool] = _is_literal


_NAMES = ("pass", "pwd", "secret", "token", "credential", "auth", "key")
RULES = (
    Rule(
        ("private key",),
        re.compile(
            r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
            r"(?:.{0,8000}?-----END [A-Z ]*-----|(?:\s+(?:[\w+/=]{12,}|[\w-]+: \S+|[\w+/=]+\Z))*))"
        ),
    ),
    Rule(("private key",), re.compile(r"(?<![\w+/=])((?:[\w+/=]+\s+){1,200}?)-----END [A-Z ]*PRIVATE KEY")),
    Rule(("\n",), re.compile(r"\n[ \t]*([A-Za-z0-9+/]{60,76}={0,2})(?=[ \r]*(?:\n|\Z))"), _is_key_material),
    Rule(("://",), re.compile(r"://[^\s:/@]*:(?!\d+/)([^\s\"']{1,200})@[\w\[]")),
    Rule(("://",), re.compile(r"://([\w-]{20,})@")),
    Rule(
        ("authorization",),
        re.compile(r"(?i)authorization\\?[\"']?\s*[:=]\s*\\?[\"']?(?:[a-z]+ )?([\w.~+/=:-]{8,})"),
        lambda match, value: not (value.islower() and value.isalpha() and len(value) < 16),
    ),
    Rule(("bearer ",), re.compile(r"(?i)bearer ([\w.~+/=-]{12,})"), lambda match, value: not value.isalpha()),
    Rule(("cookie",), re.compile(r"(?i)cookie[\"']?[: ]\s*[\"']?([\w.-]+=[^\n\"']+)")),
    Rule(
        _NAMES,
        re.compile(
            rf"(?im)(?P<name>{_NAME})(?:_base|_\d+)?\\?[\"']?[ \t]*(?P<sign>=>|:=|=(?!=)|:(?!:))[ \t]*{_VALUE}"
        ),
        _is_assigned_secret,
    ),
    Rule(
        _NAMES,
        re.compile(
            rf"(?im)(?:(?<![\w-])--?[\w-]{{0,30}}?|\b(?:set|setenv) [\w./:]{{0,80}}?)(?:pass(?:word|wd|phrase)?|secret|token|(?:api|access|secret)[-_]?key) +(?!-){_VALUE}"
        ),
        lambda match, value: _is_literal(match, value) and (match[0].startswith("-") or not value.isalpha()),
    ),
    Rule(("mysql", "mariadb"), re.compile(rf"(?m)(?:mysql|mariadb)[^\n|;&]{{0,200}}? -p{_VALUE}")),
    Rule(
        ("sshpass", "login", "mongo"),
        re.compile(rf"(?m)(?:sshpass|\w login|mongo\w*)\b[^\n|;&]{{0,200}}? -p ?{_VALUE}"),
    ),
    Rule(("redis-cli",), re.compile(rf"(?m)redis-cli[^\n|;&]{{0,200}}? -a {_VALUE}")),
    Rule(("curl",), re.compile(r"""\s(?:-u ?|--user[ =])["']?[^\s:"']*:([^\s"']+)""")),
    Rule(("--password-stdin",), re.compile(rf"(?m)(?:echo|printf) {_VALUE}(?= *\|[^\n]*--password-stdin)")),
    Rule(("identified by",), re.compile(r"(?i)identified by '([^'\n]+)'")),
    Rule(
        ("pass", "secret", "token", "key", "parol", "şifr", "kennwort"),
        re.compile(
            r"(?i)\b(?P<name>pass(?:word|phrase|wort|code)|kennwort|parol\w{0,3}|şifr\w{1,3}|secret|token|key)"
            rf"(?P<link>(?: (?:for|of|on|to|für)(?: [^\s]+){{1,4}}?)?(?: (?:is|was|ist|lautet|to)(?: now| still)?:?|:))? +(?={_WORD})"
        ),
        _is_spoken_secret,
    ),
    Rule(("sk-",), re.compile(r"(?<![A-Za-z])(sk-[\w-]{20,})"), lambda match, value: _looks_random(value)),
    Rule(
        ("gh", "github_pat", "xox", "akia", "glpat", "_live_", "npm_", "hf_", "aiza"),
        re.compile(
            r"((?:gh[pousr]_|github_pat_|xox[abprs]-|AKIA|glpat-|[sr]k_live_|npm_|hf_|AIza)[\w-]{16,})"
        ),
        lambda match, value: not value.islower() or _looks_random(value),
    ),
)


def _secrets(text: str) -> Iterator[Span]:
    # Same length, so that spans still fit: a token right after a colour code or a literal \n is missed.
    if "\\" in text or "\x1b" in text:
        blanked = _ESCAPES.sub(lambda match: "\n".rjust(len(match[0])), text)
        if blanked != text:
            yield from _secrets_in(blanked)
    yield from _secrets_in(text)


def _secrets_in(text: str) -> Iterator[Span]:
    for finding in redact_secret.scan(text, policy=lambda finding, context: "redact"):
        if not text.startswith(MASK, finding.start):
            yield finding.start, finding.end
    lowered = text.lower()
    for hints, pattern, confirms in RULES:
        if any(hint in lowered for hint in hints):
            for match in pattern.finditer(text):
                group = match.lastindex or 0
                if confirms(match, match[group]):
                    yield match.span(group)


def _masked(text: str, start: int, end: int) -> str:
    """text[start:end] with each secret that reaches into it replaced."""
    offset = max(0, start - MARGIN)
    searched = text[offset : end + MARGIN]
    if not searched.isascii():
        searched = searched.encode(errors="replace").decode()  # lone surrogates
    position, end = start - offset, end - offset
    parts: list[str] = []
    for secret_start, secret_end in sorted(_secrets(searched)):
        if secret_start >= end:
            break
        if secret_end > position:
            if secret_start > position or not parts:
                parts += [searched[position:secret_start], MASK]
            position = secret_end
    return "".join(parts) + searched[position:end]


def redact(text: str) -> str:
    return _masked(text, 0, len(text))


def excerpt(text: str, head: int, tail: int = 0) -> str:
    """The redacted start and end of a text. Cuts fall between words, so they leave no part of a secret."""
    if len(text) <= head + tail:
        return redact(text)
    end = head - _token_length(text[head - 1 :: -1]) if head else 0
    start = len(text) - tail
    start += _token_length(text[start:])
    return (_masked(text, 0, end).rstrip() + GAP + _masked(text, start, len(text)).lstrip()).strip()


def _token_length(text: str) -> int:
    match = _TOKEN_START.match(text)
    return match.end() if match else 0
