"""Our rules for the secrets that redact-secret misses: in options, settings, cookies, logins and prose.

A rule is a pattern, with a check that tells a secret from a word, a variable, a path or a hash. This file has
predicates on values, then the checks, then the rules. redact.py runs them.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from observer.core.shell import RUNNERS, WRAPPERS
from observer.core.words import COMMON

# `$TOKEN`, `<your key>` and the like.
_is_reference = re.compile(
    r"\$[A-Z_][A-Z_0-9]*\W*$|\$[{(]|\$[a-z_]+$|<.*>$|\{|%\w+%$|\*+$|\.\.\.|[=>(\[]|[|>][-+]?$|id="
    r"|<%|(?:op|vault)://|[~^]\d+\.\d"
).match
_is_code = re.compile(
    r"(?i:true|false|null|none|nil|undefined|str|string|bytes|int|bool|boolean|number|any|await|new|read|write"
    r"|secret(?:str|string|bytes))\W*$"
    r"|[A-Za-z_][\w.]*[(\[]|(?:process|os|self|this|env|config|settings|secrets|req|args)\.[\w.]+\W*$"
).match
# Values that configure or describe a secret: `password: required`.
_is_setting_value = re.compile(
    r"(?i)(?:yes|no|on|off|required|optional|enabled|disabled|include|omit|same-origin|inherit|mock"
    r"|true|false|always|never|auto|strict|lax|basic|bearer|prompt|ask|store|cache|keychain|keyring|env|stdin"
    r"|(?:scram-|hmac-)?sha-?\d{1,3}|md5|aes-?\d{3}(?:-[a-z]{3})?|argon2i?d?|[bs]crypt|pbkdf2|ed25519|[hre]s256"
    r"|base64(?:url|-encoded)?|utf-?8|oauth2?|1password)\W*$"
).match
_is_hash = re.compile(
    r"(?:[0-9a-f]{7,12}(?:\.{2,3}[0-9a-f]{7,12})?|[0-9a-f]{40}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\W*$"
).match
_is_plain_word = re.compile(r"[^\W\d_]+(?:[-_/.'’][^\W\d_]+)*\W*$").match
_is_adjective = re.compile(
    r"(?i)\w+(?:ed|ing|ect|id|al|ble|ory|ly|ive|ous|less)\W*$|[a-z]+-[a-z]+\W*$"
    r"|(?:always|never|already|longer|shorter|hidden|unknown|default|random|strong|secure|secret|public|private"
    r"|present|without|either|neither|different|written|somewhere|plain\w*)\W*$"
).match
_is_placeholder = re.compile(
    r"(?i)(?:[a-z]{1,6}[-_]){0,3}(?:x{4,}|\.\.\.|…)$|(?:your[-_][a-z_-]+|string)$"
).match
_is_path = re.compile(r"(?:~|\.\.?)/|/[A-Za-z][a-z]+(?:/[\w.@-]+)+\W*$").match

_VARIABLE = re.compile(r"(?i)[a-z_.]*(key|token|secret|password)([a-z_]*)[;,.)]*$")
_ARGUMENT = re.compile(r"[a-z_.]+[,)]\W*$")
_OPEN_CALL = re.compile(r"\w\([^()\n]*=$")
_PASSWORD_LIKE = re.compile(r"(?=.*\d)(?=.*[A-Za-z]{3})[A-Za-z0-9!#$%&*+?@^~]{8,}[.,;]?$")
_WORDS = re.compile(r"[A-Z]?(?=[a-z]*[aeiouy])[a-z]{2,}|[A-Z]{3,}(?![a-z])")
_DIGIT = re.compile("[0-9]")
_RUNS = re.compile(r"[A-Z]+|[a-z]+|[0-9]+")
_VALUE = r"""(?:\\*"(?P<double>[^"\n]+?)\\*(?:"|$)|'(?P<single>[^'\n]+)(?:'|$)|(?P<bare>[^\s"'`]+))"""
_WORD = r"""(?:"(?P<double>[^"\n]+)"|'(?P<single>[^'\n]+)'|`(?P<tick>[^`\n]+)`|(?P<bare>[^\s"'`]+))"""
_THEN = r"""["']?(?: ?[:=] ?| (?:is )?)["']?([^\s"';]+)"""
_KEY_PREFIX = re.compile(r"(?i)(?:api|access|secret|private|signing|encryption|master).?$")
_OPTION_START = re.compile(r"(?:(?<![\w-])--?[\w-]*|\b(?:setx?|setenv|ENV) (?:-+\w+ )*[\w./:]*)$")
_AFTER_AN_OPTION = re.compile(
    r"(?i)(?:flag|option|argument|parameter|switch|value|instead|when|with|\w{1,3})\W*$"
)
_ABOUT_A_SECRET = re.compile(
    r"(?i)_(?:count|file|path|dir|url|uri|id|name|len\w*|type|ttl|expir\w*|limit|size|header|mode|enabled|field"
    r"|label|policy|endpoint|provider|prefix|hash|at|var|usage|method|user\w*|host|version|error|reset|sock"
    r"|stor\w+|backend|source|strategy|scheme|format|algo\w*|required)(?:_|$)"
)
# "The password is inside the vault."
_SENTENCE_GOES_ON = re.compile(r" +\S+ (?:the|an?|each|every|per|your|our|their|its)\b")
_FOREIGN_NAMES = "kennwort wachtwoord contraseña senha пароль 비밀번호"
# What follows `PASSWORD=word` in a command, where in a file the password would go on.
_PROGRAM_NAMES = """psql createdb dropdb mysql mariadb make just docker podman kubectl helm terraform go
cargo node deno ruby rails rake php composer java mvn gradle dotnet mix pytest tox alembic flask uvicorn
gunicorn prisma git ssh sshpass curl restic borg"""
_PROGRAMS = frozenset([*_PROGRAM_NAMES.split(), *WRAPPERS, *RUNNERS])
_STARTS_A_SETTING = re.compile(r"""(?:^|\n|;|`)[ \t]*(?:export |set |ENV |- |\d+[\t→:] *)?[\w.-]*$""")
_PORTS = re.compile(r"[\d.]+:[\d:]+(?:/\w+)?$|\d{2,5}$")
# Commands that read a secret from their standard input.
_READS_STDIN = (
    r"(?:[a-z]-stdin|--with-(?:token|api-key)|--pass\w*-(?:fd|file)|-pass(?:in)? stdin|sudo(?: -\w+)* -\w*S"
    r"|\b(?:(?:ch|smb|ht|vnc)?passwd|login|signin|kinit|cryptsetup|su|keyring set|secret-tool store"
    r"|secrets? (?:create|put|set|versions))(?![\w./-]))"
)
_STDIN_HINTS = "-stdin with- pass sudo login signin kinit cryptsetup keyring secret"
_ORACLE = "sqlplus sqlldr sqlcl expdp impdp rman dgmgrl"
# A line of .pgpass: host:port:database:user:password. A compiler's file:line:column:… has a number third.
_PGPASS = re.compile(
    r""":(?<=[\w*]:)(?:\d{4,5}|\*):(?:[A-Za-z_][\w-]*|\*):(?:[A-Za-z_][\w.@-]*|\*):(?![0-9a-f]{1,4}\b)([^\s"'`]+)"""
)


Check = Callable[[re.Match[str], str], object]  # takes a match and the secret in it


class Rule(NamedTuple):
    hints: str  # the pattern runs only if the text has one of these words, in any case; "+" is a space
    pattern: str  # its last matched group is the secret
    check: Check = lambda match, value: not _is_reference(value)

    def hint_list(self) -> list[str]:
        return [hint.replace("+", " ") for hint in self.hints.split()]


def is_harmless(value: str) -> bool:
    return bool(_is_setting_value(value) or _is_placeholder(value))


def _is_hexadecimal(value: str) -> bool:
    return len(value) >= 16 and not value.isdigit() and not value.strip("0123456789abcdefABCDEF-")


def _is_long_and_mixed(value: str) -> bool:
    return len(value) >= 16 and bool(_DIGIT.search(value)) and any(c.isalpha() for c in value)


def _looks_generated(value: str) -> bool:
    """Return whether letters and digits alternate as in a random secret, without spelling words."""
    if len(value) < 12 or not _DIGIT.search(value) or "a-z" in value or len(runs := _RUNS.findall(value)) < 6:
        return False
    letters = sum(len(run) for run in runs if run.isalpha())
    in_words = sum(len(word) for word in _WORDS.findall(value) if len(word) > 2)
    return letters >= 4 and in_words < 0.7 * letters


def is_token(value: str) -> bool:
    """Return whether the value looks random, and is no hash, path or variable."""
    return _looks_generated(value) and not (_is_hash(value) or _is_path(value) or _is_reference(value))


def looks_like_password(value: str) -> bool:
    """Return whether the value mixes letters and digits, without the separators of a name or path."""
    return bool(_PASSWORD_LIKE.match(value)) and not (_is_hash(value) or _is_reference(value))


def _is_variable(text: str, start: int, value: str) -> bool:
    """`token = response.token` and `pad_token=eos_token` are code; `PASSWORD=topsecret` is a setting."""
    if _ARGUMENT.match(value) and _OPEN_CALL.search(text, max(0, start - 80), start):
        return True
    named = _VARIABLE.match(value)
    if not named or text[start - 2 : start] == "= ":
        return bool(named)
    is_compound = not named[2] and bool(re.search(r"[_.]|[a-z][A-Z]", value[: named.end(1)]))
    return is_compound and text[max(0, start - 20) : start].rstrip("=: ").endswith(named[1].lower())


def is_false_alarm(text: str, start: int, end: int) -> bool:
    """Return whether the library has found only a variable, a type, or a word: "a secret: Settings"."""
    word = text[start:end]
    is_prose = (
        text[start - 2 : start] == ": " and word.isalpha() and word.istitle() and text[end : end + 1] == " "
    )
    is_type = word.isalpha() and bool(_is_code(word))
    return is_prose or is_type or _is_variable(text, start, word)


def pgpass_passwords(text: str) -> list[tuple[int, int]]:
    return [match.span(1) for match in _PGPASS.finditer(text) if not _is_reference(match[1])]


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 80) : match.start()]


def _is_assigned_secret(match: re.Match[str], value: str) -> bool:
    name, before, is_bare = match["name"].lower(), _before(match), match.lastgroup == "bare"
    if _is_reference(value) or (is_bare and _is_code(value)) or value.isspace():
        return False
    if _ABOUT_A_SECRET.search(re.sub("(?<![A-Z_])(?=[A-Z])", "_", match["suffix"])) or (
        is_bare and _is_variable(match.string, match.start("bare"), value)
    ):
        return False
    is_quoted_code = not is_bare and len(value) >= 8 and bool(re.fullmatch(r"[^\s/]*\d[^\s/]*", value))
    is_strong = is_quoted_code or _is_long_and_mixed(value) or looks_like_password(value)
    may_be_password = "pass" in name and (len(value) >= 8 or not _is_plain_word(value))
    if _is_path(value) or (match["suffix"] and not may_be_password and not is_strong):
        return False
    # These are everyday words. Only a prefix such as DB_ or API_ makes them names of secrets.
    if name == "key" and not _KEY_PREFIX.search(before):
        return before.endswith("_") and _is_long_and_mixed(value) and not _is_hash(value)
    if name == "auth" and _is_plain_word(value) and len(value) < 12:  # a method: SMTP_AUTH=login
        return False
    if name in ("pass", "pw", "pwd", "auth") and not before.endswith(("_", "-", "PG", "DB")):
        if match["name"] in ("Pass", "Pw", "Pwd") and before[-1:].islower():  # wifiPass, but also renderPass
            return is_strong
        starts_word = not before[-1:].isalpha() or before.endswith("SSH")
        return name in ("pass", "pwd") and match["sign"] == "=" and not value.isdigit() and starts_word
    if "pass" not in name and value.rstrip(",;.").isdigit():
        return len(value) > 9
    # "token: expired" is prose, where "password: letmein" on a line of its own is a setting.
    if is_bare and match["sign"] != "=" and _is_plain_word(value):
        ends_line = not match.string[match.end() : match.end() + 20].partition("\n")[0].strip()
        return len(value) >= 16 or (ends_line and ("pass" in name or "secret" in name))
    return len(value) >= 3


def _is_option_value(match: re.Match[str], value: str) -> bool:
    before = _before(match)
    option = _OPTION_START.search(before) if "-" in before or "set" in before or "ENV" in before else None
    if (
        not option
        or _is_reference(value)
        or (match["name"].lower() == "key" and not _KEY_PREFIX.search(option[0]))
    ):
        return False
    if _is_plain_word(value) and (_AFTER_AN_OPTION.match(value) or _is_in_a_sentence(match, option)):
        return False
    return option[0].startswith(("-", "ENV")) or not _is_plain_word(value) or len(value) >= 16


def _is_in_a_sentence(match: re.Match[str], option: re.Match[str]) -> bool:
    """Return whether common words are on both sides: "never use --password arguments in scripts"."""
    before = option.string[: option.start()].lower().split()[-1:]
    after = match.string[match.end() : match.end() + 20].partition("\n")[0].split()[:1]
    ends_sentence = not after and match[0].endswith((".", "?"))
    return bool(before) and before[0] in COMMON and (ends_sentence or not COMMON.isdisjoint(after))


def _is_secret_in_prose(match: re.Match[str], value: str) -> bool:
    is_linked, is_password = bool(match["link"]), match["name"].lower() not in ("secret", "token", "key")
    if not is_password and not _is_long_and_mixed(value):
        return False
    is_name = value.startswith(("/", "~", "./", "http", "-", "@")) or re.fullmatch(
        r"[A-Z]+(?:_(?:[A-Z]+\d?|\d))+\W*", value
    )
    if is_name or _is_reference(value) or _is_code(value):
        return False
    if not is_password:
        is_stated = is_linked and set(value).isdisjoint("-_/")
        return (is_stated or _looks_generated(value)) and (is_linked or not _is_hash(value))
    if match.lastgroup != "bare":
        return is_linked or not _is_plain_word(value)
    if _is_plain_word(value):
        if _SENTENCE_GOES_ON.match(match.string, match.end() - 1) or _is_adjective(value):
            return False
        return len(value.rstrip(".,")) >= 6 and bool(re.search(r"\b(?:is|was)\b|:", match["link"] or ""))
    return len(value) >= 6 and (is_linked or any(c.isdigit() for c in value))


def _is_no_word(match: re.Match[str], value: str) -> bool:
    return not (_is_plain_word(value) and value[1:].islower() and len(value) < 16)


def _is_cookie(match: re.Match[str], value: str) -> bool:
    """Return whether any pair holds more than an attribute or a preference, such as `secure=true`."""
    return any(
        name.lower() not in ("path", "domain", "expires")
        and not _is_reference(content)
        and not (len(content) < 12 and (_is_plain_word(content) or content.rstrip(".,").isdigit()))
        for name, content in re.findall(r"(?<![\w.-])([\w.-]+)=([^\s;]+)", value)
    )


def _is_passphrase(match: re.Match[str], value: str) -> bool:
    """Accept words up to the end of a setting, unless they are a command, code or a sentence."""
    words, before = value.split(), _before(match)
    first = words[0]
    if _is_code(first) or _is_setting_value(first) or words[1].rstrip("0123456789") in _PROGRAMS:
        return False
    if all(len(word) == 4 for word in words) and len(words) >= 4 and not COMMON.issuperset(words[:2]):
        return True  # as mail providers hand them out
    if not {"if", "or", "for", "password"}.isdisjoint(words) or looks_like_password(first):
        return False
    is_setting = bool(_STARTS_A_SETTING.search(before)) and not match[0].endswith(".")
    if is_setting and (match["sign"] == "=" or (before.endswith(("_", ".")) and first.islower())):
        return True
    is_named = match["name"].lower() != "pass"
    is_prose = any(word.lower() in COMMON for word in words) or _is_adjective(first)
    return is_named and len(words) >= 3 and not is_prose


def _is_directive(match: re.Match[str], value: str) -> bool:
    """Accept a line of two words in a file of settings: `password hunter2`."""
    starts_line = _before(match).rpartition("\n")[2].strip() in ("", "require")
    is_word = value in COMMON or (len(value) < 12 and _is_plain_word(value)) or _is_adjective(value)
    return starts_line and not _is_reference(value) and not (is_word or _is_code(value))


def _is_unlike_a_word(match: re.Match[str], value: str) -> bool:
    return len(value) >= 6 and not _is_plain_word(value) and not _is_reference(value)


def _is_generated(match: re.Match[str], value: str) -> bool:
    return is_token(value)


def _is_password_or_token(match: re.Match[str], value: str) -> bool:
    return looks_like_password(value) or is_token(value)


def _is_password_option(match: re.Match[str], value: str) -> bool:
    """The option may belong to another command further on in a sentence, and `-p` may give a port."""
    between = match[0].split()[:-1]
    is_prose = any(word in COMMON and not before.startswith("-") for before, word in pairwise(between))
    is_port = " -p" in match[0] and _PORTS.match(value)
    return not _is_reference(value) and not (is_port or is_prose or value in COMMON)


def _is_argument(match: re.Match[str], value: str) -> bool:
    return len(value) > 3 and not _is_reference(value) and value.rstrip(".,") not in COMMON


def _is_piped_secret(match: re.Match[str], value: str) -> bool:
    return _is_argument(match, value) and not _is_path(value)


def _is_netrc_password(match: re.Match[str], value: str) -> bool:
    """Look for .netrc's other keywords before the password, on any line."""
    before = match.string[max(0, match.start() - 200) : match.start()]
    entry = re.search(r"(?:\bmachine\s+\S+|\bdefault(?=\s+login))(?:\s+(?:login|account)\s+\S+)*\s+$", before)
    is_whole = entry and re.search(r"[.\n]|login", entry[0] + match.string[match.end() : match.end() + 6])
    return bool(is_whole or re.search(r"(?m)^\s*login \S+\s+\Z", before)) and _is_argument(match, value)


def _is_kubernetes_secret(match: re.Match[str], value: str) -> bool:
    """All values under `kind: Secret` are secret. `kubectl get` prints the kind after them."""
    start, text = match.start(), match.string
    if not text.endswith(("\n", "\nstring"), 0, start):
        return False
    before, after = text[max(0, start - 500) : start], text[match.end() : match.end() + 30]
    return bool(
        re.search(r"(?m)^kind: Secret\r?$", before.rpartition("\n---")[2] + after.partition("\n---")[0])
    )


def _option(programs: str, option: str) -> Rule:
    """Make the rule for an option of these programs that takes a password."""
    return Rule(
        programs, rf"(?m)[a-z][a-z-]*(?: [^\n|;&]{{0,200}}?)? (?:{option}){_VALUE}", _is_password_option
    )


# The pattern starts at the hint. These words are everywhere, so it is tried there and nowhere else.
AT_HINT = (
    Rule(
        "pass pw psw secret token credential auth key",
        r"(?im)(?P<name>pass(?:word|wd|wort|phrase)?|pwd?|psw|secret|token|credentials?|auth|key)"
        r"""(?P<suffix>(?:_[a-z0-9]+|(?-i:[A-Z][a-z0-9]+)){0,3})"""
        r"""\\*["']?\**[ \t]*(?::[ \t]*\w+[ \t]+(?==))?"""  # a type may follow
        rf"(?P<sign>=>|:=|=(?!=)|:(?!:))(?:\*\* )?[ \t]*{_VALUE}",
        _is_assigned_secret,
    ),
    Rule(
        "pass secret token key",
        r"""(?im)(?:password|secret|token|(?<=api.)key|(?<=api)key)"""
        r"""(?:>|["'], *["']|",\s*"value": *"|\n\s*value: *["']?|["']\s+value=["'])"""
        r"""([^\s"'<]{6,})(?=</|["']\s*[}/>]|["']\)|["']?$)""",
        lambda match, value: (
            not _is_reference(value) and ("value" in match[0] or ">" in match[0] or match[0][0].isupper())
        ),
    ),
    Rule("pass", r"(?im)password:\n+ *(\S{6,})$", lambda match, value: not _is_plain_word(value)),
    Rule("pass secret token", r"(?im)(?:password|passwd|secret|token): *[|>][-+]?\r?\n +(\S+)\r?$"),
    Rule(
        "pass secret token key",
        r"(?i)(?:password|secret|token|(?<=api.)key)[*`]* *\| *`?([^\s|`]{6,})`? *\|",
        _is_unlike_a_word,
    ),
    Rule("pass", r"(?:(?i:(?:(?<=with )|(?<=encrypted )|(?<=login ))password)|PASSWORD) '([^'\n]+)'"),
    Rule(
        "pass pw psk",
        r"(?im)(?P<name>pass(?:word|wd|phrase)?|pwd|psk)[ \t]*(?P<sign>=|:|(?<= )is )[ \t]*"
        r"((?:[^\W_][^\s\"'`;=|<>()_./]*)(?: +[^\W_][^\s\"'`;=|<>()_./]*)+)(?:\.?\r?$|[;`]| +#| *$)",
        _is_passphrase,
    ),
    Rule("psk", r"""psk=["']([^"'\n]+)"""),
    Rule("密码 パスワード", r"(?:密码|パスワード) ?[是为は:：] ?([!-~]{6,})"),
    # These names are too short or too common to make a secret of any word that follows.
    Rule(
        f"pass pw psk {_FOREIGN_NAMES}",
        rf"(?i)(?:\b(?:pwd?|passe|pass(?=:)|psk|{_FOREIGN_NAMES.replace(' ', '|')})|(?<=require)pass){_THEN}",
        # After "PASS:" comes the name of a test.
        lambda match, value: _is_password_or_token(
            match, value if match[0].startswith("PASS") else value.replace("_", "")
        ),
    ),
    Rule("pass auth _pat key", rf"(?i)(?:\bpass|\bauth|_pat|(?<=[\w-])key){_THEN}", _is_generated),
    Rule(
        "cred login log+in signin sign+in",
        r"(?i)(?:(?:log|sign) ?in(?: (?:at|to|on) \S+)?|cred(?:ential)?s)"
        r"(?::| is| are| with| as) (?!e-?mail)\S+ ?[/:] ?(\S+)",
        _is_password_or_token,
    ),
    Rule("auth", r"""auth ?= ?\(["'][^"']*["'], *["']([^"'\n]+)"""),
    Rule("sig= signature=", r"(?i)(?<=[?&-])sig(?:nature)?=([\w%+/=-]{16,})"),
    Rule(
        "key= appid= app_id= auth= code=",
        r"(?i)(?<=[?&])(?:key|app_?id|auth|code)=([\w%+/=.~-]{12,})",
        lambda match, value: _looks_generated(value) or _is_hexadecimal(value),
    ),
    Rule("://", r"://(?:hooks\.[\w.]+/services|discord\.com/api/webhooks)/([\w/-]{20,})"),
    Rule("hook/ hooks/", r"hooks?/(?:[\w-]+/){0,3}([\w-]{16,})", _is_generated),
    Rule("pass", r"(?im)(?:password|(?<=require)pass)[ \t]+(\S{6,})[ \t\r]*$", _is_directive),
    Rule("pass", r"(?im)password [^\n:]{0,20}\bfor \S+: (\S{8,})\r?$", _is_unlike_a_word),
    Rule(
        "pass secret token key",
        rf"(?im)(?P<name>pass(?:word|wd|phrase)?|secret|token|key) +(?![-<]){_VALUE}",
        _is_option_value,
    ),
    Rule(
        "pass secret token key parol şifr kennwort",
        r"(?i)\b(?P<name>pass(?:word|phrase|wort|code)|kennwort|parol\w{0,3}|şifr\w{1,3}|secret|token|key)"
        r"(?P<link>(?: (?:for|of|on|to|für)(?: \S+){1,4}?)?"
        r"(?: (?:is|was|ist|lautet|to)(?: now| still)?:?|:))?"
        rf" +(?={_WORD})",
        _is_secret_in_prose,
    ),
    Rule(
        "auth", r"""(?i)authorization\\*["']?\s*[:=]\s*\\*["']?(?:[a-z]+ )?([\w.~+/=:-]{8,})""", _is_no_word
    ),
    Rule("bearer", r"(?i)bearer ([\w.~+/=-]{12,})", _is_no_word),
    Rule("cookie", r"""(?i)cookie["']?(?::\s*["']?| +["'])([\w.-]+=[^\n"']+)""", _is_cookie),
    Rule("cookie", r"""(?i)cookie +([\w.-]+=[^\s"']+)""", _is_cookie),
    Rule("://", r"""://[^\s:/@]*:(?!\d+/)([^\s"']{1,200})@[\w\[]"""),
    Rule("://", r"://([\w-]{20,})@"),
    Rule(
        "sk-",
        r"(?<![A-Za-z])(sk-[\w-]{20,})",
        lambda match, value: any(map(_is_long_and_mixed, value.split("-"))),
    ),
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
    # Secrets with no name beside them: in login commands and credential files.
    _option("mysql mariadb", "-p"),
    _option("sshpass login mongo cqlsh cypher-shell", "-p ?"),
    _option("sqlcmd zip bcp ipmitool", "-P ?"),
    Rule("mosquitto_", rf"(?m)\w+ [^\n|;&]{{0,200}}?-P {_VALUE}"),
    Rule("7z unrar", rf"(?m)\w+ [aextl](?: [^\s|;&]+){{0,6}}? -p{_VALUE}"),
    _option("openssl", "-k |pass:"),
    _option("redis-cli", "-a "),
    _option("ldap generic-password", "-w "),
    _option("ssh-keygen", "-[NP] "),
    _option("smbclient lftp", r"-[Uu] [^\s%,]+[%,]"),
    _option("mysqladmin nmcli", "password "),
    _option("rabbitmqctl", r"(?:add_user|change_password|authenticate_user) \S+ "),
    Rule("/user:", rf"(?im)/user:\S+ (?!/){_VALUE}", _is_argument),
    Rule("pass", rf"(?m)(?<=ht)passwd(?= (?:-\w+ )*-\w*b)(?: [^\s|;&>]+){{2,6}} (?![|;&>]){_VALUE}"),
    Rule("secret", rf"(?m)secret set [^\n|;&]{{1,100}}? (?:--body|-b) {_VALUE}"),
    Rule("vault", r"vault login (\S+)", _is_password_or_token),
    Rule("pass", rf"(?m)password\s+{_VALUE}", _is_netrc_password),
    Rule("data:", r"[dD]ata:\r?\n( +)(\S.*(?:\n\1.*)*)", _is_kubernetes_secret),
    # Oracle's user/password@database
    Rule(
        _ORACLE,
        r"""(?i)\w+(?: +(?:-\w+|target|catalog|auxiliary))* +"""
        r"""(?:userid=)?["']?[\w$#]+/("[^"\n]+"|[^\s@"'/]+)(?!/)""",
        _is_argument,
    ),
    Rule(
        "oracle: conn", r"""(?i)(?:oracle:\w+:|conn(?:ect)? +)[\w$#]+/("[^"\n]+"|[^\s@"'/]+)(?:@| as sys)"""
    ),
    Rule("identified", r"""(?i)identified (?:with \S+ )?(?:by|as) ["']([^"'\n]+)"""),
    Rule("identified", r"IDENTIFIED BY (?!PASSWORD|VALUES|RANDOM)([^\s;\"']+)"),
    Rule("identified", r"(?i)identified by ([^\s;]+)", _is_password_or_token),
    Rule("getconnection", r"""getConnection\([^,\n]+,\s*[^,\n]+,\s*"([^"\n]+)"\s*\)"""),
    Rule(
        "login( authenticate( credential(", r"""\w+\([^,()\n]+, *["']([^"'\n]{6,})["']\s*[,)]""", _is_argument
    ),
    Rule("jwt.", r"""jwt\.(?:sign|verify|encode|decode)\((?:\{[^{}]*\}|[\w.]+),\s*["']([^"'\n]+)"""),
    Rule("securestring", r"""(?i)securestring (?:-String )?["']([^"'\n]+)"""),
    Rule("login=", r"login=(\w{20,})", lambda match, value: _is_long_and_mixed(value)),
    # A hash of a password, as in /etc/shadow and .htpasswd
    Rule(":$", r":(\$(?:apr1|[156y]|2[aby]|argon2\w*)\$[\w$./+=,]{20,})", lambda match, value: True),
)
# The secret may be anywhere around the hint, so the whole text is searched.
AROUND_HINT = (
    Rule("-----end", r"(?<![\w+/=])((?:[\w+/=]+\s+){1,200}?)-----END [A-Z ]*PRIVATE KEY"),
    Rule("curl", r"""\s-b ?["']?([\w.-]+=(?:[^\s"']|(?<=;) )+)""", _is_cookie),
    Rule(
        "password",
        r"""(?i)(?<![^\s"'`])([^\s"'`]+)["'`]? (?:as|is|for) (?:the|my|your|our|a) (?:\w+ )?password\b""",
        _is_unlike_a_word,
    ),
    Rule("curl", r"""\s(?:-u ?|--user[ =])["']?(?!\d+:\d+\b)[^\s:"']*:([^\s"']+)"""),
    Rule("@tcp( @unix(", r"""(?<![\w.-])[\w.-]+:([^\s"']{1,100})@(?:tcp|unix)\("""),
    Rule(
        _STDIN_HINTS,
        rf"""(?m)(?:echo(?: -[neE]+)*|printf(?: ["']?%s(?:\\n)?["']?)?) """
        rf"""(?:"([^"\n]{{1,300}})"|'([^'\n]{{1,300}})'|([^\s"'`|]{{1,300}}))"""
        rf""" *\|(?!\| | ?grep)[^\n|;&]{{0,200}}?{_READS_STDIN}""",
        _is_piped_secret,
    ),
    Rule(
        "<<",
        rf"""(?m){_READS_STDIN}[^\n|;&]{{0,200}}?(?:<<< ?|<<-? ?["']?\w+["']?\r?\n\s*){_VALUE}""",
        _is_piped_secret,
    ),
)
