"""Edits JSON as text, so that its layout and its // and /* */ comments stay. The json module drops both."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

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


def comments(text: str) -> list[str]:
    return list(filter(None, _STRING_OR_COMMENT.findall(text)))


def edited(text: str, old: Any, new: Any) -> Iterator[str]:
    """The text of `new`, made from that of `old` by the fewest changes."""
    editor = _Editor(text if without_comments(text).strip() else text + "\n" * bool(text.strip()) + "{}\n")
    editor.change((), old, new)
    yield editor.text


def loads(text: str) -> Any:
    return json.loads(text if text.strip() else "{}")


def dumps(value: Any, indent: str = "  ") -> str:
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
                    self._append(path, f"{dumps(key)}: {dumps(new[key], self._step)}")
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
                self._append(path, dumps(item, self._step))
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
        return "".join(one + self._line_break_at(start) for one in comments(self.text[start:end]))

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
        written = dumps(value, self._step).replace("\n", self._line_break_at(start))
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
