import sys
from pathlib import Path

from observer.install import hooks


def test_another_name_of_our_python_is_this_installation_and_another_folder_is_not(world, store, monkeypatch):
    world.hook_command()
    monkeypatch.setattr(sys, "executable", str(Path(sys.executable).with_name("python3.99")))
    assert hooks.starts_this_installation(store.home)
    monkeypatch.setattr(sys, "executable", str(world.bin / "python"))
    assert not hooks.starts_this_installation(store.home)
