"""The one rule for what may go to a model, and the stored consents that it rests on.

Choosing a curator is consent for the enabled projects from then on. A scan that curates is consent for the
history that it names. Each holds for one backend and one recipient, and ends when another curator is chosen
or the project is disabled. The recipient is recorded with the choice, since another environment or a change
in a client's settings can send the same choice elsewhere.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from observer.config import credentials, settings
from observer.config.settings import Curator, Settings
from observer.core.model import Event
from observer.curator.backends import route
from observer.curator.backends.protocol import Failure, Recipient
from observer.sources.discovery import Scope
from observer.store.calls import NEVER, Cover
from observer.store.events import Session
from observer.store.store import Store

_FUTURE_PROJECTS = "*"
_CHOICE = "curator_choice"  # what config.toml said when we last looked
_PERSONAL_FILES = "personal_files_consent"
_RECIPIENTS = "curator_recipients"  # for the choice in config.toml, and those that variables override it with


class _Update(NamedTuple):
    provider: str  # the chosen one
    consents: dict[str, dict[str, float | None]]  # for each provider, from when each project is covered
    new_choice: list[str] | None


def _key(curator: Curator) -> str:
    return f"{curator.backend} {credentials.without_password(curator.base_url)}"


def agreed_recipient(store: Store, curator: Curator) -> Recipient | None:
    return msgspec.convert(store.meta.get(_RECIPIENTS, {}).get(_key(curator)), Recipient | None)


def recipient(store: Store, curator: Curator) -> Recipient | None:
    """The one that was agreed to. For a curator that one scan names, the one that this process reaches."""
    return agreed_recipient(store, curator) or route.here(store.home, curator).recipient


def provider(store: Store, chosen: Settings) -> str:
    """Who may get the events, or nothing for a curator that sends none."""
    if not chosen.curator.uses_model:
        return ""
    found = recipient(store, chosen.curator)
    return f"{chosen.curator.backend} {found.address if found else ''}"


def objection(store: Store, curator: Curator, actual: Recipient | None) -> Failure | None:
    """Why nothing may go to the recipient that a call would really reach."""
    agreed = agreed_recipient(store, curator)
    if not agreed or (actual and agreed.includes(actual)):
        return None
    return Failure(
        f"it would send to {actual}, and you agreed to {agreed}, so nothing is sent",
        f"Run `observer setup --curator {curator.backend}` in a shell that reaches the one that you want.",
    )


def _may_agree(store: Store, curator: Curator, by_daemon: bool) -> bool:
    """The service may lack what takes a client to a company's cloud, so it never speaks for the user."""
    is_service = credentials.in_service() or (by_daemon and store.meta.get("service"))
    return not (curator.provider.client and is_service)


def _record_recipient(store: Store, curator: Curator, by_daemon: bool) -> None:
    is_open = (
        curator.uses_model and not agreed_recipient(store, curator) and _may_agree(store, curator, by_daemon)
    )
    if is_open and (found := route.here(store.home, curator).recipient):
        with store.transaction():
            store.meta.set(_RECIPIENTS, {_key(curator): found} | store.meta.get(_RECIPIENTS, {}))


class Consent:
    """What this curator may be sent, as things stand when this is made."""

    def __init__(self, store: Store, chosen: Settings) -> None:
        self._store, self._provider = store, provider(store, chosen)
        self._paths = {project.id: project.path for project in store.projects.all()}
        self._since = store.consents.of_projects(self._provider)
        self._readable, self._enabled = Scope(store, chosen, named=True), Scope(store, chosen)

    def covers(self, sessions: list[Session]) -> list[tuple[Session, Cover]]:
        """The sessions of which something may be sent, each with that part."""
        until = self._store.consents.of_history(self._provider, sessions)
        since = {
            project_id: self._project_since(project_id)
            for project_id in {session.project_id for session in sessions}
            if project_id in self._paths and self._readable.allows(self._paths[project_id])
        }
        return [
            (session, Cover(until.get(session.key, -NEVER), since[session.project_id]))
            for session in sessions
            if session.project_id in since
            and (session.key in until or session.last_at >= since[session.project_id])
        ]

    def allows(self, events: Iterable[Event]) -> bool:
        keys = {event.key: event.session for event in events}
        sessions = [one for key in set(keys.values()) if (one := self._store.sessions.get(key))]
        covered = (self._store.consents.covered_keys(*pair) for pair in self.covers(sessions))
        return not set(keys).difference(*covered)

    def _project_since(self, project_id: str) -> float:
        path = self._paths[project_id]
        if not self._enabled.allows(path):
            return NEVER
        # Outside git, a folder is enabled by the one that holds it.
        holders = (one for one, outer in self._paths.items() if path.startswith(outer + "/"))
        times = [self._since[one] for one in holders if one in self._since]
        found = [self._since[project_id]] if project_id in self._since else times
        found = found or [self._since.get(_FUTURE_PROJECTS)]
        return max(NEVER if since is None else since for since in found)


def refresh(store: Store, *, by_daemon: bool = False) -> None:
    """Record the choices made since we last looked: the curator in the settings, and the enabled projects."""
    curator = settings.load(store.home).curator
    _record_recipient(store, curator, by_daemon)
    if _due(store, by_daemon) is None:  # nearly always, and then no write lock is taken
        return
    with store.transaction():
        if due := _due(store, by_daemon):
            for name in {*store.consents.providers(), *due.consents}:
                store.consents.set_projects(name, due.consents.get(name, {}))
            if due.new_choice:
                _end_others(store, due.provider)
                store.meta.set(_CHOICE, due.new_choice)
                agreed = agreed_recipient(store, curator)
                store.meta.set(_RECIPIENTS, agreed and {_key(curator): agreed})


def _due(store: Store, by_daemon: bool) -> _Update | None:
    """What the settings and the enabled projects call for, unless that is stored already."""
    chosen, stated = settings.load(store.home), settings.load(store.home, overrides=False)
    choice = [stated.curator.backend, stated.curator.base_url]
    is_new_choice, current = store.meta.get(_CHOICE) != choice, provider(store, chosen)
    stored = {name: store.consents.of_projects(name) for name in store.consents.providers()}
    # A shell may name another curator than the daemon's, without ending the daemon's.
    kept = {} if is_new_choice else {k: v for k, v in stored.items() if k == current or not by_daemon}
    wanted = {name: _follow_projects(store, kept[name], time.time()) for name in kept}
    is_agreed = current in kept or agreed_recipient(store, chosen.curator)
    if current and (is_agreed or _may_agree(store, chosen.curator, by_daemon)):
        began = _chosen_at(store) if is_new_choice and chosen.curator == stated.curator else time.time()
        wanted[current] = _follow_projects(store, kept.get(current, {}), began)
    wanted = {name: since for name, since in wanted.items() if since}
    if wanted == stored and not is_new_choice:
        return None
    return _Update(current, wanted, choice if is_new_choice else None)


def choose(store: Store, chosen: Settings, *, personal_files: bool | None = None) -> None:
    """The user has named this curator, so no other may go on."""
    curator = chosen.curator
    found = route.here(store.home, curator).recipient if curator.uses_model else None
    with store.transaction():
        if found and objection(store, curator, found):  # perhaps only its region or organization differs
            _end_others(store, "")
            store.consents.set_projects(provider(store, chosen), {})
        if found:
            store.meta.set(_RECIPIENTS, {_key(curator): found})
        refresh(store, by_daemon=True)
        _end_others(store, current := provider(store, chosen))
        if personal_files is not None:
            store.meta.set(_PERSONAL_FILES, current if personal_files else None)


def follow_enabling(store: Store) -> None:
    """Call this after projects were enabled or disabled."""
    with store.transaction():
        refresh(store)
        store.consents.keep_history_in(one.id for one in store.projects.all() if one.enabled is not False)


def grant_history(store: Store, chosen: Settings, sessions: list[Session]) -> None:
    with store.transaction():
        store.consents.add_history(provider(store, chosen), sessions)


def covers_personal_files(store: Store, chosen: Settings) -> bool:
    """Whether the user agreed that this curator gets their global instruction files and memory."""
    return chosen.curator.uses_model and store.meta.get(_PERSONAL_FILES) == provider(store, chosen)


def _end_others(store: Store, current: str) -> None:
    store.consents.keep_history_of(current)
    if store.meta.get(_PERSONAL_FILES) != current:
        store.meta.set(_PERSONAL_FILES, None)


def _follow_projects(store: Store, since: dict[str, float | None], began: float) -> dict[str, float | None]:
    """From when each project is covered. One that is newly enabled starts at `began`."""
    states = {project.id: project.enabled for project in store.projects.all()}
    states[_FUTURE_PROJECTS] = store.projects.default()
    followed: dict[str, float | None] = {}
    for project_id, enabled in states.items():
        if enabled:
            followed[project_id] = since.get(project_id, since.get(_FUTURE_PROJECTS)) or began
        elif enabled is False:
            followed[project_id] = None
    return followed


def _chosen_at(store: Store) -> float:
    """For a choice made by hand or in an older version: a time by which it and the enabled projects stood.

    Enabling a project rewrites the hook's snapshot.
    """
    snapshots = list(store.home.snapshot.parent.glob("snapshot-*"))
    written = [
        path.stat().st_ctime
        for path in (store.home.config, store.home.credentials, *snapshots)
        if path.exists()
    ]
    return min(max(written), time.time()) if snapshots else time.time()
