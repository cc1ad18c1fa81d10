"""The installer for OpenCode: one plugin file, which calls the hook and also adds the MCP server."""

import contextlib
import importlib.resources
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path

from observer.agents.spec import Agent
from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.model import Finding, Problem
from observer.install.hooks import Installer, Obstacle, Step, command, portable_path
from observer.lessons.reach import Outdated
from observer.recall.hook import MCP
from observer.store.store import Store


class Plugin(Installer):
    def __init__(self, home: Home, agent: Agent) -> None:
        self._home, self._agent, self._path = home, agent, Path(agent.hooks_file())

    def plan(self, *, present: bool, capture: bool = False) -> Iterator[Step | Obstacle]:
        what = f"the plugin for {self._agent.title}, {self._path}"
        if not present:
            if self.is_installed():
                yield Step(f"Remove {what}", self._remove)
        elif self._path.exists() and self._text().partition("\n")[0] not in self._saved_text():
            yield Obstacle(self._path, f"{self._path} is not ours. Rename it, then run `observer setup`.")
        elif self._saved_text() != self._text():
            yield Step(f"Write {what}", self._write)

    def is_installed(self) -> bool:
        return json.dumps(command(self._home, self._agent.name)) in self._saved_text()

    def check(self, projects: list[str]) -> Iterator[Finding]:
        if self._saved_text() != self._text():
            yield (Outdated if self.is_installed() else Problem)(
                f"The plugin {self._path} is missing or out of date, so lessons may not reach "
                f"{self._agent.title}. Run `observer setup`."
            )

    def _text(self) -> str:
        agent, server = self._agent, ["/bin/sh", "-c", f"exec {portable_path(self._home)} {MCP}"]
        settings = {
            "hook": command(self._home, agent.name),
            "mcp": server if importlib.util.find_spec("mcp") else None,
            "tools": agent.shell_tools + agent.edit_tools + agent.read_tools,
        }
        template = importlib.resources.files(__package__).joinpath("opencode.js").read_text()
        return template.replace("__SETTINGS__", json.dumps(settings))

    def _saved_text(self) -> str:
        try:
            return files.read_text(self._path)
        except (ObserverError, OSError):
            return ""

    def _write(self, store: Store) -> str:
        made = [str(folder) for folder in self._path.parents if not folder.exists()]
        try:
            files.replace(self._path, self._text())
        except (ObserverError, OSError) as error:
            raise Obstacle(self._path, explain(error)) from None
        store.meta.set("created_files", sorted({*store.meta.get("created_files", []), *made}))
        return f"Restart {self._agent.title} if it is running: it loads plugins at its start."

    def _remove(self, store: Store) -> None:
        try:
            self._path.unlink(missing_ok=True)
        except OSError as error:
            raise Obstacle(self._path, explain(error)) from None
        for folder in self._path.parents:
            if str(folder) in store.meta.get("created_files", []):
                with contextlib.suppress(OSError):  # it holds other files by now
                    folder.rmdir()
