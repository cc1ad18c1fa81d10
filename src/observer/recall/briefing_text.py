"""Lessons as the text that an agent reads."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from observer.recall.snapshot import ActiveLesson

HEADING = "Lessons that the user has approved for this project (from observer):"
MORE_HEADING = "More lessons that the user has approved (from observer):"
SCOPE_HEADING = "The user's lessons for what you are working on (from observer):"

# Rules and corrections stand first, under the heading itself.
_GROUPS = {"fact": "Facts:", "fix": "Known fixes:", "answer": "Answers:", "workflow": "Workflows:"}
_GROUP_ORDER = {kind: place for place, kind in enumerate(_GROUPS, 1)}
# The most that the headings of one text take. It is the same at every moment, so that a forecast holds.
FRAME_BYTES = max(map(len, (HEADING, MORE_HEADING, SCOPE_HEADING))) + len("\n".join(["", *_GROUPS.values()]))


def bullet(body: str) -> str:
    return "- " + body.replace("\n", "\n  ")


def size(body: str) -> int:
    """The bytes that a lesson adds to a text."""
    return len(bullet(body).encode(errors="replace")) + 1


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


def render_each(lead: str, lessons: "list[ActiveLesson]", closing: str, room: int) -> str:
    """For a guard or a fix. The lesson starts on the first line, the only one that a client may show.

    It has only this moment, so a text that is too long loses its reasons and is then cut, not left out.
    """
    room -= len(closing) + len(" [cut]\n")
    for bodies in ([one.body for one in lessons], [one.brief for one in lessons]):
        text = "\n".join(lead + bullet(body)[1:] for body in dict.fromkeys(bodies)).encode(errors="replace")
        if len(text) <= room:
            break
    return f"{text[:room].decode(errors='ignore')}{' [cut]' * (len(text) > room)}\n{closing}".rstrip()
