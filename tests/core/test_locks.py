import pytest

from observer.core import locks


def test_a_second_holder_is_refused_until_the_first_has_left(tmp_path):
    path = tmp_path / "lock"
    with locks.hold(path):
        assert locks.is_held(path)
        with pytest.raises(TimeoutError), locks.hold(path, 0, TimeoutError()):
            pass
    assert not locks.is_held(path)


def test_looking_creates_no_file(tmp_path):
    assert locks.holder(tmp_path / "lock") is None
    assert not (tmp_path / "lock").exists()
