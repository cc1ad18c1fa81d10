"""Decides what may be sent to a model, from the stored consents.

Choosing a curator is consent for the enabled projects from then on. A scan that curates is consent for the
history that it names. Each applies to one provider, which is a backend with its recipient, and ends when
another curator is chosen or the project is disabled. The recipient is recorded with the choice, since another
environment or a change in a client's settings can send the same choice elsewhere.

The time of a consent is stored when it is given, or when a hand edit of the settings is first seen.
"""

import time
from collections.abc import Iterable

import msgspec

from observer.config import credentials
from observer.config.settings import Curator, Settings, load
from observer.core.model import Event
from observer.curator.backends.protocol import Failure, Login, Recipient, current_login
from observer.sources.discovery import Scope
from observer.store.calls import NEVER, Cover, StartTimes
from observer.store.events import Session
from observer.store.store import Store

_FUTURE_PROJECTS = "*"
# Keys in `store.meta`.
_CHOICE = "curator_choice"  # the backend and address in config.toml, when it was last read
_PERSONAL_FILES = "personal_files_consent"
_RECIPIENTS = "curator_recipients"  # for the choice in config.toml, and those that variables override it with


class Consent:
    """What the curator in these settings may be sent, as of the moment when this object is made."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._provider = store, _provider(store, settings.curator)
        self._paths = {project.id: project.path for project in store.projects.all()}
        self._since = store.consents.of_projects().get(self._provider, {})
        self._readable, self._enabled = Scope(store, settings, named=True), Scope(store, settings)

    def covers(self, sessions: list[Session]) -> list[tuple[Session, Cover]]:
        """Return the sessions of which something may be sent, each with that part."""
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
        session_of = {event.key: event.session for event in events}
        sessions = list(filter(None, map(self._store.sessions.get, set(session_of.values()))))
        covered = (self._store.consents.covered_keys(*pair) for pair in self.covers(sessions))
        return not set(session_of).difference(*covered)

    def covers_project(self, project_id: str) -> bool:
        """Return whether what happens in this project from now on may be sent."""
        return project_id in self._paths and self._project_since(project_id) != NEVER

    def _project_since(self, project_id: str) -> float:
        path = self._paths[project_id]
        if not self._enabled.allows(path):
            return NEVER
        if project_id in self._since:
            return self._since[project_id] or NEVER
        # Outside git, a folder is enabled by one that contains it.
        outer = [key for key in self._since if key in self._paths and path.startswith(self._paths[key] + "/")]
        return max(self._since.get(key) or NEVER for key in outer or [_FUTURE_PROJECTS])


def choose(store: Store, settings: Settings, *, personal_files: bool | None = None) -> None:
    """Record that the user has chosen this curator, and end the consents for every other."""
    curator = settings.curator
    reached = current_login(store.home, curator).recipient if curator.uses_model else None
    with store.transaction():
        agreed = agreed_recipient(store, curator)
        if reached and agreed and not agreed.includes(reached):  # even if only its region differs
            _end_others(store, "")
            store.consents.set_projects({})
        if reached:
            store.meta.set(_RECIPIENTS, {_key(curator): reached})
        refresh(store, by_daemon=True)
        provider = _provider(store, curator)
        _end_others(store, provider)
        if personal_files is not None:
            store.meta.set(_PERSONAL_FILES, provider if personal_files else None)


def follow_enabling(store: Store) -> None:
    """Start and end consents after projects were enabled or disabled."""
    with store.transaction():
        refresh(store)
        store.consents.keep_history_in(
            project.id for project in store.projects.all() if project.enabled is not False
        )


def grant_history(store: Store, settings: Settings, sessions: list[Session]) -> None:
    with store.transaction():
        store.consents.add_history(_provider(store, settings.curator), sessions)


def refresh(store: Store, *, by_daemon: bool = False) -> None:
    """Record the choices made since we last looked: the curator in the settings, and the enabled projects.

    Nearly always there are none, and then no write lock is taken.
    """
    curator = load(store.home).curator
    needs_recipient = _may_agree(store, curator, by_daemon) and not agreed_recipient(store, curator)
    if needs_recipient and (reached := current_login(store.home, curator).recipient):
        with store.transaction():
            store.meta.set(_RECIPIENTS, {_key(curator): reached} | store.meta.get(_RECIPIENTS, {}))
    if _new_choice(store) or _start_times(store, curator, by_daemon) != store.consents.of_projects():
        with store.transaction():
            curator = load(store.home).curator  # again: we may have waited for the lock
            if choice := _new_choice(store):
                store.meta.set(_CHOICE, choice)
                store.consents.set_projects({})
                _end_others(store, _provider(store, curator))
                agreed = agreed_recipient(store, curator)
                store.meta.set(_RECIPIENTS, agreed and {_key(curator): agreed})
            store.consents.set_projects(_start_times(store, curator, by_daemon))


def _may_agree(store: Store, curator: Curator, by_daemon: bool) -> bool:
    """The service may lack the variables that route a client to a cloud, so it never records consent."""
    is_service = credentials.in_service() or (by_daemon and store.meta.get("service"))
    return curator.uses_model and not (curator.provider.client and is_service)


def _new_choice(store: Store) -> list[str] | None:
    """Return the backend and address in config.toml, if they have changed since we last looked."""
    saved = load(store.home, overrides=False).curator
    choice = [saved.backend, saved.base_url]
    return None if choice == store.meta.get(_CHOICE) else choice


def _start_times(store: Store, curator: Curator, by_daemon: bool) -> dict[str, StartTimes]:
    """Return, for each provider, the consents that the curator and the enabled projects call for."""
    current, stored = _provider(store, curator), store.consents.of_projects()
    # A shell may name another curator than the daemon's, without ending the daemon's.
    providers = {name for name in stored if name == current or not by_daemon}
    if current and (agreed_recipient(store, curator) or _may_agree(store, curator, by_daemon)):
        providers.add(current)
    states = {project.id: project.enabled for project in store.projects.all()}
    states[_FUTURE_PROJECTS] = store.projects.default()
    wanted: dict[str, StartTimes] = {}
    for name in providers:
        since = stored.get(name, {})
        for project_id, enabled in states.items():
            if enabled is not None:
                began = since.get(project_id, since.get(_FUTURE_PROJECTS)) or time.time()
                wanted.setdefault(name, {})[project_id] = began if enabled else None
    return wanted


def _end_others(store: Store, provider: str) -> None:
    store.consents.keep_history_of(provider)
    if store.meta.get(_PERSONAL_FILES) != provider:
        store.meta.set(_PERSONAL_FILES, None)


def covers_personal_files(store: Store, settings: Settings) -> bool:
    """Return whether the user agreed that this curator gets their global instruction files."""
    curator = settings.curator
    return curator.uses_model and store.meta.get(_PERSONAL_FILES) == _provider(store, curator)


def obstacle(store: Store, curator: Curator, login: Login) -> Failure | None:
    """Return why nothing may be sent with this login: it does not work, or it reaches another recipient."""
    agreed = agreed_recipient(store, curator)
    if login.obstacle or not agreed or agreed.includes(login.recipient):
        return login.obstacle
    return Failure(
        f"it would send to {login.recipient}, and you agreed to {agreed}, so nothing is sent",
        f"Run `observer setup --curator {curator.backend}` in a shell that reaches the one that you want.",
    )


def agreed_recipient(store: Store, curator: Curator) -> Recipient | None:
    return msgspec.convert(store.meta.get(_RECIPIENTS, {}).get(_key(curator)), Recipient | None)


def recipient(store: Store, curator: Curator) -> Recipient | None:
    """Return the agreed recipient or, if there is none, the one that this process reaches."""
    return agreed_recipient(store, curator) or current_login(store.home, curator).recipient


def _provider(store: Store, curator: Curator) -> str:
    """Return the name under which consents are stored. It is empty for a curator that sends nothing."""
    if not curator.uses_model:
        return ""
    found = recipient(store, curator)
    return f"{curator.backend} {found.address if found else ''}"


def _key(curator: Curator) -> str:
    return f"{curator.backend} {credentials.without_password(curator.base_url)}"
