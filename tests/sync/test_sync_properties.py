"""Three machines with wrong clocks, and a carrier that delays, repeats and truncates their files."""

import contextlib
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from msgspec.structs import astuple, replace
from support.machine import Machine, readable
from support.world import SOAK

from observer.core.errors import ObserverError
from observer.core.model import Guard
from observer.core.times import DAY
from observer.lessons import confidence, forget

# Few, so that machines often learn the same one apart.
TEXTS = [f"Always feed the {animal} first." for animal in ("aardvark", "bandicoot", "capybara", "dingo")]
ACTIONS = {
    **{name: {} for name in ("accept", "deactivate", "dismiss", "restore", "defer", "undo")},
    **{name: {} for name in ("pin", "unpin", "confirm", "promote")},
    "guard": {"guard": Guard(commands=("npm i", "npx"), once=True)},
    "edit": {"when_paths": ["web/**"]},
}
machines, numbers = st.integers(0, 2), st.integers(0, 20)


def names(lesson):
    return {lesson.id, *lesson.former_ids}


class ThreeMachines(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=Path.home()))
        self.machines = [
            Machine(self.root / name, self.root / name / "carried", error)
            for name, error in (("a", 0), ("b", 400 * DAY), ("c", -400 * DAY))
        ]
        self.versions = [[], [], []]  # of each machine's file
        self.decisions = set()  # the lesson, and the line of its history
        self.activated = set()  # the texts that were active after a user's action
        self.forgotten = set()  # ids
        self.knows_forgotten = [set(), set(), set()]
        self.edits = 0
        self.taken_with = defaultdict(set)  # for an id or a wording, those that may go when it is forgotten

    @initialize(is_shared=st.booleans())
    def start(self, is_shared):
        for machine in self.machines:
            machine.sync()
        if is_shared:
            for text in TEXTS[:2]:
                self.machines[0].learn(text)
            self.carry_all()

    def note_kin(self, lessons):
        for one in lessons:
            same = {*names(one), (bool(one.project_id), one.text)}
            for key in same:
                self.taken_with[key] |= same
            for source in filter(None, (one.promoted_from, one.merged_into, one.refines, *one.replaces)):
                self.taken_with[source].add(one.id)

    def may_go(self):
        found = set(self.forgotten)
        while more := {kin for key in found for kin in self.taken_with[key]} - found:
            found |= more
        return found

    def pick(self, machine, number):
        lessons = self.machines[machine].lessons()
        return lessons[number % len(lessons)].id if lessons else None

    def decide(self, machine, number, action, **options):
        here = self.machines[machine]
        before = {(one.id, one.text) for one in here.lessons() if one.active}
        if lesson := self.pick(machine, number):
            with contextlib.suppress(ObserverError):  # not allowed in its present status
                here.take(action, lesson, **options)
        present = here.lessons()
        self.note_kin(present)
        self.activated |= {one.text for one in present if one.active and (one.id, one.text) not in before}
        if lesson and action == "undo":  # it deletes a candidate that has not left the machine
            held = {name for other in self.machines for one in other.lessons() for name in names(one)}
            self.decisions = {decision for decision in self.decisions if decision[0] in held}
        for one in present:
            lines = here.store.history.of(one.id)
            self.decisions |= {(one.id, line.at, line.action) for line in lines if line.actor == "user"}

    @rule(machine=machines, text=st.sampled_from(TEXTS), session=numbers, is_global=st.booleans())
    def learn(self, machine, text, session, is_global):
        self.edits += 1
        self.machines[machine].learn(text, f"s{self.edits}", is_global and session < 5)
        self.note_kin(self.machines[machine].lessons())  # its first words count, even if it is reworded next

    @rule(machine=machines, number=numbers, action=st.sampled_from(sorted(ACTIONS)))
    def act(self, machine, number, action):
        self.decide(machine, number, action, **ACTIONS[action])

    @rule(machine=machines, number=numbers)
    def accept(self, machine, number):
        self.decide(machine, number, "accept")

    @rule(machine=machines, number=numbers)
    def reword(self, machine, number):
        self.edits += 1
        self.decide(machine, number, "edit", text=f"Wording number {self.edits} is better.")

    @rule(machine=machines, number=numbers, other=numbers)
    def merge(self, machine, number, other):
        self.decide(machine, number, "merge", into=self.pick(machine, other))

    @rule(machine=machines)
    def decay(self, machine):
        with self.machines[machine].own_clock():
            confidence.decay(self.machines[machine].store)

    @rule(machine=machines, number=numbers)
    def forget(self, machine, number):
        if lesson := self.pick(machine, number):
            here = self.machines[machine]
            ids = {name for one in forget.of_lesson(here.store, lesson).lessons for name in names(one)}
            self.forgotten |= ids
            self.knows_forgotten[machine] |= ids
            self.syncing(machine, lambda: here.forget(lesson))

    @rule(machine=machines)
    def sync(self, machine):
        self.syncing(machine, self.machines[machine].sync)

    def syncing(self, machine, run):
        """Whatever a sync removes must have been forgotten, or be a twin or a copy of what was."""
        here = self.machines[machine]
        before = {name for one in here.lessons() for name in names(one)}
        self.note_kin(one for other in self.machines for one in other.lessons())
        run()
        gone = before - {name for one in here.lessons() for name in names(one)}
        assert gone <= self.may_go()
        self.forgotten |= gone
        self.knows_forgotten[machine] |= gone
        self.versions[machine].append(here.file.read_bytes())

    @rule(source=machines, to=machines, age=st.integers(0, 3), share=st.sampled_from([1, 1, 1, 0.99, 0.5, 0]))
    def carry(self, source, to, age, share):
        """Any earlier version, whole or in part, and even over the writer's own."""
        if versions := self.versions[source]:
            data = versions[max(0, len(versions) - 1 - age)]
            path = self.machines[to].folder / self.machines[source].file.name
            path.write_bytes(data[: int(len(data) * share)])

    @rule(source=machines, to=machines)
    def carry_at_once(self, source, to):
        self.sync(source)
        self.carry(source, to, 0, 1)
        self.sync(to)

    def carry_all(self):
        for done in range(6):
            before = [versions[-1:] for versions in self.versions]
            for source in range(3):
                self.sync(source)
                for to in {0, 1, 2} - {source}:
                    self.carry(source, to, 0, 1)
            if done and before == [versions[-1:] for versions in self.versions]:
                return
        raise AssertionError("the files keep changing")

    @invariant()
    def nothing_is_active_that_the_user_activated_nowhere(self):
        assert {one.text for here in self.machines for one in here.lessons() if one.active} <= self.activated

    @invariant()
    def nothing_forgotten_returns(self):
        for here, forgotten in zip(self.machines, self.knows_forgotten, strict=True):
            assert not any(names(one) & forgotten for one in here.lessons())

    def teardown(self):
        try:
            self.carry_all()
            self.all_agree()
        finally:
            for here in self.machines:
                here.store.database.close()
            shutil.rmtree(self.root)

    def all_agree(self):
        def held(here):
            local = {"version": 0, "confidence": 0, "draft_taken": 0}
            return {
                one.id: (
                    replace(one, project_id=bool(one.project_id), **local),
                    sorted((item.session, item.quote) for item in here.store.lessons.evidence(one.id)),
                    {astuple(line) for line in here.store.history.of(one.id) if line.actor == "user"},
                )
                for one in here.lessons()
            }

        first, *others = map(held, self.machines)
        assert others == [first, first]
        self.nothing_is_active_that_the_user_activated_nowhere()
        present = {name: lines for lesson, _, lines in first.values() for name in names(lesson)}
        assert not self.forgotten & set(present)
        for lesson, at, action in self.decisions:
            assert lesson in self.forgotten or (at, action) in {line[:2] for line in present[lesson]}
        if not self.forgotten and all(lesson.text in TEXTS for lesson, _, _ in first.values()):
            worded = [(lesson.project_id, lesson.text) for lesson, _, _ in first.values()]
            assert len(worded) == len(set(worded))
        # A text that no lesson has or quotes any more stands in no file.
        alive = repr(first) + repr([here.store.history.of(one) for here in self.machines for one in first])
        stored = readable(*self.root.glob("*/carried/*"))
        assert not [text for text in TEXTS if text not in alive and text.encode() in stored]


def test_three_machines_end_with_the_same_lessons():
    run_state_machine_as_test(
        ThreeMachines,
        settings=settings(
            max_examples=500 if SOAK else 12,
            stateful_step_count=50,
            phases=[Phase.generate],  # shrinking takes minutes
        ),
    )
