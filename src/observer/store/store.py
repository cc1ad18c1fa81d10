"""One handle on everything that is stored. Each thread opens its own."""

from collections.abc import Callable
from typing import Self

from observer.config.settings import Home
from observer.store.activity import ActivityLog
from observer.store.calls import Calls, Consents
from observer.store.changes import History
from observer.store.database import Database, Meta
from observer.store.events import Events, Retractions, Sessions
from observer.store.lessons import Filter, Lessons, Outputs
from observer.store.positions import Files
from observer.store.projects import Projects, RemovedFolders


class Store:
    def __init__(self, home: Home, *, scratch: bool = False) -> None:
        self.home, self.is_scratch = home, scratch
        self.database = database = Database(home, scratch=scratch)
        self.transaction = database.transaction
        self.after_publishing: list[Callable[[], object]] = []  # file changes that wait for the commit
        self.decision_id = ""  # of the decision under way: one undo takes back all of its actions
        self.calls = Calls(database)
        self.consents = Consents(database)
        self.events = Events(database)
        self.files = Files(database)
        self.history = History(database)
        self.lessons = Lessons(database)
        self.meta = Meta(database)
        self.outputs = Outputs(database)
        self.projects = Projects(database)
        self.retractions = Retractions(database)
        self.sessions = Sessions(database)
        self.activity = ActivityLog(database)
        self.removed_folders = RemovedFolders(database)

    def revision(self) -> tuple[object, int]:
        """Return a value that changes when a lesson is added, changed or forgotten."""
        return self.history.latest(), self.lessons.count(Filter())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()
