"""Tells a running session that lessons which it was given have ended, or which words replace them.

The session's state has only their keys. Their words come from the snapshot, which drops a forgotten one's.
"""

from observer.recall.selection import LessonSelector, bullet
from observer.recall.session import SessionState
from observer.recall.snapshot import GLOBAL, Snapshot

_HEADING = "Lessons that you were given earlier in this session have changed (from observer):"
_START_OVER = (
    "A lesson that you were given earlier in this session no longer applies (from observer). "
    "Disregard all of observer's earlier lessons: any that still hold are given again from here on."
)


def withdraw(snapshot: Snapshot, selector: LessonSelector, keys: list[str], room_bytes: int) -> str:
    """Return the text for these outdated lessons, and take them out of the session's state.

    It does not count against the budget. If one has no words, or they do not fit, the session starts over.
    """
    state, lines, successors = selector.state, [_HEADING], list[int]()
    for key in keys:
        scopes = (state.given.pop(key), selector.project, GLOBAL)
        rows = [row for row in snapshot.part("former") if row[0] == key and row[2] in scopes]
        if not rows:
            return _start_over(selector)
        _, _, _, words, successor_keys = rows[-1]
        following = [number for number in selector.pool if selector.keys[number] in successor_keys]
        following = list(filter(selector.is_fresh, following))
        new_words = "".join(f"\nIt is replaced by: {snapshot.lesson(number).brief}" for number in following)
        lines.append(bullet(f'This no longer applies: "{words}"{new_words}'))
        successors += following
    text = "\n".join(lines)
    if len(text.encode(errors="replace")) > room_bytes:
        return _start_over(selector)
    selector.given += dict.fromkeys(successors)
    selector.mark_given(successors, text)
    return text


def _start_over(selector: LessonSelector) -> str:
    selector.state.reset_to(SessionState())
    selector.mark_given([], _START_OVER)
    return _START_OVER
