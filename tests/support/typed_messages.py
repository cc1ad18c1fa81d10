"""Each way in which Claude Code logs what the user typed."""

from support.transcripts import append, jsonl

REFUSAL = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"


def text(words):
    return {"type": "text", "text": words}


def queue(transcript, words):
    record = transcript.record("queue-operation", operation="enqueue") | {"content": words}
    append(transcript.path, jsonl({key: record[key] for key in record if key not in ("uuid", "cwd")}))
    return transcript


COMMAND = "<command-message>fix</command-message><command-args>use pnpm</command-args>"


CHAT = '<channel source="chat" user="dev">\nuse pnpm\n</channel>'


TYPED = {
    "prompt": lambda t: t.user("use pnpm", origin={"kind": "human"}),
    "beside a wrapper": lambda t: t.user([text("<ide_selection>a.py</ide_selection>"), text("use pnpm")]),
    "inside a wrapper's line": lambda t: t.user("<system-reminder>Lesson</system-reminder>\nuse pnpm"),
    "beside a result": lambda t: t.call("Read", {}, beside=[text("use pnpm")]),
    "old refusal": lambda t: t.call("Bash", {"command": "npm i"}, REFUSAL + "use pnpm", True),
    "new refusal": lambda t: t.call(
        "Bash", {"command": "npm i"}, REFUSAL + "use pnpm\n\nNote: …", True, userFeedback="use pnpm"
    ),
    "arguments": lambda t: t.user(
        "<command-message>x</command-message><command-name>/x</command-name><command-args>use "
        "pnpm</command-args>"
    ),
    "mid-turn": lambda t: t.line("attachment", attachment={"type": "queued_command", "prompt": "use pnpm"}),
    "queued only": lambda t: queue(t, "use pnpm").agent("ok"),
    "queued, then delivered": lambda t: queue(t, "use pnpm").user("use pnpm"),
    "a queued command": lambda t: queue(t, "/fix\nuse pnpm").user(COMMAND),
    "a command logged both ways": lambda t: queue(t, "/fix use pnpm").user("/fix use pnpm").user(COMMAND),
    "from a chat": lambda t: queue(t, CHAT).user(CHAT, isMeta=True, origin={"kind": "channel"}),
    "a note on an answer": lambda t: t.call(
        "AskUserQuestion", {}, toolUseResult={"answers": {}, "annotations": {"Which?": {"notes": "use pnpm"}}}
    ),
    "an answer": lambda t: t.call(
        "AskUserQuestion", {}, 'User has answered your questions: "Which?"="use pnpm". You can now continue.'
    ),
}
