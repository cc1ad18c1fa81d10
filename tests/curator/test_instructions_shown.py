"""Which instruction files go with a window."""

import re

import pytest
from support.curating import MODEL, answer, shown
from support.model_server import proposal
from support.transcripts import append

from observer.agents.spec import AGENTS
from observer.config.settings import Settings
from observer.curator import consent

RULE = "Build fixtures with the factory."


def filler(word):
    return "".join(f"- The {word} number {number} concerns the checkout.\n" for number in range(600))


def editing(world, path):
    return world.transcript().user("fix the checkout").edit(path)


def files_in(text):
    return dict(re.findall(r'<instructions file="(.*?)">(.*?)</instructions>', text, re.DOTALL))


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md", "GEMINI.md"])
def test_an_edited_folders_file_is_shown_beside_a_long_one_and_before_a_readme(world, store, name):
    append(world.project / "CLAUDE.md", "See @README.md\n\n" + filler("rule"))
    append(world.project / "README.md", filler("feature"))
    append(world.project / "tests" / name, RULE)
    append(world.project / "docs" / name, "Write short pages.")
    files = files_in(shown(store, editing(world, "tests/unit/test_cart.py")))
    assert list(files) == [f"tests/{name}", "CLAUDE.md"]
    assert RULE in files[f"tests/{name}"]


def test_a_readme_gets_little_room_and_other_imports_count_as_instructions(world, store):
    append(world.project / "CLAUDE.md", "See @README.md and @docs/style.md")
    append(world.project / "README.md", filler("feature"))
    append(world.project / "docs/style.md", style := filler("habit")[:5000])
    files = files_in(shown(store, editing(world, "cart.py")))
    assert style.strip() in files["docs/style.md"]
    assert 0 < len(files["README.md"]) < 1200


def test_a_subfolders_file_is_redacted(world, store):
    secret = "ghp_" + "a1B2" * 9
    append(world.project / "tests/AGENTS.md", f"{RULE} Use {secret}")
    text = shown(store, editing(world, "tests/a.py"))
    assert RULE in text and secret not in text


@pytest.mark.parametrize("folder", ["../outside", "linked", "linked-file", "skipped", "other-repository"])
def test_an_edit_brings_in_nothing_from_outside_the_project(world, store, folder):
    settings = Settings().with_backend("anthropic")
    settings.observe.skip_paths = ["skipped"]
    consent.choose(store, settings, personal_files=True)
    world.repository("other").rename(world.project / "other-repository")
    for name in ("../outside", "skipped", "other-repository"):
        append(world.project / name / "AGENTS.md", RULE)
    (world.project / "linked").symlink_to("../outside")
    (world.project / "linked-file").mkdir()
    (world.project / "linked-file/AGENTS.md").symlink_to("../../outside/AGENTS.md")
    assert RULE not in shown(store, editing(world, f"{folder}/a.py"), settings=settings)


def test_an_agents_memory_keeps_no_lesson_from_being_proposed(world, store):
    consent.choose(store, MODEL, personal_files=True)
    memory = AGENTS["claude-code"].memory_folder(str(world.project), str(world.project))
    append(world.project / memory / "MEMORY.md", RULE)
    append(world.home / ".claude/CLAUDE.md", "Be brief.")
    transcript = world.transcript().user("use the factory for fixtures")
    assert list(files_in(shown(store, transcript))) == ["~/.claude/CLAUDE.md"]
    assert answer(store, transcript, proposal(RULE, "use the factory")).queued == 1
