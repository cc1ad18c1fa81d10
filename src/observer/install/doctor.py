"""Each thing that can break the loop without a sign, with its remedy."""

import importlib.util
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from observer.agents import entries, installed, launcher
from observer.config import credentials, profiles, settings
from observer.config.paths import Home
from observer.config.phrases import Phrases
from observer.core.agents import AGENTS, DEFAULT_AGENT
from observer.core.errors import ObserverError
from observer.core.project import Place
from observer.daemon import health
from observer.install import curators, service
from observer.lessons import actions, intake
from observer.lessons.render.publish import publish
from observer.sources.scope import Scope
from observer.store.store import Store

SETUP = "Run `observer setup`."


class Check(NamedTuple):
    name: str
    result: Literal["ok", "notice", "problem"]
    detail: str
    remedy: str = ""


def _check(name: str, passed: object, good: str, bad: str, remedy: str, *, notice: bool = False) -> Check:
    return Check(name, "ok", good) if passed else Check(name, "notice" if notice else "problem", bad, remedy)


def examine(home: Home, place: Place) -> Iterator[Check]:
    name = "settings"
    try:
        chosen = settings.load(home)
        Phrases(home)
        yield Check(name, "ok", "valid")
        name = "database"
        with Store(home) as store:
            store.database.check()
            publish(store)
            yield Check(name, "ok", "whole")
            yield from _loop(store, chosen, place)
            yield from _agents(home)
            yield from _curator(store, chosen)
    except ObserverError as error:
        yield Check(name, "problem", str(error))


def _loop(store: Store, chosen: settings.Settings, place: Place) -> Iterator[Check]:
    status = health.status(store, chosen)
    if status.daemon.running:
        yield Check("daemon", "ok", f"running (pid {status.daemon.pid})")
    yield from (Check("status", "problem", problem) for problem in status.problems)
    yield from (Check("status", "notice", notice) for notice in status.notices)
    yield _check(
        "project",
        store.projects.enabled(place),
        f"{place.root} is enabled",
        f"{place.root} is not enabled, so it is not read.",
        "Run `observer enable`.",
        notice=True,
    )
    if Scope(store, chosen).skips(place.root):
        yield Check(
            "project", "problem", f"{place.root} is under observe.skip_paths.", "Take it out of that setting."
        )
    for source in chosen.observe.extra_sources:
        if not (store.home.root / Path(source).expanduser()).exists():
            yield Check(
                "sources",
                "notice",
                f"{source} does not exist.",
                "Check observe.extra_sources; it is read once it appears.",
            )
    switch = "recall.inject_activated_instincts"
    yield _check(
        "recall",
        chosen.recall.inject_activated_instincts,
        "on",
        f"{switch} is false, so no lesson is delivered.",
        f"Run `observer config set {switch} true`.",
    )
    if unit := service.installed(store.home):
        yield _check(
            "service",
            unit.path.read_text() == unit.text,
            "installed",
            f"{unit.path} names other paths than this shell has.",
            SETUP,
            notice=True,
        )


def _agents(home: Home) -> Iterator[Check]:
    """What is wrong with a profile that was set up is among the findings of `status`."""
    in_use = installed.profiles_in_use(home)
    for profile in {one.hooks_file(): one for one in in_use}.values():
        if not installed.check(home, profile).problems:
            trusted = " and trusted" * bool(profile.trust_note)
            yield Check(profile.name, "ok", f"hooks installed{trusted} in {profile.hooks_file()}")
    others = [
        profile
        for profile in map(profiles.current, AGENTS.values())
        if entries.is_present(profile) and all(profile.folder() != one.folder() for one in in_use)
    ]
    for profile in others:
        yield Check(
            profile.name,
            "notice" if in_use else "problem",
            f"The hooks are missing from {profile.hooks_file()}.",
            f"Run `observer setup --agent {profile.name}`.",
        )
    if not in_use and not others:
        yield Check(
            "agents",
            "problem",
            "No agent was found, so no hook is installed.",
            f"Install one of {', '.join(agent.title for agent in AGENTS.values())}. {SETUP}",
        )
    if in_use and launcher.can_start(home):
        yield _check(
            "launcher",
            launcher.starts_this_installation(home),
            "current",
            f"{home.launcher} starts another installation.",
            SETUP,
        )
        yield _check(
            "hook",
            _hook_answers(),
            "delivers a test lesson",
            "It stayed silent on a test lesson.",
            "Reinstall observer. " + SETUP,
        )
    yield _check(
        "mcp",
        importlib.util.find_spec("mcp"),
        "available",
        "The MCP server is not installed.",
        "For it, install the [mcp] extra.",
        notice=True,
    )


def _hook_answers() -> bool:
    """The hook hides its errors from the agent, so it is tried for real, in a home of its own."""
    with tempfile.TemporaryDirectory() as folder, Store(Home(Path(folder))) as store:
        lesson, _ = intake.add(store, None, "A test lesson.")
        actions.take(store, "accept", lesson.id)
        request = json.dumps({"hook_event_name": "SessionStart", "cwd": folder})
        command = ["/bin/sh", "-c", launcher.script(store.home), "hook", DEFAULT_AGENT.name]
        return (
            lesson.text
            in subprocess.run(command, input=request, capture_output=True, text=True, env={}).stdout
        )


def _curator(store: Store, chosen: settings.Settings) -> Iterator[Check]:
    home, curator = store.home, chosen.curator
    backend, address = curator.provider, credentials.address(home, curator)
    if missing := curators.missing(home, curator):
        yield Check("curator", "problem", *missing)
        return
    yield Check("curator", "ok", f"{backend.name}, {curator.model} at {address}" if address else backend.name)
    if curator.uses_model and store.meta.get("service"):
        kept = credentials.stored(home)
        if backend.needs_key and not backend.has_key(kept):
            yield Check(
                "curator",
                "problem",
                f"The service cannot see {backend.key_variable}.",
                f"Set it in this shell. {SETUP}",
            )
        saved = settings.load(home, overrides=False).with_backend(backend.name).curator
        if (of_service := credentials.address(home, saved, kept)) != address:
            yield Check(
                "curator",
                "problem",
                f"The service would send to {of_service}, and this shell to {address}.",
                SETUP,
            )
    if curators.needs_model(home, curator):
        yield Check(
            "curator", "notice", "curator.model is still the default.", "Set it to your server's model."
        )
