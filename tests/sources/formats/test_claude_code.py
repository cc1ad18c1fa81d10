import pytest
from support.transcripts import append, commands, read, typed
from support.typed_messages import COMMAND, REFUSAL, TYPED, queue, text

NOT_TYPED = {
    "hook context": lambda t: t.line(
        "attachment", attachment={"type": "hook_additional_context", "content": ["always x"]}
    ),
    "subagent prompt": lambda t: t.user("always x", isSidechain=True),
    "expansion": lambda t: t.user("always x", isMeta=True),
    "summary": lambda t: t.user("always x", isCompactSummary=True),
    "notification": lambda t: t.user("always x", origin={"kind": "task-notification"}),
    "old notification": lambda t: queue(
        t, "<task-notification>done</task-notification>\nRead the output file"
    ),
    "scheduled": lambda t: queue(t, "always x").user("always x", turnOrigin="scheduled"),
    "scheduled, mid-turn": lambda t: queue(t, "always x").line(
        "attachment", attachment={"type": "queued_command", "prompt": "always x", "isMeta": True}
    ),
    "a scheduled command": lambda t: queue(t, "/fix use pnpm").user(COMMAND, isMeta=True),
    "a peer": lambda t: queue(t, '<cross-session-message from="a">always x</cross-session-message>'),
    "a webhook": lambda t: queue(t, '<channel source="ci">always x</channel>'),
    "a queued setting": lambda t: queue(t, "/model opus"),
    "task record": lambda t: queue(t, '{"task_id":"b1","description":"always x"}'),
    "request log": lambda t: t.line("api-request-blob", message={"role": "user", "content": "always x"}),
    "progress": lambda t: t.line(
        "progress", data={"message": t.record("user", "always x")}, message="other shape"
    ),
    "plan": lambda t: t.user("Implement the following plan:\nalways x"),
    "teammate": lambda t: t.user('<teammate-message teammate_id="a">always x</teammate-message>'),
    "hook feedback": lambda t: t.user("Stop hook feedback:\nalways x"),
    "interrupt": lambda t: t.user([text("[Request interrupted by user]")]),
    "shell mode": lambda t: t.user("<bash-stdout>always x</bash-stdout><bash-stderr></bash-stderr>"),
    "a setting": lambda t: t.user("<command-name>/model</command-name><command-args>opus</command-args>"),
    "output that imitates a refusal": lambda t: t.command("cat x", 1, REFUSAL + "always x"),
    "output that imitates an answer": lambda t: t.command(
        "cat x", 0, 'User has answered your questions: "a"="always x".'
    ),
    "a result without its call": lambda t: t.user(
        [{"type": "tool_result", "tool_use_id": "x", "content": '"a"="always x".'}]
    ),
}


@pytest.mark.parametrize("write", TYPED.values(), ids=TYPED)
def test_typed_text_is_found_once(world, store, write):
    assert read(store, write(world.transcript()).path).skipped_lines == 0
    assert typed(store) == ["use pnpm"]


@pytest.mark.parametrize("write", NOT_TYPED.values(), ids=NOT_TYPED)
def test_text_that_only_looks_typed_is_not_the_users(world, store, write):
    assert read(store, write(world.transcript().user("hello")).path).skipped_lines == 0
    assert typed(store) == ["hello"]


@pytest.mark.parametrize(
    ("command", "output", "is_error", "outcome"),
    [
        ("npm test", "Exit code 1\nboom", True, "failed"),
        ("npm test", "npm: command not found", True, "failed"),
        ("npm test", "<tool_use_error>Sibling tool call errored</tool_use_error>", True, "denied"),
        ("npm test", "wait, add the other file first", True, "denied"),
        ("npm test | tail", "Tests: 2 failed, 3 passed", False, "masked"),
        ("npm test | tail", "error: logged by a test\n3 pass\n0 fail\n", False, "passed"),
        ("cat log | tail", "error: from last week", False, "passed"),
        ("npm start", "Command running in background with ID: 1", False, "unknown"),
    ],
)
def test_outcomes(world, store, command, output, is_error, outcome):
    read(store, world.transcript().call("Bash", {"command": command}, output, is_error).path)
    assert commands(store) == [(command, outcome)]


def test_a_replys_tokens_count_once(world, store):
    transcript = world.transcript()
    for output_tokens in (1, 20, 20):
        transcript.agent(
            "part", message={"id": "msg_1", "usage": {"input_tokens": 100, "output_tokens": output_tokens}}
        )
    read(store, transcript.path)
    assert sum(event.tokens for event in store.events.of_kind("agent", None)) == 120


@pytest.mark.parametrize("fork_first", [True, False])
def test_a_fork_adds_nothing_twice(world, store, fork_first):
    original = queue(world.transcript(), "use pnpm").user("use pnpm").command("pnpm test")
    fork = world.transcript("fork")
    copied = original.path.read_text().splitlines(True)[1:]
    append(fork.path, "".join(copied).replace('"sessionId": "one"', '"sessionId": "fork"'))
    fork.when(original.at).user("go on")
    read(store, *([fork.path, original.path] if fork_first else [original.path, fork.path]))
    assert (typed(store), len(commands(store))) == (["use pnpm", "go on"], 1)


def test_a_queued_prompt_is_taken_back_when_its_delivery_shows_a_program(world, store):
    transcript = queue(world.transcript().user("watch it"), "check the deploy")
    read(store, transcript.path)
    read(store, transcript.user("check the deploy", isMeta=True, promptSource="system").path)
    assert typed(store) == ["watch it"]


@pytest.mark.parametrize("is_exact", [True, False])
def test_an_answer_keeps_its_quotation_marks(world, store, is_exact):
    answers = {'Use "npm"?': 'no, "pnpm", "bun" or "yarn" will do', "And then?": "commit"}
    prose = ", ".join(f'"{question}"="{answer}"' for question, answer in answers.items())
    result = {"answers": answers} if is_exact else None
    asked = world.transcript().call("AskUserQuestion", {}, f"Answered: {prose}. Go on.", toolUseResult=result)
    read(store, asked.path)
    assert typed(store) == ["\n".join(answers.values())]


def test_a_powershell_call_is_a_command(world, store):
    read(store, world.transcript().call("PowerShell", {"command": "npm test"}, "Exit code 1\nno", True).path)
    assert commands(store) == [("npm test", "failed")]
