"""The old names, until their last users have switched."""

from observer.config.settings import Settings
from observer.core.model import Findings, Problem
from observer.install import hooks
from observer.store.store import Store


def adopt_released_profiles(store: Store) -> None:
    hooks.adopt_profiles(store.home, store.meta.get("agents", []))


def findings(store: Store, settings: Settings) -> Findings:
    found = Findings()
    for finding in hooks.findings(store, settings):
        (found.problems if isinstance(finding, Problem) else found.notices).append(finding.detail)
    return found
