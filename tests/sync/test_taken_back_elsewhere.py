"""A lesson that the user takes back on one machine returns to review on the others."""

import pytest
from support.machine import Machine, readable, settle

from observer.core.model import Evidence
from observer.lessons import intake
from observer.lessons.changes import transaction

RULE, SAID = "Update the Chinese README too.", "Forget the rule about the Chinese version"


def causes(*machines):
    settle(*machines)
    return [[str(doubt) for doubt in machine.lessons()[0].outdated] for machine in machines]


def take_back(machine):
    with transaction(machine.store, "curator") as ledger:
        intake.retract(ledger, machine.lessons()[0], Evidence(SAID, "user", "later", ledger.now, SAID))


@pytest.mark.parametrize("ending", ["keep", "teach again"])
def test_it_is_in_review_everywhere_until_one_machine_ends_that(tmp_path, ending):
    desk, laptop = (Machine(tmp_path / name, tmp_path / "folder") for name in ("desk", "laptop"))
    lesson = desk.active(RULE)
    settle(desk, laptop)
    take_back(desk)
    assert causes(desk, laptop) == [[f"You took it back: “{SAID}”"], ["You took it back on another machine."]]
    assert SAID.encode() not in readable(desk.file, laptop.file)
    if ending == "keep":
        laptop.take("keep", lesson)
    else:
        laptop.learn("update the chinese README too", session="latest")
    assert causes(desk, laptop) == [[], []]
    take_back(laptop)
    assert all(causes(desk, laptop))
