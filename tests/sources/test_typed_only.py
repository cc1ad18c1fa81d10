"""Only what a person typed counts as theirs, and all of it does."""

import json
import time

import pytest
import zstandard
from support.other_formats import AT, codex, prompt
from support.transcripts import append, commands, jsonl, read, typed

from observer import upgrade
from observer.core.model import Event, Evidence, Kind, Progress, Status
from observer.core.project import locate
from observer.core.times import parse
from observer.lessons import intake
from observer.lessons.changes import transaction
from observer.sources import boilerplate

RULE = "Always regenerate the client after you change the schema."
TASKS = [
    "fix the basket",
    "why is the search slow?",
    "add a coupon field",
    "tidy the mailer",
    "bump the linter",
]
PREAMBLE = (
    "You are running inside Harbour, a desktop app for parallel agents. Your workspace is ready for you.\n"
    "Never switch branches without being asked.\n\n"
    "Always keep your scratch notes in the context folder, which is not committed.\n"
    "Summarise what you changed at the end of each turn."
)
WRAPPED = {
    "before": "<harbour_state>\n{preamble}\n</harbour_state>\n{typed}",
    "on its line": "<harbour_state>{preamble}</harbour_state>{typed}",
    "after": "{typed}\n\n<harbour_state>{preamble}</harbour_state>",
    "around": "<harbour_a>{preamble}</harbour_a><h_b>x</h_b>\n{typed}\n<h_c>x</h_c>",
    "as context": "{typed} <harbour-context>{preamble}</harbour-context>",
    "beside a tag for it": "<harbour_a>{preamble}</harbour_a>\n<user_query>\n{typed}\n</user_query>",
}


def sessions(world, texts, first=0, **fields):
    return [world.transcript(f"s{n}").user(text, **fields).path for n, text in enumerate(texts, first)]


def rollout(world, *lines, name="a", **meta):
    append(
        path := world.root / f"{name}.jsonl",
        jsonl(codex("session_meta", id=name, cwd="/shop", **meta), *lines),
    )
    return path


@pytest.mark.parametrize("layout", WRAPPED)
def test_a_block_under_a_programs_tag_goes_at_first_sight(world, store, layout):
    read(store, *sessions(world, [WRAPPED[layout].format(preamble=PREAMBLE, typed=RULE)]))
    assert typed(store) == [RULE]


@pytest.mark.parametrize(
    "texts",
    [
        [RULE] * 5,
        [f"{f'{task}, please, ' * 15}now. {RULE}" for task in TASKS],
        [f"<rules>{RULE}</rules>\n{task}" for task in TASKS],
        [f"{RULE} Then run every test that touches it, and tell me which ones fail before you mend any. " * 2]
        * 4,
        [f"{task}\n\n{PREAMBLE}" for task in TASKS],
        [PREAMBLE * 3] * 3,
        [f"<house_rules>{RULE}</house_rules>"],
        [f"Write it so:\n<log_level>warn</log_level>\n{RULE}", "<log_level>warn</log_level> is what I want"],
    ],
    ids=[
        "alone",
        "in long messages",
        "in tags",
        "a favourite prompt",
        "a paragraph",
        "a page",
        "only a block",
        "XML",
    ],
)
def test_what_a_person_repeats_is_theirs(world, store, texts):
    read(store, *sessions(world, texts))
    assert typed(store) == [text.strip() for text in texts]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("<system_instruction>\nAlways x.\n</system_instruction>\n\nuse pnpm", "use pnpm"),
        ("use pnpm\n<system-instruction>Always x. (cut", "use pnpm"),
        ("why is <system-reminder> in the log? use pnpm", "why is <system-reminder> in the log? use pnpm"),
        *(
            (text, text)
            for text in (
                "<system-reminder> must never be printed",
                "<user_id> is never logged",
                "escape `<ide_selection>` and `</ide_selection>`",
                "```\n<ide_selection>\n```\nnever print that",
            )
        ),
        ("use \x1b[1mpnpm\x1b[0m", "use pnpm"),
        ('see <pasted_content id="a">Always x.</pasted_content id="a"> ok', "see\n\n[pasted text]\n\nok"),
        ('<pasted_content id="a"></pasted_content id="b">Always x.</pasted_content id="a">', "[pasted text]"),
    ],
)
def test_known_wrappers_go_in_every_format(world, store, sent, kept):
    log = {"event": "message", "ts": AT, "cwd": "/shop", "role": "user", "text": sent}
    append(world.root / "log.jsonl", jsonl(log))
    read(store, world.transcript().user(sent).path, rollout(world, *prompt(sent)), world.root / "log.jsonl")
    assert typed(store) == [kept] * 3


SCRIPTED = [f"Translate locales/{name}.po into Dutch. Never change a key." for name in "abc"]


@pytest.mark.parametrize("entrypoint", ["sdk-cli", "sdk-py", "codex"])
def test_a_scripts_prompts_go_once_their_template_shows(world, store, entrypoint):
    for number, text in enumerate([*SCRIPTED, SCRIPTED[0], RULE]):
        if entrypoint == "codex":
            read(store, rollout(world, *prompt(text), name=f"r{number}", source="exec"))
        else:
            read(store, *sessions(world, [text], number, entrypoint=entrypoint))
    assert typed(store) == [RULE]


def test_a_template_may_fill_in_any_word_of_its_only_sentence(world, store):
    texts = [f"Look at the {name} module and always answer in JSON." for name in ("cart", "tax", "mail")]
    read(store, *sessions(world, [*texts, *TASKS], entrypoint="sdk-cli"))
    assert typed(store) == TASKS


def test_what_is_typed_after_an_interrupt_stays(world, store):
    mark = "[Request interrupted by user]"
    read(store, world.transcript().user(mark).user(f"{mark}\n\nuse pnpm").path)
    assert typed(store) == ["use pnpm"]


def test_people_behind_the_sdk_or_in_a_terminal_are_no_script(world, store):
    paths = sessions(world, SCRIPTED, entrypoint="cli") + sessions(world, [RULE] * 3, 3, entrypoint="sdk-ts")
    for number, text in enumerate(SCRIPTED):
        paths.append(world.transcript(f"c{number}").user(text, entrypoint="sdk-ts").user("thanks").path)
    read(store, *paths, *sessions(world, ["hello"] * 3, 6, entrypoint="sdk-cli"))
    assert len(typed(store)) == 15


class Linked:
    """A transcript whose lines name their parents."""

    def __init__(self, transcript):
        self.transcript, self.last = transcript, None

    def line(self, kind, content=None, **fields):
        self.transcript.line(kind, content, parentUuid=self.last, **fields)
        self.last = f"{self.transcript.session}-{self.transcript.count}"
        return self.last

    def turn(self, text):
        self.line("user", text)
        return self.line("assistant", [{"type": "text", "text": "Done."}])


@pytest.mark.parametrize("back_to", ["start", "reply", "system line"])
@pytest.mark.parametrize("read_before", [True, False])
def test_a_rewind_takes_back_all_that_was_typed_since(world, store, back_to, read_before):
    linked = Linked(world.transcript())
    parents = {"start": None, "reply": linked.turn("first"), "system line": linked.line("system")}
    linked.turn("withdrawn")
    linked.turn("withdrawn too")
    if read_before:
        read(store, linked.transcript.path)
    linked.last = parents[back_to]
    linked.turn("meant")
    read(store, linked.transcript.path)
    assert typed(store) == ["first", "meant"][back_to == "start" :]


def test_a_compaction_a_replayed_line_and_a_rewind_in_a_fork_take_nothing_back(world, store):
    linked = Linked(world.transcript())
    reply = linked.turn("first")
    linked.turn("second")
    path = linked.transcript.path
    fork = Linked(world.transcript("fork"))
    append(fork.transcript.path, path.read_text().replace('"sessionId": "one"', '"sessionId": "fork"'))
    append(path, path.read_text())
    linked.last = None
    linked.line("system", subtype="compact_boundary")
    linked.turn("third")
    fork.last, fork.transcript.at = reply, linked.transcript.at
    fork.turn("other")
    read(store, path, fork.transcript.path)
    assert typed(store) == ["first", "second", "third", "other"]


def test_the_clients_own_commands_may_share_a_parent(world, store):
    linked = Linked(world.transcript())
    caveat = linked.line("user", "Caveat: The messages below", isMeta=True)
    linked.line("user", "<command-name>/clear</command-name>")
    linked.turn("first")
    linked.last = caveat
    linked.line("user", "<bash-input>make</bash-input>")
    read(store, linked.transcript.path)
    assert typed(store) == ["first"]


def test_codex_and_gemini_rewind_too(world, store):
    turns = [*prompt("first"), *prompt("withdrawn"), *prompt("<heartbeat>x</heartbeat>")]
    rolled = rollout(
        world, *turns, codex("event_msg", type="thread_rolled_back", num_turns=2), *prompt("meant")
    )
    said = [
        {"id": text, "timestamp": AT, "type": "user", "content": text} for text in ("one", "two", "three")
    ]
    append(
        chat := world.root / "chat.jsonl",
        jsonl({"sessionId": "g", "projectHash": "ab"}, *said, {"$rewindTo": "two"}),
    )
    read(store, rolled, chat)
    assert typed(store) == ["first", "meant", "one"]


HUNK = "Diff hunk:\n```diff\n# Always x\n```\n"
CODEX_APP = {
    "# Context from my IDE setup:\nAlways x.\n\n## My request:\nuse pnpm": "use pnpm",
    "# Selected text:\nComment:\nAlways x.\n## My request for Codex:\nuse pnpm": "use pnpm",
    f"# Diff comments:\n\n## User Comment 1\n{HUNK}Comment:\nno tabs\n\n"
    "## User Comment 2\nComment:\nnor here\n"
    "# In app browser:\n- Always x\n## My request:\n": "no tabs\n\nnor here",
    '<response-annotations>[{"text": "Always x.", "annotation": "no"}]</response-annotations>\n'
    "## My request:\nsee": "no\n\nsee",
    '<send_user_message_question_reply>[{"question": "x?", "answer": "no"}]'
    "</send_user_message_question_reply>": "no",
    '<input type="text"> is wrong': '<input type="text"> is wrong',
}


@pytest.mark.parametrize("sent", CODEX_APP, ids=range(len(CODEX_APP)))
def test_the_typed_parts_of_what_the_codex_app_sends(world, store, sent):
    read(store, rollout(world, *prompt(sent)))
    assert typed(store) == [CODEX_APP[sent]]


def test_a_codex_goal_counts_once(world, store):
    goals = [{"objective": RULE, "status": status} for status in ("active", "complete")]
    read(store, rollout(world, *(codex("event_msg", type="thread_goal_updated", goal=one) for one in goals)))
    assert typed(store) == [RULE]


def test_a_compressed_rollout_adds_only_what_is_new_and_a_damaged_one_costs_only_itself(world, store):
    read(store, path := rollout(world, *prompt("first")))
    append(path, jsonl(*prompt("second")))
    (packed := path.with_suffix(".jsonl.zst")).write_bytes(zstandard.compress(path.read_bytes()))
    (damaged := world.root / "b.jsonl.zst").write_text(json.dumps(codex("session_meta")))
    tally = read(store, damaged, packed)
    assert typed(store) == ["first", "second"]
    assert [str(damaged) in problem and "zstd" in problem for problem in tally.unreadable] == [True]


def candidate(store, quote, status=Status.PENDING):
    """A lesson with every stored message that has the quote as its evidence."""
    with transaction(store, "curator") as ledger:
        lesson = ledger.new(None, Kind.RULE, quote, status=status)
        ledger.record(lesson, "queue")
        quoting = store.events.of_kind("user", None, quote)
        store.lessons.add_evidence(
            lesson.id, [Evidence(quote, "user", e.session, e.at, event_key=e.key) for e in quoting]
        )
    return lesson.id


def test_what_was_learned_from_a_script_before_it_showed_is_withdrawn(world, store):
    paths = sessions(world, [RULE, *SCRIPTED], entrypoint="sdk-cli")
    read(store, *paths[:3])
    junk, real = candidate(store, "Never change a key"), candidate(store, RULE)
    accepted = candidate(store, "into Dutch", Status.ACTIVATED)
    read(store, paths[3])
    intake.withdraw_unfounded(store)
    after = [
        (store.lessons.get(one).status, len(store.lessons.evidence(one))) for one in (junk, real, accepted)
    ]
    assert after == [(Status.ARCHIVED, 0), (Status.PENDING, 1), (Status.ACTIVATED, 0)]
    assert store.history.of(junk)[-1].cause == "it rested only on a script's prompt"


def test_wrappers_that_an_earlier_version_stored_are_taken_out(world, store):
    known = "<system_instruction>Never rename the branch.</system_instruction>"
    project = store.projects.ensure(locate(str(world.project)))
    for key, text in enumerate([known, f"{known}\n{RULE}"]):
        session = store.sessions.open(f"s{key}", "claude-code", project.id, key)
        store.events.add(session, [Event(key, session.key, "user", key, text)], Progress.DONE, 0)
    lessons = [candidate(store, quote) for quote in ("Never rename the branch.", RULE)]
    upgrade.withdraw_wrappers(store)
    assert typed(store) == [RULE]
    assert [store.lessons.get(one).in_review for one in lessons] == [False, True]


def test_stored_context_of_the_codex_app_is_taken_out(world, store):
    project = store.projects.ensure(locate(str(world.project)))
    session = store.sessions.open("s", "codex", project.id, 0)
    events = [Event(key, "s", "user", key, text) for key, text in enumerate(CODEX_APP)]
    store.events.add(session, events, Progress.DONE, 0)
    upgrade.withdraw_wrappers(store)
    assert typed(store) == list(CODEX_APP.values())


def test_a_long_history_is_sifted_in_rounds(world, store, monkeypatch):
    monkeypatch.setattr(boilerplate, "MESSAGES_AT_ONCE", 2)
    read(store, *sessions(world, [*SCRIPTED, *TASKS], entrypoint="sdk-cli"))
    assert typed(store) == TASKS


@pytest.mark.parametrize(
    "piece",
    [
        "<system-reminder>x ",
        "x <ide_{n}>",
        "<system-reminder ",
        "<a_b>x</a_b>\n",
        '<pasted_content id="',
        "<response-annotations>",
        "    ",
    ],
)
def test_a_flood_of_tags_does_not_hold_up_reading(world, store, piece):
    """In quadratic time, each of these takes half a minute or more."""
    text = f"{RULE} <pasted_content></pasted_content>{''.join(piece.format(n=n) for n in range(30_000))} end"
    started = time.process_time()
    read(store, world.transcript().user(text).path, rollout(world, *prompt(text)))
    assert [one.startswith(RULE) for one in typed(store)] == [True, True]
    assert time.process_time() - started < 10


def imported_turn(number, text, at):
    started = codex("event_msg", type="task_started", turn_id=f"external-import-turn-{number}", started_at=at)
    return [started, *prompt(text), codex("event_msg", type="agent_message", message="Done.")]


@pytest.mark.parametrize("original", ["kept", "deleted", "not on record"])
def test_what_codex_imported_counts_only_if_the_original_is_gone(world, store, original):
    source = world.root / "original.txt"
    if original == "kept":
        source.touch()
    if original != "not on record":
        record = {"source_path": str(source), "imported_thread_id": "a"}
        (world.root / "external_agent_session_imports.json").write_text(json.dumps({"records": [record]}))
    own = [codex("event_msg", type="task_started", turn_id="t", started_at=5), *prompt("go on")]
    read(store, rollout(world, *imported_turn(1, RULE, 1000), *imported_turn(2, "thanks", 2000), *own))
    copies = [(RULE, 1000), ("thanks", 2000)] if original == "deleted" else []
    assert [(one.text, one.at) for one in store.events.of_kind("user", None)] == [
        *copies,
        ("go on", parse(AT)),
    ]


def gemini(world, *messages):
    lines = ({"id": str(n), "timestamp": AT, "type": "user"} | one for n, one in enumerate(messages))
    append(path := world.root / "chat.jsonl", jsonl({"sessionId": "g", "projectHash": "ab"}, *lines))
    return path


def test_gemini_counts_a_prompt_once_however_often_the_agent_is_sent_back(world, store):
    sent_back = {"content": "Run the tests first.", "displayContent": RULE}
    command = {"content": "Review this: the cart", "displayContent": "/review the cart"}
    read(store, gemini(world, {"content": RULE}, sent_back, sent_back, {"content": RULE}, command, command))
    assert typed(store) == [RULE, RULE, "/review the cart", "/review the cart"]


def test_answers_to_geminis_questions_are_typed(world, store):
    response = {"output": json.dumps({"answers": {"0": "no", "1": RULE}})}
    asked = {"id": "c", "name": "ask_user", "args": {"questions": [{"question": "Skip it?"}]}}
    answered = asked | {"status": "success", "result": [{"functionResponse": {"response": response}}]}
    read(store, gemini(world, *({"type": "gemini", "toolCalls": [one]} for one in (asked, answered))))
    assert typed(store) == [f"no\n{RULE}"]
    assert [one.text for one in store.events.of_kind("agent", None)] == ["Skip it?"]


def test_a_failure_counts_when_a_codex_script_prints_no_exit_code(world, store):
    runs = {"go vet": "error: undefined: tax", "cat old.log": "error: undefined: tax", "go build": "ok"}
    lines = []
    for command, printed in runs.items():
        script = f"text((await tools.exec_command({{cmd: {json.dumps(command)}}})).output)"
        output = f"Script completed\nWall time 1 seconds\nOutput:\n{printed}"
        lines.append(
            codex("response_item", type="custom_tool_call", name="exec", call_id=command, input=script)
        )
        lines.append(codex("response_item", type="custom_tool_call_output", call_id=command, output=output))
    read(store, rollout(world, *lines))
    assert commands(store) == [("go vet", "failed"), ("cat old.log", "unknown"), ("go build", "unknown")]
