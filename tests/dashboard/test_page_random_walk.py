"""Random keys over a long inbox, with changes from the terminal in between."""

import random
from collections import Counter

import pytest
from support.inboxes import numbered, queue
from support.keys_in_page import is_idle
from support.world import SOAK

from observer.lessons.actions import review_fingerprint
from observer.store.lessons import Filter

CARDS, STEPS = 150, 400
DECISIONS = {"a": "active", "d": "dismissed", "l": "deferred"}
SCREEN = """() => ({
  current: document.querySelector(".current")?.dataset.id ?? null,
  seen: document.querySelector(".current")?.dataset.seen,
  cards: [...document.querySelectorAll(".card")].map((card) => card.dataset.id),
})"""


class Walk:
    """After each step, the store holds what the keys meant and nothing else."""

    def __init__(self, world, store, page, seed):
        self.world, self.store, self.page, self.random = world, store, page, random.Random(seed)
        self.ids = queue(store, world.project, *numbered(CARDS))
        self.expected = dict.fromkeys(self.ids, "in review")
        self.counts = Counter()
        page.add_init_script("window.setInterval = (poll) => (window.poll = poll)")  # the walk says when
        page.reload()

    def screen(self):
        is_idle(self.page)
        return self.page.evaluate(SCREEN)

    def type(self, keys):
        self.page.keyboard.type(keys)
        self.counts["keys"] += len(keys)

    def states(self):
        return {lesson.id: lesson.status.label for lesson in self.store.lessons.find(Filter())}

    def move(self):
        self.type(self.random.choice("jjjk") * self.random.choice([1, 1, 2, 5, 19]))

    def decide(self):
        before, key = self.screen(), self.random.choice(list(DECISIONS))
        chosen = before["current"]
        is_stale = chosen and self.is_stale(before)
        self.type(key)
        after = self.screen()
        if chosen is None:
            self.counts["keys with no card"] += 1
            assert after["current"] is None
        elif is_stale:
            self.counts["refused"] += 1
            assert after["current"] in (chosen, None)
        else:
            self.counts["decisions"] += 1
            self.expected[chosen] = DECISIONS[key]
            following = before["cards"][before["cards"].index(chosen) + 1 :]
            if following:
                assert after["current"] == (following[0] if following[0] in after["cards"] else None)
            else:
                assert after["current"] not in before["cards"]

    def is_stale(self, screen):
        """Whether the current card has changed since the user picked it."""
        return screen["seen"] != review_fingerprint(self.store, self.store.lessons.get(screen["current"]))

    def burst(self):
        """Keys that do not wait for the page decide neighbours in order."""
        self.poll()
        screen, keys = self.screen(), self.random.choices(list(DECISIONS), k=3)
        if screen["current"] and not self.is_stale(screen):
            cards = screen["cards"][screen["cards"].index(screen["current"]) :][:3]
            self.type("".join(keys[: len(cards)]))
            self.expected |= {card: DECISIONS[key] for card, key in zip(cards, keys, strict=False)}
            self.counts["decisions"] += len(cards)

    def change_in_terminal(self):
        screen = self.screen()
        waiting = [card for card in screen["cards"] if self.expected[card] == "in review"]
        if waiting:
            is_current = screen["current"] in waiting and self.random.random() < 0.5
            self.change(screen["current"] if is_current else self.random.choice(waiting))

    def change(self, card):
        command = self.random.choice(["accept", "dismiss", "edit"])
        if command == "edit":
            self.world.run("edit", card, "--text", f"Reworded {self.counts['terminal']}.")
        else:
            self.world.run(command, card)
            self.expected[card] = DECISIONS[command[0]]
        self.counts["terminal"] += 1

    def poll(self):
        before = self.screen()["current"]
        self.page.evaluate("poll()")
        assert self.screen()["current"] in (before, None)

    def type_while_the_card_changes(self):
        card = self.screen()["current"]
        if card and self.expected[card] == "in review":
            self.type(self.random.choice("e=gr") + "add")
            self.change(card)
            self.poll()
            self.type("just dial all")
            self.page.keyboard.press("Escape")

    def open_and_go_back(self):
        card = self.screen()["current"]
        if card:
            self.type("\n")
            self.page.wait_for_url(f"**/lessons/{card}")
            self.page.go_back()
            assert self.screen()["current"] == (card if self.expected[card] == "in review" else None)


@pytest.mark.parametrize("seed", range(10 if SOAK else 1))
def test_each_decision_lands_on_the_card_that_was_current(world, store, page, seed):
    walk = Walk(world, store, page, seed)
    weights = {
        walk.move: 12,
        walk.decide: 8,
        walk.burst: 1,
        walk.change_in_terminal: 2,
        walk.poll: 2,
        walk.type_while_the_card_changes: 1,
        walk.open_and_go_back: 0.5,
    }
    for number, step in enumerate(walk.random.choices(list(weights), list(weights.values()), k=STEPS)):
        step()
        walk.screen()
        assert walk.states() == walk.expected, f"step {number}: {step.__name__}"
    print(dict(walk.counts))
    assert walk.counts["decisions"] > 50 and walk.counts["refused"] and walk.counts["keys with no card"]
