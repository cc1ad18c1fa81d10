"""Guards as each agent meets them, through the real hook."""

import json
import subprocess
import sys

import pytest
from support.hook_sessions import Session
from support.world import CHECKOUT

from observer.core.model import Guard
from observer.lessons import actions

LESSON = "Use the logger."
PRINTS = ("--adds", r"fmt\.Println", "--in", "*.go", "--except", "*_test.go")
OLD = "package a\nfmt.Println(1)\n"


def patch(header, *lines):
    return {"command": "\n".join(["*** Begin Patch", f"*** {header}", *lines, "*** End Patch"])}


def calls(path, line):
    """Each agent's ways of adding a line to a file that holds OLD."""
    edit = {"file_path": path, "old_string": OLD, "new_string": OLD + line}
    whole = {"file_path": path, "content": OLD + line}
    update = patch(f"Update File: {path}", "@@", " fmt.Println(1)", "-fmt.Println(0)", f"+{line}")
    return [
        ("claude-code", "Edit", edit),
        ("claude-code", "MultiEdit", {"file_path": path, "edits": [edit]}),
        ("claude-code", "Write", whole),
        ("codex", "apply_patch", update),
        ("codex", "Bash", {"command": f"apply_patch <<'EOF'\n{update['command']}\nEOF"}),
        ("gemini", "replace", edit),
        ("gemini", "write_file", whole),
    ]


def refusal(world, agent, tool, given, **fields):
    event = "BeforeTool" if agent == "gemini" else "PreToolUse"
    reply = json.dumps(world.hook(event, agent, tool_name=tool, tool_input=given, **fields))
    return reply if '"deny"' in reply else ""


def test_every_way_of_editing_is_refused_only_for_text_that_it_adds(world):
    world.run("guard", world.active(LESSON), *PRINTS, "--block")
    (world.project / "a.go").write_text("\ufeff" + OLD, newline="\r\n")
    for call in calls("a.go", "fmt.Println(2)"):
        assert LESSON in refusal(world, *call), call
    for path, line in (("a.go", "log.Info(2)"), ("a_test.go", "fmt.Println(2)"), ("a.md", "fmt.Println(2)")):
        assert [call for call in calls(path, line) if refusal(world, *call)] == []


def test_once_refuses_each_call_once_in_each_session_and_subagent(world):
    world.run("guard", lesson := world.active(LESSON), *PRINTS, "--command", "go run", "--once")
    first, second = (calls("a.go", f"fmt.Println({number})")[0] for number in (2, 3))
    assert "same call again" in refusal(world, *first)
    assert [bool(refusal(world, *call)) for call in (first, second, second, first)] == [
        False,
        True,
        False,
        False,
    ]
    assert refusal(world, *first, session="s2") and refusal(world, *first, agent_id="helper")
    run = [("claude-code", "Bash", {"command": "go run .", "description": why}) for why in ("try", "insist")]
    assert [bool(refusal(world, *call)) for call in run] == [True, False]
    assert world.json("report")["guards"]["lessons"] == [
        {"id": lesson, "text": LESSON, "stopped": 1, "insisted": 1, "warned": 0}
    ]
    assert b"Println(2)" not in world.stored_bytes()


@pytest.mark.parametrize("mode", ["--once", "--block"])
def test_the_first_line_of_a_refusal_carries_the_lesson(world, mode):
    world.run("guard", world.active(LESSON), "--command", "go run", mode)
    reply = world.hook("PreToolUse", tool_name="Bash", tool_input={"command": "go run ."})
    first, *rest = reply["hookSpecificOutput"]["permissionDecisionReason"].split("\n")
    assert first == f"Blocked by a rule that the user has set: {LESSON}"
    assert ["same call again" in line for line in rest] == [True] * (mode == "--once")


def test_a_path_is_met_through_a_link_in_another_worktree_and_after_cd(world):
    world.commit_all()
    for worktree in (".claude/worktrees/a", "../beside"):
        world.git("worktree", "add", worktree)
    (world.project / "AGENTS.md").touch()
    for link, target in (("CLAUDE.md", "AGENTS.md"), ("alias.ts", "src/gen/a.ts")):
        (world.project / link).symlink_to(target)
    world.run("guard", world.active(LESSON), "--path", "src/gen/**", "--path", "CLAUDE.md", "--block")
    other = world.repository("other")
    met = ["CLAUDE.md", "alias.ts", ".claude/worktrees/a/src/gen/a.ts", f"{world.root}/beside/src/gen/a.ts"]
    paths = [*met, "AGENTS.md", f"{other}/src/gen/a.ts"]
    assert [path for path in paths if refusal(world, *calls(path, "x")[0])] == met
    envelope = patch("Add File: gen/a.ts", "+x")["command"]
    lines = [f"cd {folder} && apply_patch <<'EOF'\n{envelope}\nEOF" for folder in ("'src'", "lib")]
    assert [bool(refusal(world, "codex", "Bash", {"command": line})) for line in lines] == [True, False]


def test_insisting_does_not_pass_a_guard_that_blocks(world):
    world.run("guard", world.active(LESSON), "--command", "go", "--once")
    world.run("guard", world.active("Never run it."), "--command", "go run", "--block")
    replies = [refusal(world, "codex", "Bash", {"command": "go run ."}) for _ in range(2)]
    assert all("Never run it." in reply and "same call again" not in reply for reply in replies)


def test_gemini_is_warned_after_a_write_although_the_file_then_has_the_text(world):
    world.run("guard", world.active(LESSON), *PRINTS)
    file = world.project / "a.go"
    file.write_text(OLD)
    for line, warned in (("log.Info(2)\n", False), ("fmt.Println(2)\n", True)):
        call = {"tool_name": "write_file", "tool_input": {"file_path": "a.go", "content": OLD + line}}
        assert world.hook("BeforeTool", "gemini", **call) == {}
        file.write_text(OLD + line)
        assert ("went against" in world.told("AfterTool", agent="gemini", **call)) == warned


def test_a_slow_pattern_lets_the_call_through_and_other_guards_still_hold(world, store):
    actions.take(store, "guard", world.active("Slow."), guard=Guard(block=True, adds=("(a+)+$",)))
    world.run("guard", world.active(LESSON), *PRINTS, "--block")
    slow = "a" * 60 + "!"
    assert not refusal(world, *calls("a.go", slow)[0])
    assert LESSON in refusal(world, *calls("a.go", f"{slow} fmt.Println(2)")[0])


@pytest.mark.parametrize(("path", "loads_re"), [("a.md", False), ("a_test.go", False), ("a.go", True)])
def test_re_is_imported_only_for_a_path_under_a_text_rule(world, path, loads_re):
    world.run("guard", world.active(LESSON), *PRINTS, "--block")
    start = (
        "import sys; sys.path.append(sys.argv[1]); from observer.recall.hook import main; main(*sys.argv[2:])"
    )
    request = {"hook_event_name": "PreToolUse", "cwd": str(world.project), "tool_name": "Edit"}
    done = subprocess.run(
        [
            sys.executable,
            "-I",
            "-S",
            "-X",
            "importtime",
            "-c",
            start,
            CHECKOUT / "src",
            world.state,
            "claude-code",
        ],
        input=json.dumps(request | {"tool_input": calls(path, "fmt.Println(2)")[0][2]}),
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert ("observer.recall.guards" in imported, "re" in imported) == (True, loads_re)


WRITES = [
    "cat > gen/a.ts <<'EOF'\nit's new\nEOF",
    "echo x >>gen/a.ts",
    "echo x >| ./gen/a.ts",
    "make &> gen/log",
    "> gen/a.ts",
    "{ echo a; echo b; } > $PWD/gen/a.ts",
    "echo x | sudo tee -a notes.md gen/a.ts > /dev/null",
    "sed -i 's/a/b/' gen/a.ts",
    "sed -i '' -e 's/a/b/' -e 's/c/d/' gen/*.ts",
    "sed -Ei.bak 's/a/b/' gen/a.ts",
    "sed --in-place --expression=s/a/b/ gen/a.ts",
    "perl -pi -e 's/a/b/' gen/a.ts",
    "cp a.ts gen",
    "mv a.ts gen/b.ts",
    "cd gen && echo x > a.ts",
    "(cd lib && make); echo x > gen/a.ts",
    "cd lib && bash -c 'echo x > ../gen/a.ts'",
    "bash <<'EOF'\necho x > gen/a.ts\nEOF",
    "printf $'it\\'s' > gen/a.ts",
]
OTHERS = [
    "cat gen/a.ts > copy.ts",
    "wc -l < gen/a.ts 2>&1",
    "cd gen && ls >&2 2>/dev/null",
    "cd gen && [[ a > b ]] && echo $((2 > 1))",
    "echo 'x > gen/a.ts'",
    "cat > notes.md <<'EOF'\necho x > gen/a.ts\nEOF",
    "sed -n 1,9p gen/a.ts",
    "sed -i 's/x/gen/' a.ts",
    "sed -i -f gen/fix.sed a.ts",
    "perl -Mstrict -ne print gen/a.ts",
    "cp gen/a.ts .",
    "(cd gen && ls); echo x > a.ts",
    "cd $OUT && echo x > gen/a.ts",
    "echo x > /tmp/gen/a.ts",
]


def test_a_path_guard_meets_what_a_shell_command_writes(world, store):
    (world.project / "gen").mkdir()
    world.run("guard", world.active(LESSON), "--path", "gen/**", "--block")
    session = Session(store, world.project)

    def is_refused(line):
        return '"deny"' in json.dumps(
            session.reply("PreToolUse", tool_name="Bash", tool_input={"command": line})
        )

    assert list(filter(is_refused, WRITES + OTHERS)) == WRITES
    assert refusal(world, "gemini", "run_shell_command", {"command": "echo x > a.ts", "dir_path": "gen"})


def test_the_backtest_meets_the_same_writes(world):
    transcript = world.transcript()
    for line in ("sed -i s/a/b/ gen/a.ts", "cat gen/a.ts > b.ts", "cd gen && echo x >> a.ts"):
        transcript.command(line)
    world.scan("--no-curate")
    matches = world.json("guard", world.active(LESSON), "--path", "gen/**", "--dry-run")["matches"]
    assert sorted(one["command"] for one in matches) == ["cd gen && echo x >> a.ts", "sed -i s/a/b/ gen/a.ts"]


@pytest.mark.parametrize(
    ("tool", "met", "others"),
    [
        (
            "Bash",
            [
                "rtk -u git push -f",
                "rtk proxy -- git push --force",
                "rtk err 'git push -f origin a/b'",
                "tokf run git push -f",
                "chronic git push -f",
            ],
            ["rtk git push", "rtk grep 'git push -f' docs", "rtk gain", "rtk"],
        ),
        (
            "PowerShell",
            [
                "$env:CI = '1'; & git push `\n  --force",
                'cd "web\\"; git push -f',
                "'x' | Out-File -Encoding utf8 -FilePath .\\gen\\a.ts",
                "Set-Content gen/a.ts 'x'",
            ],
            ['Write-Host "`"; git push -f"', "Set-Content -Path a.ts -Value gen/a.ts"],
        ),
    ],
)
def test_a_guard_holds_behind_an_output_filter_and_in_powershell(world, tool, met, others):
    world.run("guard", world.active(LESSON), "--command", "git push --force", "--path", "gen/**", "--block")
    assert [line for line in met + others if refusal(world, "claude-code", tool, {"command": line})] == met


def test_rewording_a_lesson_keeps_what_its_guard_lets_through(world):
    world.set_up()
    lesson = world.active("Use `uv run pytest`, never bare pytest.")
    said = world.run("guard", lesson, "--command", "pytest", "--once").stdout
    assert "refuses `pytest` (but not `uv run pytest`) on the first try" in " ".join(said.split())
    world.run("edit", lesson, "--text", "Bare pytest misses the project's packages.")
    for _ in range(2):
        replies = [
            world.hook("PreToolUse", tool_name="Bash", tool_input={"command": command})
            for command in ("pytest -x", "uv run pytest -x")
        ]
        assert list(map(bool, replies)) == [True, False]
        world.run("guard", lesson, "--block")
    assert world.json("show", lesson)["guard"]["allow"] == ["uv run pytest"]
