"""The installer for OpenCode: one plugin file, which calls the hook and also adds the MCP server."""

import importlib.resources
import importlib.util
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from observer.core.model import Finding, Problem
from observer.install import hooks
from observer.install.hooks import Installer, Obstacle, Step
from observer.lessons.reach import Outdated
from observer.recall.guards import read_text
from observer.store.store import Store


class Plugin(Installer):
    def plan(self, *, present: bool, capture: bool = False) -> Iterator[Step | Obstacle]:
        path, saved = Path(self.agent.hooks_file()), read_text(self.agent.hooks_file())
        what = f"the plugin for {self.agent.title}, {path}"
        if not present:
            if self.is_installed():
                remove = partial(hooks.remove_file, path=path)
                yield Step(f"Remove {what}", remove, Obstacle(path, "Delete it by hand."))
        elif path.exists() and self._text().partition("\n")[0] not in saved:
            yield Obstacle(path, f"{path} is not observer's plugin. Rename it, then run `observer setup`.")
        elif saved != self._text():
            yield Step(f"Write {what}", self._write, Obstacle(path, "Then run `observer setup` again."))

    def is_installed(self) -> bool:
        return json.dumps(hooks.command(self.home, self.agent.name)) in read_text(self.agent.hooks_file())

    def check(self, projects: list[str]) -> Iterator[Finding]:
        if read_text(path := self.agent.hooks_file()) != self._text():
            yield (Outdated if self.is_installed() else Problem)(
                f"The plugin {path} is missing or out of date, so lessons may not reach "
                f"{self.agent.title}. Run `observer setup`."
            )

    def _text(self) -> str:
        agent, server = self.agent, hooks.mcp_server(self.home)
        settings = {
            "hook": hooks.command(self.home, agent.name),
            "mcp": [server["command"], *server["args"]] if importlib.util.find_spec("mcp") else None,
            "tools": agent.shell_tools + agent.edit_tools + agent.read_tools,
        }
        template = importlib.resources.files(__package__).joinpath("opencode.js").read_text()
        return template.replace("__SETTINGS__", json.dumps(settings))

    def _write(self, store: Store) -> str:
        hooks.write_file(store, Path(self.agent.hooks_file()), self._text())
        return f"Restart {self.agent.title} if it is running: it loads plugins only at startup."
