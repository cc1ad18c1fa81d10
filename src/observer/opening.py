"""Opens the store and brings it up to date. The commands, the page, MCP and the daemon all start here.

Each step is skipped quickly when nothing is due, and imports its slow modules only when something is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from observer.config import settings
from observer.config.settings import Home, Settings
from observer.core.errors import ObserverError, explain
from observer.curator import backlog, consent
from observer.lessons import forget, grounding
from observer.lessons.render.publish import is_spare_checked, publish
from observer.store.store import Store


@contextmanager
def open_store(
    home: Home,
    *,
    scratch: bool = False,
    check_answers: bool = True,
    resume_forget: bool = True,
    tell: Callable[[str], None] = lambda _: None,
) -> Iterator[Store]:
    """Open the store, and finish any work left by an upgrade, a crash or a manual edit.

    `scratch` gives a temporary copy, and changes no file. `check_answers` sends answers whose source files
    have changed back to review. `resume_forget` finishes an interrupted forget, and `tell` gets its outcome.
    """
    chosen = settings.load(home)  # a misspelt key is an error in every command
    with Store(home, scratch=scratch) as store:
        consent.refresh(store)  # a hand edit of the curator counts from when it is first seen
        if not scratch:
            if store.meta.get("upgrade_due"):
                from observer import upgrade

                upgrade.run(store)
            if not _is_published(store):
                publish(store)
            try:
                if resume_forget and finish_forgetting(store, chosen):
                    tell("Finished a forget that was interrupted.")
            except (ObserverError, OSError) as error:  # the command itself can still run
                tell(f"Could not finish a forget that was interrupted. {explain(error)}")
            if check_answers:
                grounding.withhold_stale(store)
        yield store


def _is_published(store: Store) -> bool:
    is_pending = store.meta.get("unwritten") or store.lessons.unpublished()
    return store.home.snapshot.exists() and is_spare_checked(store) and not is_pending


def finish_forgetting(store: Store, chosen: Settings) -> bool:
    """Finish an interrupted forget. Return False if there is none, or its command is still running."""
    if forget.load_job(store):
        from observer.sync import exchange

        with suppress(exchange.Busy):
            return bool(exchange.forget(store, chosen, None, partial(while_forgetting, store), wait_secs=0))
    return False


@contextmanager
def while_forgetting(store: Store) -> Iterator[None]:
    """Lock out the curator: a running one could send what is being forgotten, or store it again."""
    from observer.impact.measure import measure

    with backlog.analyzing(store.home, wait_secs=30):
        measure(store)  # the report's counts are kept after the events are deleted
        yield
