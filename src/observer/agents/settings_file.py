"""An agent's JSON or TOML settings file: read as plain data, and edited without losing comments or layout."""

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

# Both match strings too, so that a comment marker inside a string is skipped. The group is a comment.
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(//(?:[^\r\n]*\S)?|/\*.*?\*/)', re.DOTALL)
_TOML_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|' r"'{3}.*?'{3,5}|" r'"(?:\\.|[^"\\])*"|' r"'[^']*'|" r"(#[^\r\n]*)|[][{}\n]",
    re.DOTALL,
)
_JSON_GAP = re.compile(r"[\s:]*")


class SettingsFile:
    """Change `data`; `text` then returns the file's new content. `saved` is what the file holds now."""

    def __init__(self, path: str | Path, *, allows_comments: bool = False) -> None:
        self.path, self._allows_comments = Path(path), allows_comments
        self._is_toml = self.path.suffix == ".toml"
        self._token = _TOML_TOKEN if self._is_toml else _JSON_TOKEN
        self.saved_text = files.read_text(self.path, exact=True) if self.path.exists() else ""
        self._source = self.saved_text.removeprefix(files.BYTE_ORDER_MARK)
        try:
            self.saved = self._parse(self._source)
        except ValueError as error:
            raise self.parse_error(str(error)) from None
        if not isinstance(self.saved, dict):
            raise self.parse_error("it is not an object")
        self.data: dict[str, Any] = dict(self.saved)

    @property
    def is_blank(self) -> bool:
        return not self.data and not _comments(self._token, self._source)

    def section(self, name: str) -> Any:
        """Return a copy of a top-level table, which may be changed and then passed to `put`."""
        found = self.data.get(name, {})
        if not isinstance(found, dict):
            raise self.parse_error(f'"{name}" is not an object')
        return copy.deepcopy(found)

    def put(self, name: str, section: Any) -> None:
        if section or name in self.data:
            self.data[name] = section

    def text(self) -> str:
        """Return the file's new content, checked to parse to `data` and to keep every comment."""
        if _is_read_only(self.path.resolve()):
            raise ObserverError(f"Cannot change {self.path}: it is read-only.")
        edits = _toml_edits if self._is_toml else _json_edits
        with contextlib.suppress(ValueError, LookupError):
            for text in edits(self._source, self.saved, self.data):
                if self._is_faithful(text):
                    return self.saved_text.removesuffix(self._source) + text  # with its byte-order mark
        raise ObserverError(f"Cannot change {self.path} without changing your own settings in it.")

    def parse_error(self, reason: str) -> ObserverError:
        return ObserverError(f"Cannot parse {self.path}: {reason}. Fix it, then run `observer setup`.")

    def _parse(self, text: str) -> Any:
        if self._is_toml:
            return tomli.loads(text)  # Codex accepts TOML 1.1, and tomllib does not
        text = without_comments(text) if self._allows_comments else text
        return json.loads(text) if text.strip() else {}

    def _is_faithful(self, text: str) -> bool:
        try:
            parsed = self._parse(text)
        except ValueError:
            return False
        # An empty section equals a missing one: in TOML it exists only if the user wrote its header.
        same_data = all(parsed.get(name, {}) == self.data.get(name, {}) for name in parsed | self.data)
        return same_data and _comments(self._token, text) == _comments(self._token, self._source)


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


def dumps(settings: Any, *, as_toml: bool = False, indent: str = "  ") -> str:
    if not as_toml:
        return json.dumps(settings, indent=indent, ensure_ascii=False)
    import tomlkit  # too slow to import for `status`, which only reads

    return tomlkit.dumps(settings)


def without_comments(text: str) -> str:
    """Replace the comments in JSON by spaces, so that positions and line numbers do not change."""
    return _JSON_TOKEN.sub(lambda found: re.sub(r"\S", " ", found[1]) if found[1] else found[0], text)


def _is_read_only(path: Path) -> bool:
    """Replacing a file needs only write access to its folder, but a read-only file should stay unchanged."""
    folder = next(parent for parent in path.parents if parent.exists())
    is_locked = path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)
    return is_locked or not os.access(folder, os.W_OK)


def _comments(token: re.Pattern[str], text: str) -> list[str]:
    return list(filter(None, token.findall(text)))


def _newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


# JSON is edited as text, since the `json` module would drop its layout and its // and /* */ comments.


class _Member(NamedTuple):
    """An object's key and value, or an array's item. The last four fields are its text between two commas."""

    key: str | int
    parsed: Any
    before: str  # whitespace and comments
    label: str  # the key with its colon
    value: str
    after: str


def _json_edits(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if not without_comments(text).strip():
        text += "\n{}\n" if text.strip() else "{}\n"
    plain, indented = without_comments(text), re.search(r'\n([ \t]+)"', text)
    start, end = plain.index("{"), plain.rindex("}") + 1
    edited = _edit_value(text[start:end], old, new, _newline_of(text), indented[1] if indented else "  ")
    yield text[:start] + edited + text[end:]


def _edit_value(text: str, old: Any, new: Any, line_break: str, indent: str) -> str:
    """Rewrite the text of `old` as that of `new`. `line_break` includes this level's indentation."""
    if old == new:
        return text
    if type(old) is not type(new) or text[0] not in "[{":
        comments = "".join(comment + line_break for comment in _comments(_JSON_TOKEN, text))
        return comments + dumps(new, indent=indent).replace("\n", line_break)
    members, tail = _split_members(text)
    wanted: Any = new if isinstance(new, dict) else _by_old_index(old, new)
    inner, parts, comments = line_break + indent, [], ""  # the comments are those of removed members
    for key, parsed, before, label, value, after in members:
        before, comments = _after_comments(comments, before, inner), ""
        if key not in wanted:
            inside = _comments(_JSON_TOKEN, label + value + after)
            comments = inner.join([before.rstrip(), *inside])
            continue
        if parsed == old[key]:  # else a later duplicate of the key overrides it
            value = _edit_value(value, parsed, wanted[key], inner, indent)
        parts.append(before + label + value + after)
    tail = _after_comments(comments, tail, line_break)
    present = {member.key for member in members}
    for key in (key for key in wanted if key not in present):
        label = f"{dumps(key)}: " if isinstance(new, dict) else ""
        parts.append(tail.rstrip() + inner + label + dumps(wanted[key], indent=indent).replace("\n", inner))
        tail = tail.removeprefix(tail.rstrip()) if members else line_break
    body = ",".join(parts) + tail
    return text[0] + (body if body.strip() else "") + text[-1]


def _split_members(text: str) -> tuple[list[_Member], str]:
    """Split an object or array into its members, and the whitespace and comments after the last one."""
    plain, decode = without_comments(text), json.JSONDecoder().raw_decode

    def skip_gap(position: int) -> int:
        gap = _JSON_GAP.match(plain, position)
        return gap.end() if gap else position

    members: list[_Member] = []
    position = 1
    while plain[start := skip_gap(position)] not in "]}":
        key, key_end = decode(plain, start) if text[0] == "{" else (len(members), start)
        parsed, end = decode(plain, value_start := skip_gap(key_end))
        has_comma = plain[comma := skip_gap(end)] == ","
        before, after = text[position:start], text[end:comma] if has_comma else ""
        members.append(_Member(key, parsed, before, text[start:value_start], text[value_start:end], after))
        position = comma + 1 if has_comma else end
    return members, text[position:-1]


def _by_old_index(old: list[Any], new: list[Any]) -> dict[int, Any]:
    """Return the new items, each under the index of the old one that it replaces or of a place at the end."""
    surplus, index, found = len(old) - len(new), 0, {}
    for item in new:
        while surplus > 0 and old[index] != item:
            surplus, index = surplus - 1, index + 1
        found[index] = item
        index += 1
    return found


def _after_comments(comments: str, text: str, line_break: str) -> str:
    """Join the two, so that the text does not become part of a // comment."""
    starts_line = text.lstrip(" \t").startswith(("\r", "\n"))
    return comments + line_break + text if comments and not starts_line else comments + text


def _toml_edits(text: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Yield texts that may parse to `new`, the best first. It differs from `old` in one [section.name].

    The first is edited as text: tomlkit puts a new table above top-level keys, and drops nearby comments.
    """
    (section,) = (key for key in old | new if old.get(key) != new.get(key))
    before, after = old.get(section, {}), new.get(section, {})
    (name,) = (key for key in before | after if before.get(key) != after.get(key))
    edited = _without_table(text, f"{section}.{name}")
    if name in after:
        gap = "" if not edited else "\n" if edited.endswith("\n") else "\n\n"
        edited += (gap + dumps({section: {name: after[name]}}, as_toml=True)).replace("\n", _newline_of(text))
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
    """Remove a TOML table and its subtables, with the blank line before each header. Comments stay."""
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
