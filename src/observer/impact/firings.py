"""Tries guards on the calls of past sessions, with the hook's own rules."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from observer.core import shell
from observer.core.edits import Edit
from observer.core.model import Event
from observer.core.project import WORKTREE_FOLDERS, locate
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.lessons import guard_rules
from observer.recall import guards
from observer.sources import tailer
from observer.store.sightings import Outcomes
from observer.store.store import Store

if TYPE_CHECKING:
    from observer.recall.guards import Rules

_SEARCHES_PER_PROCESS = 2000


class Firing(Struct):
    """A past call that a guard would have met."""

    event: Event
    place: str = ""  # an edit's path in its checkout
    line: str = ""  # the first added line that met a text rule, redacted

    @property
    def at(self) -> float:
        return self.event.at

    @property
    def session(self) -> str:
        return self.event.session

    @property
    def failed(self) -> bool:
        return self.event.failed

    @property
    def text(self) -> str:
        return one_line(f"{self.place}: {self.line}" if self.line else self.place or self.event.text)


class Replay:
    """Give it sessions with `add`, then `take` what each guard met. Guards are known by a number."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._checkouts: dict[str, str] = {}
        self._searches: list[tuple[int, Firing, guard_rules.Search]] = []
        self._found: dict[int, list[Firing]] = {}
        self.reread_bytes = 0
        self.too_slow: set[int] = set()

    def add(self, events: list[Event], project_id: str | None, rules: dict[int, Rules]) -> None:
        """Try guards on the calls of one session."""
        parsed: dict[str, list[list[str]]] = {}
        # Most guards name a program or a folder that the whole session never does.
        lines = "\n".join(event.text for event in events if event.kind == "command")
        places = {e.key: self._located(e.text, project_id) for e in events if e.kind == "edit" and e.text}
        edited = "\n".join({path for path, _ in places.values()})
        for_commands = [
            (n, one) for n, one in rules.items() if one[2] or any(rule[0] in lines for rule in one[1])
        ]
        for_edits = [(n, one) for n, one in rules.items() if edited and _may_concern(one, edited)]
        written: dict[int, Edit] | None = None
        last_seen: dict[str, str] = {}
        for event in events:
            if event.kind == "command":
                for number, one in for_commands:
                    if guards.command_meets(one, event.text, parsed) or self._writes(one, event, project_id):
                        self._found.setdefault(number, []).append(Firing(event))
            if not for_edits or event.key not in places:
                continue
            path, checkout = places[event.key]
            place = path.removeprefix(checkout + "/")
            edit = None
            for number, (_, _, paths, text) in for_edits:
                if guards.path_meets(paths, path, checkout):
                    self._found.setdefault(number, []).append(Firing(event, place))
                elif text and guards.text_applies(text, path, checkout):
                    written = self._reread(event.session) if written is None else written
                    if not (edit := written.get(event.key)):
                        continue
                    # For a whole file, what this session has shown of it stands in for the disk.
                    old = last_seen.get(path, "") if edit.old is None else edit.old
                    firing = Firing(event, place)
                    likely = (pattern for needle, pattern in text[0] if needle in edit.new)
                    self._searches += [(number, firing, (one, text[1], old, edit.new)) for one in likely]
            if edit and event.outcome == "passed":
                last_seen[path] = edit.new if edit.old is None else f"{last_seen.get(path, '')}\n{edit.new}"
        if len(self._searches) > _SEARCHES_PER_PROCESS:
            self._search()

    def take(self) -> dict[int, list[Firing]]:
        self._search()
        found, self._found = self._found, {}
        return found

    def has_transcript(self, session: str) -> bool:
        return any(map(os.path.isfile, self._transcripts.get(session, ())))

    def _writes(self, rules: Rules, command: Event, project_id: str | None) -> bool:
        """Whether it writes a guarded path. Its folder is not stored, so the project's top stands in."""
        if not any(needle in command.text for needle, _ in rules[2]):
            return False
        top = self._projects.get(project_id, "/")
        paths = (path for one in shell.parse(command.text) for path in shell.written(one, top))
        return any(guards.path_meets(rules[2], *self._located(path, project_id)) for path in paths)

    def _search(self) -> None:
        searches = [one for one in self._searches if one[0] not in self.too_slow]
        self._searches = []
        results = guard_rules.search_all([search for _, _, search in searches])
        for (number, firing, _), lines in zip(searches, results, strict=True):
            if lines is None:
                self.too_slow.add(number)
            elif lines and not firing.line:
                firing.line = excerpt(lines[0], 200)
                self._found.setdefault(number, []).append(firing)

    def _reread(self, session: str) -> dict[int, Edit]:
        found: dict[int, Edit] = {}
        for path in filter(os.path.isfile, self._transcripts.get(session, ())):
            self.reread_bytes += os.path.getsize(path)
            found |= tailer.edits_in(path)
        return found

    @cached_property
    def _transcripts(self) -> dict[str, list[str]]:
        return Outcomes(self._store.database).transcripts()

    @cached_property
    def _projects(self) -> dict[str | None, str]:
        return {project.id: project.path for project in self._store.projects.all()}

    @cached_property
    def _roots(self) -> set[str]:
        return {*self._store.projects.all_paths(), *self._projects.values()}

    def _located(self, path: str, project_id: str | None) -> tuple[str, str]:
        """The path in full, and the top of its checkout, which may be long deleted."""
        path = os.path.normpath(os.path.join(self._projects.get(project_id, "/"), path))
        folder = os.path.dirname(path)
        if folder not in self._checkouts:
            self._checkouts[folder] = self._checkout(folder)
        return path, self._checkouts[folder]

    def _checkout(self, folder: str) -> str:
        for marker in WORKTREE_FOLDERS:
            root, inside, rest = folder.rpartition(marker)
            if inside:
                return root + marker + rest.partition("/")[0]
        if os.path.isdir(folder) and (place := locate(folder)).in_git and folder.startswith(place.checkout):
            return place.checkout
        while folder.strip("/") and folder not in self._roots:
            folder = os.path.dirname(folder)
        return folder if folder.strip("/") else "/."  # in no checkout


def _may_concern(rules: Rules, paths: str) -> bool:
    globs = rules[2] + ((rules[3][2] or (("", "**"),)) if rules[3] else ())
    return any(needle in paths for needle, _ in globs)
