"""Sessions whose folder is not on this machine, their folders, and the project that each was found to fit."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from observer.store.database import Table
from observer.store.projects import ENABLED


class Placed(NamedTuple):
    """What a session's own evidence says: its project, or else the origin of a repository that is none."""

    folder: str
    project_id: str = ""
    origin: str = ""
    evidence: str = ""


class VanishedFolders(Table):
    def placed(self, session: str) -> Placed | None:
        sql = "SELECT folder, project_id, origin, evidence FROM placed_sessions WHERE session = ?"
        return next((Placed(*row) for row in self._db.rows(sql, session)), None)

    def placed_at(self, folder: str) -> list[Placed]:
        sql = "SELECT DISTINCT folder, project_id, origin, evidence FROM placed_sessions WHERE folder = ?"
        return [Placed(*row) for row in self._db.rows(f"{sql} AND evidence != ''", folder)]

    def has_sessions_at(self, folder: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM placed_sessions WHERE folder = ?", folder))

    def place(self, session: str, placed: Placed) -> None:
        """Without evidence, it only notes the folder of a new session."""
        verb = "REPLACE" if placed.evidence else "INSERT OR IGNORE"
        self._db.run(f"{verb} INTO placed_sessions VALUES (?,?,?,?,?)", session, *placed)

    def move(self, session: str, project_id: str) -> None:
        self._db.run("UPDATE sessions SET project_id = ?, measured = 0 WHERE key = ?", project_id, session)

    def joined_to(self, project_id: str) -> dict[str, str]:
        """The folders that were joined to a project, each with the evidence."""
        sql = "SELECT folder, evidence FROM vanished_folders WHERE joined AND project_id = ?"
        return dict(self._db.rows(sql, project_id))

    def save(self, folder: str, project_id: str, evidence: str = "") -> None:
        """Without evidence it is no join, but a doubt that bars the folder while that project is disabled."""
        sql = "REPLACE INTO vanished_folders VALUES (?,?,?,?)"
        self._db.run(sql, folder, project_id, bool(evidence), evidence)

    def end_doubt(self, folder: str) -> None:
        self._db.run("DELETE FROM vanished_folders WHERE folder = ? AND NOT joined", folder)

    def may_be_disabled(self, folder: str) -> bool:
        return bool(
            self._db.value(
                f"SELECT 1 FROM projects WHERE {ENABLED} IS 0 AND id IN ("
                "SELECT project_id FROM vanished_folders WHERE folder = ?1 AND NOT joined "
                "UNION SELECT project_id FROM placed_sessions WHERE folder = ?1)",
                folder,
            )
        )

    def unplaced(self) -> list[str]:
        """The folders with a session that has no evidence, and that no project has taken."""
        return self._db.column(
            "SELECT folder FROM placed_sessions WHERE evidence = '' "
            "AND session NOT IN (SELECT key FROM sessions) "
            "AND 'path:' || folder NOT IN (SELECT key FROM project_keys) GROUP BY 1 ORDER BY count(*) DESC"
        )

    def searched(self) -> dict[str, int]:
        """For each transcript that was searched, a hash of its time and of the projects known then."""
        return dict(self._db.rows("SELECT * FROM searched_files"))

    def note_searched(self, stamps: dict[str, int]) -> None:
        self._db.run_many("REPLACE INTO searched_files VALUES (?, ?)", stamps.items())

    def add_clues(self, session_id: int, clues: Iterable[tuple[str, str]]) -> None:
        self._db.run_many(
            "INSERT OR IGNORE INTO session_clues VALUES (?, ?, ?)", [(session_id, *one) for one in clues]
        )

    def count_proven(self) -> int:
        return int(self._db.value("SELECT count(*) FROM placed_sessions WHERE evidence != ''"))

    def counts(self) -> list[int]:
        """While these and the projects stay the same, placing the stored sessions finds nothing new."""
        return [self._db.value(f"SELECT count(*) FROM {one}") for one in ("session_clues", "placed_sessions")]

    def clues(self) -> dict[tuple[str, str, str], set[tuple[str, str]]]:
        """The kinds and values, by session, its project and its folder. A folder that is unknown is empty."""
        found: dict[tuple[str, str, str], set[tuple[str, str]]] = defaultdict(set)
        for session, project_id, folder, kind, value in self._db.stream(
            "SELECT key, sessions.project_id, coalesce(folder, ''), kind, value FROM sessions "
            "LEFT JOIN placed_sessions ON session = key LEFT JOIN session_clues ON session_id = id "
            "WHERE folder IS NOT NULL OR kind IS NOT NULL"
        ):
            found[session, project_id, folder].add((kind, value))
        return found
