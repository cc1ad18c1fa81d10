"""One running session in a real client's terminal interface: what its user sees, and what its model gets."""

import json
import re
import shlex
import time

import pytest
from support.model_server import Reply
from support.real_agents import Agents, bash, codex_shell, gemini_shell
from support.terminal import Terminal
from support.world import OBSERVER, tool, wait_for

pytestmark = pytest.mark.slow

BUN, MARKERS = "Install packages with bun.", "Never make marker files."
SHELLS = {"claude": bash, "codex": codex_shell, "gemini": gemini_shell}


class Conversation:
    def __init__(self, world, server, socket, name):
        self.world, self.server, self.name = world, server, name
        self.terminal, self.agents = Terminal(world, socket), Agents(world, server)
        (world.bin / "observer").symlink_to(OBSERVER)
        (world.home / ".profile").write_text(f'PATH="{world.bin}:$PATH"\n')  # a login shell resets it
        trusted = {str(world.project): {"hasTrustDialogAccepted": True}}
        seen = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["test"]}}
        (world.home / ".claude.json").write_text(json.dumps(seen | {"projects": trusted}))
        with (world.home / ".codex/config.toml").open("a") as config:
            config.write(f'\n[projects."{world.project}"]\ntrust_level = "trusted"\n')
        world.run("setup", "--yes", "--no-service", "--agent", name)
        if name == "codex":
            self.agents.trust_codex_hooks()

    def start(self):
        variables = self.agents.env | {
            "ANTHROPIC_BASE_URL": self.server.url,
            "GOOGLE_GEMINI_BASE_URL": self.server.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **dict.fromkeys(("ANTHROPIC_API_KEY", "TEST_KEY", "GEMINI_API_KEY"), "test"),
        }
        options, ready = {
            "claude": (["--permission-mode", "manual"], "for shortcuts"),
            "codex": (["--no-daemon"], "for shortcuts"),
            "gemini": (["--skip-trust", "-m", "gemini-2.5-flash", "--yolo"], "Type your message"),
        }[self.name]
        command = ["/usr/bin/env", *map("=".join, variables.items()), str(tool(self.name)), *options]
        self.terminal.tmux(
            "new-session", "-d", "-x", "240", "-y", "120", "-c", self.world.project, shlex.join(command)
        )
        self.terminal.shows(ready)

    def type(self, text, until):
        for keys in (text[0], text[1:]):  # a `!` switches the mode only when it is not pasted
            self.terminal.tmux("send-keys", "-l", keys)
            time.sleep(0.5)
        self.terminal.shows(text[-12:])

        def is_sent():  # a client that is still starting drops the key
            self.terminal.tmux("send-keys", "Enter")
            time.sleep(1)
            return until()

        wait_for(is_sent)

    def turn(self, prompt, *calls, before_answering=lambda: None):
        """Return the turn's requests that offered tools. The others ask for a title or the like."""
        calls, requests, last_word = list(calls), [], f"Finished {len(self.server.requests)}."

        def answer(body):
            if not json.loads(body).get("tools") and '"additional_tools"' not in body:
                return Reply("{}")
            requests.append(body)
            before_answering()
            return calls.pop(0) if calls else Reply(last_word)

        self.server.answer = answer
        self.type(prompt, until=lambda: requests)
        self.terminal.shows(last_word)
        return requests


@pytest.fixture(params=SHELLS)
def conversation(world, server, tmp_path_factory, request):
    conversation = Conversation(world, server, tmp_path_factory.mktemp("tmux") / "s", request.param)
    yield conversation
    conversation.terminal.tmux("kill-server")


def test_a_lesson_is_taught_accepted_and_withdrawn_within_one_session(world, store, conversation):
    bun, markers = world.active(BUN), world.active(MARKERS)
    world.run("guard", markers, "--command", "touch", "--block")
    world.env["OBSERVER_DAEMON_INTERVAL_SECS"] = "300"
    world.daemon()
    conversation.start()
    requests = conversation.turn("first step", SHELLS[conversation.name]("touch marker"))
    assert requests[0].count(BUN) == 1
    conversation.terminal.shows(f"lesson {markers} stopped that call")

    world.run("deactivate", bun)
    later = [conversation.turn(prompt)[0] for prompt in ("second step", "third step")]
    assert [request.count(f'no longer applies: \\"{BUN}') for request in later] == [1, 1]
    assert later[1].index("no longer applies") < later[1].index("third step")

    def note_is_ready():
        wait_for(lambda: list(store.home.notes.glob("[!.]*")), seconds=20)

    requests = conversation.turn("remember: we deploy on Tuesdays", before_answering=note_is_ready)
    screen = conversation.terminal.shows("! observer accept")
    assert len(requests) == 1 and not any("observer accept" in body for body in conversation.server.requests)
    line, lesson = re.search(r"(! observer accept (\w+))", screen).groups()
    conversation.type(line, until=lambda: world.json("show", lesson)["status"] == "activated")
