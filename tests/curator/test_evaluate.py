"""`make evaluate` on a whole history."""

import json
import re
import subprocess
import sys

from support.model_server import proposal
from support.transcripts import Transcript, jsonl
from support.world import CHECKOUT

from observer.curator.windows import MAX_MESSAGES


def test_a_history_is_scored_on_answers_from_a_folder(world):
    data, answers = world.root / "data", world.root / "answers"
    said = ["we sign our tags", "we log in English", "make the button blue"]
    transcript = Transcript(data / "ada" / "one.jsonl", "one", world.project)
    for text in said:
        transcript.user(text)
    taught = [[{"session": "one", "quote": quote}] for quote in said[:2]]
    (data / "lessons.jsonl").write_text(
        jsonl(*({"developer": "ada", "text": "A.", "taught": one} for one in taught))
    )
    proposals = [
        proposal("Sign tags.", said[0]),
        proposal("Tags are signed.", said[0]),
        proposal("Blue.", said[2]),
    ]
    (answers / "ada").mkdir(parents=True)
    (answers / "ada" / "001.answer.json").write_text(json.dumps({"proposals": proposals}))
    command = [sys.executable, CHECKOUT / "benchmarks/evaluate.py", data, "--answers", answers]
    printed = subprocess.run(
        command, env=world.env, capture_output=True, text=True, check=True, timeout=180
    ).stdout
    printed = " ".join(printed.split())
    assert all(line in printed for line in ("lessons found 1 of 2", "no lesson 1 of 3", "same lesson 1 of 3"))
    assert said[1] in (answers / "ada" / "001.prompt.txt").read_text()
    sent = sum(len((answers / "ada" / name).read_bytes()) for name in ("system.txt", "001.prompt.txt"))
    assert f"{sent - len('_Schema: _'):,} bytes sent in 1 calls" in printed
    assert "rule: 'Sign tags.'" in printed
    assert not world.state.exists()


def test_cards_that_are_accepted_early_are_active_in_the_next_window(world):
    data, answers = world.root / "data", world.root / "answers" / "ada"
    transcript = Transcript(data / "ada" / "one.jsonl", "one", world.project).user("check your work")
    for number in range(MAX_MESSAGES):
        transcript.user(f"step {number}")
    transcript.user("you did not run make lint")
    taught = [{"session": "one", "quote": "check your work"}]
    (data / "lessons.jsonl").write_text(jsonl({"developer": "ada", "text": "A.", "taught": taught}))
    answers.mkdir(parents=True)
    first = [proposal("Check your work.", "check your work")]
    (answers / "001.answer.json").write_text(json.dumps({"proposals": first}))
    command = [sys.executable, CHECKOUT / "benchmarks/evaluate.py", data, "--answers", answers.parent]
    with subprocess.Popen(
        [*command, "--accept-early", "1"], env=world.env, stdout=subprocess.PIPE, text=True
    ) as running:
        try:
            assert any("002.prompt.txt" in line for line in running.stdout)
            shown = re.search(
                r'<lesson id="(\S+)"[^>]* active="yes">', (answers / "002.prompt.txt").read_text()
            )
            sharper = proposal("Run make lint.", "not run make lint", relation="sharpens", lesson_id=shown[1])
            (answers / "002.answer.json").write_text(json.dumps({"proposals": [sharper]}))
            printed = " ".join(running.stdout.read().split())
        finally:
            running.kill()
    assert "1. old: 'Check your work.' new: 'Run make lint.'" in printed
    assert "user: 'not run make lint'" in printed
