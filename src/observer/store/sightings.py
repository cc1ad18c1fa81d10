"""The sessions in which a lesson was shown, followed or broken."""

from collections.abc import Iterable

from observer.core.model import Sighting
from observer.store.database import Table


class Sightings(Table):
    def add(self, sightings: Iterable[Sighting]) -> None:
        self._db.run_many(
            "INSERT INTO sightings SELECT id, ?, ?, ? FROM lessons WHERE id = ? "
            "ON CONFLICT DO UPDATE SET at = max(at, excluded.at)",
            [(one.session, one.what, one.at, one.lesson_id) for one in sightings],
        )

    def of(self, lesson_id: str, what: str) -> dict[str, float]:
        """Each session, with the last time that it happened there."""
        return dict(
            self._db.rows(
                "SELECT session, at FROM sightings WHERE lesson_id = ? AND what = ?", lesson_id, what
            )
        )

    def clear(self, lesson_id: str, what: str) -> None:
        self._db.run("DELETE FROM sightings WHERE lesson_id = ? AND what = ?", lesson_id, what)
