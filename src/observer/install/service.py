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

from observer.agents.spec import AGENTS
from observer.config import credentials
from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.core.locks import running_pid

UNIT, LABEL = "observer.service", "lesson-observer"
COMMAND = [sys.executable, "-P", "-m", "observer", "run"]
WAIT_SECS = 30
BOOTSTRAP_SECS = 10
_HOME_SETTING = re.compile(r"OBSERVER_HOME(?:=|</key>\s*).*")


class Definition(NamedTuple):
    """The file that the service manager needs, and what it should hold."""

    path: Path
    text: str


def _template(name: str) -> Path:
    """A service template, from the wheel or from the checkout."""
    here = Path(__file__).resolve().parent
    return (here / "units" if (here / "units").is_dir() else here.parents[2] / "systemd") / name


def _environment(home: Home) -> dict[str, str]:
    """Anyone may read a service's definition. What the curator needs is in credentials.env."""
    git = [str(Path(found).parent)] if (found := shutil.which("git")) else []
    path = ":".join(dict.fromkeys([*git, "/usr/local/bin", "/usr/bin", "/bin"]))
    return {"PATH": path, "OBSERVER_HOME": str(home.root), credentials.SERVICE_VARIABLE: "1"}


def systemd_unit(home: Home) -> str:
    def quoted(word: str) -> str:
        return (
            '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n") + '"'
        )

    lines = ["ExecStart=" + " ".join(map(quoted, COMMAND))]
    lines += [f"Environment={quoted(f'{name}={value}')}" for name, value in _environment(home).items()]
    return _template(UNIT).read_text().replace("ExecStart=/usr/bin/env observer run", "\n".join(lines))


def launchd_plist(home: Home) -> str:
    job = plistlib.loads(_template("observer.plist").read_bytes())
    return plistlib.dumps(
        job | {"ProgramArguments": COMMAND, "EnvironmentVariables": _environment(home)}
    ).decode()


def definition(home: Home) -> Definition | None:
    """None on a system without a service manager."""
    if sys.platform == "darwin":
        return Definition(Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist", launchd_plist(home))
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return (
        Definition(config / "systemd/user" / UNIT, systemd_unit(home)) if shutil.which("systemctl") else None
    )


def installed(home: Home) -> Definition | None:
    """The definition, if its file exists and names this home, not another."""
    unit = definition(home)
    if not unit or not unit.path.exists():
        return None
    return unit if _HOME_SETTING.findall(unit.path.read_text()) == _HOME_SETTING.findall(unit.text) else None


def names_a_profile(home: Home) -> bool:
    """Whether the service file is one of release 0.1.0 that holds an agent's folder variable."""
    text = unit.path.read_text() if (unit := installed(home)) else ""
    return any(agent.folder_variable in text for agent in AGENTS.values())


def _manage(*, start: bool, lasting: bool, home: Home) -> bool:
    """Ask the service manager. False where there is none, or it cannot be reached."""
    if not (unit := installed(home)):
        return False
    if sys.platform == "darwin":
        domain = f"gui/{os.getuid()}"
        _succeeds("launchctl", "bootout", f"{domain}/{LABEL}")
        # launchd refuses a job for some seconds after it has booted it out.
        bootstrap = partial(_succeeds, "launchctl", "bootstrap", domain, str(unit.path))
        return not start or _wait_until(bootstrap, BOOTSTRAP_SECS, pause_secs=0.5)
    action = (["enable" if start else "disable", "--now"]) if lasting else ["start" if start else "stop"]
    return _succeeds("systemctl", "--user", "daemon-reload") and _succeeds(
        "systemctl", "--user", *action, UNIT
    )


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0


def _wait_until(
    condition: Callable[[], object], seconds: float = WAIT_SECS, pause_secs: float = 0.05
) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause_secs)
    return True


def start(home: Home, *, at_login: bool = False) -> str:
    """Start the daemon, and say how it runs."""
    if _manage(start=True, lasting=at_login, home=home):
        return "as a service"
    if running_pid(home) is None:
        quiet = subprocess.DEVNULL
        environment = os.environ | {"OBSERVER_HOME": str(home.root)}
        process = subprocess.Popen(
            COMMAND, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", env=environment, start_new_session=True
        )
        _wait_until(lambda: running_pid(home) or process.poll() is not None)
        if not running_pid(home):
            raise ObserverError("The daemon did not start. Run `observer run` to see why.")
    return "as a detached process, since no service manager runs it; after a restart, run `observer start`"


def stop(home: Home, *, for_good: bool = False) -> None:
    _manage(start=False, lasting=for_good, home=home)
    if pid := running_pid(home):
        os.kill(pid, signal.SIGTERM)
        if not _wait_until(lambda: running_pid(home) is None):
            raise ObserverError(
                f"The daemon (pid {pid}) did not stop within {WAIT_SECS} s. `kill -9 {pid}` is safe: "
                "nothing is lost."
            )
