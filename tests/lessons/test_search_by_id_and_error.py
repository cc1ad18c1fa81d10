"""A lesson is found by its id, and a fix by its error."""

from observer.mcp.server import search_lessons


def test_a_dismissed_lesson_is_found_by_its_id_but_no_agent_gets_it(world):
    lesson = world.json("add", "Sign every tag.")["id"]
    world.run("dismiss", lesson)
    for search in (lesson, lesson[:5].upper()):
        assert [found["id"] for found in world.json("search", search)] == [lesson]
    assert search_lessons(lesson)["lessons"] == []


def test_a_fix_is_found_by_its_error_its_command_and_its_id(world):
    error = "EADDRINUSE: address already in use"
    recorded = world.json("record", "npm start", "--error", error, "--hint", "Stop the other server.")
    lesson = recorded["candidate"]["id"]
    world.run("accept", lesson)
    for search in (error, "eaddrinuse", "npm start", lesson):
        assert [found["id"] for found in world.json("search", search)] == [lesson]
        assert [found["id"] for found in search_lessons(search)["lessons"]] == [lesson]
