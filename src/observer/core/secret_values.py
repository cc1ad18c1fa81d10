"""What the text beside the name of a secret is: the secret, or a word, a variable, a path or a hash."""

import re

_REFERENCE = re.compile(
    r"\$[A-Z_][A-Z_0-9]*\W*$|\$[{(]|\$[a-z_]+$|<.*>$|\{|%\w+%$|\*+$|\.\.\.|[=>(\[]|[|>][-+]?$|id="
    r"|<%|(?:op|vault)://|[~^]\d+\.\d"
)
_CODE = re.compile(
    r"(?i:true|false|null|none|nil|undefined|str|string|bytes|int|bool|boolean|number|any|await|new|read|write"
    r"|secret(?:str|string|bytes))\W*$"
    r"|[A-Za-z_][\w.]*[(\[]|(?:process|os|self|this|env|config|settings|secrets|req|args)\.[\w.]+\W*$"
)
# What stands beside the name of a secret when people configure it, or talk about it.
_SETTING = re.compile(
    r"(?i)(?:yes|no|on|off|required|optional|enabled|disabled|include|omit|same-origin|inherit|mock"
    r"|true|false|always|never|auto|strict|lax|basic|bearer|prompt|ask|store|cache|keychain|keyring|env|stdin"
    r"|(?:scram-|hmac-)?sha-?\d{1,3}|md5|aes-?\d{3}(?:-[a-z]{3})?|argon2i?d?|[bs]crypt|pbkdf2|ed25519|[hre]s256"
    r"|base64(?:url|-encoded)?|utf-?8|oauth2?|1password)\W*$"
)
_HASH = re.compile(
    r"(?:[0-9a-f]{7,12}(?:\.{2,3}[0-9a-f]{7,12})?|[0-9a-f]{40}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\W*$"
)
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-_/.'’][^\W\d_]+)*\W*$")
_DESCRIBING = re.compile(
    r"(?i)\w+(?:ed|ing|ect|id|al|ble|ory|ly|ive|ous|less)\W*$|[a-z]+-[a-z]+\W*$"
    r"|(?:always|never|already|longer|shorter|hidden|unknown|default|random|strong|secure|secret|public|private"
    r"|present|without|either|neither|different|written|somewhere|plain\w*)\W*$"
)
_VARIABLE = re.compile(r"(?i)[a-z_.]*(key|token|secret|password)([a-z_]*)[;,.)]*$")
_PLACEHOLDER = re.compile(r"(?i)(?:[a-z]{1,6}[-_]){0,3}(?:x{4,}|\.\.\.|…)$|(?:your[-_][a-z_-]+|string)$")
_ARGUMENT = re.compile(r"[a-z_.]+[,)]\W*$")
_OPEN_CALL = re.compile(r"\w\([^()\n]*=$")
_CHOSEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z]{3})[A-Za-z0-9!#$%&*+?@^~]{8,}[.,;]?$")
_PATH = re.compile(r"(?:~|\.\.?)/|/[A-Za-z][a-z]+(?:/[\w.@-]+)+\W*$")
_WORDS = re.compile(r"[A-Z]?(?=[a-z]*[aeiouy])[a-z]{2,}|[A-Z]{3,}(?![a-z])")
_DIGIT = re.compile("[0-9]")
_RUNS = re.compile(r"[A-Z]+|[a-z]+|[0-9]+")


def is_reference(value: str) -> bool:
    """`$TOKEN`, `<your key>` and the like."""
    return bool(_REFERENCE.match(value))


def is_code(value: str) -> bool:
    return bool(_CODE.match(value))


def is_setting(value: str) -> bool:
    return bool(_SETTING.match(value))


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.match(value))


def is_hash(value: str) -> bool:
    return bool(_HASH.match(value))


def is_hexadecimal(value: str) -> bool:
    return len(value) >= 16 and not value.isdigit() and not value.strip("0123456789abcdefABCDEF-")


def is_plain_word(value: str) -> bool:
    return bool(_PLAIN_WORD.match(value))


def is_describing(value: str) -> bool:
    return bool(_DESCRIBING.match(value))


def is_path(value: str) -> bool:
    return bool(_PATH.match(value))


def is_long_and_mixed(value: str) -> bool:
    return len(value) >= 16 and bool(_DIGIT.search(value)) and any(c.isalpha() for c in value)


def looks_generated(value: str) -> bool:
    """Whether letters and digits alternate as in a generated secret, and do not spell words as in a name."""
    if len(value) < 12 or not _DIGIT.search(value) or "a-z" in value or len(runs := _RUNS.findall(value)) < 6:
        return False
    letters = sum(len(run) for run in runs if run.isalpha())
    in_words = sum(len(word) for word in _WORDS.findall(value) if len(word) > 2)
    return letters >= 4 and in_words < 0.7 * letters


def is_token(value: str) -> bool:
    """Generated, and nothing else that is: no hash, path or variable."""
    return looks_generated(value) and not (is_hash(value) or is_path(value) or is_reference(value))


def looks_chosen(value: str) -> bool:
    """Whether it is as people make up passwords: letters and digits, without the joints of a name or path."""
    return bool(_CHOSEN.match(value)) and not (is_hash(value) or is_reference(value))


def is_variable(text: str, start: int, value: str) -> bool:
    """`token = response.token` and `pad_token=eos_token` are code; `PASSWORD=topsecret` is a setting."""
    if _ARGUMENT.match(value) and _OPEN_CALL.search(text, max(0, start - 80), start):
        return True
    named = _VARIABLE.match(value)
    if not named or text[start - 2 : start] == "= ":
        return bool(named)
    is_compound = not named[2] and bool(re.search(r"[_.]|[a-z][A-Z]", value[: named.end(1)]))
    return is_compound and text[max(0, start - 20) : start].rstrip("=: ").endswith(named[1].lower())
