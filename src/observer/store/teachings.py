"""How often lessons were taught, for their rank."""

from observer.store.database import Database


def sessions_by_lesson(database: Database) -> dict[str, int]:
    """For each active lesson, the sessions in which it was taught."""
    return dict(database.rows("SELECT id, sessions FROM lessons WHERE status = 'activated'"))


def recurring_fixes(database: Database) -> set[str]:
    """The active fixes whose failure was seen in more than one session."""
    fixes = "SELECT id FROM lessons WHERE status = 'activated' AND kind = 'fix'"
    return set(
        database.column(
            f"SELECT lesson_id FROM (SELECT lesson_id, session FROM evidence WHERE lesson_id IN ({fixes}) "
            f"UNION SELECT lesson_id, session FROM sightings WHERE lesson_id IN ({fixes}) "
            "AND what = 'broken') GROUP BY lesson_id HAVING count(*) > 1"
        )
    )
