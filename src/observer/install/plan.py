"""Everything that `setup` changes, as a plan that can be shown first. Making the plan changes nothing."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from observer.agents.spec import AGENTS, Agent
from observer.config import credentials, profiles, settings
from observer.config.settings import Home
from observer.core import files
from observer.core.locks import running_pid
from observer.core.project import Place
from observer.curator import budget, consent
from observer.curator.backends import route
from observer.curator.backends.protocol import Recipient
from observer.install import curators, hook_checks, hooks, service
from observer.install.hooks import Obstacle, Step
from observer.lessons import projects
from observer.store.store import Store

_CHOSEN_SETTINGS = ("base_url", "model", "backend")  # the backend last: a running daemon acts on it


class Choices(NamedTuple):
    agents: list[Agent]
    curator: settings.Curator | None  # None: the user chose none, and the present one stays
    has_read_terms: bool  # what a model is sent was shown to a person, not to a script
    place: Place | None
    capture: bool
    with_service: bool


class SetupPlan(NamedTuple):
    steps: list[Step]
    obstacles: list[Obstacle]

    @classmethod
    def of(cls, planned: list[Step | Obstacle]) -> "SetupPlan":
        steps = [one for one in planned if isinstance(one, Step)]
        return cls(steps, [one for one in planned if isinstance(one, Obstacle)])

    @property
    def changes(self) -> list[str]:
        return [step.what for step in self.steps if step.what]


def _look_up(home: Home, question: Callable[[Store], object]) -> bool:
    """False before the first run, so that a plan alone creates nothing."""
    if not home.database.exists():
        return False
    with Store(home) as store:
        return bool(question(store))


def has_full_consent(home: Home, curator: settings.Curator) -> bool:
    """Whether the user has agreed that this curator also gets their global instruction files and memory."""
    chosen = replace(settings.load(home), curator=curator)
    return _look_up(home, lambda store: consent.covers_personal_files(store, chosen))


def _has_service(home: Home) -> bool:
    return _look_up(home, lambda store: store.meta.get("service"))


def will_be_managed(home: Home, *, with_service: bool) -> bool:
    """Whether a service manager runs the daemon. A detached one has the shell's environment."""
    return service.definition(home) is not None if with_service else service.installed(home) is not None


def _agreed_recipient(home: Home, curator: settings.Curator) -> Recipient | None:
    if not home.database.exists():
        return None
    with Store(home) as store:
        return consent.agreed_recipient(store, curator)


def reaches_another_recipient(home: Home, curator: settings.Curator) -> bool:
    """Whether this shell would send elsewhere than the user has agreed to."""
    agreed = _agreed_recipient(home, curator) if curator.uses_model else None
    reached = agreed and route.here(home, curator).recipient
    return bool(agreed and reached and not agreed.includes(reached))


def profiles_to_set_up(home: Home, named: list[Agent]) -> list[Agent]:
    """This shell's profile of the named agents, or of all that are found; and those set up earlier."""
    current = [profiles.current(agent) for agent in named or filter(hooks.is_present, AGENTS.values())]
    names = {agent.name for agent in named or AGENTS.values()}
    return profiles.distinct(
        current + [one for one in hook_checks.profiles_in_use(home) if one.name in names]
    )


def _profiles_to_remove(home: Home, named: list[Agent]) -> list[Agent]:
    """All profiles, except that a named agent whose folder variable is set means that one profile."""
    earlier, chosen = profiles.remembered(home) + hook_checks.hooked_profiles(home), []
    for current in map(profiles.current, named or AGENTS.values()):
        every = [current, *(one for one in earlier if one.name == current.name)]
        means_one = named and current.moved_to()
        chosen += [one for one in every if not means_one or one.folder() == current.folder()]
    return profiles.distinct(chosen)


def plan(home: Home, choices: Choices) -> SetupPlan:
    steps: list[Step | Obstacle] = []
    has_service = _has_service(home)
    is_for_service = choices.with_service or has_service
    for_curator = _variable_steps(home, choices.curator) if is_for_service else []
    steps += for_curator
    if choices.curator:
        steps += _curator_steps(home, choices.curator, has_read_terms=choices.has_read_terms)
    place = choices.place
    if place and not _look_up(home, lambda store: store.projects.enabled(place)):
        steps.append(Step(f"Enable {place.root}", partial(projects.set_enabled, place=place, enabled=True)))
    steps += _write(home.launcher, hooks.script(home), "Write the hook's launcher,", 0o700)
    for agent in choices.agents:
        steps += hooks.plan(home, agent, present=True, capture=choices.capture)
    new = [one for one in choices.agents if not profiles.is_among(one, profiles.remembered(home))]
    is_only_news = new and not SetupPlan.of(steps).changes
    what = f"Remember that {', '.join(one.folder() for one in new)} is set up" if is_only_news else ""
    steps.append(Step(what, partial(_record_profiles, added=new, removed=[])))
    if choices.with_service:
        defined = service.definition(home)
        unit = _write(*defined, "Install the service,", 0o644) if defined else []
        if unit or for_curator or running_pid(home) is None or not has_service:
            steps += [*unit, Step("Start the daemon", _install_service)]
    return SetupPlan.of(steps)


def plan_removal(home: Home, named: list[Agent]) -> SetupPlan:
    """For the named agents, or else for all of them and the service."""
    agents = _profiles_to_remove(home, named)
    steps = [step for agent in agents for step in hooks.plan(home, agent, present=False)]
    gone = [one.folder() for one in profiles.remembered(home) if profiles.is_among(one, agents)]
    what = f"Forget that {', '.join(gone)} had hooks" if gone and not steps else ""
    steps.append(Step(what, partial(_record_profiles, added=[], removed=agents)))
    if not named:
        unit = service.installed(home)
        if unit or running_pid(home) is not None or _has_service(home):
            steps.append(Step("Stop the daemon", _uninstall_service))
        for path in [home.launcher, home.credentials, *([unit.path] if unit else [])]:
            if path.exists():
                steps.append(Step(f"Remove {path}", partial(_unlink, path)))
    return SetupPlan.of(steps)


def _record_profiles(store: Store, added: list[Agent], removed: list[Agent]) -> None:
    every = profiles.remembered(store.home) + added
    left = [one for one in every if not profiles.is_among(one, removed)]
    profiles.remember(store.home, left)
    store.meta.set("agents", sorted({one.name for one in left}))


def _curator_steps(home: Home, curator: settings.Curator, *, has_read_terms: bool) -> list[Step]:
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

    model = f", with {curator.model}" if curator.uses_model else ""
    is_news = bool(changed)
    if curator.uses_model and not changed:
        reached = route.find(curator, credentials.afresh(home, curator.provider)).recipient
        is_news = reached != _agreed_recipient(home, curator)
        is_news |= has_read_terms and not has_full_consent(home, curator)
    return [Step(f"Use the {curator.backend} curator{model}" if is_news else "", choose)]


def _variable_steps(home: Home, chosen: settings.Curator | None) -> list[Step]:
    kept, curator = credentials.stored(home), chosen or settings.load(home).curator
    if not curator.uses_model:
        return []
    if chosen:
        wanted = curators.for_service(home, chosen)
    else:
        # Setting up a second profile must not move the curator to that profile's login.
        with_login = not _has_service(home) or service.names_a_profile(home)
        wanted = curators.refreshed(home, curator, _agreed_recipient(home, curator), with_login=with_login)
    if wanted == kept:
        return []
    added = _listed([name for name, value in wanted.items() if kept.get(name) != value])
    dropped = _listed([name for name in kept if name not in wanted])
    what = f"Keep this shell's {added} for the service" if added else f"Take {dropped} from the service"
    what += f", and drop {dropped}," if added and dropped else ","
    text = credentials.as_text(home, wanted)
    return [
        *_write(home.credentials, text, f"{what} readable only by you, in", 0o600),
        Step("", budget.reset_backoff),
    ]


def _listed(names: list[str]) -> str:
    known = list(filter(credentials.is_about_the_call, names))
    others = [name for name in names if name not in known]
    return ", ".join(known + (others if len(others) <= 5 else [f"{len(others)} plain settings"]))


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
