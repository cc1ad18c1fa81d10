"""A lesson is withheld only from an agent that really reads it in a file."""

import re

import pytest
from hook_sessions import EVENTS, Session, activate

from observer.core.agents import AGENTS
from observer.core.instruction_files import loaded

RULE = "Run `make seed` before the tests."
LINE = f"- {RULE}\n"
CLAUDE, CODEX, GEMINI = ({name} for name in EVENTS)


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
        ({"AGENTS.md": LINE, "CLAUDE.md": "", ".claude/rules/a.md": "x"}, CLAUDE | CODEX),
        ({"AGENTS.md": LINE, "~/.claude/CLAUDE.md": "x"}, CLAUDE | CODEX),
        ({"AGENTS.md": LINE, "CLAUDE.local.md": "x"}, CODEX),
        ({"AGENTS.md": LINE, "../CLAUDE.md": "x"}, CODEX),
        ({"AGENTS.md": LINE, "CLAUDE.md": "See @AGENTS.md"}, CLAUDE | CODEX),
        ({"AGENTS.md": LINE, "CLAUDE.md": "See `a @AGENTS.md b`\n```\n@AGENTS.md\n```"}, CODEX),
        ({"AGENTS.md": LINE, "AGENTS.override.md": "x"}, CLAUDE),
        ({"AGENTS.md": "Filler.\n" * 4096 + LINE}, CLAUDE),
        (
            {
                "AGENTS.md": "Filler.\n" * 4096 + LINE,
                "~/.codex/config.toml": "project_doc_max_bytes = 65_536",
            },
            CLAUDE | CODEX,
        ),
        (
            {"AGENTS.md": "Filler.\n" * 4096 + LINE, ".codex/config.toml": "project_doc_max_bytes=65536"},
            CLAUDE,
        ),
        ({"AGENTS.md": LINE, ".codex/config.toml": "project_doc_max_bytes = 0  # none"}, CLAUDE),
        (
            {"a.md": LINE, "CLAUDE.md": "Say <!-- @a.md -->\n\n    @a.md\n\n<details>\n@a.md\n</details>"},
            set(),
        ),
        ({"a.md": LINE, "CLAUDE.md": "<details>\n\n- Read\n    - @a.md\n"}, CLAUDE),
        ({".claude/rules/a.md": f'--- \n"paths" : db/**\n---\n{LINE}'}, set()),
        ({"AGENTS.md": f"<!--\n\n{LINE}\n-->\n"}, CODEX),
        (
            {
                "AGENTS.md": LINE,
                "~/.gemini/settings.json": '// mine\n{"context": {"fileName": ["AGENTS.md"]}}',
            },
            set(EVENTS),
        ),
        ({"../CLAUDE.md": LINE, "../AGENTS.md": LINE, "../GEMINI.md": LINE}, CLAUDE),
        ({"web/CLAUDE.md": LINE, "web/AGENTS.md": LINE, "web/GEMINI.md": LINE}, set()),
        ({"CLAUDE.md": "x", "CLAUDE.local.md": LINE}, CLAUDE),
        ({"CLAUDE.md": LINE, ".claude/settings.json": '{"claudeMdExcludes": ["**/CLAUDE.md"]}'}, set()),
        ({"CLAUDE.md": LINE, ".claude/settings.json": '{"claudeMdExcludes": [oops'}, CLAUDE),
        ({"CLAUDE.md": "@../notes.md", "../notes.md": LINE}, set()),
        ({"GEMINI.md": "@./docs/a.md", "docs/a.md": "@../GEMINI.md @./b.md", "docs/b.md": LINE}, GEMINI),
        ({".claude/rules/deep/a.md": LINE}, CLAUDE),
        ({".claude/rules/a.md": f"---\npaths:\n  - db/**\n---\n{LINE}"}, set()),
        (
            {"~/.claude/rules/a.md": LINE, "~/.codex/AGENTS.md": LINE, "~/.gemini/GEMINI.md": LINE},
            set(EVENTS),
        ),
        ({"MEMORY/MEMORY.md": LINE}, CLAUDE),
        ({"MEMORY/MEMORY.md": "- x\n" * 200 + LINE, "MEMORY/note.md": LINE}, set()),
        ({"MEMORY/MEMORY.md": LINE, "~/.claude/settings.json": '{"autoMemoryEnabled": false}'}, set()),
    ],
    ids=lambda value: " ".join(sorted(value)),
)
def test_only_the_agents_that_load_a_file_are_spared_its_lesson(world, store, files, readers):
    activate(store, world.project, RULE)
    write(world, files)
    assert {agent for agent in EVENTS if RULE not in Session(store, world.project, agent).start()} == readers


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
    activate(store, world.project, RULE, why="They need data.")
    write(world, {"CLAUDE.md": content})
    assert (RULE not in Session(store, world.project).start()) == stands_there


def test_options_keep_their_case_and_every_sentence_must_be_there(world, store):
    texts = ["Delete with git branch -d only.", "Be brief. Cite sources."]
    activate(store, world.project, *texts)
    write(world, {"CLAUDE.md": "- Delete with git branch -D only.\n- Be brief."})
    assert all(text in Session(store, world.project).start() for text in texts)


def test_a_rule_file_stands_in_for_a_lesson_with_the_same_scope(world, store):
    activate(store, world.project, RULE, when_paths=["db/**"])
    activate(store, world.project, "Be brief.", when_paths=["db/**", "web/**"])
    write(world, {".claude/rules/db.md": f'---\npaths: ["db/**"]\n---\n{LINE}- Be brief.\n'})
    session = Session(store, world.project)
    told = session.start() + session.call("Read", file_path="db/a.py")
    assert RULE not in told and told.count("Be brief.") == 1


def test_the_files_count_as_they_were_when_the_agent_read_them(world, store):
    activate(store, world.project, RULE)
    write(world, {"CLAUDE.md": LINE})
    session = Session(store, world.project)
    assert session.start() == ""
    write(world, {"CLAUDE.md": "- Be brief."})
    activate(store, world.project, "Be brief.")
    assert session.prompt("seed the tests").splitlines()[1:] == ["- Be brief."]


def test_a_subagent_that_reads_no_instruction_files_gets_their_lessons(world, store):
    activate(store, world.project, RULE)
    write(world, {"CLAUDE.md": LINE})
    session = Session(store, world.project)
    told = [
        session.told("SubagentStart", agent_id=name, agent_type=name)
        for name in ("Explore", "general-purpose")
    ]
    assert [RULE in text for text in told] == [True, False]


def test_files_outside_the_repository_are_personal(world):
    names = [
        "~/.claude/CLAUDE.md",
        "../CLAUDE.md",
        "CLAUDE.md",
        "docs/a.md",
        "MEMORY/MEMORY.md",
        "MEMORY/note.md",
    ]
    write(world, {name: name for name in names} | {"CLAUDE.md": "@docs/a.md"})
    files = loaded(AGENTS["claude-code"], str(world.project), on_demand=True)
    assert [file.text for file in files] == [*names[:2], "@docs/a.md", *names[3:]]
    assert [file.personal for file in files] == [True, True, False, False, True, True]
    assert [file.text for file in files if file.on_demand] == ["MEMORY/note.md"]
