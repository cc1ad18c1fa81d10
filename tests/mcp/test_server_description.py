import asyncio

from mcp import Client, StdioServerParameters
from support.world import OBSERVER


def test_the_server_says_when_to_use_it_and_which_tools_only_read(world):
    async def describe():
        async with Client(StdioServerParameters(command=OBSERVER, args=["mcp"], env=world.env)) as client:
            return client.instructions, (await client.list_tools()).tools

    instructions, tools = asyncio.run(describe())
    assert "search_lessons" in instructions[:250] and "propose_lesson" in instructions[:250]
    assert {tool.name: tool.annotations.read_only_hint for tool in tools} == {
        "search_lessons": True,
        "reliable_commands": True,
        "propose_lesson": False,
    }
    assert not any(tool.annotations.destructive_hint or tool.annotations.open_world_hint for tool in tools)
