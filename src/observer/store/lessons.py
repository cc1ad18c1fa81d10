"""Lessons, their evidence, their search index, and the files that we wrote for them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from observer.core import words
from observer.core.errors import ObserverError
from observer.core.model import Evidence, Lesson, digest, searched_text
from observer.store.database import IN_LIST, Table, listed

_decode = msgspec.json.Decoder(Lesson).decode
MIN_ID_START = 4
_ID_STARTS = "id >= ? AND id < ? || '~'"
_PROJECT = "coalesce(project_id, '')"
_SEARCH = (
    "number IN (SELECT rowid FROM lesson_words WHERE words MATCH ? "
    f"UNION SELECT number FROM lessons WHERE {_ID_STARTS})"
)
Order = Literal["confidence", "review", "newest"]
_ORDERS = {
    "confidence": "confidence DESC, number DESC",
    "review": "is_outdated AND status != 'activated', sessions DESC, confirmed DESC, confidence DESC, number",
    "newest": "number DESC",
}


class Filter(Struct, kw_only=True):
    statuses: Sequence[str] = ()
    kinds: Sequence[str] = ()
    projects: Sequence[str | None] | None = None  # None in the list stands for the global lessons
    in_review: bool = False
    outdated: bool = False
    search: str = ""

    def sql(self) -> tuple[str, list[str]]:
        """Return the WHERE clause and its values."""
        projects = None if self.projects is None else [project or "" for project in self.projects]
        columns = {"status": self.statuses or None, "kind": self.kinds or None, _PROJECT: projects}
        conditions = [f"{column} {IN_LIST}" for column, wanted in columns.items() if wanted is not None]
        values = [listed(wanted) for wanted in columns.values() if wanted is not None]
        if self.search:
            conditions.append(_SEARCH)
            values += [_search_query(self.search), *_id_starts(self.search)]
        flags = {"in_review": self.in_review, "is_outdated": self.outdated}
        return " AND ".join([*conditions, *(flag for flag in flags if flags[flag])]) or "true", values


def _search_query(search: str) -> str:
    stems = words.terms(search) or words.stems(search)
    # One Latin letter is a word, as in C++. One Chinese character starts many.
    return " ".join(f'"{stem}"*' if len(stem.encode()) > 1 else f'"{stem}"' for stem in stems) or '""'


def _id_starts(search: str) -> list[str]:
    """Return the values for `_ID_STARTS`. A shorter start would be found in ids by chance."""
    start = search.strip().lower()
    return [start if len(start) >= MIN_ID_START else "~"] * 2


def evidence_key(item: Evidence) -> int:
    return digest(item.session, float(item.at), item.quote)


def wording_key(text: str) -> int:
    return digest("wording", words.normal(text))


class Lessons(Table):
    def get(self, lesson_id: str) -> Lesson | None:
        body = self._db.value("SELECT body FROM lessons WHERE id = ?", lesson_id)
        return _decode(body) if body else None

    def named(self, name: str) -> Lesson:
        """Return the lesson with this id, or with the only id that starts so."""
        key = name.lower()
        found = self._select(f"{_ID_STARTS} LIMIT 5", key, key) if key else []
        # Sync gives one id to a lesson that two machines learned, and the other id must keep working.
        found = found or [lesson for lesson in self.linking_to(key) if key in lesson.former_ids]
        if len(found) > 1:
            ids = " or ".join(lesson.id for lesson in found)
            raise ObserverError(f"{name} could be {ids}. Type more of the id.")
        if not found:
            raise ObserverError(f"No lesson has the id {name}. `observer list --all` shows the ids.")
        return found[0]

    def with_id(self, start: str, where: Filter) -> list[Lesson]:
        condition, values = where.sql()
        return self._select(f"{condition} AND {_ID_STARTS}", *values, *_id_starts(start))

    def several(self, ids: Iterable[str]) -> list[Lesson]:
        return self._select(f"id {IN_LIST} ORDER BY number", listed(ids))

    def find(
        self, where: Filter, order: Order = "confidence", limit: int = -1, offset: int = 0
    ) -> list[Lesson]:
        condition, values = where.sql()
        # With any LIMIT, even -1, SQLite sorts thousands of rows five times as slowly.
        page = f"LIMIT {limit:d} OFFSET {offset:d}" if limit >= 0 or offset else ""
        return self._select(f"{condition} ORDER BY {_ORDERS[order]} {page}", *values)

    def count(self, where: Filter) -> int:
        condition, values = where.sql()
        return int(self._db.value(f"SELECT count(*) FROM lessons WHERE {condition}", *values))

    def sessions(self, ids: Iterable[str]) -> dict[str, int]:
        """Return the number of sessions in which each lesson was taught."""
        return dict(self._db.rows(f"SELECT id, sessions FROM lessons WHERE id {IN_LIST}", listed(ids)))

    def project_ids(self, statuses: Iterable[str]) -> list[str | None]:
        sql = f"SELECT DISTINCT project_id FROM lessons WHERE status {IN_LIST}"
        return self._db.column(sql, listed(statuses))

    def count_by_status(self) -> dict[str, int]:
        return dict(self._db.rows("SELECT status, count(*) FROM lessons GROUP BY status"))

    def in_review_by_project(self) -> dict[str, int]:
        return dict(self._db.rows(f"SELECT {_PROJECT}, count(*) FROM lessons WHERE in_review GROUP BY 1"))

    def worded(self, text: str) -> list[Lesson]:
        """Return the lessons of any project that have, or once had, this text."""
        return self._having("wordings", "key", [wording_key(text)])

    def linking_to(self, *ids: str) -> list[Lesson]:
        """Return the lessons that name, or once named, one of these ids. The caller checks in which role."""
        return self._having("links", "target", ids)

    def similar(self, text: str, where: Filter, limit: int) -> list[Lesson]:
        """Return the lessons that share most words with the text. Contradicting ones are among them."""
        query = " OR ".join(f'"{term[:5]}"*' for term in list(dict.fromkeys(words.terms(text)))[:60])
        condition, values = where.sql()
        rows = self._db.column(
            "SELECT body FROM lesson_words CROSS JOIN lessons ON number = lesson_words.rowid "
            f"WHERE words MATCH ? AND {condition} ORDER BY rank LIMIT ?",
            *(query or '""', *values, limit),
        )
        return list(map(_decode, rows))

    def save(self, lesson: Lesson) -> None:
        lesson.version += 1
        columns = "project_id, kind, status, in_review, confidence, is_outdated, body, unpublished"
        number = self._db.value(
            f"INSERT INTO lessons (id, {columns}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 1) "
            f"ON CONFLICT (id) DO UPDATE SET ({columns}) = (?2, ?3, ?4, ?5, ?6, ?7, ?8, 1) RETURNING number",
            *(lesson.id, lesson.project_id, lesson.kind, lesson.status, lesson.in_review, lesson.confidence),
            *(bool(lesson.outdated), msgspec.json.encode(lesson)),
        )
        self._index(number, lesson)
        self._db.run("INSERT OR IGNORE INTO wordings VALUES (?, ?)", wording_key(lesson.text), lesson.id)
        targets = {*lesson.conflicts_with, *lesson.replaces, *lesson.made_from, *lesson.former_ids}
        self._db.run_many("INSERT OR IGNORE INTO links VALUES (?, ?)", [(key, lesson.id) for key in targets])

    def reindex(self) -> None:
        for number, body in self._db.rows("SELECT number, body FROM lessons"):
            self._index(number, _decode(body))

    def wording_keys(self, lesson_id: str) -> list[int]:
        return self._db.column("SELECT key FROM wordings WHERE lesson_id = ?", lesson_id)

    def remove(self, lesson_id: str) -> None:
        number = self._db.value("DELETE FROM lessons WHERE id = ? RETURNING number", lesson_id)
        self._db.run("DELETE FROM lesson_words WHERE rowid = ?", number)
        for table in ("wordings", "links", "evidence", "history", "activity"):
            self._db.run(f"DELETE FROM {table} WHERE lesson_id = ?", lesson_id)

    def unpublished(self) -> list[Lesson]:
        """Return the lessons that changed since their files and the snapshot were last written."""
        return self._select("unpublished")

    def mark_published(self, written: list[Lesson]) -> None:
        """A lesson that has changed again since it was read stays unpublished."""
        by_id = {lesson.id: lesson for lesson in written}
        same = (lesson.id for lesson in self.unpublished() if by_id.get(lesson.id) == lesson)
        self._db.run(f"UPDATE lessons SET unpublished = 0 WHERE id {IN_LIST}", listed(same))

    def evidence(self, lesson_id: str) -> list[Evidence]:
        rows = self._db.rows("SELECT * FROM evidence WHERE lesson_id = ? ORDER BY at, rowid", lesson_id)
        return [Evidence(*row[1:]) for row in rows]

    def add_evidence(self, lesson_id: str, evidence: Iterable[Evidence]) -> None:
        rows = [(lesson_id, *msgspec.structs.astuple(item)) for item in evidence]
        # Two machines may disagree on `copied_from`. Empty wins: then the lesson itself was taught the quote.
        self._db.run_many(
            "INSERT INTO evidence VALUES (?,?,?,?,?,?,?,?,?,?) "
            "ON CONFLICT DO UPDATE SET copied_from = min(copied_from, excluded.copied_from)",
            rows,
        )
        self._count_sessions([lesson_id])

    def withdraw_evidence(self, lesson_id: str, keys: Collection[int]) -> None:
        withdrawn = [item for item in self.evidence(lesson_id) if evidence_key(item) in keys]
        self._db.run_many(
            "DELETE FROM evidence WHERE lesson_id = ? AND session = ? AND at = ? AND quote = ?",
            [(lesson_id, item.session, item.at, item.quote) for item in withdrawn],
        )
        self._count_sessions([lesson_id])

    def mark_confirmed(self, event_keys: list[int]) -> None:
        sql = f"UPDATE evidence SET confirmed = 1 WHERE event_key {IN_LIST} RETURNING lesson_id"
        self._count_sessions(self._db.column(sql, listed(event_keys)))

    def remove_evidence(self, sessions: list[str]) -> None:
        sql = f"DELETE FROM evidence WHERE session {IN_LIST} RETURNING lesson_id"
        self._count_sessions(self._db.column(sql, listed(sessions)))

    def taught_in(self, sessions: list[str]) -> list[Lesson]:
        return self._having("evidence", "session", sessions)

    def last_evidence_row(self) -> int:
        return int(self._db.value("SELECT coalesce(max(rowid), 0) FROM evidence"))

    def taught_after(self, row: int, since: float) -> dict[str, list[Lesson]]:
        """Return, by session, the lessons with a quote stored after `row` and typed after `since`."""
        taught: dict[str, list[Lesson]] = {}
        for session, body in self._db.rows(
            "SELECT session, body FROM evidence CROSS JOIN lessons ON id = lesson_id "
            "WHERE evidence.rowid > ? AND role = 'user' AND at >= ? "
            "GROUP BY session, number ORDER BY max(at) DESC",
            *(row, since),
        ):
            taught.setdefault(session, []).append(_decode(body))
        return taught

    def quoted_events(self, where: Filter) -> set[int]:
        condition, values = where.sql()
        sql = f"SELECT event_key FROM evidence JOIN lessons ON id = lesson_id WHERE {condition}"
        return set(self._db.column(sql, *values))

    def recurring_fixes(self) -> set[str]:
        """Return the active fixes whose failure was seen in more than one session."""
        # Two sessions are enough, so no more are read.
        broken = "SELECT session FROM activity WHERE lesson_id = lessons.id AND what = 'broken' LIMIT 2"
        sessions = f"SELECT session FROM evidence WHERE lesson_id = lessons.id UNION SELECT * FROM ({broken})"
        fixes = "SELECT id FROM lessons WHERE status = 'activated' AND kind = 'fix'"
        return set(self._db.column(f"{fixes} AND (SELECT count(*) FROM ({sessions})) > 1"))

    def _index(self, number: int, lesson: Lesson) -> None:
        indexed = " ".join(words.split(searched_text(lesson), single_characters=True))
        self._db.run("REPLACE INTO lesson_words (rowid, words) VALUES (?, ?)", number, indexed)

    def _count_sessions(self, ids: list[str]) -> None:
        self._db.run(
            "UPDATE lessons SET (sessions, confirmed) = (SELECT count(DISTINCT nullif(session, '')), "
            "coalesce(max(evidence.confirmed), 0) FROM evidence WHERE lesson_id = lessons.id) "
            f"WHERE id {IN_LIST}",
            listed(ids),
        )

    def _having(self, table: str, column: str, values: Iterable[object]) -> list[Lesson]:
        """Return the lessons that have a row in another table with one of these values, oldest first."""
        ids = f"SELECT lesson_id FROM {table} WHERE {column} {IN_LIST}"
        return self._select(f"id IN ({ids}) ORDER BY number", listed(values))

    def _select(self, condition: str, *values: object) -> list[Lesson]:
        return list(map(_decode, self._db.column(f"SELECT body FROM lessons WHERE {condition}", *values)))


OutputKind = Literal["draft", "instinct", "skill", "shared", "block"]


class Output(Struct):
    """A file that we wrote. We only ever change or remove our own."""

    path: str
    kind: OutputKind
    owner: str  # a lesson's id; for a block, its project's
    digest: int


class Outputs(Table):
    def at(self, path: str) -> Output | None:
        return next(iter(self._select("path = ?", path)), None)

    def of(self, owner: str) -> list[Output]:
        return self._select("owner = ?", owner)

    def of_kind(self, kind: OutputKind) -> list[Output]:
        return self._select("kind = ?", kind)

    def save(self, output: Output) -> None:
        self._db.run("REPLACE INTO outputs VALUES (?, ?, ?, ?)", *msgspec.structs.astuple(output))

    def move(self, old_folder: str, new_folder: str) -> None:
        """Update the paths of our files in a repository that has moved."""
        self._db.run(
            "UPDATE OR REPLACE outputs SET path = ?2 || substr(path, length(?1) + 1) "
            "WHERE path > ?1 || '/' AND path < ?1 || '0' AND kind IN ('skill', 'shared', 'block')",
            *(old_folder, new_folder),
        )

    def note_lines(self, lines: list[tuple[int, str]]) -> None:
        """Record hashes of lines in a block, each with its lesson's id. They are stored as its wordings."""
        self._db.run_many("INSERT OR IGNORE INTO wordings VALUES (?, ?)", lines)

    def lessons_behind(self, key: int, project_id: str) -> list[str]:
        """Return the ids of a project's lessons that have had this line or wording."""
        return self._db.column(
            "SELECT id FROM wordings CROSS JOIN lessons ON id = lesson_id WHERE key = ? AND project_id = ?",
            *(key, project_id),
        )

    def remove(self, path: str) -> None:
        self._db.run("DELETE FROM outputs WHERE path = ?", path)

    def _select(self, condition: str, value: str) -> list[Output]:
        rows = self._db.rows(f"SELECT * FROM outputs WHERE {condition} ORDER BY path", value)
        return [Output(*row) for row in rows]
