import pytest

from observer.core import files


def test_a_second_holder_is_refused_until_the_first_has_left(tmp_path):
    path = tmp_path / "lock"
    with files.lock(path):
        assert files.is_locked(path)
        with pytest.raises(TimeoutError), files.lock(path, 0, TimeoutError()):
            pass
    assert not files.is_locked(path)


def test_looking_creates_no_file(tmp_path):
    assert files.lock_holder(tmp_path / "lock") is None
    assert not (tmp_path / "lock").exists()
