"""`make evaluate` on a whole history."""

import json
import subprocess
import sys

from support.model_server import proposal
from support.transcripts import Transcript, jsonl
from support.world import CHECKOUT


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
    assert not world.state.exists()
