import re


def test_the_demo_goes_from_a_correction_to_a_refused_command_on_two_screens(world):
    (world.home / ".claude").mkdir()
    (world.home / ".claude" / "CLAUDE.md").write_text("- Use pnpm instead of npm.\n")
    shown = world.run("demo").stdout
    card, _, given, refusal = re.split(r"\n\d\. ", shown)[1:]
    assert "no, use pnpm instead of npm" in card
    assert "- Use pnpm instead of npm." in given
    assert "Blocked by a rule that the user has set: Use pnpm instead of npm." in refusal
    assert "will see it" in shown
    assert [path.name for path in world.home.rglob("*")] == [".claude", "CLAUDE.md"]
    assert len(shown.splitlines()) <= 48
