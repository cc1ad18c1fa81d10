"""Importing an instruction file, and keeping a block in that same file."""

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
