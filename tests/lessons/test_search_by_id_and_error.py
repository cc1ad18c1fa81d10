"""A lesson is found by its id, and a fix by its error."""

from observer.core.project import locate
from observer.mcp import tools


def test_a_dismissed_lesson_is_found_by_its_id_but_no_agent_gets_it(world, store):
    lesson = world.json("add", "Sign every tag.")["id"]
    world.run("dismiss", lesson)
    for search in (lesson, lesson[:5].upper()):
        assert [found["id"] for found in world.json("search", search)] == [lesson]
    assert tools.search(store, locate(str(world.project)), lesson) == []


def test_a_fix_is_found_by_its_error_its_command_and_its_id(world, store):
    error = "EADDRINUSE: address already in use"
    recorded = world.json("record", "npm start", "--error", error, "--hint", "Stop the other server.")
    lesson = recorded["candidate"]["id"]
    world.run("accept", lesson)
    for search in (error, "eaddrinuse", "npm start", lesson):
        assert [found["id"] for found in world.json("search", search)] == [lesson]
        assert [found["id"] for found in tools.search(store, locate(str(world.project)), search)] == [lesson]
