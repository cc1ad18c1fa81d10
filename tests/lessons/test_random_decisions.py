"""Whatever the user does to lessons, the hook gives each once, never two opposites, and only active ones."""

import contextlib
import itertools
import random
import re
from collections import Counter

import pytest
from support.hook_sessions import Session
from support.world import SOAK

from observer.core.errors import ObserverError
from observer.core.model import Evidence, Guard, Kind
from observer.core.project import locate
from observer.lessons import actions, intake, views
from observer.lessons.changes import Options, transaction
from observer.store.lessons import Filter

RUNS, STEPS = (100, 80) if SOAK else (4, 60)
TEXTS = [f"Rule number {number} holds." for number in range(12)]  # few, so that edits make twins
WEIGHTS = {
    "teach": 4,
    "accept": 5,
    "accept several": 1,
    "accept global": 1,
    "promote": 2,
    "evolve": 2,
    "merge": 2,
    "edit": 2,
    "undo": 4,
    "deactivate": 1,
    "restore": 2,
    "dismiss": 1,
    "guard": 1,
}


class Walk:
    """It knows opposites by the quotes that lessons hold, and not by the links that are under test."""

    def __init__(self, world, store, seed):
        self.store, self.random, self.log = store, random.Random(seed), []
        self.folders = [world.project, world.repository("other")]
        self.projects = [store.projects.ensure(locate(str(folder))).id for folder in self.folders]
        self.numbers, self.unmerged = itertools.count(100), set()

    def lessons(self):
        return self.store.lessons.find(Filter(), "newest")

    def sessions(self, lesson):
        """A card that was made from a lesson keeps the quotes of a merge that is undone afterwards."""
        quotes = self.store.lessons.evidence(lesson.id)
        return {item.session for item in quotes if item.copied_from not in self.unmerged}

    def teach(self):
        project, number = self.random.choice(self.projects), next(self.numbers)
        known = [lesson for lesson in self.lessons() if lesson.live and lesson.project_id == project]
        other = self.random.choice(known) if known else None
        how = self.random.choice(["new", "rival", "rival", "refines"]) if other else "new"
        text = self.random.choice(TEXTS) if how == "new" else f"Rule number {number} holds."
        with transaction(self.store, "curator") as ledger:
            # With a trigger of its own, the hook cannot hide a twin by its equal bytes.
            lesson = ledger.new(project, Kind.RULE, text, trigger=f"case {number}")
            quotes = [Evidence(text, "user", f"s{number}", ledger.now)]
            if how == "refines":
                lesson, _ = intake.submit_refinement(ledger, lesson, quotes, other, [])
            else:
                lesson, _ = intake.submit(ledger, lesson, quotes, rival=other if how == "rival" else None)
            if how == "rival":  # a mark that travels with the quotes of the lesson that it contradicts
                self.store.lessons.add_evidence(other.id, [Evidence("mark", "file", f"not s{number}", 0)])
        self.log.append(("teach", how, lesson.id, other and other.id))

    def step(self):
        (name,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        action = actions.ACTIONS.get(name, actions.ACTIONS["accept"])
        possible = [lesson.id for lesson in self.lessons() if lesson.status in action.sources]
        if name == "teach" or len(self.lessons()) < 3 or not possible:
            self.teach()
            return
        count = {"evolve": 2, "accept several": 4}.get(name, 1)
        ids = self.random.sample(possible, min(count, len(possible)))
        options = {
            "edit": Options(text=self.random.choice(TEXTS)),
            "evolve": Options(text=f"Rule number {next(self.numbers)} holds."),
            "merge": Options(into=self.random.choice(possible)),
            "guard": Options(guard=Guard(commands=("npm",), block=True)),
        }.get(name, Options())
        merged = self.merged()
        with contextlib.suppress(ObserverError):  # a refusal changes nothing, which the checks see too
            results = actions.perform(self.store, action.name, ids, options)
            self.log.append((name, ids, options.into or options.text, [done.lesson.id for done in results]))
        self.unmerged = (self.unmerged | (merged if name == "undo" else set())) - self.merged()

    def merged(self):
        return {lesson.id for lesson in self.lessons() if lesson.merged_into}

    def check(self):
        for folder, project in zip(self.folders, self.projects, strict=True):
            here = [one for one in self.lessons() if one.active and one.project_id in (None, project)]
            session = Session(self.store, folder)
            given = re.findall(r"Rule number \d+ holds\.", session.start())
            assert max(Counter(given).values(), default=1) == 1
            assert sorted(given) == sorted(lesson.text for lesson in here)
            reply = session.reply("PreToolUse", tool_name="Bash", tool_input={"command": "npm test"})
            is_refused = reply.get("hookSpecificOutput", {}).get("permissionDecision") == "deny"
            assert is_refused == any(lesson.guard for lesson in here)
            for first, second in itertools.permutations(here, 2):
                if self.are_opposites(first, second):
                    # A project's exception stands beside a global lesson, and its card says so.
                    own, wider = (first, second) if first.project_id else (second, first)
                    beside = [other.id for other in views.detail(self.store, own).stays_beside]
                    assert wider.id in beside, (first.id, second.id)

    def are_opposites(self, first, second):
        """One that the user made of both sides takes neither."""
        ours, theirs = self.sessions(first), self.sessions(second)
        return any(f"not {session}" in ours - theirs for session in theirs - ours)


@pytest.mark.parametrize("seed", range(RUNS))
def test_the_hook_gives_each_active_lesson_once_and_no_opposites(world, store, seed):
    walk = Walk(world, store, seed)
    for _ in range(STEPS):
        walk.step()
        print(walk.log[-1:])
        walk.check()
