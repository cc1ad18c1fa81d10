import sys
from pathlib import Path

import pytest

from observer.config import profiles
from observer.install import hooks


def test_another_name_of_our_python_is_this_installation_and_another_folder_is_not(world, store, monkeypatch):
    world.hook_command()
    monkeypatch.setattr(sys, "executable", str(Path(sys.executable).with_name("python3.99")))
    assert hooks.starts_this_installation(store.home)
    monkeypatch.setattr(sys, "executable", str(world.bin / "python"))
    assert not hooks.starts_this_installation(store.home)


@pytest.mark.parametrize("folder", ["plain", "Application Support", "it's \\N é", "long" * 40])
def test_the_launcher_runs_wherever_python_is_installed(world, store, monkeypatch, folder):
    world.active("Be kind.", "--global")
    python = world.home / folder / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    assert "Be kind." in world.told()
    assert profiles.can_start_hook(store.home)
    python.unlink()
    assert not profiles.can_start_hook(store.home)
