"""An agent's settings file: read as plain data, changed in memory, and written back in its own style."""

import contextlib
import copy
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from observer.core import files
from observer.core.errors import ObserverError

# Edits JSON as text, so that its layout and its // and /* */ comments stay. The json module drops both.
_STRING_OR_COMMENT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(//(?:[^\r\n]*\S)?|/\*.*?\*/)', re.DOTALL)
_GAP = re.compile(r"[\s,:]*")
_Path = tuple[str | int, ...]


class _Member(NamedTuple):
    """Where an object's key and value, or an array's item, stands in the text."""

    start: int
    value_start: int
    end: int


def without_comments(text: str) -> str:
    """Comments become spaces, so that every position and line number stays."""
    return _STRING_OR_COMMENT.sub(lambda found: re.sub(r"\S", " ", found[1]) if found[1] else found[0], text)


def json_comments(text: str) -> list[str]:
    return list(filter(None, _STRING_OR_COMMENT.findall(text)))


def json_edited(text: str, old: Any, new: Any) -> Iterator[str]:
    """The text of `new`, made from that of `old` by the fewest changes."""
    editor = _Editor(text if without_comments(text).strip() else text + "\n" * bool(text.strip()) + "{}\n")
    editor.change((), old, new)
    yield editor.text


def json_loads(text: str) -> Any:
    return json.loads(text if text.strip() else "{}")


def json_dumps(value: Any, indent: str = "  ") -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'\n([ \t]+)"', text)
        self._step = indented[1] if indented else "  "

    def change(self, path: _Path, old: Any, new: Any) -> None:
        if old == new:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                if key not in new:
                    self._remove((*path, key))
                elif key in old:
                    self.change((*path, key), old[key], new[key])
                else:
                    self._append(path, f"{json_dumps(key)}: {json_dumps(new[key], self._step)}")
        elif isinstance(old, list) and isinstance(new, list):
            surplus, index = len(old) - len(new), 0
            for item in old:
                if surplus > 0 and new[index : index + 1] != [item]:
                    self._remove((*path, index))
                    surplus -= 1
                else:
                    self.change((*path, index), item, new[index])
                    index += 1
            for item in new[index:]:
                self._append(path, json_dumps(item, self._step))
        else:
            self._replace(path, new)

    def _container(self, path: _Path) -> tuple[int, dict[str | int, _Member], int]:
        """The position of its opening bracket, its members, and the position of its closing bracket."""
        plain, decode = without_comments(self.text), json.JSONDecoder().raw_decode

        def skip(position: int) -> int:
            gap = _GAP.match(plain, position)
            return gap.end() if gap else position

        def read(opening: int) -> tuple[int, dict[str | int, _Member], int]:
            members: dict[str | int, _Member] = {}
            start = skip(opening + 1)
            while plain[start] not in "]}":
                key, after_key = decode(plain, start) if plain[opening] == "{" else (len(members), start)
                members[key] = _Member(start, skip(after_key), decode(plain, skip(after_key))[1])
                start = skip(members[key].end)
            return opening, members, start

        found = read(skip(0))
        for key in path:
            found = read(found[1][key].value_start)
        return found

    def _line_break_at(self, position: int) -> str:
        """A line break, with the indentation of the line that holds this position."""
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return self._newline + line[: len(line) - len(line.lstrip(" \t"))]

    def _splice(self, start: int, end: int, text: str = "") -> None:
        self.text = self.text[:start] + text + self.text[end:]

    def _comments_between(self, start: int, end: int) -> str:
        return "".join(one + self._line_break_at(start) for one in json_comments(self.text[start:end]))

    def _append(self, path: _Path, member: str) -> None:
        opening, members, closing = self._container(path)
        outer, end = self._line_break_at(opening), len(self.text[:closing].rstrip())
        added = f"\n{member}".replace("\n", outer + self._step)
        self._splice(end, end, added if members or "\n" in self.text[end:closing] else added + outer)
        if members:
            last = max(one.end for one in members.values())
            self._splice(last, last, ",")

    def _replace(self, path: _Path, value: Any) -> None:
        _, start, end = self._container(path[:-1])[1][path[-1]]
        written = json_dumps(value, self._step).replace("\n", self._line_break_at(start))
        self._splice(start, end, self._comments_between(start, end) + written)

    def _remove(self, path: _Path) -> None:
        opening, members, closing = self._container(path[:-1])
        start, _, end = members[path[-1]]
        plain, kept = without_comments(self.text), self._comments_between(start, end)
        if (comma := plain.find(",", end, closing)) < 0:
            comma = plain.rfind(",", opening, start)
        if comma >= 0:
            self._splice(comma, comma + 1)
        if 0 <= comma < start:
            start, end = start - 1, end - 1
        before = len(self.text[:start].rstrip())
        follows_comment = without_comments(self.text[:before]).endswith(" ")
        ends_line = self.text[end:].lstrip(" \t").startswith(("\r", "\n"))
        if kept:
            self._splice(start, end, kept.rstrip() if ends_line else kept)
        else:  # its line goes too, unless what follows would slip into a comment
            self._splice(start if follows_comment and not ends_line else before, end)
        opening, _, closing = self._container(path[:-1])
        if not self.text[opening + 1 : closing].strip():
            self._splice(opening + 1, closing)


# Edits TOML as text: tomlkit's own edits put a new table above top-level keys, and drop nearby comments.
_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|' r"'{3}.*?'{3,5}|" r'"(?:\\.|[^"\\])*"|' r"'[^']*'|" r"(#[^\r\n]*)|[][{}\n]",
    re.DOTALL,
)
toml_loads = tomli.loads  # Codex takes TOML 1.1, which tomllib does not


def toml_comments(text: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(text)))


def toml_dumps(value: dict[str, Any]) -> str:
    import tomlkit  # too slow to import for `status`, which only reads

    return tomlkit.dumps(value)


def toml_edited(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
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
            appended += (gap + toml_dumps({section: {name: table}})).replace("\n", newline)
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
        kept += [one + ("\r\n" if "\r\n" in statement else "\n") for one in toml_comments(statement)]
    return "".join(kept)


_BYTE_ORDER_MARK = "\ufeff"


class Syntax(NamedTuple):
    loads: Callable[[str], Any]
    dumps: Callable[[Any], str]
    comments: Callable[[str], list[str]]
    edited: Callable[[str, Any, Any], Iterator[str]]


def syntax_of(path: Path) -> Syntax:
    if path.suffix == ".toml":
        return Syntax(toml_loads, toml_dumps, toml_comments, toml_edited)
    return Syntax(json_loads, json_dumps, json_comments, json_edited)


class Document:
    def __init__(self, path: str | Path, *, allows_comments: bool = False) -> None:
        self.path, self._allows_comments = Path(path), allows_comments
        self._syntax = syntax_of(self.path)
        self.saved_text = files.read_text(self.path, exact=True) if self.path.exists() else ""
        self._source = self.saved_text.removeprefix(_BYTE_ORDER_MARK)
        try:
            self.data: Any = self._parse(self._source)
        except ValueError as error:
            raise self.unusable(str(error)) from None
        if not isinstance(self.data, dict):
            raise self.unusable("it is not an object")

    def _parse(self, text: str) -> Any:
        return self._syntax.loads(without_comments(text) if self._allows_comments else text)

    @cached_property
    def _saved(self) -> Any:
        return self._parse(self._source)

    @property
    def is_changed(self) -> bool:
        return bool(self.data != self._saved)

    @property
    def is_read_only(self) -> bool:
        """Replacing a file needs only its folder's permission, but its own says what the user wants."""
        target = self.path.resolve()
        folder = next(one for one in target.parents if one.exists())
        is_locked = target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222)
        return is_locked or not os.access(folder, os.W_OK)

    @property
    def is_blank(self) -> bool:
        return not self.data and not self._syntax.comments(self._source)

    def section(self, name: str) -> Any:
        """A copy of the table under that name, which may be changed and then given to `put`."""
        found = self.data.get(name, {})
        if not isinstance(found, dict):
            raise self.unusable(f'"{name}" is not an object')
        return copy.deepcopy(found)

    def put(self, name: str, section: Any) -> None:
        if section:
            self.data[name] = section
        elif self.data.get(name):
            del self.data[name]

    def filled(self) -> list[list[str]]:
        """The sections, and lists in them, that the user had left empty and that now hold something."""
        paths = []
        for name, section in self._saved.items():
            if section == {} and self.data.get(name):
                paths.append([name])
            elif isinstance(section, dict):
                now = self.data.get(name, {})
                paths += [[name, key] for key, value in section.items() if value == [] and now.get(key)]
        return paths

    def restore_empty(self, paths: list[list[str]]) -> None:
        """Put back, empty, what `filled` named."""
        for name, *keys in paths:
            section = self.data.setdefault(name, {})
            for key in keys:
                section.setdefault(key, [])

    def text(self) -> str:
        """The file's new content. It is checked to hold just the wanted settings, and every comment."""
        comments = sorted(self._syntax.comments(self._source))
        with contextlib.suppress(ValueError, LookupError):
            for text in self._syntax.edited(self._source, self._saved, self.data):
                if self._spells_data(text) and sorted(self._syntax.comments(text)) == comments:
                    return _BYTE_ORDER_MARK * self.saved_text.startswith(_BYTE_ORDER_MARK) + str(text)
        raise ObserverError(f"Cannot change {self.path} without changing your own settings in it.")

    def _spells_data(self, text: str) -> bool:
        try:
            parsed = self._parse(text)
        except ValueError:
            return False
        # The header of a TOML section that we emptied is the user's, and stays.
        return bool(parsed == {name: {} for name in self._saved if name in parsed} | self.data)

    def unusable(self, reason: str) -> ObserverError:
        return ObserverError(f"Cannot parse {self.path}: {reason}. Mend it, then run `observer setup`.")
