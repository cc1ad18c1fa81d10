"""Messages that turn out not to be the user's word: programs' prompts, wrappers, and what was rewound."""

from collections.abc import Iterable

from observer.core.model import Event
from observer.store.database import IN_LIST, Table, listed
from observer.store.events import Events
from observer.store.meta import Meta

_MESSAGES_PER_COMMIT = 500
_WITHOUT_TERMINAL = """
SELECT events.id, events.key, sessions.key, kind, at, text, tool
FROM events CROSS JOIN sessions ON sessions.id = session_id
WHERE kind = 'user' AND tool != ''
"""
# A trimmed message that has since aged out cannot be checked, and what quotes it stays.
_UNFOUNDED = """
FROM retractions CROSS JOIN evidence ON event_key = retractions.key LEFT JOIN events ON events.key = event_key
WHERE role = 'user' AND (whole OR NOT instr(events.text, quote))
"""


class Retractions(Table):
    def expect_sifting(self) -> None:
        """Call this before storing prompts that a script may have sent, in the same transaction."""
        self._db.run("INSERT OR IGNORE INTO meta SELECT 'unsifted_after', coalesce(max(id), 0) FROM events")

    def unsifted(self, most: int, earlier: int) -> tuple[list[Event], int] | None:
        """If any wait: the next such prompts, with some `earlier` ones, and how far they reach."""
        after, last = Meta(self._db).get("unsifted_after"), self._latest_message()
        if after is None:
            return None
        rows = self._db.rows(f"{_WITHOUT_TERMINAL} AND events.id > ? ORDER BY events.id LIMIT ?", after, most)
        last = rows[-1][0] if len(rows) == most else last
        rows += self._db.rows(
            f"{_WITHOUT_TERMINAL} AND events.id <= ? ORDER BY events.id DESC LIMIT ?", after, earlier
        )
        return [Event(*row[1:]) for row in rows], last

    def mark_sifted(self, last: int) -> None:
        with self._db.transaction():  # another process may have stored more meanwhile
            Meta(self._db).set("unsifted_after", last if self._latest_message() > last else None)

    def only_prompts(self, messages: list[Event]) -> list[Event]:
        """Those that are the only message of their session."""
        single = set(
            self._db.column(
                f"SELECT key FROM sessions WHERE key {IN_LIST} "
                "AND (SELECT sum(count) FROM tallies WHERE session_id = id AND kind = 'user') = 1",
                listed(one.session for one in messages),
            )
        )
        return [one for one in messages if one.session in single]

    def boilerplate(self, kind: str) -> set[int]:
        return set(self._db.column("SELECT key FROM boilerplate WHERE kind = ?", kind))

    def add_boilerplate(self, kind: str, keys: Iterable[int]) -> None:
        self._db.run_many("INSERT OR IGNORE INTO boilerplate VALUES (?, ?)", [(key, kind) for key in keys])

    def in_session(self, session: str, keys: list[int]) -> list[int]:
        """A fork's copy of a message is its parent's event, which a rewind in the fork does not take back."""
        return self._db.column(
            f"SELECT events.key FROM events CROSS JOIN sessions ON sessions.id = session_id "
            f"WHERE events.key {IN_LIST} AND sessions.key = ?",
            *(listed(keys), session),
        )

    def retract(self, remains: dict[int, str], reason: str) -> None:
        """Cut each message down to what remains of it, or remove it if that is nothing."""
        keys = list(remains)
        for start in range(0, len(keys), _MESSAGES_PER_COMMIT):
            some = keys[start : start + _MESSAGES_PER_COMMIT]
            gone = [key for key in some if not remains[key]]
            with self._db.transaction():
                self._db.run(
                    f"UPDATE sessions SET measured = 0 "
                    f"WHERE id IN (SELECT session_id FROM events WHERE key {IN_LIST})",
                    listed(some),
                )
                self._db.run_many("UPDATE events SET text = ? WHERE key = ?", [(remains[k], k) for k in some])
                Events(self._db).add_tombstones(gone)
                self._db.run(f"DELETE FROM events WHERE key {IN_LIST}", listed(gone))
                self._db.run_many(
                    "REPLACE INTO retractions VALUES (?, ?, ?)", [(k, reason, not remains[k]) for k in some]
                )

    def retracted(self, reason: str) -> dict[int, bool]:
        """The keys of messages, each with whether it was removed whole."""
        return dict(self._db.rows("SELECT key, whole FROM retractions WHERE reason = ?", reason))

    def reinstate(self, message: Event) -> None:
        """Make room for a retracted message to be stored anew."""
        for table in ("events", "tombstones", "retractions"):
            self._db.run(f"DELETE FROM {table} WHERE key = ?", message.key)

    def withdrawn_lessons(self, cause: str) -> list[str]:
        """Those that were archived for this cause, and that nobody has acted on since."""
        return self._db.column(
            "SELECT lesson_id FROM history AS line WHERE action = 'withdraw' AND cause = ? AND NOT EXISTS "
            "(SELECT 1 FROM history WHERE lesson_id = line.lesson_id AND id > line.id AND actor = 'user')",
            cause,
        )

    def unfounded_lessons(self) -> dict[str, str]:
        """The lessons that quote retracted text as the user's, each with what that text was."""
        return dict(self._db.rows(f"SELECT lesson_id, reason {_UNFOUNDED}"))

    def remove_unfounded_evidence(self, lesson_ids: list[str]) -> None:
        self._db.run(
            f"DELETE FROM evidence WHERE rowid IN "
            f"(SELECT evidence.rowid {_UNFOUNDED} AND +lesson_id {IN_LIST})",
            listed(lesson_ids),
        )

    def _latest_message(self) -> int:
        return int(self._db.value("SELECT max(id) FROM events WHERE kind = 'user'") or 0)
