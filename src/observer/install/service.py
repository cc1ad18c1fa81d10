"""The daemon as a user service under systemd or launchd, or else as a detached process."""

import os
import plistlib
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from observer.config import credentials
from observer.config.settings import Home
from observer.core import locks
from observer.core.errors import ObserverError

UNIT, LABEL = "observer.service", "lesson-observer"
COMMAND = [sys.executable, "-P", "-m", "observer", "run"]
WAIT_SECS = 30
BOOTSTRAP_SECS = 10
_SYSTEMD_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "%": "%%", "\n": r"\n"})
_HOME_SETTING = re.compile(r"OBSERVER_HOME(?:=|</key>\s*).*")


class Definition(NamedTuple):
    """The file that the service manager needs, and its content."""

    path: Path
    text: str


def _template(name: str) -> Path:
    """Return a service template, from the wheel or from the checkout."""
    here = Path(__file__).resolve().parent
    return (here / "units" if (here / "units").is_dir() else here.parents[2] / "systemd") / name


def _environment(home: Home) -> dict[str, str]:
    """Return the service's variables. Anyone may read them, so the curator's are in credentials.env."""
    git = [str(Path(found).parent)] if (found := shutil.which("git")) else []
    path = ":".join(dict.fromkeys([*git, "/usr/local/bin", "/usr/bin", "/bin"]))
    data = {name: os.environ[name] for name in os.environ.keys() & {"XDG_DATA_HOME"}}  # OpenCode's sessions
    return {"PATH": path, "OBSERVER_HOME": str(home.root), credentials.SERVICE_VARIABLE: "1"} | data


def systemd_unit(home: Home) -> str:
    def quoted(word: str) -> str:
        return '"' + word.translate(_SYSTEMD_ESCAPES) + '"'

    lines = ["ExecStart=" + " ".join(map(quoted, COMMAND))]
    lines += [f"Environment={quoted(f'{name}={value}')}" for name, value in _environment(home).items()]
    return _template(UNIT).read_text().replace("ExecStart=/usr/bin/env observer run", "\n".join(lines))


def launchd_plist(home: Home) -> str:
    job = plistlib.loads(_template("observer.plist").read_bytes())
    job |= {"ProgramArguments": COMMAND, "EnvironmentVariables": _environment(home)}
    return plistlib.dumps(job).decode()


def definition(home: Home) -> Definition | None:
    """Return this home's service file, or None on a system without a service manager."""
    if sys.platform == "darwin":
        return Definition(Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist", launchd_plist(home))
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", UNIT)
    return Definition(path, systemd_unit(home)) if shutil.which("systemctl") else None


def installed(home: Home) -> Definition | None:
    """Return the definition, if its file exists and names this home, not another."""
    unit = definition(home)
    if not unit or not unit.path.exists():
        return None
    return unit if _HOME_SETTING.findall(unit.path.read_text()) == _HOME_SETTING.findall(unit.text) else None


def _manage(home: Home, *, start: bool, lasting: bool) -> bool:
    """Have the service manager start or stop the daemon. Return False if it could not be asked."""
    if not (unit := installed(home)):
        return False
    if sys.platform == "darwin":
        domain = f"gui/{os.getuid()}"
        _succeeds("launchctl", "bootout", f"{domain}/{LABEL}")
        # launchd refuses a job for some seconds after it has booted it out.
        bootstrap = partial(_succeeds, "launchctl", "bootstrap", domain, str(unit.path))
        return not start or _wait_until(bootstrap, BOOTSTRAP_SECS, pause_secs=0.5)
    action = (["enable" if start else "disable", "--now"]) if lasting else ["start" if start else "stop"]
    systemctl = partial(_succeeds, "systemctl", "--user")
    return systemctl("daemon-reload") and systemctl(*action, UNIT)


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0


def _wait_until(is_done: Callable[[], bool], seconds: float = WAIT_SECS, pause_secs: float = 0.05) -> bool:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause_secs)
    return True


def is_running(home: Home) -> bool:
    return locks.is_locked(home.daemon_lock)


def start(home: Home, *, at_login: bool = False) -> str:
    """Start the daemon, and return a phrase that says how it runs."""
    if _manage(home, start=True, lasting=at_login):
        return "as a service"
    if not is_running(home):
        quiet = subprocess.DEVNULL
        environment = os.environ | {"OBSERVER_HOME": str(home.root)}
        process = subprocess.Popen(
            COMMAND, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", env=environment, start_new_session=True
        )
        _wait_until(lambda: is_running(home) or process.poll() is not None)
        if not is_running(home):
            raise ObserverError("The daemon did not start. Run `observer run` to see why.")
    return "as a detached process, since no service manager runs it; after a reboot, run `observer start`"


def stop(home: Home, *, for_good: bool = False) -> None:
    _manage(home, start=False, lasting=for_good)
    if (daemon := locks.lock_holder(home.daemon_lock)) and (pid := daemon.pid):
        os.kill(pid, signal.SIGCONT)  # a suspended process cannot act on the next signal
        os.kill(pid, signal.SIGTERM)
        if not _wait_until(lambda: not is_running(home)):
            raise ObserverError(
                f"The daemon (pid {pid}) did not stop within {WAIT_SECS} s. `kill -9 {pid}` loses no data."
            )
