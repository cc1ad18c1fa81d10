from observer.core.model import Event
from observer.core.project import locate
from observer.curator import proposals
from observer.lessons.changes import transaction
from observer.lessons.grounding import Proposal
from observer.store.lessons import Filter


def test_a_proposal_that_fails_halfway_through_being_stored_leaves_nothing_and_costs_no_other(world, store):
    project, summary = store.projects.ensure(locate(str(world.project))), proposals.Summary()
    events = [
        Event(1, "one", "user", 1.7e9, "always sign tags"),
        Event(2, "\ud800", "user", 1.7e9, "use pnpm here"),
    ]
    with transaction(store, "curator") as ledger:
        # SQLite refuses the second event's session only when the evidence is added, after the lesson.
        for text, quote in (("Use pnpm.", "use pnpm here"), ("Sign tags.", "always sign tags")):
            proposals.take(
                ledger, project.id, Proposal(kind="rule", text=text, quotes=[quote]), events, None, summary
            )
    assert [lesson.text for lesson in store.lessons.find(Filter())] == ["Sign tags."]
    assert (summary.queued, summary.dropped) == (1, {"storing it failed with UnicodeEncodeError": 1})
