"""How often lessons were taught, for their rank."""

from observer.store.database import Database


def sessions_by_lesson(database: Database) -> dict[str, int]:
    """For each active lesson, the sessions in which it was taught."""
    return dict(database.rows("SELECT id, sessions FROM lessons WHERE status = 'activated'"))


def recurring_fixes(database: Database) -> set[str]:
    """The active fixes whose failure was seen in more than one session."""
    # Two sightings settle it, however many there are.
    broken = "SELECT session FROM sightings WHERE lesson_id = lessons.id AND what = 'broken' LIMIT 2"
    sessions = f"SELECT session FROM evidence WHERE lesson_id = lessons.id UNION SELECT * FROM ({broken})"
    return set(
        database.column(
            "SELECT id FROM lessons WHERE status = 'activated' AND kind = 'fix' "
            f"AND (SELECT count(*) FROM ({sessions})) > 1"
        )
    )
