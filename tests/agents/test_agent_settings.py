"""The agents' settings that decide which instruction files a curator sees."""

import json

import pytest

from observer.agents.instruction_files import loaded
from observer.agents.spec import AGENTS


def texts(world, agent, settings, files):
    for name, text in (files | settings).items():
        path = world.home / name[2:] if name.startswith("~/") else world.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return [file.outside_block for file in loaded(AGENTS[agent], str(world.project))]


@pytest.mark.parametrize(
    ("settings", "is_added"),
    [
        ('{"context": {"fileName": "NOTES.md"}}', True),
        ('\ufeff{ // mine\n"context": {"fileName": ["NOTES.md", 5]}}', True),
        ('{/* "context": {"fileName": "NOTES.md"} */}', False),
        ('{"telemetry": {"fileName": "NOTES.md"}}', False),
        ('{"context": 5}', False),
        ('{"context": ', False),
    ],
)
def test_geminis_added_file_is_read_only_from_the_real_setting(world, settings, is_added):
    found = texts(world, "gemini", {"~/.gemini/settings.json": settings}, {"NOTES.md": "notes"})
    assert found == (["notes"] if is_added else [])


def test_claude_codes_exclusions_add_up(world):
    settings = {
        "~/.claude/settings.json": json.dumps({"claudeMdExcludes": ["**/rules/a.md"]}),
        ".claude/settings.json": json.dumps({"claudeMdExcludes": ["**/rules/b.md"]}),
    }
    assert texts(world, "claude-code", settings, {f".claude/rules/{name}.md": name for name in "abc"}) == [
        "c"
    ]


@pytest.mark.parametrize(
    ("user", "project", "is_moved"),
    [
        ({"autoMemoryDirectory": "~/notes"}, {}, True),
        ({"autoMemoryDirectory": "~/notes"}, {"autoMemoryEnabled": False}, False),
        ({}, {"autoMemoryDirectory": "~/notes"}, False),
    ],
)
def test_only_the_user_can_move_claude_codes_memory(world, user, project, is_moved):
    settings = {"~/.claude/settings.json": json.dumps(user), ".claude/settings.json": json.dumps(project)}
    assert texts(world, "claude-code", settings, {"~/notes/MEMORY.md": "notes"}) == []
    folder = AGENTS["claude-code"].memory_folder(str(world.project), str(world.project))
    assert (folder == str(world.home / "notes")) == is_moved
