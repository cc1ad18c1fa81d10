"""A lesson and its sessions, for the tests of the report."""

import time

from observer.core.model import Activity, Evidence, Kind
from observer.core.project import locate
from observer.core.times import DAY
from observer.impact import verdicts
from observer.impact.measure import measure
from observer.lessons import actions
from observer.lessons.changes import transaction
from support.transcripts import read


class Story:
    """A lesson about npm, and sessions that happen around its changes."""

    def __init__(self, world, store):
        self.world, self.store, self.count = world, store, 0
        with transaction(store) as ledger:
            project = store.projects.ensure(locate(str(world.project)))
            self.lesson = ledger.new(project.id, Kind.RULE, "Use pnpm.")
            ledger.record(self.lesson, "add")

    def take(self, action, **options):
        actions.take(self.store, action, self.lesson.id, **options)
        time.sleep(0.01)  # SQLite's clock counts milliseconds

    def sessions(self, count, command="pnpm install", *, shown=True, taught=False, text="", cwd=None):
        for _ in range(count):
            self.count += 1
            name = f"s{self.count}"
            # Transcripts count seconds, so these are dated by when they are read.
            transcript = (
                self.world.transcript(name, cwd).when(time.time() + DAY).command(command).edit("a.js", text)
            )
            read(self.store, transcript.path)
            if shown:
                self.store.activity.add([Activity(self.lesson.id, name, "shown", time.time())])
            if taught:
                self.store.lessons.add_evidence(
                    self.lesson.id, [Evidence("pnpm!", "user", name, time.time())]
                )
        time.sleep(0.01)

    def proof(self):
        measure(self.store)
        found = verdicts.effect(self.store, self.store.lessons.get(self.lesson.id))
        before, after = found.before, found.after
        return found.verdict, (before.lapses, before.sessions), (after.lapses, after.sessions)
