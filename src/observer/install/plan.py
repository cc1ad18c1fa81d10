"""Everything that `setup` changes, as a plan that can be shown first. Making the plan changes nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from observer.agents.spec import AGENTS, Agent
from observer.config import credentials, profiles, settings
from observer.config.settings import Curator, Home
from observer.core import files
from observer.core.errors import ObserverError, explain
from observer.core.project import Place
from observer.curator import budget, consent
from observer.curator.backends.protocol import current_login, find_login
from observer.install import curators, hooks, service
from observer.install.hooks import Obstacle, Step
from observer.lessons import projects
from observer.lessons.render import blocks
from observer.lessons.render.publish import publish
from observer.store.store import Store

_CHOSEN_SETTINGS = ("base_url", "model", "backend")  # the backend last: a running daemon acts on it
_Answer = TypeVar("_Answer")


class Choices(NamedTuple):
    agents: list[Agent]
    curator: Curator | None  # None: the user chose none, and the present one stays
    has_read_terms: bool  # a person, not a script, was shown what is sent to the model
    place: Place | None
    capture: bool
    with_service: bool


class SetupPlan:
    def __init__(self, planned: list[Step | Obstacle]) -> None:
        self.steps = [step for step in planned if isinstance(step, Step)]
        self.obstacles = [obstacle for obstacle in planned if isinstance(obstacle, Obstacle)]
        self.changes = [step.what for step in self.steps if step.what]
        self.left: list[str] = []  # what a removal leaves in repositories

    def apply(self, store: Store, tell: Callable[[str], None]) -> None:
        """Make the changes. A file that can no longer be changed is added to `obstacles`."""
        for step in self.steps:
            try:
                if isinstance(note := step.apply(store), str):
                    tell(note)
            except (ObserverError, OSError) as error:
                if not step.on_error:
                    raise
                self.obstacles.append(Obstacle(step.on_error.path, f"{explain(error)} {step.on_error}"))
        publish(store)


def plan(home: Home, choices: Choices) -> SetupPlan:
    has_service, place = _has_service(home), choices.place
    for_service = _credential_steps(home, choices.curator) if choices.with_service or has_service else []
    steps: list[Step | Obstacle] = [*for_service]
    if choices.curator:
        steps.append(_curator_step(home, choices.curator, has_read_terms=choices.has_read_terms))
    if place and not _look_up(home, lambda store: store.projects.enabled(place)):
        steps.append(Step(f"Enable {place.root}", partial(_enable, place)))
    steps += _write(home.launcher, hooks.script(home), "Write the hook's launcher,", 0o700)
    for agent in choices.agents:
        steps += hooks.installer(home, agent).plan(present=True, capture=choices.capture)
    new = [agent.folder() for agent in choices.agents if agent not in profiles.remembered(home)]
    what = f"Remember that {', '.join(new)} is set up" if new and not SetupPlan(steps).changes else ""
    steps.append(Step(what, lambda _: profiles.remember(home, added=choices.agents)))
    if choices.with_service:
        defined = service.definition(home)
        unit = _write(*defined, "Install the service,", 0o644) if defined else []
        if unit or for_service or not service.is_running(home) or not has_service:
            steps += [*unit, Step("Start the daemon", _install_service)]
    return SetupPlan(steps)


def plan_removal(home: Home, named: list[Agent]) -> SetupPlan:
    """Plan the removal for the named agents, or else for all of them and the service."""
    agents = list(dict.fromkeys(_profiles_to_remove(home, named)))
    steps = [step for agent in agents for step in hooks.installer(home, agent).plan(present=False)]
    gone = [agent.folder() for agent in profiles.remembered(home) if agent in agents]
    what = f"Forget that {', '.join(gone)} had hooks" if gone and not steps else ""
    steps.append(Step(what, lambda _: profiles.remember(home, removed=agents)))
    if not named:
        unit = service.installed(home)
        if unit or service.is_running(home) or _has_service(home):
            steps.append(Step("Stop the daemon", _uninstall_service))
        for path in [home.launcher, home.credentials, *([unit.path] if unit else [])]:
            if path.exists():
                steps.append(Step(f"Remove {path}", partial(_unlink, path)))
    left = {} if named else _look_up(home, blocks.left_behind) or {}
    for path in filter(blocks.claims_upkeep, left):
        what = f"Remove the note that observer updates the block in {path}"
        by_hand = Obstacle(path, "Delete the comment below `## Lessons` by hand.")
        steps.append(Step(what, partial(_drop_claim, path), by_hand))
    removal = SetupPlan(steps)
    removal.left = [f"{what} {path}" for path, what in left.items()]
    return removal


def _drop_claim(path: Path, store: Store) -> None:
    blocks.drop_claim(path)


def profiles_to_set_up(home: Home, named: list[Agent]) -> list[Agent]:
    """Return this shell's profile of the named agents, or of all that are found, and those set up earlier."""
    current = list(map(profiles.current, named)) or profiles.found()
    names = {agent.name for agent in named} or AGENTS
    return list(dict.fromkeys(current + [agent for agent in profiles.in_use(home) if agent.name in names]))


def has_full_consent(home: Home, curator: Curator) -> bool:
    """Return whether the user has agreed that this curator also gets their global instructions."""
    chosen = replace(settings.load(home), curator=curator)
    return bool(_look_up(home, lambda store: consent.covers_personal_files(store, chosen)))


def reaches_another_recipient(home: Home, curator: Curator) -> bool:
    """Return whether this shell's login would send to a recipient that the user has not agreed to."""
    agreed = _look_up(home, partial(consent.agreed_recipient, curator=curator))
    reached = current_login(home, curator).recipient if agreed and curator.uses_model else None
    return bool(agreed and reached and not agreed.includes(reached))


def _look_up(home: Home, question: Callable[[Store], _Answer]) -> _Answer | None:
    """Ask the database, or return None if there is none yet: a plan alone must create nothing."""
    if not home.database.exists():
        return None
    with Store(home) as store:
        return question(store)


def _has_service(home: Home) -> bool:
    return bool(_look_up(home, lambda store: store.meta.get("service")))


def _profiles_to_remove(home: Home, named: list[Agent]) -> Iterator[Agent]:
    """Yield all profiles, except that a named agent whose folder variable is set means that one profile."""
    for current in map(profiles.current, named or AGENTS.values()):
        means_all = not (named and current.moved_to())
        for profile in [current, *profiles.remembered(home), *hooks.hooked_profiles(home, current)]:
            if profile.name == current.name and (means_all or profile.folder() == current.folder()):
                yield profile


def _curator_step(home: Home, curator: Curator, *, has_read_terms: bool) -> Step:
    saved = settings.load(home, overrides=False).curator
    implied = settings.load(home).with_backend(curator.backend).curator
    changed = {
        name: getattr(curator, name)
        for name in _CHOSEN_SETTINGS
        if getattr(curator, name) != getattr(saved if name == "backend" else implied, name)
    }

    def choose(store: Store) -> None:
        for name, value in changed.items():
            is_default = name == "model" and value == curator.provider.default_model
            settings.save(home, f"curator.{name}", "" if is_default else value)
        consent.choose(store, settings.load(home), personal_files=has_read_terms or None)
        budget.reset_backoff(store)

    is_change = bool(changed)
    if curator.uses_model and not changed:
        reached = find_login(curator, credentials.for_new_choice(home, curator.provider)).recipient
        is_change = reached != _look_up(home, partial(consent.agreed_recipient, curator=curator))
        is_change |= has_read_terms and not has_full_consent(home, curator)
    model = f", with {curator.model}" if curator.uses_model else ""
    return Step(f"Use the {curator.backend} curator{model}" if is_change else "", choose)


def _credential_steps(home: Home, chosen: Curator | None) -> list[Step]:
    """Return the steps that give the service the variables that its curator needs."""
    kept, curator = credentials.stored(home), chosen or settings.load(home).curator
    if not curator.uses_model:
        return []
    if chosen:
        wanted = curators.for_service(home, chosen)
    else:
        agreed = _look_up(home, partial(consent.agreed_recipient, curator=curator))
        # Setting up a second profile must not move the curator to that profile's login.
        wanted = curators.updated_for_service(home, curator, agreed, with_login=not _has_service(home))
    if wanted == kept:
        return []
    added = _listed([name for name, value in wanted.items() if kept.get(name) != value])
    dropped = _listed([name for name in kept if name not in wanted])
    what = f"Keep this shell's {added} for the service" if added else f"Remove {dropped} from the service"
    what += f", and drop {dropped}," if added and dropped else ","
    text = credentials.as_text(home, wanted)
    steps = _write(home.credentials, text, f"{what} readable only by you, in", 0o600)
    return [*steps, Step("", budget.reset_backoff)]


def _listed(names: list[str]) -> str:
    known = list(filter(credentials.affects_calls, names))
    others = [name for name in names if name not in known]
    return ", ".join(known + (others if len(others) <= 5 else [f"{len(others)} plain settings"]))


def _enable(place: Place, store: Store) -> None:
    projects.set_enabled(store, place=place, enabled=True)
    consent.follow_enabling(store)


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
    """Return the step that writes the file, or none if it is as wanted."""
    if path.exists() and path.read_bytes() == text.encode() and path.stat().st_mode & mode == mode:
        return []

    def write(store: Store) -> None:
        files.replace(path, text, mode)
        path.chmod(mode)

    return [Step(f"{what} {path}", write)]
