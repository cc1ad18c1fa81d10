"""A real terminal, in tmux."""

import shlex
import subprocess
import time

from support.world import OBSERVER, tool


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

    def shows(self, *texts):
        """The screen, once it has all of these, since it may be half drawn. The limit only ends a hang."""
        deadline = time.monotonic() + 60
        while True:
            screen = self.tmux("capture-pane", "-p")
            if all(text in screen for text in texts):
                return screen
            assert time.monotonic() < deadline and "Traceback" not in screen, f"no {texts!r} in:\n{screen}"
            time.sleep(0.05)

    def press(self, *keys, then):
        """The keys arrive in one burst. `then` is a text to wait for, or several."""
        self.tmux("send-keys", *keys)
        return self.shows(*[then] if isinstance(then, str) else then)

    def press_until(self, key, *, then):
        """Press a key again while it is dropped with the letters that came just before it."""
        for _ in range(30):
            self.tmux("send-keys", key)
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline:
                if then in self.tmux("capture-pane", "-p"):
                    return
                time.sleep(0.05)
        raise AssertionError(f"no {then!r} after {key!r}")
