"""A lesson as text: what the agent gets, and the Markdown file that people may edit."""

import re
import unicodedata
from collections.abc import Sequence

import msgspec

from observer.core.errors import ObserverError
from observer.core.model import TOLD, Kind, Lesson, LessonField, Route
from observer.core.redact import MASK, redact
from observer.core.text import one_line, without_invisible
from observer.lessons.render import front_matter

MAX_TEXT_CHARS = 20_000


def clean(text: str) -> str:
    """Text from a person, a model or a file, as it may be stored."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text.replace("\r\n", "\n"))  # pasted from a terminal, with colours
    return redact(without_invisible(plain)).strip()


def checked(text: str) -> str:
    text = clean(text)
    if not text:
        raise ObserverError("A lesson needs some text. Say in one sentence what the agent should do or know.")
    if len(text) > MAX_TEXT_CHARS:
        raise ObserverError(
            f"That lesson has {len(text):,} characters. Shorten it to {MAX_TEXT_CHARS:,} at most."
        )
    return text


def masking_note(lesson: Lesson) -> str:
    """For whoever has just given or approved its words: they are not all there."""
    if MASK.encode() not in msgspec.json.encode(lesson):
        return ""
    return (
        f"{MASK} in {lesson.id} replaces what looked like a secret, which is never stored. "
        f"If it was none, reword it with `observer edit {lesson.id}`."
    )


def body(lesson: Lesson, fields: Sequence[LessonField] = TOLD) -> str:
    """The text, then a line for each of these fields. By default, exactly what the agent is told."""
    notes = [
        f"{field.label}: {one_line(value)}" for field in fields if (value := getattr(lesson, field.name))
    ]
    return "\n".join([lesson.text, *notes])


def scope_line(lesson: Lesson) -> str:
    """Follows the body wherever an agent reads it, or the lesson would seem to hold everywhere."""
    scope = ", ".join(f"`{one_line(one)}`" for one in (*lesson.when_paths, *lesson.when_commands))
    return f"\nFor: {scope}" if scope else ""


def document(lesson: Lesson) -> str:
    if lesson.document:
        return lesson.document
    if lesson.kind is Kind.WORKFLOW:
        return _skill(lesson)
    return f"---\nid: {lesson.id}\nkind: {lesson.kind}\n---\n{body(lesson)}\n"


def as_given(lesson: Lesson) -> str:
    """A workflow reaches the agent as a skill; every other lesson as its body."""
    return document(lesson) if lesson.kind is Kind.WORKFLOW else body(lesson)


def adopt(lesson: Lesson, text: str) -> None:
    """Make an edited document the lesson's content."""
    text = clean(text) + "\n"
    block, content = front_matter.split(text)
    if not block and re.match(r"---[ \t]*\n(?:id|kind|name):", text):
        raise ObserverError("Its front matter is not closed. End it with a line of ---.")
    if lesson.kind is Kind.WORKFLOW:
        checked(content)
        lesson.text = clean(front_matter.text(front_matter.parse(block), "description")) or lesson.text
    else:
        adopt_body(lesson, content)
    lesson.document = text


def adopt_body(lesson: Lesson, content: str, fields: Sequence[LessonField] = TOLD) -> None:
    lines = content.splitlines()
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    for field in fields:
        note = next((line for line in lines[first + 1 :] if re.match(rf"{field.label}:\s", line)), None)
        setattr(lesson, field.name, clean(note.partition(":")[2]) if note else "")
        if note:
            lines.remove(note)
    lesson.text = checked("\n".join(lines))


def slug(text: str, fallback: str = "lesson") -> str:
    """Safe as a file name, whatever the text."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", plain)[:6])[:48].strip("-") or fallback


def skill_name(lesson: Lesson) -> str:
    return slug((lesson.route and lesson.route.name) or lesson.english or lesson.text, "workflow")


def missing_from(route: Route | None) -> str:
    route = route or Route()
    needed = {
        "a check that passed": route.check,
        "the failure that it avoids": route.avoids,
        "a dead end that was ruled out": route.dead_end,
    }
    missing = [name for name, value in needed.items() if not value]
    return f"A skill still needs {' and '.join(missing)}." if missing else ""


def skill_marker(lesson: Lesson) -> str:
    return f"<!-- Written by observer for lesson {lesson.id}. -->"


def _skill(lesson: Lesson) -> str:
    route = lesson.route or Route()
    description = one_line(f"{lesson.text} {f'Use when: {lesson.trigger}' if lesson.trigger else ''}")[:1000]
    sections = {
        "Steps": "\n".join(f"{number}. {_code(step)}" for number, step in enumerate(route.steps, 1)),
        "Check": route.check and _code(route.check),
        "The failure this avoids": route.avoids,
        "What did not work": route.dead_end,
    }
    head = f"---\nname: {skill_name(lesson)}\ndescription: {front_matter.quoted(description)}\n---"
    parts = [head, lesson.text, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)]
    # A credential is named by its variable.
    return re.sub(r"\b([A-Z][A-Z0-9_]+)=[\"']?\[REDACTED\][\"']?", r'\1="$\1"', "\n\n".join(parts)) + "\n"


def _code(command: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", command)), default=0) + 1)
    pad = " " if len(fence) > 1 else ""
    return f"{fence}{pad}{command.replace(chr(10), chr(10) + '   ')}{pad}{fence}"
