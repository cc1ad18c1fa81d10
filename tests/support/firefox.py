"""The system's Firefox, driven over Marionette. Playwright drives only its own build."""

import json
import socket
import subprocess

from support.world import tool, wait_for

# Marionette picks a free port and writes it into the profile. Nothing but loopback is reached.
_PREFERENCES = {"marionette.port": 0, "network.proxy.type": 1, "network.dns.disabled": True}
_KEYS = {"\n": "\ue007", "\t": "\ue004", "\x1b": "\ue00c"}


class Firefox:
    def __init__(self, world):
        profile = world.root / "firefox"
        profile.mkdir()
        lines = (
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items()
        )
        (profile / "user.js").write_text("".join(lines))
        command = [tool("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile]
        quiet = subprocess.DEVNULL
        environment = world.env | {"PATH": "/usr/bin:/bin"}
        self.process = subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet)
        world.processes.append(self.process)
        port_file = profile / "MarionetteActivePort"
        port = wait_for(lambda: port_file.exists() and port_file.read_text(), 180)
        self._stream = socket.create_connection(("127.0.0.1", int(port)), 180).makefile("rwb")
        self._receive()
        self.send("WebDriver:NewSession")

    def _receive(self):
        return json.loads(self._stream.read(int(b"".join(iter(lambda: self._stream.read(1) or b":", b":")))))

    def send(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result

    def script(self, expression, *arguments):
        return self.send("WebDriver:ExecuteScript", script=f"return {expression}", args=arguments)["value"]

    def type(self, keys):
        presses = [
            {"type": kind, "value": _KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")
        ]
        self.send("WebDriver:PerformActions", actions=[{"type": "key", "id": "keys", "actions": presses}])

    def click(self, selector, times=1):
        element = self.send("WebDriver:FindElement", using="css selector", value=selector)["value"]
        clicks = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")] * times
        steps = [{"type": "pointerMove", "origin": element, "x": 0, "y": 0}, *clicks]
        self.send("WebDriver:PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def shows(self, selector, text):
        """Wait until the page is idle, and the element has this text."""
        found = "!document.body.ariaBusy && document.querySelector(arguments[0])?.textContent || ''"
        wait_for(lambda: text in self.script(found, selector))

    def quit(self):
        self.send("Marionette:Quit", flags=["eForceQuit"])
        self.process.wait(60)
