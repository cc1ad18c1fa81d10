"""`setup` and `setup --remove` leave the user's settings and comments as they were."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.world import SOAK

from observer.agents import settings_file
from observer.agents.spec import AGENTS
from observer.install import hooks
from observer.install.hooks import Obstacle

examples = settings(max_examples=1000 if SOAK else 60)
# Text that looks like the syntax around it.
texts = st.lists(
    st.sampled_from([*"a,:{}[]#\"'\\\nü ", "//", "/*", "*/", "[mcp_servers.observer]"]), max_size=4
).map("".join)
scalars = st.one_of(texts, st.integers(-5, 5), st.booleans())


def plan(store, agent, **options):
    return list(hooks.installer(store.home, AGENTS[agent]).plan(**options))


def run(store, agent, *, present, capture=False):
    planned = plan(store, agent, present=present, capture=capture)
    assert [str(one) for one in planned if isinstance(one, Obstacle)] == []
    for step in planned:
        step.apply(store)
    return planned


def save(world, name, text):
    path = world.home / name
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir()
    path.write_bytes(text.encode())
    return path


def text_of(path):
    return path.read_bytes().decode("utf-8-sig")


def marks(text):
    """The numbered comments of a generated file, in their order."""
    return re.findall(r"note\d+", text)


@st.composite
def json_files(draw, with_comments):
    groups = st.lists(
        st.fixed_dictionaries({"hooks": st.lists(st.fixed_dictionaries({"command": texts}), max_size=2)}),
        max_size=2,
    )
    events = st.sampled_from(["BeforeAgent", "AfterTool", "SessionStart", "PostToolUse", "Stop"])
    sections = {
        "hooks": st.dictionaries(events, groups, max_size=3),
        "mcpServers": st.dictionaries(st.sampled_from(["docs", "observer"]), st.just({"command": "mine"})),
        "ui": st.recursive(
            scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=4
        ),
    }
    data = dict(draw(st.permutations(list(draw(st.fixed_dictionaries({}, optional=sections)).items()))))
    gaps = ["", " ", "\n", "\n\t", *(['// note@ "}, \n', "/* note@ ],\n // */"] if with_comments else [])]
    tokens = re.findall(r'"(?:\\.|[^"\\])*"|[-\w]+|\S', json.dumps(data, ensure_ascii=draw(st.booleans())))
    text = "".join(
        draw(st.sampled_from(gaps)).replace("@", str(number)) + token
        for number, token in enumerate([*tokens, ""])
    )
    return data, draw(st.sampled_from(["", "\ufeff"])) + text.replace(
        "\n", draw(st.sampled_from(["\n", "\r\n"]))
    )


@pytest.mark.parametrize("agent", ["claude-code", "gemini"])
@examples
@given(data=st.data(), capture=st.booleans())
def test_any_json_settings_come_back_with_their_comments(world, store, agent, data, capture):
    before, text = data.draw(json_files(with_comments=AGENTS[agent].settings_allow_comments))
    path = save(world, Path(AGENTS[agent].hooks_file()), text)

    run(store, agent, present=True, capture=capture)
    during = json.loads(settings_file.without_comments(text_of(path)))
    assert during.get("ui") == before.get("ui") and marks(text_of(path)) == marks(text)
    assert all(
        during["hooks"][event][: len(groups)] == groups for event, groups in before.get("hooks", {}).items()
    )
    assert all("bin/hook" in json.dumps(during["hooks"][event]) for event in AGENTS[agent].moments)
    assert run(store, agent, present=True) == []

    run(store, agent, present=False)
    assert json.loads(settings_file.without_comments(text_of(path))) == before
    assert marks(text_of(path)) == marks(text)


@st.composite
def toml_files(draw):
    def assignment(key):
        value = draw(
            scalars.map(lambda one: json.dumps(one, ensure_ascii=False))
            | st.sampled_from(
                ['"""\n[mcp_servers.observer]\n# text\n"""', "[\n  1, # note@\n  [2],\n]", "'#'"]
            )
        )
        return f"{key} = {value}"

    top, tables = [assignment("model"), assignment("tools.web")], [["[profiles.x]", assignment("model")]]
    tables.append(["[[skills.config]]", assignment("path")])
    spelling = draw(st.integers(0, 7))
    top += {
        0: [assignment("mcp_servers.docs.command")],
        1: ['mcp_servers.docs = { command = "docs" }'],
        2: ['mcp_servers = { docs = { command = "docs" } }'],
        3: ["mcp_servers = {}"],
    }.get(spelling, [])
    tables += {
        4: [["[mcp_servers]"]],
        5: [["[mcp_servers]", assignment("docs.command")]],
        6: [["[mcp_servers.docs]", assignment("command")], ['[ "mcp_servers" . wiki.env ]', assignment("A")]],
    }.get(spelling, [])
    lines = [
        *draw(st.permutations(top)),
        *(line for table in draw(st.permutations(tables)) for line in table),
    ]
    ends = st.sampled_from(["\n", "\n\n", "  # note@ [x] '\n", '\n\n# note@ "\n'])
    text = "".join(line + draw(ends) for line in lines[: draw(st.integers(0, len(lines)))])
    numbers = iter(range(99))
    text = re.sub("note@", lambda _: f"note{next(numbers)}", text.rstrip() if draw(st.booleans()) else text)
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


@examples
@given(text=toml_files(), later=st.sampled_from(["", "\n# note99\n", "\n# note99\n[later]\nkey = 1\n"]))
def test_any_toml_settings_come_back_with_their_comments(world, store, text, later):
    path = save(world, ".codex/config.toml", text)

    run(store, "codex", present=True)
    during, before = tomllib.loads(text_of(path)), tomllib.loads(text)
    assert during["mcp_servers"].pop("observer") == hooks.mcp_server(store.home)
    assert during == {"mcp_servers": {}} | before
    assert run(store, "codex", present=True) == []

    path.write_bytes(path.read_bytes() + later.encode())
    run(store, "codex", present=False)
    assert tomllib.loads(text_of(path)) == tomllib.loads(text + later)
    assert marks(text_of(path)) == marks(text + later)


def test_comments_that_the_user_put_inside_our_entries_outlive_them(world, store):
    gemini, codex = save(world, ".gemini/settings.json", "{}"), save(world, ".codex/config.toml", "")
    for agent in ("gemini", "codex"):
        run(store, agent, present=True)
    gemini.write_text(gemini.read_text().replace('"timeout"', '// note1\n"timeout"', 1))
    codex.write_text(codex.read_text().replace('"/bin/sh"', '"/bin/sh" # note2'))
    for agent in ("gemini", "codex"):
        run(store, agent, present=False)
    assert json.loads(settings_file.without_comments(gemini.read_text())) == {}
    assert (marks(gemini.read_text()), codex.read_text()) == (["note1"], "# note2\n")


def test_a_text_that_would_mean_something_else_is_never_written(world, store, monkeypatch):
    path = save(world, ".codex/config.toml", 'model = "mine"\n')
    monkeypatch.setattr(
        settings_file,
        "_toml_edits",
        lambda text, old, new: [settings_file.dumps(new, as_toml=True).replace("mine", "other")],
    )
    _, obstacle = plan(store, "codex", present=True)
    assert "[mcp_servers.observer]" in str(obstacle) and path.read_text() == 'model = "mine"\n'


def test_the_file_as_first_found_and_before_the_latest_change_is_kept_privately(world, store):
    path = save(world, ".claude/settings.json", '{"model": "opus"}')
    run(store, "claude-code", present=True)
    with_hooks = path.read_text()
    run(store, "claude-code", present=False)
    first, last = sorted(store.home.backups.glob("settings/claude_settings.json.*"))
    assert (first.read_text(), last.read_text()) == ('{"model": "opus"}', with_hooks)
    assert first.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "content", ['{"a": 1,}', "[]", '{"hooks": []}', '{"hooks": {"SessionStart": 5}}', "// note\n{}"]
)
def test_a_file_that_cannot_be_parsed_is_named_and_left(world, store, content):
    path = save(world, ".claude/settings.json", content)
    obstacle, _ = plan(store, "claude-code", present=True)
    assert f"Cannot parse {path}" in str(obstacle) and "SessionStart" in str(obstacle)
    assert plan(store, "claude-code", present=False) == []


def test_a_read_only_file_stops_only_its_agent_and_what_is_printed_works(world):
    path = save(world, ".claude/settings.json", '{"model": "opus"}')
    path.chmod(0o444)
    save(world, ".gemini/settings.json", "{}")
    said = world.run("setup", "--yes", "--no-service", code=1).stderr
    assert path.read_text() == '{"model": "opus"}'
    assert "BeforeAgent" in (world.home / ".gemini/settings.json").read_text()
    assert str(path) in world.status()["problems"][0]

    path.unlink()
    path.write_text(said[said.index("\n{") :])
    path.chmod(0o444)
    world.run("setup", "--yes", "--no-service")
    assert world.status()["healthy"]
    assert "by hand" in world.run("setup", "--remove", "--yes", code=1).stderr
    assert (world.home / ".gemini/settings.json").read_text() == "{}"


def test_toml_1_1_is_changed_like_any_other(world, store):
    text = "tools = {\n  web = true, # note1\n}\n"
    path = save(world, ".codex/config.toml", text)
    run(store, "codex", present=True)
    assert path.read_text().startswith(f"{text}\n[mcp_servers.observer]\n")
    run(store, "codex", present=False)
    assert path.read_text() == text


def test_the_releases_mcp_entry_is_updated_with_what_the_user_added_to_it(world, store):
    path = save(
        world,
        ".codex/config.toml",
        '[mcp_servers.observer]\ncommand = "/old/python"\nargs = ["-P", "-m", "observer", "mcp"]\n'
        'startup_timeout_sec = 30\n\n[mcp_servers.observer.env]\nOBSERVER_HOME = "/old"\n',
    )
    run(store, "codex", present=True)
    (server,) = tomllib.loads(path.read_text())["mcp_servers"].values()
    assert server == hooks.mcp_server(store.home) | {"startup_timeout_sec": 30}


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.observer.command = "/old/python"\nmcp_servers.observer.args = OLD\nmodel = "mine"\n',
        'model = "mine"\n[mcp_servers]\nobserver = { command = "/old/python", args = OLD }\n',
        'model = "mine"\n[ "mcp_servers".observer ]\ncommand = "/old/python"\nargs = OLD\n',
    ],
    ids=["dotted keys", "an inline table", "a quoted header"],
)
def test_the_releases_mcp_entry_is_updated_and_removed_in_any_spelling(world, store, text):
    text = text.replace("OLD", '["-P", "-m", "observer", "mcp"]')
    path = save(world, ".codex/config.toml", text)
    run(store, "codex", present=True)
    servers = {"observer": hooks.mcp_server(store.home)}
    assert tomllib.loads(path.read_text()) == {"model": "mine", "mcp_servers": servers}
    path.write_text(text)
    run(store, "codex", present=False)
    assert {"mcp_servers": {}} | tomllib.loads(path.read_text()) == {"model": "mine", "mcp_servers": {}}


@pytest.mark.parametrize(
    "text",
    [
        '{\n\t"model": "opus" // mine\n}\n',
        '{ "model": "opus"\n, "hooks": {"AfterAgent": []}\n, "ui": {}\n}',
        '{"ui": 1, "hooks": {"AfterAgent": [{"hooks": [{"command": "a"}]}]}, "ui": 2, "hooks": {}}',
    ],
    ids=["a trailing comment", "leading commas", "duplicate keys"],
)
def test_removal_restores_the_text_byte_for_byte(world, store, text):
    path = save(world, ".gemini/settings.json", text)
    run(store, "gemini", present=True)
    run(store, "gemini", present=False)
    assert path.read_text() == text
