"""A user's machine in a temporary folder, and the real command run in it."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from observer.config.settings import Home
from observer.install import hooks, service
from observer.recall.hook import STRICT_VARIABLE
from support import in_process
from support.transcripts import Transcript

CHECKOUT = Path(__file__).resolve().parents[2]
OBSERVER = str(Path(sys.executable).with_name("observer"))
SOAK = bool(os.environ.get("SOAK"))
_OUTER = dict(os.environ)
CLIENTS = {name: f"node_modules/.bin/{name}" for name in ("claude", "codex", "gemini", "copilot", "opencode")}
CLIENTS["opencode2"] = "opencode2/node_modules/.bin/opencode"


def tool(name):
    """A program that only some tests need. The agents come from `make clients`, never from the PATH."""
    client = CLIENTS.get(name)
    found = (
        shutil.which(CHECKOUT / ".clients" / client) if client else shutil.which(name, path=_OUTER["PATH"])
    )
    if not found:
        (pytest.fail if _OUTER.get("REQUIRE_TOOLS") else pytest.skip)(f"{name} is not installed; see .ci/run")
    return found


def outer_variable(name):
    return _OUTER.get(name)


def wait_for(condition, seconds=60):
    """The limit only ends a test that hangs. It measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def is_alive(pid):
    state = subprocess.run([tool("ps"), "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def children_of(pid):
    listed = subprocess.run([tool("ps"), "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    direct = [int(child) for child, parent in map(str.split, listed.splitlines()) if int(parent) == pid]
    return direct + [descendant for child in direct for descendant in children_of(child)]


class World:
    def __init__(self, root):
        self.root, self.home, self.bin = root, root / "home", root / "bin"
        self.state = self.home / ".observer"
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        self.env = {"HOME": str(self.home), "PATH": str(self.bin), "LANG": "C.UTF-8"}
        self.processes = []
        self.real_processes = False
        self.project = self.repository("shop")

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        if self.state.is_dir():
            service.stop(Home(self.state))

    def git(self, *arguments, cwd=None):
        identity = [
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "init.defaultBranch=main",
        ]
        environment = self.env | {"PATH": _OUTER["PATH"]}
        subprocess.run(
            [tool("git"), *identity, *map(str, arguments)],
            cwd=cwd or self.project,
            env=environment,
            check=True,
            capture_output=True,
        )

    def repository(self, name, origin=None):
        path = self.root / name
        (path / ".git").mkdir(parents=True)
        (path / ".git" / "config").write_text(f'[remote "origin"]\n\turl = {origin}\n' if origin else "")
        return path

    def commit_all(self, cwd=None):
        for step in (["init"], ["add", "-A"], ["commit", "--allow-empty", "-m", "Work"]):
            self.git(*step, cwd=cwd)

    def run(self, *arguments, code=0, cwd=None, input="", real_process=False, **options):
        """Run the command in this process, which saves the start of a Python.

        Pass `real_process`, or set `real_processes` for a whole test, where the process is the point: limits,
        signals, imports, concurrency. Further options are then those of `subprocess.run`.
        """
        command = [OBSERVER, *map(str, arguments)]
        options |= {"cwd": cwd or self.project, "env": self.env, "input": input}
        # Threads share one folder, environment and stdout, so only the main one may change them.
        if real_process or self.real_processes or threading.current_thread() is not threading.main_thread():
            done = subprocess.run(command, capture_output=True, text=True, timeout=180, **options)
        else:
            done = in_process.call(command, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def start(self, *arguments):
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [OBSERVER, *map(str, arguments)],
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )
        self.processes.append(process)
        return process

    def page(self):
        """Start the dashboard, and return a function from a path to its HTML."""
        url = self.start("dashboard", "--no-open", "--port", "0").stdout.readline().strip()
        handlers = urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({})
        browser = urllib.request.build_opener(*handlers)
        browser.open(url)
        return lambda path: browser.open(url.partition("/?")[0] + path).read().decode()

    def daemon(self):
        self.env = {"OBSERVER_DAEMON_INTERVAL_SECS": "0.3", "OBSERVER_DAEMON_QUIET_SECS": "0"} | self.env
        process = self.start("run")
        wait_for(lambda: self.status()["daemon"]["pid"] == process.pid)
        return process

    def set_up(self, *agents):
        """Enable the project and install these agents' hooks, by default Claude Code's."""
        named = [word for agent in agents or ["claude-code"] for word in ("--agent", agent)]
        self.run("setup", "--yes", "--no-service", *named)

    def status(self):
        return self.json("status", code=None)

    def lessons(self):
        return self.json("list", "--all")

    def active(self, text, *options):
        return self.json("add", text, "--accept", *options)["id"]

    def transcript(self, name="one", cwd=None):
        return Transcript(
            self.home / ".claude" / "projects" / "shop" / f"{name}.jsonl", name, cwd or self.project
        )

    def scan(self, *options, **more):
        return self.run("scan", self.home / ".claude" / "projects", *options, **more)

    def hook_command(self, agent="claude-code", *, strict=True):
        """A shell command that fails if the hook does; or, not strict, the silent one that agents run."""
        home = Home(self.state)
        if not home.launcher.exists():
            home.launcher.parent.mkdir(parents=True)
            home.launcher.write_text(hooks.script(home))
            home.launcher.chmod(0o700)
        if strict:
            return f"{STRICT_VARIABLE}=1 {hooks.portable_path(home)} {agent}"
        return hooks.command(home, agent)

    def hook(self, event, agent="claude-code", cwd=None, session="s1", **fields):
        request = {"hook_event_name": event, "cwd": str(cwd or self.project), "session_id": session, **fields}
        done = subprocess.run(
            self.hook_command(agent),
            shell=True,
            input=json.dumps(request),
            env=self.env,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return json.loads(done.stdout or "{}")

    def told(self, event="SessionStart", **fields):
        return self.hook(event, **fields).get("hookSpecificOutput", {}).get("additionalContext", "")

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.state.rglob("*") if path.is_file())
