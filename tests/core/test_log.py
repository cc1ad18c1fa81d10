import json
import subprocess
import sys

import pytest

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
PRELUDE = """
import logging, pathlib, sys
from observer.core import log
path, secret = pathlib.Path(sys.argv[1]), sys.argv[2]
"""


def run(tmp_path, code):
    command = [sys.executable, "-c", PRELUDE + code, tmp_path / "observer.log", SECRET]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def logged(tmp_path, code):
    assert run(tmp_path, f"log.start(path)\n{code}").stderr == ""
    return (tmp_path / "observer.log").read_text()


def test_a_line_is_json_with_its_facts_level_and_time(tmp_path):
    entry = json.loads(logged(tmp_path, "log.logger.info('read', files=2, damage=['x'], exc_info=False)"))
    assert entry.pop("timestamp").endswith("Z")
    assert entry == {"event": "read", "level": "info", "files": 2, "damage": ["x"]}


@pytest.mark.parametrize(
    "code",
    [
        "log.logger.info(f'saw {secret}')",
        "log.logger.info('read', damage=[{'line': (secret,)}])",
        "log.logger.info('read', dropped={secret: 1})",
        "log.logger.info('read', error=ValueError(secret))",
        "logging.getLogger('a.library').warning('saw %s', secret)",
        "logging.getLogger('a.library').error('failed', exc_info=ValueError(secret))",
    ],
)
def test_a_secret_is_redacted_wherever_it_stands(tmp_path, code):
    line = logged(tmp_path, code)
    assert json.loads(line)["event"] and "[REDACTED]" in line and SECRET not in line


def test_a_traceback_is_redacted_and_has_no_local_variables(tmp_path):
    code = """
def fail(message):
    raise ValueError(secret)
try:
    fail("private words".upper())
except ValueError:
    log.logger.error("reading failed", exc_info=True)
"""
    line = logged(tmp_path, code)
    assert json.loads(line)["exception"].endswith("ValueError: [REDACTED]")
    assert "in fail" in line and "PRIVATE WORDS" not in line


def test_outside_the_daemon_nothing_is_printed(tmp_path):
    done = run(tmp_path, "log.logger.warning('skipped', cause=secret)")
    assert done.stdout + done.stderr == ""
