"""Everything that `setup` changes, as a plan that can be shown first. Making the plan changes nothing."""

import importlib.util
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from observer.agents import entries, launcher
from observer.agents.settings_file import Document
from observer.config import credentials, settings
from observer.config.backends import BACKENDS
from observer.config.paths import Home
from observer.core import files
from observer.core.agents import Agent
from observer.core.project import Place
from observer.curator import last_failure
from observer.daemon.instance import running_pid
from observer.install import service
from observer.lessons import projects
from observer.store.store import Store


class Step(NamedTuple):
    what: str
    apply: Callable[[Store], object]


class Choices(NamedTuple):
    agents: list[Agent]
    backend: str | None
    place: Place | None
    capture: bool
    with_service: bool


def possible_curators(home: Home) -> dict[str, str]:
    """The curators that could work on this machine, each with a one-line description."""
    environment = credentials.environment(home)
    return {one.name: one.summary for one in BACKENDS.values() if not one.missing(environment)}


def set_backend(store: Store, backend: str) -> None:
    settings.save(store.home, "curator.backend", backend)
    last_failure.reset_backoff(store)


def plan(home: Home, store: Store | None, choices: Choices) -> list[Step]:
    """`store` is None before the first run, so that a dry run need not create it."""
    steps: list[Step] = []
    if choices.backend and choices.backend != settings.load(home, overrides=False).curator.backend:
        steps.append(
            Step(f"Use the {choices.backend} curator", partial(set_backend, backend=choices.backend))
        )
    if choices.place and not (store and store.projects.enabled(choices.place)):
        steps.append(
            Step(
                f"Enable {choices.place.root}",
                partial(projects.set_enabled, place=choices.place, enabled=True),
            )
        )
    if choices.agents:
        steps += _write(home.launcher, launcher.script(home), "Write the hook's launcher,", 0o700)
    steps += _agent_steps(home, choices.agents, capture=choices.capture, present=True)
    names = sorted(
        {*(store.meta.get("agents", []) if store else []), *(agent.name for agent in choices.agents)}
    )
    if steps and choices.agents:
        steps.append(Step("", lambda store: store.meta.set("agents", names)))
    if choices.with_service:
        steps += _service_steps(home, store, choices.backend or settings.load(home).curator.backend)
    return steps


def plan_removal(home: Home, store: Store | None, agents: list[Agent], *, everything: bool) -> list[Step]:
    steps = _agent_steps(home, agents, capture=False, present=False)
    left = [
        name
        for name in (store.meta.get("agents", []) if store else [])
        if name not in {agent.name for agent in agents}
    ]
    if steps:
        steps.append(Step("", lambda store: store.meta.set("agents", left)))
    if not everything:
        return steps
    defined = service.definition(home) if service.is_installed(home) else None
    if defined or running_pid(home) is not None or (store and store.meta.get("service")):
        steps.append(Step("Stop the daemon", _uninstall_service))
    for path in [home.launcher, home.credentials, *(defined[:1] if defined else ())]:
        if path.exists():
            steps.append(Step(f"Remove {path}", partial(_unlink, path)))
    return steps


def _agent_steps(home: Home, agents: list[Agent], *, capture: bool, present: bool) -> list[Step]:
    has_mcp = importlib.util.find_spec("mcp") is not None
    steps = []
    for agent in agents:

        def edit(document: Document, agent: Agent = agent) -> None:
            if document.path == Path(agent.hooks_file()):
                wanted = entries.hook_groups(home, agent, capture=capture or entries.captures(home, document))
                entries.set_hooks(home, document, wanted if present else {})
            if document.path == Path(agent.mcp_file()) and (has_mcp or not present):
                entries.set_mcp_server(home, document, present=present)

        for path in dict.fromkeys(
            [Path(agent.hooks_file()), *([Path(agent.mcp_file())] if has_mcp or not present else [])]
        ):
            document = Document(path)
            edit(document)
            if document.is_changed:
                parts = ["hooks"] if path == Path(agent.hooks_file()) else []
                if not parts or (path == Path(agent.mcp_file()) and has_mcp):
                    parts.append("the MCP server")
                what = f"{'Add' if present else 'Remove'} {' and '.join(parts)} for {agent.title} in {path}"
                steps.append(Step(what, partial(_edit_file, path, edit)))
    return steps


def _edit_file(path: Path, edit: Callable[[Document], None], store: Store) -> None:
    document = Document(path)  # read anew: the agent may have written it while the user thought
    edit(document)
    created = set(store.meta.get("created_files", []))
    if not document.data and str(path) in created:
        path.unlink(missing_ok=True)
        created.remove(str(path))
    else:
        created |= set() if os.path.lexists(path) else {str(path)}
        files.replace(path, document.text())
    store.meta.set("created_files", sorted(created))


def _service_steps(home: Home, store: Store | None, backend: str) -> list[Step]:
    steps = []
    if keys := credentials.with_shell_keys(home, backend):
        steps += _write(
            home.credentials, keys, "Keep this shell's key for the service, readable only by you, in", 0o600
        )
        steps.append(Step("", last_failure.reset_backoff))
    defined = service.definition(home)
    unit = _write(*defined, "Install the service,", 0o644) if defined else []
    if unit or running_pid(home) is None or not (store and store.meta.get("service")):
        steps += [*unit, Step("Start the daemon", _install_service)]
    return steps


def _install_service(store: Store) -> str:
    store.meta.set("service", True)
    service.stop(store.home)
    return f"The daemon runs {service.start(store.home, at_login=True)}."


def _uninstall_service(store: Store) -> None:
    service.stop(store.home, for_good=True)
    store.meta.set("service", None)


def _unlink(path: Path, store: Store) -> None:
    path.unlink()


def _write(path: Path, text: str, what: str, mode: int) -> list[Step]:
    if path.exists() and path.read_bytes() == text.encode() and path.stat().st_mode & mode == mode:
        return []

    def write(store: Store) -> None:
        files.replace(path, text, mode)
        path.chmod(mode)

    return [Step(f"{what} {path}", write)]
