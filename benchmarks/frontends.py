"""Drives the three programs that stay running: review in a terminal, the dashboard and the MCP server."""

import json
import os
import pty
import select
import subprocess
import termios
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from timing import MOST_CPU_SECS, OBSERVER, Failed, environment, limit_cpu, process_facts

_LEAST_CPU_SECS = 0.05  # the kernel counts in hundredths, so less than this is noise


class _Running:
    def __init__(self, arguments: list[str], home: Path, cwd: Path, **streams: Any) -> None:
        variables = environment(home) | {"TERM": "xterm"}
        self.process = subprocess.Popen([OBSERVER, *arguments], cwd=cwd, env=variables, **streams)
        limit_cpu(self.process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.kill()

    @property
    def cpu(self) -> float:
        return process_facts(self.process.pid)[0]

    def cpu_of(self, action: Callable[[], object]) -> float:
        before = self.cpu
        action()
        return max(_LEAST_CPU_SECS, self.cpu - before)


class Review(_Running):
    def __init__(self, home: Path, cwd: Path) -> None:
        self._terminal, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (50, 110))
        super().__init__(["review"], home, cwd, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        os.close(self._terminal)

    def press(self, keys: str, *, then: str) -> None:
        """Press keys, and wait until the text `then` is drawn."""
        os.write(self._terminal, keys.encode())
        drawn, deadline = b"", time.monotonic() + MOST_CPU_SECS
        while then.encode() not in drawn:
            if time.monotonic() > deadline or not select.select([self._terminal], [], [], MOST_CPU_SECS)[0]:
                raise Failed(f"review did not show {then!r}: {drawn[:1000]!r}")
            drawn += os.read(self._terminal, 2**16)


class Dashboard(_Running):
    def __init__(self, home: Path, cwd: Path) -> None:
        arguments = ["dashboard", "--no-open", "--port", "0"]
        super().__init__(arguments, home, cwd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        self._origin, _, query = self.process.stdout.readline().strip().partition("/?")
        handlers = urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({})
        self._browser = urllib.request.build_opener(*handlers)
        self.get(f"/revision?{query}")

    def get(self, path: str) -> str:
        return self._browser.open(self._origin + path).read().decode()

    def act(self, action: str, fingerprints: dict[str, str]) -> None:
        order = json.dumps({"action": action, "lessons": fingerprints}).encode()
        self._browser.open(
            urllib.request.Request(f"{self._origin}/act", order, {"Origin": self._origin})
        ).read()


class McpServer(_Running):
    def __init__(self, home: Path, cwd: Path) -> None:
        super().__init__(["mcp"], home, cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        client = {"name": "benchmark", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def call(self, tool: str, arguments: dict[str, str]) -> None:
        self._ask("tools/call", name=tool, arguments=arguments)

    def _send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def _ask(self, method: str, **params: object) -> None:
        self._send(id=1, method=method, params=params)
        reply = json.loads(self.process.stdout.readline() or "{}")
        if "result" not in reply or reply["result"].get("isError"):
            raise Failed(f"the MCP server answered {reply}")
