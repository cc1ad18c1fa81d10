"""An agent's settings file: read as plain data, changed in memory, and written back in its own style."""

import contextlib
import copy
import os
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from observer.agents import json_text, toml_text
from observer.core import files
from observer.core.errors import ObserverError

_BYTE_ORDER_MARK = "\ufeff"


def syntax_of(path: Path) -> ModuleType:
    return toml_text if path.suffix == ".toml" else json_text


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
        return self._syntax.loads(json_text.without_comments(text) if self._allows_comments else text)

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
