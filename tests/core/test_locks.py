import subprocess
import sys

import pytest

from observer.core import locks


def test_a_second_holder_is_refused_until_the_first_has_left(tmp_path):
    path = tmp_path / "lock"
    with locks.lock(path):
        assert locks.is_locked(path)
        with pytest.raises(TimeoutError), locks.lock(path, 0, TimeoutError()):
            pass
    assert not locks.is_locked(path)


def test_looking_creates_no_file(tmp_path):
    assert locks.lock_holder(tmp_path / "lock") is None
    assert not (tmp_path / "lock").exists()


def test_the_capture_hook_does_not_import_the_lock_library(world):
    program = "import sys, observer.agents.capture; print('portalocker' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], env=world.env, text=True) == "False\n"
