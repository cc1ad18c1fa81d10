import tempfile

import pytest
from support.terminal import Terminal


@pytest.fixture
def terminal(world):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        opened = Terminal(world, f"{folder}/tmux")
        yield opened
        opened.tmux("kill-server")
