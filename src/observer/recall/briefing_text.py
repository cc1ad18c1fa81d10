"""Lessons as the text that an agent reads."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import ActiveLesson

HEADING = "Lessons that the user has approved for this project (from observer):"
MORE_HEADING = "More lessons that the user has approved (from observer):"
SCOPE_HEADING = "The user's lessons for what you are working on (from observer):"
FIX_HEADING = "A fix for this failure is known (from observer):"

# Rules and corrections stand first, under the heading itself.
_GROUPS = {"fact": "Facts:", "fix": "Known fixes:", "answer": "Answers:", "workflow": "Workflows:"}
_GROUP_ORDER = {kind: place for place, kind in enumerate(_GROUPS, 1)}


def bullet(body: str) -> str:
    return "- " + body.replace("\n", "\n  ")


def size(body: str) -> int:
    """The bytes that a lesson adds to a text."""
    return len(bullet(body).encode(errors="replace")) + 1


def frame_size(heading: str) -> int:
    """The most that the headings of one text take."""
    return len(heading) + sum(len(title) + 1 for title in _GROUPS.values())


def render(heading: str, lessons: "list[ActiveLesson]", room_for_reasons: int) -> str:
    """Grouped, and oldest first whatever their rank, so that the text and a prompt cache stay the same.

    The first lessons keep their reasons while there is room.
    """
    bodies = {}
    for lesson in lessons:
        extra = size(lesson.body) - size(lesson.brief) if lesson.body != lesson.brief else 0
        fits = extra <= room_for_reasons
        room_for_reasons -= extra * fits
        bodies[lesson.id] = lesson.body if fits else lesson.brief
    lines = [heading]
    group = "" if len({lesson.kind for lesson in lessons}) > 1 else None
    for lesson in sorted(lessons, key=lambda one: (_GROUP_ORDER.get(one.kind, 0), one.created_at, one.id)):
        if group is not None and _GROUPS.get(lesson.kind, "") != group:
            lines.append(group := _GROUPS[lesson.kind])
        lines.append(bullet(bodies[lesson.id]))
    return "\n".join(lines) if lessons else ""


def render_within(heading: str, lessons: "list[ActiveLesson]", room: int) -> str:
    """For a guard or a fix, which has only this moment: a text that is too long is cut, not left out."""
    spare = room - frame_size(heading) - sum(size(lesson.brief) for lesson in lessons)
    text = render(heading, lessons, max(0, spare)).encode(errors="replace")
    return text.decode() if len(text) <= room else text[: room - 6].decode(errors="ignore") + " [cut]"
