"""Plans real windows and takes scripted answers to them, in this process."""

import json

from observer.config.settings import Settings
from observer.core.model import Progress
from observer.curator import plan, proposed_guards, results, written
from observer.curator.backlog import Selection
from observer.curator.model import prompt
from observer.lessons.changes import transaction
from support.transcripts import read

MODEL = Settings().with_backend("anthropic")


def windows(store, *transcripts, settings=MODEL):
    read(store, *(transcript.path for transcript in transcripts))
    return plan.make(store, settings, Selection(for_estimate=True)).windows


def shown(store, *transcripts, settings=MODEL):
    planned = windows(store, *transcripts, settings=settings)
    return "\n".join(prompt.render(store, settings, window) for window in planned)


def answer(store, transcript, *proposals):
    (window,) = windows(store, transcript)
    parsed, summary = prompt.parse(json.dumps({"proposals": proposals})), results.Summary()
    proposed_guards.drop_misses(store, window.project_id, parsed, window.events)
    told = written.read(store, MODEL, window.project_id)
    with transaction(store, "curator") as ledger:
        for proposal in parsed:
            results.take(ledger, window.project_id, proposal, window.events, told, summary)
        store.events.advance(window.new_events, Progress.DONE)
    return summary
