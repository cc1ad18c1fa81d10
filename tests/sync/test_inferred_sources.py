"""What the upgrade and a plain sync file infer must be what today's code would have stored."""

import pytest
from msgspec.structs import replace

from observer.sync import records


def merged_and_promoted(machine, a, b, c):
    machine.take("merge", a, into=b)
    machine.take("promote", b)
    machine.take("restore", a)


def merged_in_a_chain(machine, a, b, c):
    machine.take("merge", c, into=b)
    machine.take("merge", b, into=a)
    machine.take("restore", c)


def combined_and_merged_back(machine, a, b, c):
    machine.take("merge", machine.take("evolve", a, text="Take care.").id, into=a)
    machine.take("accept", machine.take("evolve", b, text="Mind it.").id, keep_both=True)


@pytest.mark.parametrize("steps", [merged_and_promoted, merged_in_a_chain, combined_and_merged_back])
def test_sources_are_inferred_from_history_alone(pair, steps):
    machine, _ = pair
    steps(machine, *(machine.learn(f"Never use {name}.", name) for name in ("tabs", "npm", "sudo")))
    stored = records.read(machine.store)
    released = [
        replace(
            record,
            lesson=replace(record.lesson, made_from=[]),
            quotes=[replace(quote, copied_from="") for quote in record.quotes],
        )
        for record in stored
    ]
    assert released != stored
    records.infer_sources(released)
    assert released == stored
