"""Edits TOML as text: tomlkit's own edits put a new table above top-level keys, and drop nearby comments."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import tomli

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|' r"'{3}.*?'{3,5}|" r'"(?:\\.|[^"\\])*"|' r"'[^']*'|" r"(#[^\r\n]*)|[][{}\n]",
    re.DOTALL,
)
loads = tomli.loads  # Codex takes TOML 1.1, which tomllib does not


def comments(text: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(text)))


def dumps(value: dict[str, Any]) -> str:
    import tomlkit  # too slow to import for `status`, which only reads

    return tomlkit.dumps(value)


def edited(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Texts that may spell `new`, the best first. It differs from `old` in tables such as [section.name]."""
    changed = [
        (section, name, new.get(section, {}).get(name))
        for section in old | new
        if old.get(section) != new.get(section)
        for name in old.get(section, {}) | new.get(section, {})
        if old.get(section, {}).get(name) != new.get(section, {}).get(name)
    ]
    appended, newline = text, "\r\n" if "\r\n" in text else "\n"
    for section, name, table in changed:
        appended = _without(appended, (section, name))
        if table is not None:
            gap = "" if not appended else "\n" if appended.endswith("\n") else "\n\n"
            appended += (gap + dumps({section: {name: table}})).replace("\n", newline)
    yield appended
    # A section that is an inline table can be changed only from within.
    import tomlkit

    document: Any = tomlkit.parse(text)
    for section, name, table in changed:
        document[section].pop(name, None)
        if table is not None:
            document[section][name] = tomlkit.inline_table()
            document[section][name].update(table)
    yield tomlkit.dumps(document)


def _statements(text: str) -> Iterator[str]:
    """Lines, except that a value of several lines stays whole."""
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and not depth:
            yield text[start : token.end()]
            start = token.end()
    yield text[start:]


def _keys(statement: str) -> tuple[str, ...]:
    """The parts of a header's or an assignment's dotted key."""
    keys: list[str] = []
    with contextlib.suppress(tomli.TOMLDecodeError):
        value: Any = tomli.loads(statement)
        while isinstance(value, dict) and len(value) == 1:
            ((key, value),) = value.items()
            keys.append(key)
    return tuple(keys)


def _without(text: str, table: tuple[str, str]) -> str:
    """Take out a table's headers and keys, with the blank line before each header. Comments stay."""
    kept: list[str] = []
    header: tuple[str, ...] = ()
    for statement in _statements(text):
        keys, is_header = _keys(statement), statement.lstrip().startswith("[")
        header = keys if is_header else header
        if not keys or (keys if is_header else header + keys)[:2] != table:
            kept.append(statement)
            continue
        if is_header and kept and not kept[-1].strip():
            kept.pop()
        kept += [one + ("\r\n" if "\r\n" in statement else "\n") for one in comments(statement)]
    return "".join(kept)
