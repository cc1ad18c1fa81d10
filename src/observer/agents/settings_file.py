"""An agent's JSON or TOML settings file: read as plain data, and written back in its own style."""

import contextlib
import copy
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from observer.core import files
from observer.core.errors import ObserverError

# Both match strings too, so that a comment's mark inside a string is skipped. The group is a comment.
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(//(?:[^\r\n]*\S)?|/\*.*?\*/)', re.DOTALL)
_TOML_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|' r"'{3}.*?'{3,5}|" r'"(?:\\.|[^"\\])*"|' r"'[^']*'|" r"(#[^\r\n]*)|[][{}\n]",
    re.DOTALL,
)
_GAP = re.compile(r"[\s,:]*")
_Path = tuple[str | int, ...]


class SettingsFile:
    """Change `data` through `section` and `put`; `text` then gives the file's new content."""

    def __init__(self, path: str | Path, *, allows_comments: bool = False) -> None:
        self.path, self._allows_comments = Path(path), allows_comments
        self._is_toml = self.path.suffix == ".toml"
        self.saved_text = files.read_text(self.path, exact=True) if self.path.exists() else ""
        self._source = self.saved_text.removeprefix(files.BYTE_ORDER_MARK)
        try:
            self._saved = self._parse(self._source)
        except ValueError as error:
            raise self.unusable(str(error)) from None
        if not isinstance(self._saved, dict):
            raise self.unusable("it is not an object")
        self.data: dict[str, Any] = dict(self._saved)

    @property
    def is_changed(self) -> bool:
        return bool(self.data != self._saved)

    @property
    def is_blank(self) -> bool:
        return not self.data and not self._comments_in(self._source)

    def section(self, name: str) -> Any:
        """Return a copy of the table under that name, which may be changed and then given to `put`."""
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
        """Return the paths of the sections, and lists in them, that were empty and now hold something."""
        paths = []
        for name, section in self._saved.items():
            if section == {} and self.data.get(name):
                paths.append([name])
            elif isinstance(section, dict):
                now = self.data.get(name, {})
                paths += [[name, key] for key, value in section.items() if value == [] and now.get(key)]
        return paths

    def added_numbers(self) -> list[str]:
        """Return the names of the new top-level numbers, such as the format's version."""
        return [name for name in self.data.keys() - self._saved if isinstance(self.data[name], int)]

    def restore_empty(self, paths: list[list[str]]) -> None:
        """Put back, empty, the sections and lists that `filled` named."""
        for name, *keys in paths:
            self.data[name] = {key: [] for key in keys} | self.section(name)

    def text(self) -> str:
        """Return the file's new content, checked to hold just the wanted settings and every comment."""
        if _is_read_only(self.path.resolve()):
            raise ObserverError(f"Cannot change {self.path}: it is read-only.")
        edits = _toml_edits if self._is_toml else _json_edits
        with contextlib.suppress(ValueError, LookupError):
            for text in edits(self._source, self._saved, self.data):
                if self._is_faithful(text):
                    return self.saved_text.removesuffix(self._source) + text  # with its byte-order mark
        raise ObserverError(f"Cannot change {self.path} without changing your own settings in it.")

    def unusable(self, reason: str) -> ObserverError:
        return ObserverError(f"Cannot parse {self.path}: {reason}. Mend it, then run `observer setup`.")

    def _parse(self, text: str) -> Any:
        if self._is_toml:
            return tomli.loads(text)  # Codex takes TOML 1.1, which tomllib does not
        text = without_comments(text) if self._allows_comments else text
        return json.loads(text) if text.strip() else {}

    def _comments_in(self, text: str) -> list[str]:
        return sorted(_comments(_TOML_TOKEN if self._is_toml else _JSON_TOKEN, text))

    def _is_faithful(self, text: str) -> bool:
        try:
            parsed = self._parse(text)
        except ValueError:
            return False
        # The header of a TOML section that we emptied is the user's, and stays.
        wanted: object = {name: {} for name in self._saved if name in parsed} | self.data
        return parsed == wanted and self._comments_in(text) == self._comments_in(self._source)


def values(key: str, paths: list[str]) -> list[Any]:
    """Return a dotted key's value in each of the settings files that has it."""
    found = []
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(ObserverError, OSError, LookupError, TypeError):  # the agent reports those
            value = SettingsFile(path, allows_comments=True).data
            for name in key.split("."):
                value = value[name]
            found.append(value)
    return found


def strings(values: list[Any]) -> list[str]:
    """Flatten the values of a setting that takes a string or a list of strings."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, str)]


def dumps(path: Path, settings: dict[str, Any]) -> str:
    """Return the settings as text in the syntax of that file."""
    return _toml_dumps(settings) if path.suffix == ".toml" else _json_dumps(settings)


def without_comments(text: str) -> str:
    """Replace the comments in JSON by spaces, so that every position and line number stays."""
    return _JSON_TOKEN.sub(lambda found: re.sub(r"\S", " ", found[1]) if found[1] else found[0], text)


def _is_read_only(path: Path) -> bool:
    """Replacing a file needs only its folder's permission, but its own says what the user wants."""
    folder = next(parent for parent in path.parents if parent.exists())
    is_locked = path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)
    return is_locked or not os.access(folder, os.W_OK)


def _comments(token: re.Pattern[str], text: str) -> list[str]:
    return list(filter(None, token.findall(text)))


def _newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _json_dumps(value: Any, indent: str = "  ") -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def _json_edits(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    editor = _JsonEditor(text)
    editor.change((), old, new)
    yield editor.text


class _Member(NamedTuple):
    """Where an object's key and value, or an array's item, stands in the text."""

    start: int
    value_start: int
    end: int


class _JsonEditor:
    """Edits JSON as text, so that its layout and its // and /* */ comments stay. `json` would drop both."""

    def __init__(self, text: str) -> None:
        if not without_comments(text).strip():
            text += "\n{}\n" if text.strip() else "{}\n"
        self.text = text
        self._newline = _newline_of(text)
        indented = re.search(r'\n([ \t]+)"', text)
        self._step = indented[1] if indented else "  "

    def change(self, path: _Path, old: Any, new: Any) -> None:
        """Turn the value at `path` from `old` into `new`, by the fewest changes."""
        if old == new:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                if key not in new:
                    self._remove((*path, key))
                elif key in old:
                    self.change((*path, key), old[key], new[key])
                else:
                    self._append(path, f"{_json_dumps(key)}: {_json_dumps(new[key], self._step)}")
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
                self._append(path, _json_dumps(item, self._step))
        else:
            self._replace(path, new)

    def _container(self, path: _Path) -> tuple[int, dict[str | int, _Member], int]:
        """Return the position of an object's or array's opening bracket, its members, and the closing one."""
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
        """Return a line break, with the indentation of the line that holds this position."""
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return self._newline + line[: len(line) - len(line.lstrip(" \t"))]

    def _splice(self, start: int, end: int, text: str = "") -> None:
        self.text = self.text[:start] + text + self.text[end:]

    def _comments_between(self, start: int, end: int) -> str:
        comments = _comments(_JSON_TOKEN, self.text[start:end])
        return "".join(comment + self._line_break_at(start) for comment in comments)

    def _append(self, path: _Path, member: str) -> None:
        opening, members, closing = self._container(path)
        outer, end = self._line_break_at(opening), len(self.text[:closing].rstrip())
        added = f"\n{member}".replace("\n", outer + self._step)
        self._splice(end, end, added if members or "\n" in self.text[end:closing] else added + outer)
        if members:
            last = max(earlier.end for earlier in members.values())
            self._splice(last, last, ",")

    def _replace(self, path: _Path, value: Any) -> None:
        _, start, end = self._container(path[:-1])[1][path[-1]]
        written = _json_dumps(value, self._step).replace("\n", self._line_break_at(start))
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


def _toml_dumps(value: dict[str, Any]) -> str:
    import tomlkit  # too slow to import for `status`, which only reads

    return tomlkit.dumps(value)


def _toml_edits(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Yield texts that may hold `new`, the best first. It differs from `old` in one [section.name].

    The first is edited as text: tomlkit puts a new table above top-level keys, and drops nearby comments.
    """
    (section,) = (key for key in old | new if old.get(key) != new.get(key))
    before, after = old.get(section, {}), new.get(section, {})
    (name,) = (key for key in before | after if before.get(key) != after.get(key))
    edited = _without_table(text, f"{section}.{name}")
    if name in after:
        gap = "" if not edited else "\n" if edited.endswith("\n") else "\n\n"
        edited += (gap + _toml_dumps({section: {name: after[name]}})).replace("\n", _newline_of(text))
    yield edited
    # An entry without a header of its own, as in an inline table, can be changed only in place.
    import tomlkit

    document: Any = tomlkit.parse(text)
    document[section].pop(name, None)
    if name in after:
        document[section][name] = tomlkit.inline_table()
        document[section][name].update(after[name])
    yield tomlkit.dumps(document)


def _statements(text: str) -> Iterator[str]:
    """Yield TOML's lines, except that a value of several lines stays whole."""
    start = depth = 0
    for token in _TOML_TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and not depth:
            yield text[start : token.end()]
            start = token.end()
    yield text[start:]


def _without_table(text: str, table: str) -> str:
    """Take out a TOML table and its subtables, with the blank line before each header. Comments stay."""
    kept: list[str] = []
    is_inside = False
    for statement in _statements(text):
        if statement.lstrip().startswith("["):
            is_inside = statement.lstrip().startswith((f"[{table}]", f"[{table}."))
            if is_inside and kept and not kept[-1].strip():
                kept.pop()
        if is_inside and statement.partition("#")[0].strip():
            kept += [comment + _newline_of(statement) for comment in _comments(_TOML_TOKEN, statement)]
        else:
            kept.append(statement)
    return "".join(kept)
