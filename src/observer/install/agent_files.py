"""Putting our entries into one of an agent's settings files, and taking them out."""

import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

from observer.agents import entries, launcher
from observer.agents.settings_file import Document, syntax_of
from observer.agents.spec import Agent
from observer.config.paths import Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.install.steps import Obstacle, Step
from observer.store.store import Store


def backups_folder(home: Home) -> Path:
    return home.backups / "settings"


class Change(NamedTuple):
    home: Home
    agent: Agent
    path: Path
    with_hooks: bool
    with_mcp: bool
    present: bool  # whether our entries are to be there afterwards
    capture: bool

    def plan(self) -> Step | Obstacle | None:
        """None if the file is as it should be."""
        try:
            if not (document := self._edited()).is_changed:
                return None
            self._new_text(document)
        except (ObserverError, OSError) as error:
            return self._obstacle(error) if self.present or self._names_us() else None
        parts = " and ".join(["hooks"] * self.with_hooks + ["the MCP server"] * self.with_mcp)
        verb = "Add" if self.present else "Remove"
        return Step(f"{verb} {parts} for {self.agent.title} in {self.path}", self._apply)

    def _edited(self) -> Document:
        document = entries.read(self.agent, self.path)
        if self.with_hooks:
            entries.set_hooks(self.home, self.agent, document, present=self.present, capture=self.capture)
        if self.with_mcp:
            entries.set_mcp_server(self.home, document, present=self.present)
        return document

    def _new_text(self, document: Document) -> str:
        if document.is_read_only:
            raise ObserverError(f"Cannot change {self.path}: it is read-only.")
        return document.text()

    def _apply(self, store: Store) -> None:
        try:
            document = self._edited()  # read anew: the agent may have written it while the user thought
            if document.is_changed:
                self._write(store, document)
        except (ObserverError, OSError) as error:
            raise self._obstacle(error) from None

    def _write(self, store: Store, document: Document) -> None:
        """It notes what the file lacked before, so that a removal gives back just what the user had."""
        name, existed = str(self.path), os.path.lexists(self.path)
        created, filled = set(store.meta.get("created_files", [])), store.meta.get("filled_settings", {})
        if not self.present:
            document.restore_empty(filled.pop(name, []))
        elif paths := document.filled():
            filled[name] = filled.get(name, []) + paths
        text = self._new_text(document)
        if document.saved_text:
            self._back_up(document.saved_text)
        if name in created and document.is_blank and not self.path.is_symlink():
            self.path.unlink()
            created.remove(name)
        else:
            files.replace(self.path, text)
            created |= set() if existed else {name}
        store.meta.set("created_files", sorted(created))
        store.meta.set("filled_settings", filled or None)

    def _back_up(self, text: str) -> None:
        """Keep the file as we first found it, and as it was before the latest change."""
        name = str(self.path).removeprefix(f"{Path.home()}/").replace("/", "_").lstrip("._")[-200:]
        if not (first := backups_folder(self.home) / f"{name}.first").exists():
            files.replace(first, text)
        files.replace(first.with_suffix(".last"), text)

    def _names_us(self) -> bool:
        try:
            content = self.path.read_bytes()
        except OSError:
            return False
        return b"/bin/hook" in content or entries.MCP_NAME.encode() in content

    def _obstacle(self, error: ObserverError | OSError) -> Obstacle:
        cause = f"{explain(error)} It stays as it is."
        if not self.present:
            path = launcher.portable_path(self.home)
            return Obstacle(f"{cause} Take out by hand what names {path} or {entries.MCP_NAME}.")
        wanted: dict[str, object] = {}
        if self.with_hooks:
            wanted["hooks"] = entries.hook_groups(self.home, self.agent, capture=self.capture)
        if self.with_mcp:
            wanted[entries.mcp_section(self.path)] = {entries.MCP_NAME: entries.mcp_server(self.home)}
        text = syntax_of(self.path).dumps(wanted)
        return Obstacle(f"{cause} For {self.agent.title}, add this to it by hand:\n\n{text.strip()}\n")


def plan(home: Home, agent: Agent, *, present: bool, capture: bool = False) -> list[Step | Obstacle]:
    hooks_file = agent.hooks_file()
    mcp_files = [agent.mcp_file()] if importlib.util.find_spec("mcp") or not present else []
    planned = (
        Change(home, agent, Path(path), path == hooks_file, path in mcp_files, present, capture).plan()
        for path in dict.fromkeys([hooks_file, *mcp_files])
    )
    return [one for one in planned if one]
