"""Active lessons made quickly, and a session whose hook runs in this process."""

import hashlib
import json
import re
import uuid

from observer.agents.spec import AGENTS
from observer.core.model import Kind, Status
from observer.core.project import locate
from observer.install import plan
from observer.install.json_hooks import JsonHooks
from observer.lessons.changes import transaction
from observer.recall.dispatch import HookCall

EVENTS = {
    "claude-code": ("SessionStart", "UserPromptSubmit", "PreToolUse"),
    "codex": ("SessionStart", "UserPromptSubmit", "PreToolUse"),
    "gemini": ("BeforeAgent", "BeforeAgent", "AfterTool"),
}


def connect(store, *names):
    """Install these agents' hooks, and trust them as Codex's user would. By default the three of EVENTS."""
    agents = plan.profiles_to_set_up(store.home, [AGENTS[name] for name in names or EVENTS])
    plan.plan(store.home, plan.Choices(agents, None, False, None, False, False)).apply(store, lambda *_: None)
    for agent in (agent for agent in agents if agent.trust_note):
        with open(agent.settings_file(), "a") as config:
            for event, (group,) in JsonHooks(store.home, agent).groups().items():
                name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
                trusted = group | {"event_name": name, "hooks": [{"async": False, **group["hooks"][0]}]}
                digest = hashlib.sha256(json.dumps(trusted, sort_keys=True, separators=(",", ":")).encode())
                config.write(f'\n[hooks.state."{agent.hooks_file()}:{name}:0:0"]\n')
                config.write(f'trusted_hash = "sha256:{digest.hexdigest()}"\n')


def activate(store, folder, *texts, kind="rule", **fields):
    """Their ids. Each is newer than the last. Without a folder they are global."""
    with transaction(store) as ledger:
        project_id = folder and store.projects.ensure(locate(str(folder))).id
        lessons = [
            ledger.new(project_id, Kind(kind), text, status=Status.ACTIVATED, **fields) for text in texts
        ]
        for number, lesson in enumerate(lessons):
            lesson.created_at += number * 1e-6
            ledger.record(lesson, "accept")
    return [lesson.id for lesson in lessons]


def fillers(count):
    """Lessons of 100 bytes each in a text."""
    return [f"Keep service{number:04} as its owner set it up".ljust(96, "-") + "." for number in range(count)]


class Session:
    def __init__(self, store, folder, agent="claude-code"):
        self.home, self.folder, self.agent, self.id = str(store.home.root), folder, agent, uuid.uuid4().hex

    def reply(self, event, **fields):
        request = {"hook_event_name": event, "cwd": str(self.folder), "session_id": self.id, **fields}
        call = HookCall(self.home, self.agent, request)
        reply = call.reply()
        call.record()
        return reply

    def told(self, event, **fields):
        return self.reply(event, **fields).get("hookSpecificOutput", {}).get("additionalContext", "")

    def start(self, **fields):
        return self.told(EVENTS[self.agent][0], **fields)

    def prompt(self, text):
        return self.told(EVENTS[self.agent][1], prompt=text)

    def call(self, tool, subagent=None, **given):
        return self.told(EVENTS[self.agent][2], tool_name=tool, tool_input=given, agent_id=subagent)
