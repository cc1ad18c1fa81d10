"""Answers the questions of `setup` in a pseudo-terminal."""

import contextlib
import os
import subprocess

from support.world import OBSERVER

ENTER = ""


def converse(world, *answers, options=(), service=False):
    """Returns what was shown, with its lines joined. A question beyond the answers aborts `setup`."""
    ours, theirs = os.openpty()
    command = [OBSERVER, "setup", *([] if service else ["--no-service"]), *options]
    environment = world.env | {"NO_COLOR": "1"}
    with subprocess.Popen(command, env=environment, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, "".join(f"{answer}\n" for answer in answers).encode() + b"\x04")
        shown = b""
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    assert process.returncode == 0, shown.decode()
    return " ".join(shown.decode().split())
