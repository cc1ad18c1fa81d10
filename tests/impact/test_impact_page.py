import time

from observer.core.times import WEEK


def test_the_page_answers_first_labels_its_axes_and_keeps_the_rest_of_a_list(world):
    for week in (1, 9):
        transcript = world.transcript(f"w{week}").when(time.time() - week * WEEK).user("Always use <b>pnpm.")
    for number in range(8):
        transcript.command(f"make part{number}", 1, "error: no rule")
    world.scan()
    page = world.page()("/impact")
    parts = (
        "repeating yourself less?",
        "Repeats per week",
        "Week starting",
        "observer accept",
        "3 more",
        "part7",
    )
    assert sorted(parts, key=page.index) == list(parts)
    assert "7 weeks without sessions" in page and "<b>pnpm" not in page
