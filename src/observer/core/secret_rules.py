"""The secrets that redact-secret misses: in options, variables, cookies, cut-off keys and prose."""

import re
from collections.abc import Callable
from typing import NamedTuple

from observer.core import secret_values as values
from observer.core.words import COMMON
from observer.core.wrappers import RUNNERS, WRAPPERS

VALUE = r"""(?:\\*"(?P<double>[^"\n]+?)\\*(?:"|$)|'(?P<single>[^'\n]+)(?:'|$)|(?P<bare>[^\s"'`]+))"""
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


def is_literal(match: re.Match[str], value: str) -> bool:
    return not values.is_reference(value)


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 80) : match.start()]


def _is_assigned_secret(match: re.Match[str], value: str) -> bool:
    name, before, is_bare = match["name"].lower(), _before(match), match.lastgroup == "bare"
    if values.is_reference(value) or (is_bare and values.is_code(value)) or value.isspace():
        return False
    if _ABOUT_A_SECRET.search(re.sub("(?<![A-Z_])(?=[A-Z])", "_", match["suffix"])) or (
        is_bare and values.is_variable(match.string, match.start("bare"), value)
    ):
        return False
    is_quoted_code = not is_bare and len(value) >= 8 and bool(re.fullmatch(r"[^\s/]*\d[^\s/]*", value))
    is_strong = is_quoted_code or values.is_long_and_mixed(value) or values.looks_chosen(value)
    may_be_password = "pass" in name and (len(value) >= 8 or not values.is_plain_word(value))
    if values.is_path(value) or (match["suffix"] and not may_be_password and not is_strong):
        return False
    # These are everyday words. Only a prefix such as DB_ or API_ makes them names of secrets.
    if name == "key" and not _KEY_PREFIX.search(before):
        return before.endswith("_") and values.is_long_and_mixed(value) and not values.is_hash(value)
    if name == "auth" and values.is_plain_word(value) and len(value) < 12:  # a method: SMTP_AUTH=login
        return False
    if name in ("pass", "pw", "pwd", "auth") and not before.endswith(("_", "-", "PG", "DB")):
        if match["name"] in ("Pass", "Pw", "Pwd") and before[-1:].islower():  # wifiPass, but also renderPass
            return is_strong
        starts_word = not before[-1:].isalpha() or before.endswith("SSH")
        return name in ("pass", "pwd") and match["sign"] == "=" and not value.isdigit() and starts_word
    if "pass" not in name and value.rstrip(",;.").isdigit():
        return len(value) > 9
    # "token: expired" is prose, where "password: letmein" on a line of its own is a setting.
    if is_bare and match["sign"] != "=" and values.is_plain_word(value):
        ends_line = not match.string[match.end() : match.end() + 20].partition("\n")[0].strip()
        return len(value) >= 16 or (ends_line and ("pass" in name or "secret" in name))
    return len(value) >= 3


def _is_option_value(match: re.Match[str], value: str) -> bool:
    before = _before(match)
    option = _OPTION_START.search(before) if "-" in before or "set" in before or "ENV" in before else None
    if (
        not option
        or values.is_reference(value)
        or (match["name"].lower() == "key" and not _KEY_PREFIX.search(option[0]))
    ):
        return False
    if values.is_plain_word(value) and (_AFTER_AN_OPTION.match(value) or _is_in_a_sentence(match, option)):
        return False
    return option[0].startswith(("-", "ENV")) or not values.is_plain_word(value) or len(value) >= 16


def _is_in_a_sentence(match: re.Match[str], option: re.Match[str]) -> bool:
    """Whether everyday words stand on both sides: "never use --password arguments in scripts"."""
    before = option.string[: option.start()].lower().split()[-1:]
    after = match.string[match.end() : match.end() + 20].partition("\n")[0].split()[:1]
    ends_sentence = not after and match[0].endswith((".", "?"))
    return bool(before) and before[0] in COMMON and (ends_sentence or not COMMON.isdisjoint(after))


def _is_spoken_secret(match: re.Match[str], value: str) -> bool:
    is_linked, is_password = bool(match["link"]), match["name"].lower() not in ("secret", "token", "key")
    if not is_password and not values.is_long_and_mixed(value):
        return False
    is_name = value.startswith(("/", "~", "./", "http", "-", "@")) or re.fullmatch(
        r"[A-Z]+(?:_(?:[A-Z]+\d?|\d))+\W*", value
    )
    if is_name or values.is_reference(value) or values.is_code(value):
        return False
    if not is_password:
        is_stated = is_linked and set(value).isdisjoint("-_/")
        return (is_stated or values.looks_generated(value)) and (is_linked or not values.is_hash(value))
    if match.lastgroup != "bare":
        return is_linked or not values.is_plain_word(value)
    if values.is_plain_word(value):
        if _SENTENCE_GOES_ON.match(match.string, match.end() - 1) or values.is_describing(value):
            return False
        return len(value.rstrip(".,")) >= 6 and bool(re.search(r"\b(?:is|was)\b|:", match["link"] or ""))
    return len(value) >= 6 and (is_linked or any(c.isdigit() for c in value))


def _is_no_word(match: re.Match[str], value: str) -> bool:
    return not (values.is_plain_word(value) and value[1:].islower() and len(value) < 16)


def _is_cookie(match: re.Match[str], value: str) -> bool:
    """Whether any of the pairs holds more than an attribute or a preference, such as `secure=true`."""
    return any(
        name.lower() not in ("path", "domain", "expires")
        and is_literal(match, content)
        and not (len(content) < 12 and (values.is_plain_word(content) or content.rstrip(".,").isdigit()))
        for name, content in re.findall(r"(?<![\w.-])([\w.-]+)=([^\s;]+)", value)
    )


def _is_passphrase(match: re.Match[str], value: str) -> bool:
    """Words up to the end of a setting, unless they are a command after its variable, code or a sentence."""
    words, before = value.split(), _before(match)
    first = words[0]
    if values.is_code(first) or values.is_setting(first) or words[1].rstrip("0123456789") in _PROGRAMS:
        return False
    if all(len(word) == 4 for word in words) and len(words) >= 4 and not COMMON.issuperset(words[:2]):
        return True  # as mail providers hand them out
    if not {"if", "or", "for", "password"}.isdisjoint(words) or values.looks_chosen(first):
        return False
    is_setting = bool(_STARTS_A_SETTING.search(before)) and not match[0].endswith(".")
    if is_setting and (match["sign"] == "=" or (before.endswith(("_", ".")) and first.islower())):
        return True
    is_named = match["name"].lower() != "pass"
    is_prose = any(word.lower() in COMMON for word in words) or values.is_describing(first)
    return is_named and len(words) >= 3 and not is_prose


def _is_directive(match: re.Match[str], value: str) -> bool:
    """A line of two words in a file of settings: `password hunter2`."""
    starts_line = _before(match).rpartition("\n")[2].strip() in ("", "require")
    is_word = (
        value in COMMON or (len(value) < 12 and values.is_plain_word(value)) or values.is_describing(value)
    )
    return starts_line and is_literal(match, value) and not (is_word or values.is_code(value))


def _is_unlike_a_word(match: re.Match[str], value: str) -> bool:
    return len(value) >= 6 and not values.is_plain_word(value) and is_literal(match, value)


def _is_generated(match: re.Match[str], value: str) -> bool:
    return values.is_token(value)


def is_made_up(match: re.Match[str], value: str) -> bool:
    return values.looks_chosen(value) or values.is_token(value)


class Rule(NamedTuple):
    hints: str  # the pattern runs only where one of these words occurs, in any case
    pattern: str  # its last matched group is the secret
    confirms: Callable[[re.Match[str], str], bool] = is_literal


# The pattern starts at the hint. These words are everywhere, so it is tried there and nowhere else.
AT_A_NAME = (
    Rule(
        "pass pw psw secret token credential auth key",
        r"(?im)(?P<name>pass(?:word|wd|wort|phrase)?|pwd?|psw|secret|token|credentials?|auth|key)"
        r"""(?P<suffix>(?:_[a-z0-9]+|(?-i:[A-Z][a-z0-9]+)){0,3})"""
        r"""\\*["']?\**[ \t]*(?::[ \t]*\w+[ \t]+(?==))?"""  # a type may follow
        rf"(?P<sign>=>|:=|=(?!=)|:(?!:))(?:\*\* )?[ \t]*{VALUE}",
        _is_assigned_secret,
    ),
    Rule(
        "pass secret token key",
        r"""(?im)(?:password|secret|token|(?<=api.)key|(?<=api)key)"""
        r"""(?:>|["'], *["']|",\s*"value": *"|\n\s*value: *["']?|["']\s+value=["'])"""
        r"""([^\s"'<]{6,})(?=</|["']\s*[}/>]|["']\)|["']?$)""",
        lambda match, value: (
            is_literal(match, value) and ("value" in match[0] or ">" in match[0] or match[0][0].isupper())
        ),
    ),
    Rule("pass", r"(?im)password:\n+ *(\S{6,})$", lambda match, value: not values.is_plain_word(value)),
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
        lambda match, value: is_made_up(
            match, value if match[0].startswith("PASS") else value.replace("_", "")
        ),
    ),
    Rule("pass auth _pat key", rf"(?i)(?:\bpass|\bauth|_pat|(?<=[\w-])key){_THEN}", _is_generated),
    Rule(
        "login cred log sign",
        r"(?i)(?:(?:log|sign) ?in(?: (?:at|to|on) \S+)?|cred(?:ential)?s)"
        r"(?::| is| are| with| as) (?!e-?mail)\S+ ?[/:] ?(\S+)",
        is_made_up,
    ),
    Rule("auth", r"""auth ?= ?\(["'][^"']*["'], *["']([^"'\n]+)"""),
    Rule("sig= signature=", r"(?i)(?<=[?&-])sig(?:nature)?=([\w%+/=-]{16,})"),
    Rule(
        "key= appid= app_id= auth= code=",
        r"(?i)(?<=[?&])(?:key|app_?id|auth|code)=([\w%+/=.~-]{12,})",
        lambda match, value: values.looks_generated(value) or values.is_hexadecimal(value),
    ),
    Rule("://", r"://(?:hooks\.[\w.]+/services|discord\.com/api/webhooks)/([\w/-]{20,})"),
    Rule("hook", r"hooks?/(?:[\w-]+/){0,3}([\w-]{16,})", _is_generated),
    Rule("pass", r"(?im)(?:password|(?<=require)pass)[ \t]+(\S{6,})[ \t\r]*$", _is_directive),
    Rule("pass", r"(?im)password [^\n:]{0,20}\bfor \S+: (\S{8,})\r?$", _is_unlike_a_word),
    Rule(
        "pass secret token key",
        rf"(?im)(?P<name>pass(?:word|wd|phrase)?|secret|token|key) +(?![-<]){VALUE}",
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
        lambda match, value: any(map(values.is_long_and_mixed, value.split("-"))),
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
)
# The secret may stand anywhere around the hint.
NEAR_A_NAME = (
    Rule("-----end", r"(?<![\w+/=])((?:[\w+/=]+\s+){1,200}?)-----END [A-Z ]*PRIVATE KEY"),
    Rule("curl", r"""\s-b ?["']?([\w.-]+=(?:[^\s"']|(?<=;) )+)""", _is_cookie),
    Rule(
        "password",
        r"""(?i)(?<![^\s"'`])([^\s"'`]+)["'`]? (?:as|is|for) (?:the|my|your|our|a) (?:\w+ )?password\b""",
        _is_unlike_a_word,
    ),
)


def is_harmless(text: str, start: int, end: int) -> bool:
    """For the library's findings: a variable, a type, or the word after the colon in "a secret: Settings"."""
    word = text[start:end]
    is_prose = (
        text[start - 2 : start] == ": " and word.isalpha() and word.istitle() and text[end : end + 1] == " "
    )
    is_type = word.isalpha() and values.is_code(word)
    return is_prose or is_type or values.is_variable(text, start, word)
