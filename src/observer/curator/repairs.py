"""Brings what an earlier version stored in line with how transcripts are read now."""

from observer.lessons import projects, withdrawing
from observer.sources import placing, recurrence
from observer.store.store import Store


def withdraw_wrappers(store: Store) -> None:
    recurrence.unwrap_stored(store)
    withdrawing.withdraw_unfounded(store)


def join_split_projects(store: Store) -> None:
    projects.join_bare_worktrees(store)
    placing.place_released_strays(store)
    projects.join_vanished_folders(store)
