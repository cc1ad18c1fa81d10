"""One run of the offline curator."""

import time
from collections.abc import Callable

from observer.config.phrases import Phrases
from observer.config.settings import Settings
from observer.core.model import LIVE, Progress
from observer.curator import backlog, plan, results, windows, written
from observer.curator.offline import proposals
from observer.curator.offline.faults import Faults
from observer.curator.results import Summary
from observer.lessons.changes import transaction
from observer.lessons.grounding import Proposal
from observer.lessons.render.publish import publish
from observer.store.calls import Call
from observer.store.lessons import Filter
from observer.store.store import Store


def run(
    store: Store,
    settings: Settings,
    selection: backlog.Selection,
    summary: Summary,
    must_end: Callable[[], bool],
) -> None:
    phrases, faults = Phrases(store.home), Faults(store)
    told: dict[str, list[written.Written]] = {}
    for session, events, fresh in backlog.waiting(store, settings, selection):
        if must_end():
            summary.out_of_time = True
            break
        project_id = session.project_id
        found: list[proposals.Found] = []
        confirmed: list[int] = []
        with faults.skipping(session.key):
            found += proposals.of_session(phrases, events, fresh, faults)
            confirmed += windows.confirmed_messages(events, phrases)
        if project_id not in told:
            told[project_id] = written.read(store, settings, project_id)
            # Once for each project, with its first session, while all of its new messages are still waiting.
            messages = store.events.recent("user", project_id, plan.HISTORY_SESSIONS)
            waiting = {one.key for one in messages if one.progress in backlog.stages("offline")}
            with faults.skipping(session.key):
                found += proposals.repeated(phrases, messages, waiting)
        for proposal, sources in found:
            # The outer transaction puts off the publishing: once for the run is enough.
            with faults.skipping(session.key), store.transaction(), transaction(store, "curator") as ledger:
                _mark_conflict(store, phrases, project_id, proposal)
                results.take(ledger, project_id, proposal, sources, told[project_id], summary)
        with store.transaction():
            store.lessons.mark_confirmed(confirmed)
            store.events.advance([event for event in events if event.key in fresh], Progress.SEEN_OFFLINE)
        summary.events += len(fresh)
    if faults.count:
        summary.dropped["an error, which `observer status` names"] += faults.count
    if summary.events:
        dropped = summary.dropped.total()
        store.calls.save(
            Call(None, time.time(), "offline", "", summary.events, 0, 0, 0.0, summary.queued, dropped)
        )
        publish(store)


def _mark_conflict(store: Store, phrases: Phrases, project_id: str, proposal: Proposal) -> None:
    known = store.lessons.similar(proposal.text, Filter(statuses=LIVE, projects=[project_id, None]), 5)
    if rival := next((one for one in known if proposals.is_opposite(phrases, one.text, proposal.text)), None):
        proposal.relation, proposal.lesson_id = "conflicts", rival.id
