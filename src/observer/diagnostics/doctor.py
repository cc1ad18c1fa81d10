"""The checks of `doctor`: those of `status`, and those that run something or depend on this shell."""

import importlib.util
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from observer.agents.spec import AGENTS, DEFAULT_AGENT_NAME
from observer.config import profiles, settings
from observer.config.phrases import Phrases
from observer.config.settings import Curator, Home, Settings
from observer.core.errors import ObserverError
from observer.core.model import Finding, Notice, Ok, Problem
from observer.core.project import Place
from observer.core.text import either
from observer.curator import consent
from observer.curator.backends.protocol import Failure, current_login
from observer.diagnostics import health
from observer.install import curators, hooks, service
from observer.lessons import actions, intake
from observer.lessons.render.publish import publish
from observer.opening import open_store
from observer.recall.hook import STRICT_VARIABLE
from observer.sources.discovery import Scope
from observer.store.store import Store

_SETUP = "Run `observer setup`."
_Checks = Iterator[tuple[str, Finding]]  # each with the name of what was checked


def examine(home: Home, place: Place) -> _Checks:
    name = "settings"
    try:
        chosen = settings.load(home)
        Phrases(home)
        yield name, Ok("valid")
        name = "database"
        with open_store(home) as store:
            store.database.check()
            publish(store)
            yield name, Ok("intact")
            yield from _check_status(store, chosen, place)
            yield from _check_agents(home)
            yield from (("curator", finding) for finding in _check_curator(store, chosen.curator))
    except ObserverError as error:
        yield name, Problem(str(error))


def _check_status(store: Store, chosen: Settings, place: Place) -> _Checks:
    status = health.status(store, chosen)
    if status.daemon.running:
        yield "daemon", Ok(f"running (pid {status.daemon.pid})")
    yield from (("status", Problem(problem)) for problem in status.problems)
    yield from (("status", Notice(notice)) for notice in status.notices)
    if store.projects.enabled(place):
        yield "project", Ok(f"{place.root} is enabled")
    else:
        yield "project", Notice(f"{place.root} is not enabled, so it is not read.", "Run `observer enable`.")
    if Scope(store, chosen).skips(place.root):
        yield "project", Problem(f"{place.root} is under observe.skip_paths.", "Remove it from that setting.")
    for source in chosen.observe.extra_sources:
        if not (store.home.root / Path(source).expanduser()).exists():
            remedy = "Check observe.extra_sources; it is read once it appears."
            yield "sources", Notice(f"{source} does not exist.", remedy)
    if chosen.recall.inject_activated_instincts:
        yield "recall", Ok("on")
    else:
        switch = "recall.inject_activated_instincts"
        remedy = f"Run `observer config set {switch} true`."
        yield "recall", Problem(f"{switch} is false, so no lesson is delivered.", remedy)
    if (unit := service.installed(store.home)) and unit.path.read_text() == unit.text:
        yield "service", Ok("installed")
    elif unit:
        yield "service", Notice(f"{unit.path} has different paths from this shell.", _SETUP)


def _check_agents(home: Home) -> _Checks:
    """Problems of a profile that was set up are left out here, since `status` reports them."""
    in_use = {profile.hooks_file(): profile for profile in profiles.in_use(home)}
    for path, profile in in_use.items():
        if not any(isinstance(found, Problem) for found in hooks.installer(home, profile).check(projects=[])):
            trusted = " and trusted" if profile.trust_note else ""
            yield profile.name, Ok(f"hooks installed{trusted} in {path}")
    others = [profile for profile in profiles.found() if profile.hooks_file() not in in_use]
    for profile in others:
        kind, remedy = Notice if in_use else Problem, f"Run `observer setup --agent {profile.name}`."
        yield profile.name, kind(f"The hooks are missing from {profile.hooks_file()}.", remedy)
    if not in_use and not others:
        remedy = f"Install {either(agent.title for agent in AGENTS.values())}. {_SETUP}"
        yield "agents", Problem("No agent was found, so no hook is installed.", remedy)
    if in_use and profiles.can_start_hook(home):
        if hooks.starts_this_installation(home):
            yield "launcher", Ok("current")
        else:
            yield "launcher", Problem(f"{home.launcher} starts another installation.", _SETUP)
        yield "hook", _try_hook()
    if importlib.util.find_spec("mcp"):
        yield "mcp", Ok("available")
    else:
        yield "mcp", Notice("The MCP server is not installed.", "Install the [mcp] extra to use it.")


def _try_hook() -> Finding:
    """Run the hook on a test lesson, in a temporary home. In real use it hides its errors from the agent."""
    with tempfile.TemporaryDirectory() as folder, Store(Home(Path(folder))) as store:
        lesson, _ = intake.add(store, None, "A test lesson.")
        actions.take(store, "accept", lesson.id)
        request = json.dumps({"hook_event_name": "SessionStart", "cwd": folder})
        command = [*hooks.hook_process(store.home), DEFAULT_AGENT_NAME]
        strict = {STRICT_VARIABLE: "1"}
        done = subprocess.run(command, input=request, capture_output=True, text=True, env=strict)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].rstrip(".") or f"exit code {done.returncode}"
        return Problem(f"It failed on a test lesson: {cause}.", f"Reinstall observer. {_SETUP}")
    if lesson.text in done.stdout:
        return Ok("delivers a test lesson")
    return Problem("It did not deliver a test lesson.", f"Reinstall observer. {_SETUP}")


def _check_curator(store: Store, curator: Curator) -> Iterator[Finding]:
    home = store.home
    has_service = service.installed(home) is not None
    if has_service and (outcome := curators.prove_service(store)):
        if isinstance(outcome, Failure):
            yield Problem(f"In the service: {outcome.cause.rstrip('.')}.", outcome.remedy)
        else:
            yield Ok(f"In the service: {outcome}")
    if not curator.uses_model:
        yield Ok(curator.backend)
        return
    login = current_login(home, curator)
    if failure := consent.obstacle(store, curator, login):
        kind = Notice if has_service else Problem
        yield kind(f"In this shell: {failure.cause.rstrip('.')}.", failure.remedy)
    else:
        yield Ok(f"{curator.backend}, {curator.model} at {login.recipient}")
    if curators.needs_model(home, curator):
        yield Notice("curator.model is still the default.", "Set it to your server's model.")
