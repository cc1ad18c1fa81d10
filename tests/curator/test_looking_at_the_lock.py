import fcntl
import threading

from observer.curator import backlog


def test_a_look_at_the_lock_is_no_run_and_stops_none(store):
    with store.home.analyzing_lock.open("a") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        assert not backlog.is_analyzing(store.home)
        threading.Timer(0.1, looking.close).start()
        with backlog.analyzing(store.home):
            assert backlog.is_analyzing(store.home)
