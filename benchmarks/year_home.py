"""Builds the home of a heavy user after a year, or a part of that, from generated transcripts."""

import json
import random
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timing import OBSERVER, environment

from observer.config.settings import Home
from observer.core.model import Activity, Evidence, Fix, Guard, Kind, Status
from observer.core.times import DAY, iso
from observer.lessons.changes import transaction
from observer.store.store import Store

SESSIONS, PROJECTS, LESSONS, GUARDS = 5000, 20, 1000, 200
TURNS = 8
_NOUNS = [
    f"{noun}{number}" for number in range(100) for noun in ("cache", "queue", "schema", "widget", "page")
]
_VERBS = ("rename", "sort", "split", "merge", "export", "import", "cache", "check", "rebuild", "test")


def build(home: Path, share: float) -> None:
    """Every event is still stored, as if retention were a year. One lesson in ten waits in review."""
    chance, now = random.Random(1), time.time()
    projects = [home / "code" / f"project{number}" for number in range(max(1, round(PROJECTS * share)))]
    for project in projects:
        _repository(home, project)
    (home / ".claude").mkdir()
    count = round(SESSIONS * share)
    for number in range(count):
        project, session = projects[number % len(projects)], str(uuid.UUID(int=chance.getrandbits(128)))
        path = home / ".claude" / "projects" / project.name / f"{session}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        records = _session(chance, project, session, now - 365 * DAY * (1 - number / count) - DAY)
        path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
    for command in (["setup", "--yes", "--no-service"], ["enable", "--all"], ["scan"]):
        _run(home, projects[0], *command)
    with Store(Home(home / ".observer")) as store:
        _teach(store, chance, round(LESSONS * share), round(GUARDS * share))
    if not count:
        _run(home, projects[0], "add", "Rebuild the cache0 after a change.")
    _run(home, projects[0], "scan")
    _run(home, projects[0], "report")


def _repository(home: Path, project: Path) -> None:
    """A file for each noun, of which a later commit removes one in twenty."""
    (project / "src").mkdir(parents=True)
    (project / "CLAUDE.md").write_text("".join(f"- Keep the {noun} small.\n" for noun in _NOUNS[:40]))
    for noun in _NOUNS:
        (project / "src" / f"{noun}.py").write_text(f"# The {noun} of {project.name}\n")
    removal = ["rm", *(f"src/{noun}.py" for noun in _NOUNS[::20])]
    git = ["git", "-c", "user.name=Year", "-c", "user.email=year@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"], removal, ["commit", "-m", "Tidy"]):
        subprocess.run([*git, *step], cwd=project, env=environment(home), capture_output=True, check=True)


def _run(home: Path, folder: Path, *arguments: str) -> None:
    subprocess.run([OBSERVER, *arguments], cwd=folder, env=environment(home), capture_output=True, check=True)


def _session(chance: random.Random, project: Path, session: str, at: float) -> Iterator[dict[str, Any]]:
    parent = None
    for role, content in _exchanges(chance, project):
        at, own = at + 20, str(uuid.UUID(int=chance.getrandbits(128)))
        head = {"parentUuid": parent, "type": role, "uuid": own, "sessionId": session, "cwd": str(project)}
        yield head | {"timestamp": iso(at), "message": {"role": role, "content": content}}
        parent = own


def _exchanges(chance: random.Random, project: Path) -> Iterator[tuple[str, Any]]:
    for _ in range(TURNS):
        verb, (noun, other) = chance.choice(_VERBS), chance.sample(_NOUNS, 2)
        yield "user", f"please {verb} the {noun} so that the {other} works"
        tool = f"tool{chance.randrange(LESSONS)}"
        for name, given, fails in (
            (
                "Edit",
                {"file_path": f"{project}/src/{noun}.py", "old_string": "a", "new_string": other},
                False,
            ),
            ("Bash", {"command": f"{tool} install"}, chance.random() < 0.2),
            ("Bash", {"command": f"make {verb}"}, False),
            ("Bash", {"command": "git status"}, False),
        ):
            call = f"toolu_{chance.getrandbits(96):x}"
            output = f"Exit code 1\nError: the lockfile of {tool} is stale" if fails else "ok"
            yield "assistant", [{"type": "tool_use", "id": call, "name": name, "input": given}]
            yield "user", [{"type": "tool_result", "tool_use_id": call, "is_error": fails, "content": output}]
        yield "assistant", [{"type": "text", "text": f"I changed the {noun}, and the checks pass."}]


def _teach(store: Store, chance: random.Random, count: int, guards: int) -> None:
    projects = store.projects.all()
    typed = {project.id: list(store.events.of_kind("user", project.id)) for project in projects}
    sessions = {project.id: store.sessions.of_project(project.id) for project in projects}
    with transaction(store, "curator") as ledger:
        for number in range(count):
            project = projects[number // 10 % len(projects)]
            quoted = sorted(chance.sample(typed[project.id], 3), key=lambda event: event.at)
            noun, other = chance.sample(_NOUNS, 2)
            lesson = ledger.new(
                project.id, Kind.RULE, f"When the {noun} changes, rebuild src/{other}.py with tool{number}."
            )
            if number % 10 == 1:
                lesson.kind = Kind.FIX
                error = f"Error: the lockfile of tool{number} is stale"
                lesson.fix = Fix(f"tool{number} install", error, f"tool{number} install --fresh")
            lesson.when_paths = [f"src/{noun}*"] if number % 10 == 2 else []
            if number % 10:
                lesson.status, lesson.activated_at = Status.ACTIVATED, quoted[-1].at + 60
            if number % 10 in (3, 4) and (guards := guards - 1) >= 0:
                lesson.guard = (
                    Guard(commands=(f"tool{number} install",), once=True)
                    if guards % 4
                    else Guard(adds=(rf"\b{other}\b",), in_paths=(f"src/{noun}*",), once=True)
                )
            evidence = [
                Evidence(one.text, "user", one.session, one.at, one.text, "", one.key) for one in quoted
            ]
            ledger.record(lesson, "queue", evidence=evidence)
            store.activity.add(
                Activity(lesson.id, session.key, "shown", session.started_at)
                for session in sessions[project.id]
                if lesson.activated_at and session.started_at > lesson.activated_at
            )
