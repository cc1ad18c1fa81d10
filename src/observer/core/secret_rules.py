"""The secrets that redact-secret misses: in arguments, variables, cookies, cut-off keys and prose."""

import re
from collections.abc import Callable
from typing import NamedTuple

_VALUE = r"""(?:\\?"(?P<double>[^"\n]+?)\\?(?:"|$)|'(?P<single>[^'\n]+)(?:'|$)|(?P<bare>[^\s"'`]+))"""
_WORD = r"""(?:"(?P<double>[^"\n]+)"|'(?P<single>[^'\n]+)'|`(?P<tick>[^`\n]+)`|(?P<bare>[^\s"'`]+))"""
_REFERENCE = re.compile(r"\$[A-Z_][A-Z_0-9]*\W*$|\$[{(]|\$[a-z_]+$|<.*>$|\{|%\w+%$|\*+$|\.\.\.|[=>(\[]")
_CODE = re.compile(
    r"(?i:true|false|null|none|nil|undefined|str|string|int|bool|boolean|number|await|new|read|write)\W*$"
    r"|[A-Za-z_][\w.]*[(\[]|(?:process|os|self|this|env|config|settings|secrets|req|args)\.[\w.]+\W*$"
)
_HASH = re.compile(r"(?:[0-9a-f]{7,12}|[0-9a-f]{40}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\W*$")
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-_/.'’][^\W\d_]+)*\W*$")
_KEY_PREFIX = re.compile(r"(?i)(?:api|access|secret|private|signing|encryption|master).?$")
_DESCRIBING = re.compile(
    r"(?i)\w+(?:ed|ing|ect|id|al|ble|ory|ly)\W*$|(?:always|never|already|longer|shorter|hidden|unknown|default"
    r"|random|strong|secure|public|present|without|either|neither|different|written|somewhere|plain\w*)\W*$"
)
_OPTION_START = re.compile(r"(?:(?<![\w-])--?[\w-]*|\b(?:set|setenv|ENV) [\w./:]*)$")
_AFTER_AN_OPTION = re.compile(
    r"(?i)(?:flag|option|argument|parameter|switch|value|instead|when|with|\w{1,3})\W*$"
)
_ABOUT_A_SECRET = re.compile(
    r"(?i)_(?:count|file|path|dir|url|uri|id|name|len\w*|type|ttl|expir\w*|limit|size|header|mode|enabled|field"
    r"|label|policy|endpoint|provider|prefix|hash|at|var|usage|method|user\w*|host|version|error|reset)(?:_|$)"
)
_VARIABLE = re.compile(r"(?i)[a-z_.]*(?:key|token|secret|password)[a-z_]*[;,)]*$")
_PORTS = re.compile(r"[\d.]+:[\d:]+(?:/\w+)?$|\d{2,5}$")


def _is_literal(match: re.Match[str], value: str) -> bool:
    return not _REFERENCE.match(value)


def _looks_random(value: str) -> bool:
    return len(value) >= 16 and any(c.isdigit() for c in value) and any(c.isalpha() for c in value)


def _is_variable(text: str, start: int, value: str) -> bool:
    """`token = response.token` is code. A shell or .env file has no spaces around its signs."""
    return text[start - 2 : start] == "= " and bool(_VARIABLE.match(value))


def _is_no_port(match: re.Match[str], value: str) -> bool:
    return _is_literal(match, value) and not _PORTS.match(value)


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 80) : match.start()]


def _is_assigned_secret(match: re.Match[str], value: str) -> bool:
    name, before, is_bare = match["name"].lower(), _before(match), match.lastgroup == "bare"
    if _REFERENCE.match(value) or (is_bare and _CODE.match(value)) or value.isspace():
        return False
    if _ABOUT_A_SECRET.search(match["suffix"]) or (
        is_bare and _is_variable(match.string, match.start("bare"), value)
    ):
        return False
    if value.startswith(("~/", "./")) or (
        match["suffix"] and "pass" not in name and not _looks_random(value)
    ):
        return False
    # These are everyday words. Only a prefix such as DB_ or API_ makes them names of secrets.
    if name == "key" and not _KEY_PREFIX.search(before):
        return before.endswith("_") and _looks_random(value) and not _HASH.match(value)
    if name in ("pass", "pw", "pwd", "auth") and not before.endswith(("_", "-", "PG", "DB")):
        return name == "pass" and match["sign"] == "=" and not value.isdigit() and not before[-1:].isalpha()
    if "pass" not in name and value.rstrip(",;").isdigit():
        return len(value) > 9
    # "token: expired" is prose, where "password: letmein" on a line of its own is a setting.
    if is_bare and match["sign"] != "=" and _PLAIN_WORD.match(value):
        ends_line = not match.string[match.end() : match.end() + 20].partition("\n")[0].strip()
        return len(value) >= 16 or (ends_line and ("pass" in name or "secret" in name))
    return len(value) >= 3


def _is_option_value(match: re.Match[str], value: str) -> bool:
    option = _OPTION_START.search(_before(match))
    if (
        not option
        or _REFERENCE.match(value)
        or (match["name"].lower() == "key" and not _KEY_PREFIX.search(option[0]))
    ):
        return False
    if _AFTER_AN_OPTION.match(value) and _PLAIN_WORD.match(value):
        return False
    return option[0].startswith(("-", "ENV")) or not _PLAIN_WORD.match(value) or len(value) >= 16


def _is_spoken_secret(match: re.Match[str], value: str) -> bool:
    is_linked = bool(match["link"])
    is_name = value.startswith(("/", "~", "./", "http", "-", "@")) or re.fullmatch(
        r"[A-Z]+(?:_[A-Z]+)+\W*", value
    )
    if is_name or _REFERENCE.match(value):
        return False
    if match["name"].lower() in ("secret", "token", "key"):
        return _looks_random(value) and (is_linked or not _HASH.match(value))
    if match.lastgroup != "bare":
        return is_linked or not _PLAIN_WORD.match(value)
    if _PLAIN_WORD.match(value):
        is_stated = is_linked and not match["link"].endswith("to")
        return is_stated and len(value.rstrip(".,")) >= 6 and not _DESCRIBING.match(value)
    return len(value) >= 6 and (is_linked or any(c.isdigit() for c in value))


def _is_key_material(line: str) -> bool:
    is_path = line.count("/") > 4
    return not is_path and any(c.isdigit() for c in line) and line not in (line.lower(), line.upper())


def _is_no_word(match: re.Match[str], value: str) -> bool:
    return not (value.isalpha() and value[1:].islower() and len(value) < 16)


class Rule(NamedTuple):
    hints: str  # the pattern runs only where one of these words occurs, in any case
    pattern: str  # its last matched group is the secret
    confirms: Callable[[re.Match[str], str], bool] = _is_literal


# The pattern starts at the hint. These words are everywhere, so it is tried there and nowhere else.
_AT_A_NAME = (
    Rule(
        "pass pw secret token credential auth key",
        r"(?im)(?P<name>pass(?:word|wd|wort|phrase)?|pwd?|secret|token|credentials?|auth|key)"
        r"""(?P<suffix>(?:_[a-z0-9]+){0,3})\\?["']?\**[ \t]*(?::[ \t]*\w+[ \t]+(?==))?"""  # a type may follow
        rf"(?P<sign>=>|:=|=(?!=)|:(?!:))(?:\*\* )?[ \t]*{_VALUE}",
        _is_assigned_secret,
    ),
    Rule(
        "pass secret token key",
        r"""(?im)(?:password|secret|token|(?<=api.)key|(?<=api)key)"""
        r"""(?:>|["'], *["']|",\s*"value": *"|\n\s*value: *["']?)([^\s"'<]{6,})(?=</|"\s*}|["']\)|["']?$)""",
        lambda match, value: (
            _is_literal(match, value) and ("value" in match[0] or ">" in match[0] or match[0][0].isupper())
        ),
    ),
    Rule("pass", r"(?im)password:\n+ *(\S{6,})$", lambda match, value: not _PLAIN_WORD.match(value)),
    Rule("pass", r"(?i)(?<=with )password '([^'\n]+)'"),
    Rule("密码 パスワード", r"(?:密码|パスワード) ?[是为は:：] ?([!-~]{6,})"),
    Rule("auth", r"""auth ?= ?\(["'][^"']*["'], *["']([^"'\n]+)"""),
    Rule("sig=", r"(?<=[?&])sig=([\w%+/=-]{16,})"),
    Rule("://", r"://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{20,})"),
    Rule("secret", rf"(?m)secret set [^\n|;&]{{1,100}}? (?:--body|-b) {_VALUE}"),
    Rule("sqlcmd zip", rf"(?m)(?:sqlcmd|zip)(?: [^\n|;&]{{0,200}}?)? -P ?{_VALUE}"),
    Rule("openssl", rf"(?m)openssl [^\n|;&]{{0,200}}? (?:-k |pass:){_VALUE}"),
    Rule(
        "pass secret token key",
        rf"(?im)(?P<name>pass(?:word|wd|phrase)?|secret|token|key) +(?!-){_VALUE}",
        _is_option_value,
    ),
    Rule(
        "pass secret token key parol şifr kennwort",
        r"(?i)\b(?P<name>pass(?:word|phrase|wort|code)|kennwort|parol\w{0,3}|şifr\w{1,3}|secret|token|key)"
        r"(?P<link>(?: (?:for|of|on|to|für)(?: \S+){1,4}?)?"
        r"(?: (?:is|was|ist|lautet|to)(?: now| still)?:?|:))?"
        rf" +(?={_WORD})",
        _is_spoken_secret,
    ),
    Rule(
        "auth", r"""(?i)authorization\\?["']?\s*[:=]\s*\\?["']?(?:[a-z]+ )?([\w.~+/=:-]{8,})""", _is_no_word
    ),
    Rule("bearer", r"(?i)bearer ([\w.~+/=-]{12,})", _is_no_word),
    Rule("cookie", r"""(?i)cookie["']?[: ]\s*["']?([\w.-]+=[^\n"']+)"""),
    Rule("://", r"""://[^\s:/@]*:(?!\d+/)([^\s"']{1,200})@[\w\[]"""),
    Rule("://", r"://([\w-]{20,})@"),
    Rule("mysql mariadb", rf"(?m)[a-z]+(?: [^\n|;&]{{0,200}}?)? -p{_VALUE}", _is_no_port),
    Rule(
        "sshpass login mongo",
        rf"(?m)(?:sshpass|(?<=\w )login|mongo[a-z]*)(?: [^\n|;&]{{0,200}}?)? -p ?{_VALUE}",
        _is_no_port,
    ),
    Rule("redis-cli", rf"(?m)[^\n|;&]{{9,200}}? -a {_VALUE}"),
    Rule("identified", r"(?i)identified by '([^'\n]+)'"),
    Rule("sk-", r"(?<![A-Za-z])(sk-[\w-]{20,})", lambda match, value: _looks_random(value)),
    Rule(
        "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ xox akia glpat- k_live_ npm_ hf_ aiza",
        r"((?:gh[pousr]_|github_pat_|xox[abprs]-|AKIA|glpat-|k_live_|npm_|hf_|AIza)[\w-]{16,})",
        lambda match, value: value.count("_") <= 1 or not value.islower(),
    ),
    Rule(
        "-----begin",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
        r"(?:.{0,8000}?-----END [A-Z ]*-----|(?:\s+(?:[\w+/=]{12,}|[\w-]+: \S+|[\w+/=]+\Z))*))",
    ),
)
# The secret may stand anywhere around the hint.
_NEAR_A_NAME = (
    Rule("-----end", r"(?<![\w+/=])((?:[\w+/=]+\s+){1,200}?)-----END [A-Z ]*PRIVATE KEY"),
    Rule("curl", r"""\s(?:-u ?|--user[ =])["']?(?!\d+:\d+\b)[^\s:"']*:([^\s"']+)"""),
    Rule("-stdin sudo", rf"(?m)(?:echo|printf) {_VALUE}(?= *\|[^\n]*(?:--password-stdin|sudo -S))"),
)
# The middle of a key has no name near it: only lines of base64.
_BASE64_LINE = re.compile(r"\n[ \t]*([A-Za-z0-9+/]{60,76}={0,2})(?=[ \r]*(?:\n|\Z))")


def _by_hint() -> dict[str, list[tuple[re.Pattern[str], Rule, bool]]]:
    table: dict[str, list[tuple[re.Pattern[str], Rule, bool]]] = {}
    for rule in _AT_A_NAME + _NEAR_A_NAME:
        for hint in rule.hints.split():
            table.setdefault(hint, []).append((re.compile(rule.pattern), rule, rule in _AT_A_NAME))
    return table


_RULES = _by_hint()


def find(text: str) -> list[tuple[int, int]]:
    spans = []
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    for hint in [hint for hint in _RULES if hint in lowered]:
        for pattern, rule, is_anchored in _RULES[hint]:
            for match in _at_each(hint, lowered, pattern, text) if is_anchored else pattern.finditer(text):
                group = match.lastindex or 0
                if rule.confirms(match, match[group]):
                    spans.append(match.span(group))
    for match in _BASE64_LINE.finditer("\n" + text):
        if _is_key_material(match[1]):
            spans.append((match.start(1) - 1, match.end(1) - 1))
    return spans


def _at_each(hint: str, lowered: str, pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    matches = []
    position = -1
    while (position := lowered.find(hint, position + 1)) >= 0:
        if match := pattern.match(text, position):
            matches.append(match)
    return matches


def is_harmless(text: str, start: int, end: int) -> bool:
    """For the library's findings: a variable, or the word after the colon in "add a secret: Settings > …"."""
    word = text[start:end]
    is_prose = (
        text[start - 2 : start] == ": " and word.isalpha() and word.istitle() and text[end : end + 1] == " "
    )
    return is_prose or _is_variable(text, start, word)
