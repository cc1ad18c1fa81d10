"""A real terminal, in tmux."""

import shlex
import subprocess
import time

from world import OBSERVER, tool


class Terminal:
    def __init__(self, world, socket):
        self.world, self.socket = world, socket

    def tmux(self, *arguments):
        command = [tool("tmux"), "-u", "-S", self.socket, *arguments]
        environment = self.world.env | {"SHELL": "/bin/sh"}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    def run(self, *arguments, size=(110, 40)):
        command = f"{shlex.join([OBSERVER, *map(str, arguments)])}; echo EXIT $?; read done"
        self.tmux(
            "new-session", "-d", "-x", str(size[0]), "-y", str(size[1]), "-c", self.world.project, command
        )

    def review(self, *options, **more):
        self.run("review", *options, **more)
        return self.shows("q quit")

    def shows(self, text):
        """The screen, once it has this text. The limit only ends a test that hangs."""
        deadline = time.monotonic() + 60
        while text not in (screen := self.tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline and "Traceback" not in screen, f"no {text!r} in:\n{screen}"
            time.sleep(0.05)
        return screen

    def press(self, *keys, then):
        """The keys arrive in one burst."""
        self.tmux("send-keys", *keys)
        return self.shows(then)
