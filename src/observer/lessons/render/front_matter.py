"""The YAML between two lines of --- at the top of a Markdown file."""

import json
import re
from typing import Any

from observer.core.errors import ObserverError

Fields = dict[str, Any]  # every scalar is text, so that `no` and `0123` stay as they were written

_FENCED = re.compile(r"(?s)\A\s*---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)")
_ENTRY = re.compile(r"(?m)^((?:[ -]* )?[\w-]+ ?:)[ \t]*(\S.*?)[ \t]*$")


def split(text: str) -> tuple[str, str]:
    """The front matter, and what follows it."""
    match = _FENCED.match(text)
    return (match[1] or "", text[match.end() :]) if match else ("", text)


def parse(block: str) -> Fields:
    import yaml  # it is slow to import, and most commands need none

    def load(text: str) -> Fields:
        try:
            found = yaml.load(text, yaml.BaseLoader) or {}
            if isinstance(found, dict):
                return found
            line = text.strip().partition("\n")[0]
        except (yaml.YAMLError, RecursionError) as error:
            # The scanner stops well after an unclosed quote or a stray line. Its context is where that began.
            name = "context_mark" if isinstance(error, yaml.scanner.ScannerError) else "problem_mark"
            mark = getattr(error, name, None) or getattr(error, "problem_mark", None)
            line = text.split("\n")[mark.line if mark else 0].strip()
        raise ObserverError(f"The YAML is not valid near {line[:80]!r}. Write one `key: value` a line.")

    def mended(entry: re.Match[str]) -> str:
        """Agents accept values that YAML refuses, such as `globs: *.ts`, and other tools write them."""
        key, value = entry.groups()
        try:
            load(entry[0].lstrip(" -"))
        except ObserverError:
            return entry[0] if value in "[{" else f"{key} {quoted(_unquoted(value))}"
        return entry[0]

    # Editors and web pages put tabs and no-break spaces where YAML wants spaces.
    block = re.sub(r"(?m)^[\s-]*(?:[\w-]+:[ \u00a0])?", lambda start: _spaced(start[0]), block)
    try:
        return load(block)
    except ObserverError:
        return load(_ENTRY.sub(mended, block))


def quoted(value: object) -> str:
    """A value on one line, which YAML and JSON read alike."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def text(fields: Fields, key: str) -> str:
    value = fields.get(key, "")
    return value.strip() if isinstance(value, str) else ", ".join(items(fields, key))


def items(fields: Fields, key: str) -> list[str]:
    """A list, or text with commas between its items. A comma within braces belongs to its glob."""
    value = fields.get(key, [])
    found = re.split(r",(?![^{}]*})", value) if isinstance(value, str) else value
    return [one.strip() for one in found if isinstance(one, str) and one.strip()]


def _spaced(text: str) -> str:
    return text.replace("\u00a0", " ").replace("\t", "  ")


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[0] not in "\"'" or value[-1] != value[0]:
        return value
    try:
        return str(json.loads(value))
    except ValueError:  # its inner quotes are not escaped
        return value[1:-1]
