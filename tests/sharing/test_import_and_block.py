"""Importing an instruction file, and keeping a block in that same file."""

from unittest import mock

import pytest

from observer.agents.spec import BLOCK_END, BLOCK_START
from observer.lessons.render import snapshot

RULE = "Never commit vendored code to the repository."


def test_an_imported_rule_is_not_written_into_its_own_file_again(world):
    path = world.project / "CLAUDE.md"
    path.write_text(f"# Rules\n\n- {RULE}\n")
    world.run("import", path)
    world.run("accept", world.lessons()[0]["id"])
    world.active("Always sign tags.")
    world.run("export", "--to", "CLAUDE.md")
    world.run("export", "--to", "AGENTS.md")
    assert path.read_text().count(RULE) == 1 and "Always sign tags." in path.read_text()
    assert RULE in (world.project / "AGENTS.md").read_text()


@pytest.mark.parametrize("command", [("import", "rules.md", "--accept"), ("export", "--to", "CLAUDE.md")])
def test_the_snapshot_is_not_rendered_once_for_each_rule(world, monkeypatch, command):
    listing = "".join(f"- Always run check {number}.\n" for number in range(30))
    (world.project / "rules.md").write_text(listing)
    (world.project / "CLAUDE.md").write_text(f"{BLOCK_START}\n{listing}{BLOCK_END}\n")
    monkeypatch.setattr(snapshot, "render", render := mock.Mock(wraps=snapshot.render))
    assert world.json(*command)["queued"] == 30
    assert 0 < render.call_count < 10
