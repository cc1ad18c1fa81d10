"""Long lines in a terminal, and in a pipe."""

TEXT = "Before reporting that the tests pass, always run `mise run test:ci` and read all of its output."


def test_a_terminal_gets_whole_words_and_commands_under_their_column(world, terminal):
    world.set_up()
    world.active(TEXT)
    terminal.run("list", size=(70, 20))
    lines = terminal.shows("EXIT 0").partition("EXIT")[0].splitlines()
    rows = [line for line in lines if line.startswith("  ")]  # not the project's path, which may take several
    assert " ".join(row[31:] for row in rows) == TEXT
    assert any("`mise run test:ci`" in row for row in rows)


def test_a_pipe_gets_the_line_whole(world):
    world.active(TEXT)
    assert TEXT in world.run("list").stdout


def test_an_empty_filter_does_not_say_that_there_are_no_lessons(world):
    world.active(TEXT)
    assert world.run("list", "--kind", "fix").stdout == "No lessons match that status or kind.\n"
