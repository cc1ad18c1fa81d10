"""Several machines in one process, each with a home, a clone of one repository and a clock of its own."""

import time
from contextlib import contextmanager
from unittest import mock

from observer.config.settings import Home, Settings, Sync
from observer.core.model import Evidence, Kind
from observer.core.project import locate
from observer.lessons import actions, forget, intake
from observer.lessons.changes import transaction
from observer.store.lessons import Filter
from observer.store.store import Store
from observer.sync import exchange
from observer.sync.folder import Key, contents_of, file_of, save

ORIGIN = "git@example.invalid:acme/shop.git"
KEY = Key(bytes(range(32)))


def readable(*paths):
    """What someone with the key finds in these files."""
    return b"".join(contents_of(path, KEY) for path in paths if path.is_file())


def settle(*machines):
    for machine in machines * 2:
        machine.sync()


class Machine:
    def __init__(self, root, folder, clock_error=0):
        self.folder, self.clock_error = folder, clock_error
        self.clone = root / "shop"
        (self.clone / ".git").mkdir(parents=True)
        (self.clone / ".git/config").write_text(f'[remote "origin"]\n\turl = {ORIGIN}\n')
        self.store = Store(Home(root / "state"))
        save(self.store.home, KEY)
        self.project = self.store.projects.ensure(locate(str(self.clone))).id

    @contextmanager
    def own_clock(self):
        real = time.time
        with mock.patch("time.time", lambda: real() + self.clock_error):
            yield

    def learn(self, text, session="s", is_global=False):
        """As the curator does, from a message of the user's."""
        with self.own_clock(), transaction(self.store, "curator") as ledger:
            lesson = ledger.new(None if is_global else self.project, Kind.RULE, text)
            quote = Evidence(text, "user", session, ledger.now, f"by the way. {text}", "the agent's words")
            return intake.submit(ledger, lesson, [quote])[0].id

    def active(self, text):
        return self.take("accept", self.learn(text)).id

    def take(self, action, lesson_id, **options):
        with self.own_clock():
            return actions.take(self.store, action, lesson_id, **options)

    def forget(self, lesson_id):
        with self.own_clock():
            plan = forget.of_lesson(self.store, lesson_id)
            return exchange.forget(self.store, Settings(sync=Sync(str(self.folder))), plan)

    def sync(self):
        with self.own_clock():
            return exchange.run(self.store, self.folder)

    def lessons(self):
        return self.store.lessons.find(Filter(), "newest")

    def statuses(self):
        return sorted((lesson.text, lesson.status.label) for lesson in self.lessons())

    def decisions(self, lesson_id):
        return [one.action for one in self.store.history.of(lesson_id) if one.actor == "user"]

    @property
    def file(self):
        return file_of(self.folder, exchange.last_sync(self.store).machine)
