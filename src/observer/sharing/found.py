"""What a reader finds in a file that is imported."""

from msgspec import Struct

from observer.core.model import Kind, Status


class Foreign(Struct):
    """A lesson as another tool or an instruction file has it."""

    text: str
    tool: str = ""
    kind: Kind = Kind.RULE
    trigger: str = ""
    why: str = ""
    paths: list[str] = []  # its scope
    line: int = 0
    confidence: float | None = None
    status: Status = Status.PENDING
    folder: str = ""  # its project, where the file names one: a path, or a hash of one
    own_id: str = ""  # of an instinct that observer wrote


class Reading(Struct):
    lessons: list[Foreign] = []
    passed_over: list[Foreign] = []  # entries, list items and paragraphs that hold none
    notes: list[str] = []  # what else was left out or changed, and why
