"""Plans real windows and takes scripted answers to them, in this process."""

import json

from observer.config.settings import Settings
from observer.core.model import Progress
from observer.curator import prompt, run
from observer.curator.backlog import Selection
from observer.curator.proposals import Summary, drop_bad_guards, find_written, take
from observer.lessons.changes import transaction
from support.transcripts import read

MODEL = Settings().with_backend("anthropic")


def windows(store, *transcripts, settings=MODEL):
    read(store, *(transcript.path for transcript in transcripts))
    return run.make_plan(store, settings, Selection(for_estimate=True)).windows


def shown(store, *transcripts, settings=MODEL):
    planned = windows(store, *transcripts, settings=settings)
    return "\n".join(prompt.Builder(store, settings).request(window).prompt for window in planned)


def answer(store, transcript, *proposals):
    (window,) = windows(store, transcript)
    parsed, summary = prompt.parse(json.dumps({"proposals": proposals})), Summary()
    files = prompt.Builder(store, MODEL).instructions(window.project_id, window.edits)
    written = [find_written(store, proposal, window.events, files) for proposal in parsed]
    for proposal in filter(None, parsed):
        drop_bad_guards(store, window.project_id, proposal, window.events)
    with transaction(store, "curator") as ledger:
        for proposal, in_file in zip(parsed, written, strict=True):
            take(ledger, window.project_id, proposal, window.events, in_file, summary)
        store.events.advance(window.new_events, Progress.DONE)
    return summary
