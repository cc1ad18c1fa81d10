import re

import pytest
from support.curating import MODEL
from support.model_server import proposal, proposing
from support.transcripts import read

from observer.curator import budget, run
from observer.curator.backlog import Selection


def test_the_estimate_allows_for_the_lessons_that_later_windows_show(world, model, store):
    def teach(body):
        said = re.findall(r"<user>(look at page \d+ now)", body)[::7]
        text = "Keep each page that a visitor can reach from the menu below its size limit, also after:"
        return proposing(*(proposal(f"{text} {one}.", one) for one in said))

    transcript = world.transcript()
    for number in range(280):
        transcript.user(f"look at page {number} now")
    read(store, transcript.path)
    requests, estimate = run.preview(store, MODEL, Selection())
    model.answer = teach
    world.scan()
    previewed = sum(map(budget.input_tokens, requests))
    lessons = "".join(re.findall(r"<lesson .*</lesson>", "\n".join(model.windows)))
    assert estimate.calls == len(model.windows)
    assert estimate.input_tokens - previewed == pytest.approx(budget.estimated_tokens(lessons), rel=0.2)
