"""What the text beside the name of a secret is: the secret, or a word, a variable, a path or a hash."""

import re

_REFERENCE = re.compile(
    r"\$[A-Z_][A-Z_0-9]*\W*$|\$[{(]|\$[a-z_]+$|<.*>$|\{|%\w+%$|\*+$|\.\.\.|[=>(\[]|[|>][-+]?$"
)
_CODE = re.compile(
    r"(?i:true|false|null|none|nil|undefined|str|string|bytes|int|bool|boolean|number|any|await|new|read|write"
    r"|secret(?:str|string|bytes))\W*$"
    r"|[A-Za-z_][\w.]*[(\[]|(?:process|os|self|this|env|config|settings|secrets|req|args)\.[\w.]+\W*$"
)
_HASH = re.compile(
    r"(?:[0-9a-f]{7,12}(?:\.{2,3}[0-9a-f]{7,12})?|[0-9a-f]{40}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\W*$"
)
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-_/.'’][^\W\d_]+)*\W*$")
_DESCRIBING = re.compile(
    r"(?i)\w+(?:ed|ing|ect|id|al|ble|ory|ly|ive|ous|less)\W*$|[a-z]+-[a-z]+\W*$"
    r"|(?:always|never|already|longer|shorter|hidden|unknown|default|random|strong|secure|public|private"
    r"|present|without|either|neither|different|written|somewhere|plain\w*)\W*$"
)
_VARIABLE = re.compile(r"(?i)[a-z_.]*(key|token|secret|password)([a-z_]*)[;,.)]*$")
_PATH = re.compile(r"(?:~|\.\.?)/|/[A-Za-z][a-z]+(?:/[\w.@-]+)+\W*$")
_WORDS = re.compile(r"[A-Z]?(?=[a-z]*[aeiouy])[a-z]{2,}|[A-Z]{3,}(?![a-z])")
_RUNS = re.compile(r"[A-Z]+|[a-z]+|[0-9]+")


def is_reference(value: str) -> bool:
    """`$TOKEN`, `<your key>` and the like."""
    return bool(_REFERENCE.match(value))


def is_code(value: str) -> bool:
    return bool(_CODE.match(value))


def is_hash(value: str) -> bool:
    return bool(_HASH.match(value))


def is_plain_word(value: str) -> bool:
    return bool(_PLAIN_WORD.match(value))


def is_describing(value: str) -> bool:
    return bool(_DESCRIBING.match(value))


def is_path(value: str) -> bool:
    return bool(_PATH.match(value))


def is_long_and_mixed(value: str) -> bool:
    return len(value) >= 16 and any(c.isdigit() for c in value) and any(c.isalpha() for c in value)


def looks_generated(value: str) -> bool:
    """Whether letters and digits alternate as in a generated secret, and do not spell words as in a name."""
    runs = _RUNS.findall(value)
    if len(value) < 12 or len(runs) < 6 or "a-z" in value or not any(run.isdigit() for run in runs):
        return False
    letters = sum(len(run) for run in runs if run.isalpha())
    in_words = sum(len(word) for word in _WORDS.findall(value) if len(word) > 2)
    return letters >= 4 and in_words < 0.7 * letters


def is_variable(text: str, start: int, value: str) -> bool:
    """`token = response.token` and `pad_token=eos_token` are code; `PASSWORD=topsecret` is a setting."""
    named = _VARIABLE.match(value)
    if not named or text[start - 2 : start] == "= ":
        return bool(named)
    is_compound = not named[2] and bool(re.search(r"[_.]|[a-z][A-Z]", value[: named.end(1)]))
    return is_compound and text[:start][-20:].rstrip("=: ").endswith(named[1].lower())
