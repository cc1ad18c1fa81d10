"""The data types that all packages share."""

import hashlib
import re
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

EventKind = Literal["user", "agent", "command", "edit", "skill", "tool"]
# masked: exit 0 through a pipe, with a failure in the output. denied: it never ran.
Outcome = Literal["", "running", "passed", "failed", "masked", "denied", "unknown"]
Origin = Literal["curated", "user", "imported", "agent"]


def digest(*parts: object) -> int:
    """Return a stable 64-bit hash that fits an SQLite integer."""
    data = (str(parts[0]) if len(parts) == 1 else "\0".join(map(str, parts))).encode("utf-8", "replace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


class Progress(IntEnum):
    """How far curation has come with a message or command. Other events are only their context."""

    HELD = 0  # in format 1 only: read while no model was chosen
    NEW = 1
    SEEN_OFFLINE = 2
    DONE = 3
    SET_ASIDE = 4


NEEDS_OFFLINE = (Progress.HELD, Progress.NEW)
NEEDS_MODEL = (*NEEDS_OFFLINE, Progress.SEEN_OFFLINE)


class Event(Struct, gc=False):
    key: int
    session: str
    kind: EventKind
    at: float
    text: str
    tool: str = ""
    outcome: Outcome = ""
    output: str = ""
    exit_code: int | None = None
    duration_ms: int | None = None
    tokens: int = 0
    expected_cost: float | None = None
    actual_cost: float | None = None
    from_log: bool = False  # from a log without ids, so a transcript's copy replaces it
    progress: int = Progress.NEW
    failed_attempts: int = 0  # curator calls that failed because of its window

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "masked")


class Activity(Struct):
    """A session in which a lesson was shown, followed or broken, or in which its guard fired."""

    lesson_id: str
    session: str
    what: str  # such as shown, warned, blocked, followed or broken
    at: float


class Project(Struct):
    id: str
    path: str
    enabled: bool | None  # None: neither enabled nor disabled

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2] or self.path


class Kind(StrEnum):
    RULE = "rule"
    CORRECTION = "correction"
    FACT = "fact"
    FIX = "fix"
    WORKFLOW = "workflow"
    ANSWER = "answer"


class Status(StrEnum):
    PENDING = "pending_review"
    NEEDS_EVIDENCE = "needs_more_evidence"
    APPROVED = "approved"
    MATERIALIZED = "materialized"
    ACTIVATED = "activated"
    DEACTIVATED = "deactivated"
    DISMISSED = "dismissed"
    ARCHIVED = "archived"
    QUARANTINED = "quarantined"
    SUPERSEDED = "superseded"

    @property
    def label(self) -> str:
        """The name for people. The value itself is used only in JSON and in flags."""
        return _STATUS_LABELS.get(self, self.value)


_STATUS_LABELS = {
    Status.PENDING: "in review",
    Status.NEEDS_EVIDENCE: "deferred",
    Status.MATERIALIZED: "drafted",
    Status.ACTIVATED: "active",
}


RETIRED = (Status.DISMISSED, Status.ARCHIVED, Status.QUARANTINED, Status.SUPERSEDED)
LIVE = tuple(status for status in Status if status not in RETIRED)
TAUGHT_KINDS = (Kind.RULE, Kind.CORRECTION, Kind.FACT)


class Guard(Struct, frozen=True, kw_only=True):
    """Rules that match tool calls. With neither `block` nor `once`, a match only warns."""

    block: bool = False
    once: bool = False  # it refuses the first try only
    commands: tuple[str, ...] = ()
    without: tuple[str, ...] = ()  # words that exempt a command
    paths: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()  # regular expressions for the text that an edit adds
    in_paths: tuple[str, ...] = ()  # where `adds` applies; none for everywhere
    except_paths: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()  # spellings that it lets through, fixed when the guard is set


class Fix(Struct):
    failed: str
    error: str
    cure: str = ""


class Workflow(Struct):
    """The steps and notes from which a workflow's skill is written."""

    name: str = ""
    steps: list[str] = []
    check: str = ""
    avoids: str = ""
    dead_end: str = ""


class Evidence(Struct):
    quote: str
    role: str  # user, agent, tool or file
    session: str
    at: float
    message: str = ""  # the text that the quote is from
    before: str = ""  # what the agent had just said or done
    event_key: int | None = None
    confirmed: bool = False
    copied_from: str = ""  # the duplicate that had it first, if a merge brought it here


def sessions_of(evidence: Iterable[Evidence]) -> set[str]:
    return {item.session for item in evidence if item.session}


_DOUBT_MESSAGES = {
    "twin": "{subject} is active with the same words. Merge this one into it.",
    "rival": "It conflicts with {subject}, and agents get both.",
    "passes": "`{subject}` now passes without this fix.",
    "opposite": "{where} now says the opposite: “{subject}”",
}


class Doubt(Struct, frozen=True):
    """A sign that a lesson may be out of date, or that it duplicates or contradicts an active one."""

    kind: Literal["gone", "passes", "opposite", "revoked", "twin", "rival"]
    subject: str  # the path as the lesson names it, the command, the file's or user's words, or a lesson's id
    where: str = ""  # the commit that removed the path, the instruction file, or the user's session
    renamed_to: str = ""
    wording: int = 0  # the digest of the lesson's text that the file contradicts
    at: float = 0  # when the user took it back

    @property
    def key(self) -> int:
        return digest(self.kind, float(self.at) if self.kind == "revoked" else self.subject)

    @property
    def is_clash(self) -> bool:
        return self.kind in ("twin", "rival")

    def __str__(self) -> str:
        if self.kind in _DOUBT_MESSAGES:
            return _DOUBT_MESSAGES[self.kind].format(subject=self.subject, where=self.where)
        if self.kind == "revoked":
            return "You took it back" + (f": “{self.subject}”" if self.subject else " on another machine.")
        fate = f"renamed to {self.renamed_to}" if self.renamed_to else "removed"
        return f"{self.subject} is gone from the repository{self.where and f' ({fate} in {self.where})'}."


class Lesson(Struct, kw_only=True):
    id: str
    project_id: str | None
    kind: Kind
    text: str
    status: Status = Status.PENDING
    origin: Origin = "curated"
    source: str = ""
    created_at: float
    activated_at: float | None = None
    version: int = 0

    confidence: float = 0.5
    starting_confidence: float = 0.5
    undecayed: float = 0.5  # the confidence at `idle_since`; decay is computed from the two
    idle_since: float = 0
    decayed_to: float = 0  # a later date that the user has applied decay for
    harmful: int = 0
    pinned: bool = False
    personal: bool = False  # it stays out of every repository
    suggested_global: bool = False  # the user taught it for all projects; only they make it so

    trigger: str = ""
    wrong: str = ""
    why: str = ""
    english: str = ""
    keywords: list[str] = []
    question: str = ""  # what an answer answers
    when_paths: list[str] = []  # its scope: globs, and the leading words of commands
    when_commands: list[str] = []
    written_in: str = ""  # an instruction file that says it already, though the user had to repeat it
    missing: str = ""  # the open question of a lesson that needs more evidence
    reason: str = ""  # why it was dismissed
    attention: Literal["", "faded", "repeated", "stale"] = ""  # why it is back in review
    doubts: list[Doubt] = []  # as this machine last found them; see `outdated`
    taken_back_at: float = 0  # when the user retracted it; the quote is in that machine's `doubts`
    settled: list[int] = []  # the keys of the doubts that the user has dismissed by keeping it

    conflicts_with: list[str] = []
    replaces: list[str] = []
    refines: str = ""  # the one of `replaces` that it rewords
    merged_into: str = ""  # what it was merged, promoted or reworded into; later evidence goes there
    promoted_from: str = ""
    made_from: list[str] = []  # the lessons whose words it may hold; unlike the links above, never erased
    guard: Guard | None = None
    suggested_guard: Guard | None = None
    fix: Fix | None = None
    route: Workflow | None = None
    files: dict[str, str] = {}  # an answer's sources and their SHA-256

    document: str = ""  # the draft as the user or a colleague wrote it
    draft_taken: int = 0  # the digest of the edited draft that was last activated

    decided: dict[str, tuple[float, float, int]] = {}  # each part's stamp; see lessons/changes.py
    former_ids: list[str] = []  # the ids under which other machines had learned it
    withheld: bool = False  # an active answer that is in review only since its sources differ on this machine

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def active(self) -> bool:
        return self.status is Status.ACTIVATED

    @property
    def exportable(self) -> bool:
        return self.active and not self.personal

    @property
    def is_scoped(self) -> bool:
        return bool(self.when_paths or self.when_commands)

    @property
    def is_skill(self) -> bool:
        """A project's skills get committed, so the hook gives its personal workflows instead."""
        return self.kind is Kind.WORKFLOW and not (self.personal and self.project_id)

    @property
    def back_in_review(self) -> bool:
        return self.active and bool(self.attention or self.outdated)

    @property
    def in_review(self) -> bool:
        return self.status is Status.PENDING or self.back_in_review

    @property
    def outdated(self) -> list[Doubt]:
        """The doubts that the user has resolved neither by keeping the lesson nor by editing it."""
        doubts = self.doubts
        if self.taken_back_at and all(doubt.at != self.taken_back_at for doubt in doubts):
            doubts = [*doubts, Doubt("revoked", "", at=self.taken_back_at)]
        return [doubt for doubt in doubts if self.live and self._is_open(doubt)]

    def _is_open(self, doubt: Doubt) -> bool:
        if doubt.key in self.settled:
            return False
        if doubt.kind == "revoked":
            return doubt.at == self.taken_back_at
        if doubt.kind == "gone":
            return doubt.subject in self.named_paths()
        return doubt.kind != "opposite" or doubt.wording == digest(self.text)

    def is_repeated_by(self, evidence: Iterable[Evidence]) -> bool:
        """Return whether the user had to say it again while it was active."""
        typed = (item.at for item in evidence if item.role == "user")
        return (
            self.active and self.kind is not Kind.ANSWER and max(typed, default=0) > (self.activated_at or 0)
        )

    def path_globs(self) -> list[str]:
        guard = self.guard
        return [*self.when_paths, *(guard.paths + guard.in_paths if guard else ())]

    def directions(self) -> str:
        """All that tells the agent what to do, and when. Reasons and errors may rightly name what is gone."""
        texts = [self.text, self.trigger, self.question, *self.when_commands]
        texts += self.guard.commands if self.guard else ()
        texts += [self.fix.cure] if self.fix else ()
        texts += [*self.route.steps, self.route.check, self.document] if self.route else ()
        return "\n".join(texts)

    def named_paths(self) -> list[str]:
        return list(dict.fromkeys([*self.path_globs(), *_paths_in(self.directions())]))


def _paths_in(text: str) -> list[str]:
    """Return what may be a path. A plain word counts only in backticks, or if it is like `Makefile`."""
    text = re.sub(r"(?a)\w+://\S+", " ", text)
    # Chinese leaves no space around a path, while a French path has letters that ASCII lacks.
    words = (word for flag in (re.UNICODE, re.ASCII) for word in re.findall(r"[\w.~/*@+\[\]-]+", text, flag))
    unmarked = (re.sub(r"\A\*\*(?!/)(.*)\*\*\Z", r"\1", word.rstrip(".").strip("[]")) for word in words)
    paths = [word for word in unmarked if re.search(r"/|\.\w|\wfile\Z", word)]
    return [path for path in (*re.findall(r"`([^`\n]+)`", text), *paths) if path.strip("./* ")]


class Change(Struct):
    """One line of a lesson's history."""

    at: float
    action: str
    actor: str  # user, curator or daemon
    cause: str
    status: Status
    confidence: float


class Finding(Struct, frozen=True):
    """The result of one health check, for `status` and `doctor`."""

    detail: str  # for `status`, this includes the remedy
    remedy: str = ""


class Ok(Finding, frozen=True):
    """Something that works. Only `doctor` lists these."""


class Notice(Finding, frozen=True):
    """Something worth knowing, which is not a failure."""


class Problem(Finding, frozen=True):
    """Something that is broken. It makes the command exit 1."""


class LessonField(NamedTuple):
    """An optional text attribute of `Lesson`, and where it is used."""

    name: str
    label: str
    told: bool = False  # the agent gets it, as a line "Label: value" under the text
    exported: bool = False  # and searched
    editable: str = ""  # the help of its flag on `add` and `edit`


FIELDS = (
    LessonField("question", "Question", told=True, exported=True, editable="For an answer: what it answers."),
    LessonField("trigger", "When", told=True, exported=True, editable="When it applies; empty for always."),
    LessonField("why", "Why", told=True, exported=True, editable="The reason for it."),
    LessonField("english", "English", exported=True),
    LessonField("wrong", "What was wrong"),
    LessonField("source", "Source"),
    LessonField("missing", "Open question"),
    LessonField("reason", "Dismissed"),
)
TOLD = tuple(field for field in FIELDS if field.told)
EXPORTED = tuple(field for field in FIELDS if field.exported)
EDITABLE = tuple(field for field in FIELDS if field.editable)


def searched_text(lesson: Lesson) -> str:
    values = (getattr(lesson, field.name) for field in EXPORTED)
    failure = (lesson.fix.failed, lesson.fix.error) if lesson.fix else ()
    return " ".join([lesson.text, *values, *lesson.keywords, *failure])


def recalled_text(lesson: Lesson) -> str:
    """Return the text that a prompt is matched against."""
    return " ".join([lesson.text, lesson.question, lesson.trigger, lesson.english, *lesson.keywords])
