"""Importing CLAUDE.md and its like, rules folders and memory folders."""

import pytest
from support.transcripts import append

from observer.agents.spec import BLOCK_END, BLOCK_START
from observer.core.errors import ObserverError
from observer.core.project import locate
from observer.sharing import from_markdown, imports, rule_sentences

CLAUDE_MD = f"""# Always read this heading

This file provides guidance to the agent. The shop is a Django site.

## Commands
- `make test`: run the tests
- **Database**: Postgres 16

```sh
# Never mind this comment
- Always ignore this line
```

## Working here
- **Never** edit files under `gen/`;
  they are generated.
* Migrations must be reversible.
<!-- - Use the old linter. -->

Run `make seed` before the end-to-end tests.

<rules>
1. Ask before you delete a branch.
</rules>

{BLOCK_START}
- Use what observer wrote here.
{BLOCK_END}
"""


def imported(store, path, **options):
    result = imports.run(store, path, None, **options)
    return store.lessons.several(one.id for one in result.candidates)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_rule_becomes_a_candidate_with_its_file_and_line(world, store, mark, newline):
    (path := world.project / "CLAUDE.md").write_bytes(
        data := (mark + CLAUDE_MD.replace("\n", newline)).encode()
    )
    assert [(one.source, one.text, one.status.label) for one in imported(store, path)] == [
        ("CLAUDE.md:15", "Never edit files under `gen/`; they are generated.", "in review"),
        ("CLAUDE.md:17", "Migrations must be reversible.", "in review"),
        ("CLAUDE.md:20", "Run `make seed` before the end-to-end tests.", "in review"),
        ("CLAUDE.md:23", "Ask before you delete a branch.", "in review"),
    ]
    again = imports.run(store, path, None)
    assert (again.queued, again.known, again.not_lessons, path.read_bytes()) == (0, 4, 3, data)
    assert "CLAUDE.md:7  **Database**: Postgres 16" in world.run("import", path).stdout


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("## Never\n- Commit secrets\n\n## Always\n- Sign tags", ["Never: Commit secrets", "Sign tags"]),
        (
            "**Don't:**\n- mock the database\n- never skip hooks",
            ["Don't: mock the database", "never skip hooks"],
        ),
        ("## Don't\n### Git\n- Push to main", ["Don't: Push to main"]),
        ("- 🚫 Never:\n  - Push to main\n- Sign tags", ["Never: Push to main", "Sign tags"]),
        ("## Avoid\n- Raw SQL\n\nInstead:\n- Use the ORM", ["Avoid: Raw SQL", "Use the ORM"]),
        ("## Anti-patterns\n### Good\n- Use the ORM", ["Use the ORM"]),
        ("## Don't\n- ✅ Use the ORM", ["✅ Use the ORM"]),
        ("## Never\n- Correct my spelling", ["Never: Correct my spelling"]),
        (
            "On a shared branch, none of us may do these, not even once:\n- Force a push",
            ["On a shared branch, none of us may do these, not even once: Force a push"],
        ),
        ("## Do's and don'ts\n- Sign tags", ["Sign tags"]),
        ("Do not edit these:\n- `gen/`\n- `vendor/`", ["Do not edit these: `gen/`; `vendor/`"]),
        ("Before you commit:\n- Run the linter", ["Run the linter (Before you commit)"]),
        ("## When writing tests\n- Use fixtures", ["Use fixtures (writing tests)"]),
        ("## Style\n- Tabs, 100 columns\n\n## Stack\n- Python 3.12", ["Tabs, 100 columns"]),
        ("Run the tests with:\n```\nmake test\n```", []),
        ("Always lint before you push:\n```\nmake lint\n```", ["Always lint before you push"]),
        ("## Roadmap\n- Add a dark mode", []),
        ("# Todo App\n- Sign tags", ["Sign tags"]),
        ("## Changelog\n- Add a line for a new flag", ["Add a line for a new flag"]),
        ("## TODOs\n- Add a cache\n- Never leave one unowned", ["Never leave one unowned"]),
        ("## Week 2\n- [ ] Build the cart", []),
        ("## Before a release\n- [ ] Docs up to date", ["Docs up to date (Before a release)"]),
        ("## Conventions\n### Files\n- Kebab case for the names", ["Kebab case for the names"]),
        ("# Guidelines\n## Stack\n- Postgres for the data", []),
        ("Build the site:\n```\nmake site\n```", []),
        ("Use pnpm\nSign tags", ["Use pnpm", "Sign tags"]),
        ("Use pnpm for all of\nthe packages.", ["Use pnpm for all of the packages."]),
        ("The shop is old. " * 20 + "Sign tags. This must be so.", ["Sign tags. This must be so."]),
        ("- Verwende für Pakete immer pnpm.\n- `make`: baut alles", ["Verwende für Pakete immer pnpm."]),
        ("## Niemals\n- Direkt auf main pushen", ["Niemals: Direkt auf main pushen"]),
        ("## Don't\nPush to main.", ["Don't: Push to main."]),
        ("## Commit rules\nTypes:\n- `feat`: new features", []),
        ("- Type errors:\n  - Add a check for None", ["Add a check for None (Type errors)"]),
        ("- For a fix, add\n\n  ```\n  Fixes: 1\n  ```", []),
        ("- 提交前必须运行测试。\n- 这是一个网上商店的项目。", ["提交前必须运行测试。"]),
    ],
)
def test_an_item_keeps_what_its_heading_or_lead_in_says_of_it(markdown, expected):
    found = from_markdown.read_rules(markdown).lessons
    assert [one.text + f" ({one.trigger})" * bool(one.trigger) for one in found] == expected


@pytest.mark.parametrize(
    ("sentence", "is_rule"),
    [
        ("If a test fails, ask first.", True),
        ("**Imports**: sort them by module.", True),
        ("The API is public, so keep its names.", True),
        ("We use pnpm.", True),
        ("Test every branch that is new.", True),
        ("Test files live beside their source.", False),
        ("Build output is in `dist/`.", False),
        ("`make site` - build the site", False),
        ("The daemon never sleeps.", False),
        ("Escalate every failed payment.", True),
        ("Memoize selectors.", True),
        ("Handles the payments.", False),
        ("Inside the app, a worker polls.", False),
        ("No default exports.", True),
        ("No deeply nested callbacks.", True),
        ("No linter is configured.", False),
        ("No account needed.", False),
        ("One class per file.", True),
        ("Helpers go in `lib/`.", True),
        ("If the lock is stale: `make relock`", True),
        ("Run the linter: `make lint`", False),
        ("Run the linter: `make lint`, before each push.", True),
        ("Should we move to Rust?", False),
    ],
)
def test_an_instruction_is_told_from_a_description(sentence, is_rule):
    assert rule_sentences.instructs(sentence) is is_rule


def test_each_sentence_of_a_long_paragraph_is_taken_or_named():
    reading = from_markdown.read_rules("Sign tags. " * 30 + "\nThe shop is old.")
    assert (len(reading.lessons), [(one.text, one.line) for one in reading.passed_over]) == (
        30,
        [("The shop is old.", 2)],
    )


def test_a_rule_files_paths_and_a_subfolder_become_the_scope(world, store):
    rules = {
        ".claude/rules/api.md": '---\npaths:\n  - "src/api/**"\n  - lib/*.{ts,tsx}\n---\n- Validate input.\n',
        ".claude/rules/all.md": "- Sign tags.\n",
        ".claude/rules/README.md": "- Put rules here.\n",
        ".cursor/rules/web.mdc": "---\ndescription: Web: rules\nglobs: *.{css,scss}, web/**\n---\nUse rem.\n",
        "billing/AGENTS.md": "Round late, never early.\n",
        "docs/guide.md": "- Install the app.\n",
        "node_modules/x/CLAUDE.md": "- Use x.\n",
    }
    for name, text in rules.items():
        append(world.project / name, text)
    assert {one.source: one.when_paths for one in imported(store, world.project)} == {
        ".claude/rules/all.md:1": [],
        ".claude/rules/api.md:6": ["src/api/**", "lib/*.{ts,tsx}"],
        ".cursor/rules/web.mdc:5": ["*.{css,scss}", "web/**"],
        "billing/AGENTS.md:1": ["billing/**"],
    }


def test_terse_items_are_rules_in_a_rule_file_and_at_the_top_of_any(world, store):
    append(world.project / ".claude/rules/css.md", "# CSS\n- Logical properties for the margins\n")
    append(world.project / "CLAUDE.md", "- Tabs in the Makefile\n\n# Shop\n- Postgres for the data\n")
    found = [one.text for one in imported(store, world.project)]
    assert found == ["Logical properties for the margins", "Tabs in the Makefile"]


def test_a_list_that_was_pasted_with_no_break_spaces_is_a_list(world, store):
    append(
        path := world.project / "CLAUDE.md", "## Never\n- Push to main\n- Skip hooks\n".replace(" ", "\xa0")
    )
    assert [one.text for one in imported(store, path)] == ["Never: Push to main", "Never: Skip hooks"]


def test_a_repositorys_other_files_neither_stop_an_import_nor_become_lessons(world, store):
    others = {
        "tsconfig.json": "{ // strict\n}",
        "fixtures/orders.json": '[{"total": 1}]',
        "docs/intro.md": "---\nid: intro\ntitle: Intro\n---\nWelcome to the shop.\n",
    }
    for name, text in (others | {"CLAUDE.md": "- Sign tags.\n"}).items():
        append(world.project / name, text)
    (world.project / "NOTES.md").write_bytes("Für später".encode("latin-1"))
    result = imports.run(store, world.project, None)
    assert ([one.text for one in result.candidates], len(result.skipped_files)) == (["Sign tags."], 4)


def test_a_memory_folder_gives_a_lesson_a_note_to_its_own_project(world, store):
    project = store.projects.ensure(locate(str(world.repository("other"))))
    name = "".join(one if one.isalnum() else "-" for one in project.path)
    folder = world.home / ".claude/projects" / name / "memory"
    append(folder / "MEMORY.md", "- [No mocks](mocks.md) — never mock the database\n- Sign tags.\n")
    append(
        folder / "mocks.md",
        "---\nname: mocks\ndescription: x\nmetadata:\n  type: feedback\n---\n\nNever mock the database."
        "\n\n**Why:** a migration broke.\n**How to apply:** Start Postgres in tests.\n",
    )
    append(folder / "board.md", "---\nname: board\ntype: reference\n---\nBugs are on the INGEST board.\n")
    found = imported(store, folder)
    assert {one.project_id for one in found} == {project.id}
    assert [(one.source, one.kind, one.text, one.why) for one in found] == [
        ("MEMORY.md:2", "rule", "Sign tags.", ""),
        ("board.md:5", "fact", "Bugs are on the INGEST board.", ""),
        ("mocks.md:8", "rule", "Never mock the database. Start Postgres in tests.", "a migration broke."),
    ]


def test_a_file_that_only_includes_another_says_so(world, store):
    append(path := world.project / "CLAUDE.md", "@AGENTS.md\n")
    with pytest.raises(ObserverError, match=r"includes AGENTS\.md"):
        imports.run(store, path, None)


def test_import_shows_the_closest_active_lesson_and_can_be_global(world):
    opposite = world.active("Never squash commits.")
    append(path := world.home / ".claude/CLAUDE.md", "- Always squash commits.\n- Reply in French.\n")
    lines = world.run("import", path, "--global").stdout.splitlines()
    assert ("CLAUDE.md:1" in lines[0], f"{opposite}: Never squash" in lines[1], "French" in lines[2]) == (
        True,
    ) * 3
    assert [one["project"] for one in world.lessons() if one["id"] != opposite] == [None, None]


def test_a_rule_imported_from_one_agents_file_reaches_every_agent(world):
    append(world.project / "CLAUDE.md", "- **Never** push to `main`.\n")
    world.run("accept", world.json("import", "CLAUDE.md")["candidates"][0]["id"])
    assert all("Never push to `main`." in world.told(agent=agent) for agent in ("claude-code", "codex"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Answer briefly\nSquash before merging\nTabs, not spaces", None),
        ("use pnpm here\nnever edit generated files\nkeep commits small", None),
        (
            "Strict TypeScript\nTabs, not spaces\nNamed exports only",
            None,
        ),
        ("Answer briefly\nНе удаляй файлы без спроса.\nПиши сообщения коммитов по-английски.", None),
        ("Kommentare immer auf Deutsch schreiben.\nNiemals Dateien ohne Rückfrage löschen.", None),
        (
            "Run the linter,\nand fix what it finds\nKeep commits small\nAsk before you push",
            [
                "Run the linter, and fix what it finds",
                "Keep commits small",
                "Ask before you push",
            ],
        ),
        (
            "Keep commits small\nNever:\nPush to main\nEdit generated files",
            ["Keep commits small", "Never: Push to main", "Never: Edit generated files"],
        ),
        (
            "Always deploy it with our pinned\nTerraform version. Never skip QA\nWithout approval.",
            ["Always deploy it with our pinned Terraform version. Never skip QA Without approval."],
        ),
    ],
    ids=["plain", "lower case", "terse", "mixed", "German", "one wrapped", "labels", "wrapped prose"],
)
def test_one_rule_a_line(text, expected):
    found = from_markdown.read_rules(text, rule_levels=2).lessons
    assert [one.text for one in found] == (expected or text.split("\n"))
