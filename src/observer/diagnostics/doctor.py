"""Each thing that can break the loop without a sign, with its remedy."""

import importlib.util
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from observer.agents.spec import AGENTS, DEFAULT_AGENT
from observer.config import profiles, settings
from observer.config.phrases import Phrases
from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.core.project import Place
from observer.core.text import either
from observer.curator import consent
from observer.curator.backends import route
from observer.curator.backends.protocol import Failure
from observer.diagnostics import health
from observer.install import curators, hook_checks, hooks, service
from observer.lessons import actions, intake
from observer.lessons.render.publish import publish
from observer.recall.hook import STRICT_VARIABLE
from observer.sources.discovery import Scope
from observer.store.store import Store

SETUP = "Run `observer setup`."


class Check(NamedTuple):
    name: str
    result: Literal["ok", "notice", "problem"]
    detail: str
    remedy: str = ""


def _problem(name: str, detail: str, remedy: str = "") -> Check:
    return Check(name, "problem", detail, remedy)


def _notice(name: str, detail: str, remedy: str = "") -> Check:
    return Check(name, "notice", detail, remedy)


def examine(home: Home, place: Place) -> Iterator[Check]:
    name = "settings"
    try:
        chosen = settings.load(home)
        Phrases(home)
        yield Check(name, "ok", "valid")
        name = "database"
        with Store(home) as store:
            store.database.check()
            consent.refresh(store)
            publish(store)
            yield Check(name, "ok", "whole")
            yield from _loop(store, chosen, place)
            yield from _agents(home)
            yield from _curator(store, chosen)
    except ObserverError as error:
        yield _problem(name, str(error))


def _loop(store: Store, chosen: settings.Settings, place: Place) -> Iterator[Check]:
    status = health.status(store, chosen)
    if status.daemon.running:
        yield Check("daemon", "ok", f"running (pid {status.daemon.pid})")
    yield from (_problem("status", problem) for problem in status.problems)
    yield from (_notice("status", notice) for notice in status.notices)
    if store.projects.enabled(place):
        yield Check("project", "ok", f"{place.root} is enabled")
    else:
        yield _notice("project", f"{place.root} is not enabled, so it is not read.", "Run `observer enable`.")
    if Scope(store, chosen).skips(place.root):
        yield _problem(
            "project", f"{place.root} is under observe.skip_paths.", "Take it out of that setting."
        )
    for source in chosen.observe.extra_sources:
        if not (store.home.root / Path(source).expanduser()).exists():
            remedy = "Check observe.extra_sources; it is read once it appears."
            yield _notice("sources", f"{source} does not exist.", remedy)
    if chosen.recall.inject_activated_instincts:
        yield Check("recall", "ok", "on")
    else:
        switch = "recall.inject_activated_instincts"
        remedy = f"Run `observer config set {switch} true`."
        yield _problem("recall", f"{switch} is false, so no lesson is delivered.", remedy)
    if (unit := service.installed(store.home)) and unit.path.read_text() == unit.text:
        yield Check("service", "ok", "installed")
    elif unit:
        yield _notice("service", f"{unit.path} names other paths than this shell has.", SETUP)


def _agents(home: Home) -> Iterator[Check]:
    """What is wrong with a profile that was set up is among the findings of `status`."""
    in_use = hook_checks.profiles_in_use(home)
    for profile in {one.hooks_file(): one for one in in_use}.values():
        if not hook_checks.check(home, profile).problems:
            trusted = " and trusted" * bool(profile.trust_note)
            yield Check(profile.name, "ok", f"hooks installed{trusted} in {profile.hooks_file()}")
    others = [
        profile
        for profile in map(profiles.current, AGENTS.values())
        if hooks.is_present(profile) and all(profile.folder() != one.folder() for one in in_use)
    ]
    for profile in others:
        remedy = f"Run `observer setup --agent {profile.name}`."
        finding = _notice if in_use else _problem
        yield finding(profile.name, f"The hooks are missing from {profile.hooks_file()}.", remedy)
    if not in_use and not others:
        remedy = f"Install {either(agent.title for agent in AGENTS.values())}. {SETUP}"
        yield _problem("agents", "No agent was found, so no hook is installed.", remedy)
    if in_use and hooks.can_start(home):
        if hooks.starts_this_installation(home):
            yield Check("launcher", "ok", "current")
        else:
            yield _problem("launcher", f"{home.launcher} starts another installation.", SETUP)
        yield _try_hook()
    if importlib.util.find_spec("mcp"):
        yield Check("mcp", "ok", "available")
    else:
        yield _notice("mcp", "The MCP server is not installed.", "For it, install the [mcp] extra.")


def _try_hook() -> Check:
    """The hook hides its errors from the agent, so it is tried for real, in a home of its own."""
    with tempfile.TemporaryDirectory() as folder, Store(Home(Path(folder))) as store:
        lesson, _ = intake.add(store, None, "A test lesson.")
        actions.take(store, "accept", lesson.id)
        request = json.dumps({"hook_event_name": "SessionStart", "cwd": folder})
        command = ["/bin/sh", "-c", hooks.script(store.home), "hook", DEFAULT_AGENT.name]
        strict = {STRICT_VARIABLE: "1"}
        done = subprocess.run(command, input=request, capture_output=True, text=True, env=strict)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].rstrip(".") or f"exit code {done.returncode}"
        return _problem("hook", f"It failed on a test lesson: {cause}.", f"Reinstall observer. {SETUP}")
    if lesson.text in done.stdout:
        return Check("hook", "ok", "delivers a test lesson")
    return _problem("hook", "It stayed silent on a test lesson.", f"Reinstall observer. {SETUP}")


def _curator(store: Store, chosen: settings.Settings) -> Iterator[Check]:
    home, curator = store.home, chosen.curator
    has_service = service.installed(home) is not None
    if has_service and (outcome := curators.prove_service(store)):
        if isinstance(outcome, Failure):
            yield _problem("curator", f"In the service: {outcome.cause.rstrip('.')}.", outcome.remedy)
        else:
            yield Check("curator", "ok", f"In the service: {outcome}")
    if not curator.uses_model:
        yield Check("curator", "ok", curator.backend)
        return
    way = route.here(home, curator)
    if failure := way.obstacle or consent.objection(store, curator, way.recipient):
        finding = _notice if has_service else _problem
        yield finding("curator", f"In this shell: {failure.cause.rstrip('.')}.", failure.remedy)
    elif curator.provider.serves_any_model and (missing := curators.missing(home, curator)):
        yield _problem("curator", *missing)
    else:
        yield Check("curator", "ok", f"{curator.backend}, {curator.model} at {way.recipient}")
    if curators.needs_model(home, curator):
        yield _notice("curator", "curator.model is still the default.", "Set it to your server's model.")
