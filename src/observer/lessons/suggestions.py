"""What follows from the lessons themselves: one rule for a theme, and a lesson that wants to be global."""

import re

from observer.core import words
from observer.core.model import LIVE, Kind, Lesson
from observer.lessons import lifecycle
from observer.lessons.ledger import Ledger
from observer.store.lessons import Filter, wording_key
from observer.store.store import Store

THEME_SIZE = range(3, 7)
_REJECTED = re.compile(r"(?i)\b(?:instead of|rather than|not|statt|nicht) \S+\W*$")
# Shared by corrections that have nothing else in common.
_BROAD = frozenset(
    words.stems("said asked told wrong correct function name error command line issue comment")
)


def combine_themes(ledger: Ledger, project_id: str) -> int:
    """Propose one rule for each three or more corrections that share a topic. Each is combined only once."""
    lessons = ledger.store.lessons.find(Filter(projects=[project_id]), "newest")[::-1]
    combined = {replaced for lesson in lessons for replaced in lesson.replaces}
    topics: dict[str, list[Lesson]] = {}
    for lesson in lessons:
        if (
            lesson.kind is Kind.CORRECTION
            and lesson.status in LIVE
            and not lesson.missing
            and not lesson.conflicts_with
        ):
            # What is rejected makes no theme: three tools "instead of npm" contradict each other.
            wanted = _REJECTED.sub("", lesson.english or lesson.text)
            for term in dict.fromkeys(words.terms(" ".join([wanted, *lesson.keywords[:1]]))):
                topics.setdefault(term, []).append(lesson)
    proposed = 0
    for term, members in sorted(topics.items(), key=lambda topic: -len(topic[1])):
        members = [member for member in members if member.id not in combined]
        if len(members) in THEME_SIZE and term not in _BROAD and len(term.encode()) > 2:
            spoken = re.findall(
                r"\w+", " ".join(f"{one.english or one.text} {' '.join(one.keywords)}" for one in members)
            )
            topic = next((word for word in spoken if words.stems(word) == [term]), term)
            text = f"About {topic.lower()}: " + " ".join(member.text.rstrip(".") + "." for member in members)
            combined.update(member.id for member in members)
            if not ledger.store.events.tombstoned([wording_key(text)]):
                rule = ledger.new(project_id, Kind.RULE, text, replaces=[member.id for member in members])
                lifecycle.derive(ledger, rule, members, "evolve")
                proposed += 1
    return proposed


def wants_promotion(store: Store, lesson: Lesson) -> bool:
    if not lesson.active or lesson.kind is Kind.ANSWER:
        return False
    twins = store.lessons.worded(lesson.text)
    return (
        all(twin.project_id for twin in twins) and len({twin.project_id for twin in twins if twin.active}) > 1
    )
