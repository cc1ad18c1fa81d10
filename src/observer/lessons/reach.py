"""Whether lessons can reach an agent now, and if not, why. Every message about that gets its answer here."""

import os
import pkgutil
import shlex
import time
from collections.abc import Iterator
from functools import cached_property

from observer.agents.spec import Agent
from observer.config import profiles
from observer.core.model import Finding, Notice, Problem
from observer.core.project import locate
from observer.core.text import counted
from observer.core.times import WEEK
from observer.lessons.render.publish import publish
from observer.recall.session import state_path
from observer.recall.snapshot import GLOBAL, UNREADABLE, Snapshot
from observer.store.store import Store

AGENT_REMEDY = "Install one and run `observer setup`, or name it in advance with `--agent NAME`."
_NO_AGENT = "No agent is set up, so no lesson reaches one."
_NOT_SET_UP = f"{_NO_AGENT} Run `observer setup`."
_SWITCHED_OFF = (
    "Recall is switched off, so no agent gets a lesson and no guard fires. "
    "`observer config set recall.inject_activated_instincts true` switches it on."
)
_DISABLED = "The project is disabled, so no agent gets a lesson there. `observer enable` changes that."
_SILENT_SESSIONS = 3


class Outdated(Problem, frozen=True):
    """Outdated hooks that still deliver lessons. With any other problem from an installer, they do not."""


class OffInProject(Notice, frozen=True):
    """The agent calls no hook in this folder."""

    folder: str = ""


def open_snapshot(store: Store) -> Snapshot:
    """Open the hook's snapshot, rebuilding it if it is missing or corrupt."""
    try:
        return Snapshot(str(store.home.root))
    except UNREADABLE:
        publish(store)
        return Snapshot(str(store.home.root))


class Reach:
    """Checks that agents get the snapshot. An obstacle is a cause with its remedy, or "" for none."""

    def __init__(self, store: Store) -> None:
        self._store, self.snapshot = store, open_snapshot(store)
        self.agents = profiles.in_use(store.home)

    def obstacle(self, project: str, agent: Agent | None = None) -> str:
        """Return what keeps lessons from this profile, or from every agent, in a project."""
        if not self.snapshot.inject:
            return _SWITCHED_OFF
        if self.snapshot.is_disabled(project):
            return _DISABLED
        if not self.agents:
            return _NOT_SET_UP
        causes = [self.hook_obstacle(project, profile) for profile in ([agent] if agent else self.agents)]
        return causes[0] if all(causes) else ""

    def obstacle_for_lessons(self, project: str) -> str:
        """Return what keeps a project's own lessons, or the global ones, from every agent."""
        if project != GLOBAL:
            return self.obstacle(project) or self._lost_folder(project)
        known = (other.id for other in self._store.projects.all())
        return self.obstacle(GLOBAL) if all(map(self.obstacle, [GLOBAL, *known])) else ""

    def findings(self) -> Iterator[Finding]:
        """Yield the obstacles and all else that is wrong with the hooks. For `status`, so it reads little."""
        home = self._store.home
        if not self.snapshot.inject:
            yield Notice(_SWITCHED_OFF)
        has_setup_run = home.launcher.exists() and (home.root / profiles.FILE).exists()
        if not self.agents:
            yield Problem(f"{_NO_AGENT} {AGENT_REMEDY}") if has_setup_run else Notice(_NOT_SET_UP)
        found = [finding for findings in self._checked.values() for finding in findings]
        yield from dict.fromkeys(found)
        if self.snapshot.inject and not any(isinstance(finding, Problem) for finding in found):
            yield from self._never_called()
        if self.snapshot.is_disabled(self._project_here):
            yield Notice("This project is disabled, so no agent gets a lesson here. See `observer enable`.")
        others = [name for name in self._with_lessons if name not in (GLOBAL, self._project_here)]
        enabled = (name for name in others if not self.snapshot.is_disabled(name))
        yield from map(Notice, filter(None, map(self._lost_folder, enabled)))
        if disabled := list(filter(self.snapshot.is_disabled, others)):
            yield Notice(
                f"The active lessons of {counted(len(disabled), 'disabled project')} reach no agent. "
                "`observer project list` shows the projects."
            )

    def summary(self) -> str:
        """Return a headline if lessons do not arrive, or "". A disabled project elsewhere is ignored."""
        stopped = [name for name in self._with_lessons if self.obstacle_for_lessons(name)]
        if self.obstacle_for_lessons(GLOBAL) or (stopped and all(map(self.obstacle, self._with_lessons))):
            return "No lesson can reach an agent"
        if self.obstacle(self._project_here):
            return "No lesson can reach an agent here"
        if enabled := [name for name in stopped if not self.snapshot.is_disabled(name)]:
            return f"The lessons of {counted(len(enabled), 'project')} may reach no agent"
        return ""

    def hook_obstacle(self, project_id: str, profile: Agent) -> str:
        if profile not in self.agents:
            remedy = f"Run `observer setup --agent {profile.name}`."
            return f"{profile.title} is not set up, so it gets no lesson. {remedy}"
        project = self._store.projects.get(project_id) if project_id else None
        for finding in self._checked[profile]:
            if isinstance(finding, Problem) and not isinstance(finding, Outdated):
                return finding.detail
            if isinstance(finding, OffInProject) and project and finding.folder == project.path:
                return finding.detail
        return ""

    def _lost_folder(self, project_id: str) -> str:
        """Return a warning if the hook finds this project in none of its folders, as after a rename."""
        if not (project := self._store.projects.get(project_id)):
            return ""
        folders = filter(os.path.isdir, [project.path, *self._store.projects.paths(project.id)])
        found = (self.snapshot.project_at(locate(folder)) for folder in folders)
        if project.id == self._project_here or project.id in found:
            return ""
        return (
            f"{project.path} is gone or holds another project now, so its lessons may reach no agent. "
            f"If it has moved, run `observer enable` there, and `observer project merge {project.id} .` "
            f"if this message stays. `observer disable {shlex.quote(project.path)}` also removes it."
        )

    @cached_property
    def _with_lessons(self) -> list[str]:
        """The projects that have active lessons, and GLOBAL if any lesson is."""
        return [name for name in self.snapshot.projects_with_lessons() if self.snapshot.pool(name)]

    @cached_property
    def _project_here(self) -> str:
        try:
            return self.snapshot.project_at(locate(os.getcwd()))
        except FileNotFoundError:  # the working folder was deleted
            return GLOBAL

    @cached_property
    def _checked(self) -> dict[Agent, list[Finding]]:
        """What each profile's installer finds. It is loaded by name, since installers are a layer above."""
        home, launcher = self._store.home, []
        if self.agents and not profiles.can_start_hook(home):
            cause = f"{home.launcher} is missing or starts another installation"
            launcher.append(Problem(f"The hooks cannot run: {cause}. Run `observer setup`."))
        folders = [project.path for project in self._store.projects.all() if project.enabled]
        return {
            profile: [*launcher, *pkgutil.resolve_name(profile.installer)(home, profile).check(folders)]
            for profile in self.agents
        }

    def _never_called(self) -> Iterator[Finding]:
        """An organization can block hooks by settings that we cannot see. But each call leaves a file."""
        store = self._store
        for name, title in {profile.name: profile.title for profile in self.agents}.items():
            set_up_at = max(os.path.getmtime(one.hooks_file()) for one in self.agents if one.name == name)
            keys = store.sessions.latest_keys(name, max(set_up_at, time.time() - WEEK), _SILENT_SESSIONS)
            was_called = any(os.path.exists(state_path(str(store.home.root), key)) for key in keys)
            if len(keys) == _SILENT_SESSIONS and not was_called:
                yield Notice(
                    f"The last {len(keys)} sessions of {title} got nothing from the hooks. Your "
                    "organization's settings may block them, as allowManagedHooksOnly does: ask for ours to "
                    "be added there, or deliver the lessons with `observer export --to`."
                )
