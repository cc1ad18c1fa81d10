import pytest

from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.store import database
from observer.store.store import Store


@pytest.mark.parametrize("kind", ["nfs4", "ext4"])
def test_a_network_home_is_used_by_one_computer_at_a_time(world, monkeypatch, kind):
    (mounts := world.root / "mounts").write_text(f"disk / ext4 rw 0 0\nnas:/dev {world.home} {kind} rw 0 0\n")
    monkeypatch.setattr(database, "MOUNTS", mounts)
    home = Home(world.state)
    with Store(home), Store(home):
        (home.root / ".host").write_text("the-other-one")
        if kind == "nfs4":
            with pytest.raises(ObserverError, match="in use on the-other-one"):
                Store(home)
        else:
            Store(home).database.close()
    with Store(home) as store:
        assert store.projects.all() == []
