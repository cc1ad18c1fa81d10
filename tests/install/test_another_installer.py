"""An agent that takes a plugin file in place of hooks needs one record and one installer. Both are here."""

import subprocess
import sys
from pathlib import Path

import pytest

from observer.agents import spec
from observer.core import files
from observer.core.model import Problem
from observer.install import hooks


class Plugged(spec.Agent):
    name, title, program = "plugged", "Plugged", "plugged"
    folder_variable, default_folder = "PLUGGED_HOME", "~/.plugged"
    installer, hooks_file_name = f"{__name__}:PluginFile", "plugins/observer.js"
    instruction_files = ("AGENTS.md",)
    hooks = (("start", spec.START),)
    shell_tools, edit_tools = ("shell",), ("edit",)


AGENT = Plugged()


class PluginFile:
    def __init__(self, home, agent):
        self.path, self.text = Path(agent.hooks_file()), f"run({hooks.command(home, agent.name)!r})\n"

    def plan(self, *, present, capture=False):
        if present and not self.is_installed():
            yield hooks.Step(f"Write {self.path}", lambda _: files.replace(self.path, self.text))
        elif not present and self.is_installed():
            yield hooks.Step(f"Remove {self.path}", lambda _: self.path.unlink())

    def is_installed(self):
        return self.path.is_file() and self.path.read_text() == self.text

    def check(self, projects):
        if not self.is_installed():
            yield Problem(f"The plugin {self.path} is missing. Run `observer setup`.")


def test_setup_status_doctor_and_removal_follow_the_record(world, monkeypatch):
    monkeypatch.setitem(spec._MODULES, AGENT.name, __name__)
    (world.home / ".plugged").mkdir()
    plugin = world.home / ".plugged/plugins/observer.js"

    def doctor(code):
        return {check["name"]: check for check in world.json("doctor", code=code)["checks"]}["plugged"]

    assert doctor(code=1)["remedy"] == "Run `observer setup --agent plugged`."
    assert f"Write {plugin}" in world.run("setup", "--yes", "--no-service").stdout
    assert "bin/hook plugged" in plugin.read_text()
    assert "Nothing to change" in world.run("setup", "--yes", "--no-service").stdout
    assert world.status()["healthy"]
    assert list(doctor(code=0).values()) == ["plugged", "ok", f"hooks installed in {plugin}", ""]

    plugin.unlink()
    assert world.status()["problems"] == [f"The plugin {plugin} is missing. Run `observer setup`."]
    world.run("setup", "--yes", "--no-service")
    assert world.status()["healthy"]

    world.run("setup", "--remove", "--yes")
    assert not plugin.exists() and world.status()["healthy"]


@pytest.mark.parametrize("name", spec.AGENTS)
def test_looking_up_an_agent_imports_its_record_and_nothing_heavy(name):
    code = (
        "import os, sys; sys.path.append(sys.argv[1]); before = set(sys.modules); "
        f"from observer.agents import spec; spec.AGENTS[{name!r}]; print(*set(sys.modules) - before)"
    )
    packages = Path(spec.__file__).parents[2]
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code, packages], text=True).split()
    allowed = {"observer", "observer.agents", "observer.agents.spec", type(spec.AGENTS[name]).__module__}
    assert set(loaded) <= allowed | {"observer.core", "observer.core.plain_json", "_json"}
