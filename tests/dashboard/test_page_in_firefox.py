"""The main flows in Firefox, in one test, since it is slow to start."""

import pytest
from support.firefox import Firefox
from support.inboxes import numbered, queue, states

pytestmark = pytest.mark.slow


def test_an_inbox_is_cleared_in_firefox(world, store, url):
    ids = queue(store, world.project, *numbered(9), "Sign tags.")
    firefox = Firefox(world)
    firefox.send("WebDriver:Navigate", url=url)

    firefox.type("ada")
    firefox.shows(".current .text", "Rule 4.")
    firefox.type("e Really.")
    queue(store, world.project, "Sign commits.")
    firefox.shows("#left", "8 left")
    firefox.type(" Yes.")
    firefox.click(".current [data-action=accept]")
    firefox.shows(".current .text", "Rule 5.")
    with store.transaction():  # the decision waits, however slowly the second click follows
        firefox.click(".current [data-action=dismiss]", times=2)
    firefox.shows(".current .text", "Rule 6.")
    decided = {
        "Rule 1.": "active",
        "Rule 2.": "dismissed",
        "Rule 3.": "active",
        "Rule 4. Really. Yes.": "active",
    }
    assert states(store) == decided | {"Rule 5.": "dismissed"}

    firefox.send("WebDriver:Refresh")
    firefox.type("u")
    firefox.shows(".current .text", "Rule 5.")
    firefox.type(f"={ids[0]}")
    firefox.shows(".current .choices", "Rule 1.")
    firefox.type("\n")
    firefox.shows("#message", f"Merged into {ids[0]}")
    firefox.type("gnpm\n\n")
    firefox.shows("#message", "Its guard refuses")
    firefox.type("/sign\nAl")
    firefox.shows("#message", "Deferred: 2 lessons")
    firefox.type("\x1bxjxjxd")
    firefox.shows(".empty", "All caught up")
    assert states(store) == decided | {
        "Rule 5.": "superseded",
        "Rule 6.": "active",
        **dict.fromkeys(["Rule 7.", "Rule 8.", "Rule 9."], "dismissed"),
        **dict.fromkeys(["Sign tags.", "Sign commits."], "deferred"),
    }
    firefox.quit()
