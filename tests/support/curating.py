"""Plans real windows and takes scripted answers to them, in this process."""

import json

from observer.config.settings import Settings
from observer.core.model import Progress
from observer.curator import plan, prompt
from observer.curator.backlog import Selection
from observer.curator.proposals import Summary, drop_bad_guards, take, with_history
from observer.lessons.changes import transaction
from support.transcripts import read

MODEL = Settings().with_backend("anthropic")


def windows(store, *transcripts, settings=MODEL):
    read(store, *(transcript.path for transcript in transcripts))
    return plan.make(store, settings, Selection(for_estimate=True)).windows


def shown(store, *transcripts, settings=MODEL):
    planned = windows(store, *transcripts, settings=settings)
    return "\n".join(prompt.request(store, settings, window).prompt for window in planned)


def answer(store, transcript, *proposals):
    (window,) = windows(store, transcript)
    parsed, summary = prompt.parse(json.dumps({"proposals": proposals})), Summary()
    drop_bad_guards(store, window.project_id, parsed, window.events)
    instructions = prompt.existing_instructions(store, MODEL, window.project_id, window.edits)
    instructions = with_history(store, instructions, parsed, window.events)
    with transaction(store, "curator") as ledger:
        for proposal in parsed:
            take(ledger, window.project_id, proposal, window.events, instructions, summary)
        store.events.advance(window.new_events, Progress.DONE)
    return summary
