"""A lesson that stands in the instruction file ranks last. It is not withheld."""

import re

import pytest
from support.hook_sessions import EVENTS, Session, activate, connect, fillers

from observer.agents.instruction_files import loaded
from observer.agents.spec import AGENTS
from observer.lessons import delivery

RULE = "Run `make seed` before the tests."
LINE = f"- {RULE}\n"
CLAUDE, CODEX, GEMINI = ({name} for name in EVENTS)


@pytest.fixture(autouse=True)
def _agents(store):
    connect(store)


def ranks_last(world, store, lesson, agent="claude-code"):
    """With no room at the start, only such a lesson is left to the file."""
    store.home.config.write_text("[recall]\nsession_bytes = 0\n")
    shown = delivery.preview(store, str(world.project), agent)
    return {"id": lesson, "arrives": "file"} in shown.lessons


def write(world, files):
    memory = ".claude/projects/" + re.sub(r"[^A-Za-z0-9]", "-", str(world.project)) + "/memory"
    for name, content in files.items():
        name = name.replace("MEMORY/", f"~/{memory}/")
        path = world.home / name[2:] if name.startswith("~/") else world.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    ("files", "readers"),
    [
        ({"CLAUDE.md": LINE}, CLAUDE),
        ({"GEMINI.md": LINE}, GEMINI),
        ({"AGENTS.md": LINE}, CLAUDE | CODEX),
        ({"AGENTS.md": LINE, "CLAUDE.md": "x"}, CODEX),
        ({"AGENTS.md": LINE, "CLAUDE.md": "See @AGENTS.md"}, CLAUDE | CODEX),
        ({"web/CLAUDE.md": LINE, "../AGENTS.md": LINE, "~/.gemini/GEMINI.md": LINE}, set()),
    ],
    ids=lambda value: " ".join(sorted(value)),
)
def test_every_agent_gets_the_lesson_and_it_ranks_last_for_those_whose_file_has_it(
    world, store, files, readers
):
    write(world, files)
    (lesson,) = activate(store, world.project, RULE)
    assert all(RULE in Session(store, world.project, agent).start() for agent in EVENTS)
    assert {agent for agent in EVENTS if ranks_last(world, store, lesson, agent)} == readers


@pytest.mark.parametrize(
    ("content", "stands_there"),
    [
        ("# Tests\nRun make seed before\nthe tests", True),
        ("1. Be brief. **Run `make seed` before the tests!** Then lint.\n2. Push.", True),
        ("* IMPORTANT: run  make seed before the tests;\n* push", True),
        (RULE.replace(" ", "\xa0", 1), True),
        (f"\ufeff{RULE}\r\nBe brief.\r\n", True),
        (f"Caf\xe9.\n\n{RULE}".encode("latin-1"), True),
        ("Be brief\nRun make seed before the tests\nCite sources", True),
        (f"-\t*{RULE}*", True),
        (f"## Don't\n- Use npm.\n\n## Do\n{LINE}", True),
        (f"## Do's and don'ts\n{LINE}", True),
        (f"Never:\n- use npm\n\nAlways:\n{LINE}", True),
        (f"## What not to do\n\n- Use npm.\n{LINE}", False),
        (f"**Don't:**\n{LINE}", False),
        (f"- Wrong: {RULE}", False),
        ("Never run `make seed` before the tests.", False),
        ("Never\nrun `make seed` before the tests.", False),
        ("Run `make seed` before the tests only in CI.", False),
        (f"```\n{RULE}\n```", False),
        (RULE.encode("utf-16"), False),
    ],
)
def test_word_for_word_means_whole_sentences(world, store, content, stands_there):
    (lesson,) = activate(store, world.project, RULE, why="They need data.")
    write(world, {"CLAUDE.md": content})
    assert ranks_last(world, store, lesson) == stands_there


def test_options_keep_their_case_and_every_sentence_must_be_there(world, store):
    texts = ["Delete with git branch -d only.", "Be brief. Cite sources."]
    lessons = activate(store, world.project, *texts)
    write(world, {"CLAUDE.md": "- Delete with git branch -D only.\n- Be brief."})
    assert not any(ranks_last(world, store, lesson) for lesson in lessons)


@pytest.mark.parametrize(
    ("others", "at_start", "later"), [(92, True, False), (94, False, True), (170, False, False)]
)
def test_it_is_the_first_to_wait_and_the_first_to_be_left_out(world, store, others, at_start, later):
    *texts, written = fillers(others + 1)
    activate(store, world.project, *texts)
    write(world, {"CLAUDE.md": f"- {written}\n"})
    activate(store, None, written, pinned=True)
    session = Session(store, world.project)
    start, prompts = session.start(), session.prompt("go") + session.prompt("go on")
    assert (written in start, written in prompts) == (at_start, later)
    assert others > 100 or all(text in start + prompts for text in texts)


def test_an_exported_lesson_ranks_last_at_once_and_so_does_one_that_joins_the_block(world, store):
    activate(store, None, *fillers(94))
    exported, joined = (
        f"Ask @{name} before you touch the billing code, its tests, its docs, "
        "its fixtures or any of its build files."
        for name in "ab"
    )
    activate(store, world.project, exported)
    assert "billing" in world.told()
    world.run("export", "--to", "CLAUDE.md")
    assert "billing" not in world.told()
    assert "finds it in CLAUDE.md" in world.run("add", joined, "--accept").stdout
    assert "billing" not in world.told()


def test_files_outside_the_repository_are_personal_and_memory_is_not_read(world):
    names = [
        "~/.claude/CLAUDE.md",
        "../CLAUDE.md",
        "CLAUDE.md",
        "docs/a.md",
        "MEMORY/MEMORY.md",
        "MEMORY/note.md",
    ]
    write(world, {name: name for name in names} | {"CLAUDE.md": "@docs/a.md"})
    files = loaded(AGENTS["claude-code"], str(world.project))
    assert [file.outside_block for file in files] == [*names[:2], "@docs/a.md", names[3]]
    assert [file.personal for file in files] == [True, True, False, False]
