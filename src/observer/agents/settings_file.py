"""An agent's settings file, changed in memory and written back in its own style."""

import copy
import json
import re
from pathlib import Path
from typing import Any

import tomlkit

from observer.core import files
from observer.core.errors import ObserverError


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = files.read_text(path, exact=True) if path.exists() else ""
        source = self._text.removeprefix("\ufeff")
        try:
            self.data: Any = (
                tomlkit.parse(source) if path.suffix == ".toml" else json.loads(source.strip() or "{}")
            )
        except ValueError as error:
            raise self.unusable(str(error)) from None
        if not isinstance(self.data, dict):
            raise self.unusable("it is not an object")
        self._original = copy.deepcopy(self.data)

    @property
    def is_changed(self) -> bool:
        return bool(self.data != self._original)

    def section(self, name: str) -> Any:
        """The table under that name, which may be changed and then given to `put`."""
        found = self.data.get(name, tomlkit.table(True) if self.path.suffix == ".toml" else {})
        if not isinstance(found, dict):
            raise self.unusable(f'"{name}" is not an object')
        return found

    def put(self, name: str, section: Any) -> None:
        if section and name not in self.data:
            self.data[name] = section
        elif not section and self._original.get(name):
            self.data.pop(name, None)

    def text(self) -> str:
        mark = "\ufeff" if self._text.startswith("\ufeff") else ""
        if self.path.suffix == ".toml":
            # Removing our table would leave behind the blank line that came with it.
            return mark + re.sub(r"(\r?\n)\s*\Z", r"\1", tomlkit.dumps(self.data))
        indent = re.search(r"\n([ \t]+)\S", self._text)
        text = json.dumps(self.data, indent=indent[1] if indent else 2, ensure_ascii=False)
        text += "\n" if self._text.endswith("\n") or not self._text else ""
        # Half an emoji in the agent's history must go back as the escape that it came as.
        return mark + text.encode(errors="backslashreplace").decode().replace(
            "\n", "\r\n" if "\r\n" in self._text else "\n"
        )

    def unusable(self, reason: str) -> ObserverError:
        return ObserverError(
            f"Cannot parse {self.path}: {reason}. Nothing was changed. Mend that file, then run setup again."
        )
