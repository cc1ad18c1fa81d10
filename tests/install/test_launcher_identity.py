import sys
from pathlib import Path

from observer.agents import launcher


def test_another_name_of_our_python_is_this_installation_and_another_folder_is_not(world, store, monkeypatch):
    world.hook_command()
    monkeypatch.setattr(sys, "executable", str(Path(sys.executable).with_name("python3.99")))
    assert launcher.starts_this_installation(store.home)
    monkeypatch.setattr(sys, "executable", str(world.bin / "python"))
    assert not launcher.starts_this_installation(store.home)
