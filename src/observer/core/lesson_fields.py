"""The table of a lesson's optional text fields. Each is also an attribute of `Lesson`."""

from typing import NamedTuple

from observer.core.model import Lesson


class LessonField(NamedTuple):
    name: str
    label: str
    told: bool = False  # the agent gets it, as a line "Label: value" under the text
    exported: bool = False
    searched: bool = False
    recalled: bool = False  # its words decide whether a prompt brings the lesson up
    editable: str = ""  # the help of its flag on `add` and `edit`
    inherited: bool = True  # `promote` copies it


FIELDS = (
    LessonField(
        "question",
        "Question",
        told=True,
        exported=True,
        searched=True,
        recalled=True,
        editable="For an answer: what it answers.",
    ),
    LessonField(
        "trigger",
        "When",
        told=True,
        exported=True,
        searched=True,
        recalled=True,
        editable="When it applies; empty for always.",
    ),
    LessonField("why", "Why", told=True, exported=True, searched=True, editable="The reason for it."),
    LessonField("english", "English", exported=True, searched=True, recalled=True),
    LessonField("wrong", "What was wrong"),
    LessonField("source", "Source"),
    LessonField("missing", "Open question", inherited=False),
    LessonField("reason", "Dismissed", inherited=False),
)
TOLD = tuple(field for field in FIELDS if field.told)
EXPORTED = tuple(field for field in FIELDS if field.exported)
EDITABLE = tuple(field for field in FIELDS if field.editable)


def searched_text(lesson: Lesson) -> str:
    values = (getattr(lesson, field.name) for field in FIELDS if field.searched)
    return " ".join([lesson.text, *values, *lesson.keywords])


def recalled_text(lesson: Lesson) -> str:
    values = (getattr(lesson, field.name) for field in FIELDS if field.recalled)
    return " ".join([lesson.text, *values, *lesson.keywords])
