"""Builds the home of a heavy user after a year, from generated transcripts."""

import random
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from sessions import NOUNS, Session, error_of, word, write_claude_code
from timing import OBSERVER, environment, measure

from observer.config.settings import Home
from observer.core.model import Activity, Evidence, Fix, Guard, Kind, Status
from observer.core.times import DAY
from observer.lessons.changes import transaction
from observer.store.store import Store

SHOWN_A_SESSION = 40  # about what fits the session-start budget


class Size(NamedTuple):
    lessons: int
    sessions: int
    projects: int

    def scaled(self, share: float) -> "Size":
        return Size(*(max(1, round(count * share)) for count in self))


def build(home: Path, size: Size) -> None:
    """Every event is still stored. One lesson in ten waits in review, and one in five has a guard."""
    now = time.time()
    projects = [home / "code" / f"project{number}" for number in range(size.projects)]
    for project in [*projects, home / "code" / "spare"]:
        write_repository(home, project)
    _write_rules(home / "rules.md", size.lessons // 10)
    _write_rules(home / "many-rules.md", size.lessons)
    for number in range(size.sessions):
        started_at = now - 365 * DAY * (1 - number / size.sessions) - DAY
        write_claude_code(home, Session(number, projects[number % len(projects)], started_at))
    for command in (["setup", "--yes", "--no-service"], ["enable", "--all"], ["scan"]):
        _run(home, projects[0], *command)
    with Store(Home(home / ".observer")) as store:
        _teach(store, size.lessons)
    _run(home, projects[0], "scan")
    _run(home, projects[0], "report")


def _write_rules(path: Path, count: int) -> None:
    names = map(word, range(count))
    rules = (f"- Run the {name} check before you change the {name} module.\n" for name in names)
    path.write_text("".join(rules))


def write_repository(home: Path, project: Path) -> None:
    """A file for each noun, of which a later commit removes one in twenty."""
    (project / "src").mkdir(parents=True)
    (project / "CLAUDE.md").write_text("".join(f"- Keep the {noun} small.\n" for noun in NOUNS[:40]))
    for noun in NOUNS:
        (project / "src" / f"{noun}.py").write_text(f"# The {noun} of {project.name}\n")
    removal = ["rm", *(f"src/{noun}.py" for noun in NOUNS[::20])]
    git = ["git", "-c", "user.name=Year", "-c", "user.email=year@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"], removal, ["commit", "-m", "Tidy"]):
        subprocess.run([*git, *step], cwd=project, env=environment(home), capture_output=True, check=True)


def _run(home: Path, folder: Path, *arguments: str) -> None:
    measure([OBSERVER, *arguments], home, cwd=folder)


def _teach(store: Store, count: int) -> None:
    chance = random.Random(1)
    typed = {project.id: list(store.events.of_kind("user", project.id)) for project in store.projects.all()}
    projects = [project_id for project_id, messages in typed.items() if messages]
    active: dict[str, list[tuple[float, str]]] = {project_id: [] for project_id in projects}
    with transaction(store, "curator") as ledger:
        for number in range(count):
            project_id = projects[number // 10 % len(projects)]
            quoted = sorted(chance.sample(typed[project_id], 3), key=lambda event: event.at)
            noun, other = chance.sample(NOUNS, 2)
            text = f"When the {noun} changes, rebuild src/{other}.py with tool{number}."
            lesson = ledger.new(project_id, Kind.RULE, text)
            command = f"tool{number} install"
            if number % 10 == 1:
                lesson.kind = Kind.FIX
                lesson.fix = Fix(command, error_of(number), f"{command} --fresh")
            lesson.when_paths = [f"src/{noun}*"] if number % 10 == 2 else []
            if number % 20 == 3:
                lesson.guard = Guard(adds=(rf"\b{other}\b",), in_paths=(f"src/{noun}*",), once=True)
            elif number % 10 in (3, 4):
                lesson.guard = Guard(commands=(command,), once=True)
            if number % 10:
                lesson.status, lesson.activated_at = Status.ACTIVATED, quoted[-1].at + 60
                active[project_id].append((lesson.activated_at, lesson.id))
            evidence = [
                Evidence(one.text, "user", one.session, one.at, one.text, "", one.key) for one in quoted
            ]
            ledger.record(lesson, "queue", evidence=evidence)
        for project_id, lessons in active.items():
            for session in store.sessions.of_project(project_id):
                store.activity.add(
                    Activity(lesson_id, session.key, "shown", session.started_at)
                    for activated_at, lesson_id in chance.sample(lessons, min(SHOWN_A_SESSION, len(lessons)))
                    if activated_at < session.started_at
                )
