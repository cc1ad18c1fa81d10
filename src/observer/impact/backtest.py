"""How often a guard would have fired in the past, so that the user can judge it before it is on."""

from collections.abc import Iterable

from msgspec import Struct, field

from observer.core.model import Event, Guard, Lesson
from observer.core.text import counted
from observer.impact.firings import Firing, Replay
from observer.lessons import guard_rules
from observer.store.sightings import Outcomes
from observer.store.store import Store

EXAMPLES = 8
# A card tries the newest sessions only.
QUICK_SESSIONS, QUICK_BYTES = 200, 24 * 2**20
# It would nag if it fired in this share of sessions, or this often in each. Fewer firings show nothing.
NAGGING_SHARE, NAGGING_RATE, NAGGING_FIRINGS = 1 / 3, 1.0, 10


class Stretch(Struct):
    sessions: int = 0
    firings: int = 0


class Backtest(Struct):
    firings: list[Firing] = []  # oldest first
    sessions: int = 0  # those that it was tried on
    before_taught: Stretch = field(default_factory=Stretch)
    after_taught: Stretch = field(default_factory=Stretch)
    older_sessions: int = 0  # not tried, to be quick
    transcripts: int | None = None  # for a text rule: the sessions whose transcripts still exist
    transcripts_gone: int = 0
    too_slow: bool = False

    @property
    def sessions_met(self) -> int:
        return len({firing.session for firing in self.firings})

    @property
    def per_session(self) -> float:
        return len(self.firings) / max(1, self.sessions)

    @property
    def nags(self) -> bool:
        often = self.sessions_met > self.sessions * NAGGING_SHARE or self.per_session > NAGGING_RATE
        return often and len(self.firings) >= NAGGING_FIRINGS

    @property
    def examples(self) -> list[Firing]:
        distinct = {firing.text: firing for firing in self.firings}
        return sorted(distinct.values(), key=lambda firing: -firing.at)[:EXAMPLES]

    @property
    def warning(self) -> str:
        if self.too_slow:
            return "Its pattern was too slow on a past edit. The hook lets such a call through: simplify it."
        return "That is so often that it would nag. Narrow it, or leave it off." if self.nags else ""

    @property
    def summary(self) -> list[str]:
        lines = [self._how_often()]
        if self.firings and self.after_taught.sessions and self.before_taught.sessions:
            before, after = (
                f"{one.firings:,} in {counted(one.sessions, 'session')}"
                for one in (self.before_taught, self.after_taught)
            )
            lines.append(f"Before the lesson was taught: {before}. Since: {after}.")
        if self.transcripts is not None and (self.transcripts or self.transcripts_gone):
            gone = f"; {self.transcripts_gone:,} more no longer exist" if self.transcripts_gone else ""
            lines.append(
                f"Edits are not stored, so this rests on {counted(self.transcripts, 'transcript')}{gone}."
            )
        return lines

    def _how_often(self) -> str:
        if not self.sessions:
            return "There is no past session to try it on."
        sessions = ("the last " if self.older_sessions else "") + counted(self.sessions, "session")
        if not self.firings:
            return f"It would have met no call in {sessions}."
        failed = sum(firing.failed for firing in self.firings)
        calls = counted(len(self.firings), "past call") + (f", of which {failed} failed" if failed else "")
        rate = f"{self.per_session:.2g}" if self.per_session < 10 else f"{self.per_session:.0f}"
        return f"It would have met {calls}, in {self.sessions_met} of {sessions} ({rate} a session)."


def run(store: Store, lesson: Lesson, guard: Guard, *, quick: bool = False) -> Backtest:
    queries, replay = Outcomes(store.database), Replay(store)
    rules = {0: guard_rules.compiled(guard, lesson)}
    taught_at = min([lesson.created_at, *(at for _, _, at in queries.teachings([lesson.id]))])
    found = Backtest(transcripts=0 if guard.adds else None)
    sessions = store.sessions.of_project(lesson.project_id)
    for index, session in enumerate(sessions):
        if quick and (index >= QUICK_SESSIONS or replay.reread_bytes > QUICK_BYTES):
            found.older_sessions = len(sessions) - index
            break
        if (calls := queries.events(session, "command", "edit")) is None:
            continue
        if found.transcripts is not None:
            exists = replay.has_transcript(session.key)
            found.transcripts += exists
            found.transcripts_gone += not exists
            if not (exists or guard.commands or guard.paths):
                continue
        replay.add(calls, session.project_id, rules)
        found.sessions += 1
        # The session in which it was taught is on both sides.
        found.before_taught.sessions += session.started_at <= taught_at
        found.after_taught.sessions += session.last_at > taught_at
    found.firings = sorted(replay.take().get(0, []), key=lambda firing: firing.at)
    found.before_taught.firings = sum(firing.at <= taught_at for firing in found.firings)
    found.after_taught.firings = len(found.firings) - found.before_taught.firings
    found.too_slow = bool(replay.too_slow)
    return found


def meets_any(store: Store, lesson: Lesson, guard: Guard, events: Iterable[Event]) -> bool:
    """Whether the guard meets one of these calls. A text rule meets none whose transcript is gone."""
    by_session: dict[str, list[Event]] = {}
    for event in events:
        by_session.setdefault(event.session, []).append(event)
    replay, rules = Replay(store), {0: guard_rules.compiled(guard, lesson)}
    for calls in by_session.values():
        replay.add(calls, lesson.project_id, rules)
    return bool(replay.take()) and not replay.too_slow
