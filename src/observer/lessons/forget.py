"""Removes lessons, sessions or the raw history from every place where we keep them."""

import contextlib
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from observer.config.settings import Settings
from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import FIELDS, Evidence, Finding, Kind, Lesson, Problem, Status
from observer.core.project import locate
from observer.lessons import succession
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents
from observer.lessons.render.publish import write_snapshot
from observer.store.changes import Erasure
from observer.store.events import Session
from observer.store.lessons import Filter, evidence_key
from observer.store.store import Store

# Shorter text turns up in unrelated messages by chance.
DISTINCTIVE_CHARS = 12
_MARKS = dict.fromkeys(map(ord, "`\"'‘’“”*\\"))


class ForgetPlan(Struct):
    lessons: list[Lesson] = []
    sessions: list[Session] = []
    raw_history: bool = False  # every event; lessons keep their quotes
    project_id: str | None = None
    same_words: list[Lesson] = []  # they have or had the same words, but were not made from these, and stay


class ForgetJob(Struct):
    """What is left to do. With neither field, only the database's free pages still hold the words."""

    plan: ForgetPlan | None = None
    words: list[str] | None = None  # once the rows are gone: what to look for in the files


class Words:
    """Finds any of several texts, whatever their case, spacing and quotation marks."""

    def __init__(self, texts: Iterable[str]) -> None:
        plain = (_plain(text).rstrip(".!。") for text in texts)
        distinctive = (text for text in plain if len(text.encode()) >= DISTINCTIVE_CHARS)
        # A match has all of a text's characters and inner words. Its outer words may be parts of longer ones.
        pieces = {text: {*text, *text.split()[1:-1]} for text in distinctive}
        counts = Counter(piece for own in pieces.values() for piece in own)
        # A project has thousands of texts, so each is tried only where its rarest piece is.
        self._by_piece: dict[str, list[str]] = defaultdict(list)
        for text, own in pieces.items():
            self._by_piece[min(own, key=lambda piece: (counts[piece], -len(piece)))].append(text)

    def __bool__(self) -> bool:
        return bool(self._by_piece)

    def are_in(self, text: str) -> bool:
        if not (self and text):
            return False
        plain = _plain(text)
        present = self._by_piece.keys() & {*plain, *plain.split()}
        return any(wanted in plain for piece in present for wanted in self._by_piece[piece])

    def are_within(self, value: object) -> bool:
        """Return whether they are in any string of a record, at any depth."""
        return bool(self) and self.are_in(" ".join(_strings(msgspec.to_builtins(value))))


_NO_WORDS = Words([])


def _plain(text: str) -> str:
    return " ".join(text.translate(_MARKS).casefold().split())


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def of_lesson(store: Store, lesson_id: str) -> ForgetPlan:
    return of_lessons(store, [store.lessons.named(lesson_id).id])


def of_lessons(store: Store, ids: Iterable[str]) -> ForgetPlan:
    lessons = _with_derived(store, ids)
    words = Words(lesson.text for lesson in lessons)
    return ForgetPlan(lessons, same_words=_with_same_words(store, lessons, words))


def of_session(store: Store, name: str) -> ForgetPlan:
    """Plan to forget a session and the lessons that only it taught."""
    exact = store.sessions.get(name)
    found = [exact] if exact else store.sessions.starting_with(name) if len(name) >= 4 else []
    if len(found) != 1:
        problem = "matches several sessions" if found else "matches no session"
        raise ObserverError(
            f"{name} {problem}. `observer show ID` and `observer report` print the sessions' ids."
        )
    key = found[0].key
    taught = [
        lesson.id
        for lesson in store.lessons.taught_in([key])
        if lesson.origin == "curated"
        and {item.session for item in store.lessons.evidence(lesson.id) if not item.copied_from} == {key}
    ]
    return ForgetPlan(_with_derived(store, taught), found)


def of_project(store: Store, project_id: str) -> ForgetPlan:
    own = [lesson.id for lesson in store.lessons.find(Filter(projects=[project_id]))]
    return ForgetPlan(_with_derived(store, own), store.sessions.of_project(project_id), project_id=project_id)


def of_history(store: Store) -> ForgetPlan:
    return ForgetPlan(sessions=store.sessions.of_project(None), raw_history=True)


def _with_derived(store: Store, ids: Iterable[str]) -> list[Lesson]:
    """Return these lessons, then all that were made from them in any number of steps."""
    lessons = {lesson.id: lesson for lesson in store.lessons.find(Filter())}
    derived: dict[str, set[str]] = defaultdict(set)
    for lesson in lessons.values():
        for source in lesson.made_from:
            derived[source].add(lesson.id)
        # A retired duplicate or earlier wording is the same lesson in other words.
        if not lesson.live and (heir := lessons.get(lesson.merged_into)) and lesson.id not in heir.replaces:
            derived[heir.id].add(lesson.id)
        if (earlier := lessons.get(lesson.refines)) and not earlier.live:
            derived[lesson.id].add(earlier.id)
    found = list(dict.fromkeys(ids))
    seen = set(found)
    for lesson_id in found:
        found += sorted(derived[lesson_id] - seen)
        seen |= derived[lesson_id]
    return [lessons[lesson_id] for lesson_id in found if lesson_id in lessons]


def _with_same_words(store: Store, forgotten: list[Lesson], words: Words) -> list[Lesson]:
    """Return the other lessons whose wording has or had the words. Only the user may change a wording."""
    ids, earlier = {lesson.id for lesson in forgotten}, store.history.earlier_texts()
    others = (lesson for lesson in store.lessons.find(Filter(), "newest")[::-1] if lesson.id not in ids)
    return [
        one
        for one in others
        if words.are_within([documents.body(one), one.document, one.route, one.fix, earlier[one.id]])
    ]


def load_job(store: Store) -> ForgetJob | None:
    stored = store.meta.get("forgetting")
    return None if stored is None else msgspec.convert(stored, ForgetJob, strict=False)  # SQLite's 0 is False


def findings(store: Store, _: Settings) -> Iterator[Finding]:
    if load_job(store):
        yield Problem(
            "A forget is not finished, so its text may still be on disk. Run `observer forget` to finish it."
        )


def begin(store: Store, plan: ForgetPlan) -> None:
    """Record the job. From here on, `finish` can be killed and run again."""
    store.meta.set("forgetting", ForgetJob(replace(plan, same_words=[])))


def finish(store: Store, on_erased: Callable[[], object] = lambda: None) -> None:
    """Do what is left of the job. `on_erased` runs in the transaction that deletes the rows."""
    if not (job := load_job(store)):
        return
    problems: dict[str, str] = {}
    if plan := job.plan:
        if job.words is None:
            problems = _withdraw(store, plan.lessons)
            job.words = _erase_rows(store, plan, on_erased)
        words = Words(job.words)
        _erase_observations(store, plan, _NO_WORDS if plan.sessions else words)
        _erase_files(store, plan, words)
        store.meta.set("forgetting", ForgetJob())
    store.database.scrub()
    store.meta.set("forgetting", None)
    if problems := problems | store.meta.get("unwritten", {}):
        raise ObserverError(
            f"It is gone from observer's home, but may remain in a file. {' '.join(problems.values())}"
        )


def _withdraw(store: Store, lessons: list[Lesson]) -> dict[str, str]:
    """Dismiss the lessons, which removes their skills and block lines, and delete their shared files.

    Return the problems with files that could not be written.
    """
    with transaction(store):
        for lesson in lessons:
            store.lessons.save(replace(lesson, status=Status.DISMISSED))
    for project_id in filter(None, {lesson.project_id for lesson in lessons}):
        with contextlib.suppress(ObserverError, OSError), store.transaction():  # `forget` names what is left
            blocks.withdraw(store, project_id)
    shared = [path for lesson in lessons for path in blocks.exported_paths(store, lesson)]
    for path in filter(Path.exists, shared):
        path.unlink()
    for folder in {path.parent for path in shared}:
        blocks.write_index(folder)
    with store.transaction():
        for output in (output for lesson in lessons for output in store.outputs.of(lesson.id)):
            store.outputs.remove(output.path)
    return dict(store.meta.get("unwritten", {}))


def _erase_rows(store: Store, plan: ForgetPlan, on_erased: Callable[[], object]) -> list[str]:
    """Delete the rows, and return the texts that files may still hold."""
    erasure = Erasure(store.database)
    sessions = [session.key for session in plan.sessions]
    quotes = _own_evidence(store, plan.lessons)
    texts = _texts(store, plan, quotes)
    words = Words(texts)
    # A project or session takes its own events with it. Only a single lesson's words are searched for.
    in_events = _NO_WORDS if sessions else words
    events = erasure.events_with(in_events.are_in) if in_events else {}
    events |= {item.event_key: item.session for item in quotes if item.event_key}
    unrelated = {lesson.id for lesson in _with_same_words(store, plan.lessons, words)}
    keys = set(map(evidence_key, quotes))
    lost_quotes = [
        (lesson.id, evidence_key(item))
        for lesson in store.lessons.find(Filter())
        for item in store.lessons.evidence(lesson.id)
        if lesson.id not in unrelated and (evidence_key(item) in keys or in_events.are_in(item.quote))
    ]
    contexts = erasure.contexts_with(words.are_in) if words else []
    history = erasure.history_with(words.are_in, unrelated) if words else []
    store.database.in_turns(plan.sessions, lambda session: store.events.erase_sessions([session]))
    with transaction(store) as ledger:
        erasure.remove_events(events)
        erasure.blank_contexts(contexts)
        erasure.blank_history(history)
        store.files.clear_cursors([*events.values(), *sessions])
        for lesson_id, key in lost_quotes:
            store.lessons.withdraw_evidence(lesson_id, [key])
        _remove_lessons(ledger, plan, words, unrelated)
        if not plan.raw_history:
            store.lessons.remove_evidence(sessions)
            erasure.remove_sessions(sessions)
        on_erased()
        store.meta.set("forgetting", ForgetJob(plan, texts))
    return texts


def _own_evidence(store: Store, lessons: list[Lesson]) -> list[Evidence]:
    """Return their evidence, without what they only carry from a source or a duplicate that stays."""
    gone = {lesson_id for lesson in lessons for lesson_id in (lesson.id, *lesson.former_ids)}
    sources = {source for lesson in lessons for source in lesson.made_from} - gone
    of_sources = (item for source in sources for item in store.lessons.evidence(source))
    carried = {evidence_key(item) for item in of_sources if item.copied_from not in gone}
    own = (item for lesson in lessons for item in store.lessons.evidence(lesson.id))
    own = (item for item in own if not item.copied_from or item.copied_from in gone)
    return [item for item in own if evidence_key(item) not in carried]


def _texts(store: Store, plan: ForgetPlan, quotes: list[Evidence]) -> list[str]:
    earlier = store.history.earlier_texts()
    texts = [text for lesson in plan.lessons for text in (lesson.text, lesson.english, *earlier[lesson.id])]
    if not plan.sessions:
        # The user's words and the commands. A line of output, such as "command not found", is everybody's.
        texts += [item.quote for item in quotes if item.role == "user" or f"$ {item.quote}" in item.message]
        doubts = (doubt for lesson in plan.lessons for doubt in lesson.doubts)
        texts += [doubt.subject for doubt in doubts if doubt.kind == "revoked"]
        fixes = [lesson.fix for lesson in plan.lessons if lesson.fix]
        texts += [command for fix in fixes for command in (fix.failed, fix.cure)]
    return texts


def _remove_lessons(ledger: Ledger, plan: ForgetPlan, words: Words, unrelated: set[str]) -> None:
    """Delete the lessons, and what the remaining ones hold of them. `unrelated` ones keep the same words."""
    store, gone = ledger.store, {lesson.id for lesson in plan.lessons}
    duplicates = defaultdict(list)
    for lesson in plan.lessons:
        duplicates[succession.kept(store, lesson).id].append(lesson)
    for lesson in plan.lessons:
        store.events.add_tombstones(store.lessons.wording_keys(lesson.id))
        store.lessons.remove(lesson.id)
        if lesson.kind is Kind.WORKFLOW:
            blocks.note_forgotten_skill(store, lesson.id, lesson.project_id)
    replaced = {source for one in plan.lessons if one.live or one.activated_at for source in one.replaces}
    sessions = {session.key for session in plan.sessions if not plan.raw_history}
    for stored in store.lessons.find(Filter()):
        lesson = _without_words(stored, _NO_WORDS if stored.id in unrelated else words, duplicates[stored.id])
        had_words, cause = lesson != stored, "a related lesson was forgotten"
        lesson.conflicts_with = [rival for rival in lesson.conflicts_with if rival not in gone]
        if _drop_retractions(lesson, sessions, _NO_WORDS if plan.sessions else words):
            cause = "a quote was forgotten"
        if lesson.id in replaced and lesson.status is Status.SUPERSEDED:
            lesson.status, cause = Status.PENDING, "the lesson that replaced it was forgotten"
        if lesson != stored:
            ledger.record(lesson, "forget", cause, undoable=False)
        if had_words:
            store.history.erase_old_values(lesson.id)


def _without_words(stored: Lesson, words: Words, duplicates: list[Lesson]) -> Lesson:
    """Return a copy without the notes that have the words, and without what merged duplicates added."""
    notes = (field.name for field in FIELDS if not field.told)
    lesson = replace(stored, **{name: "" for name in notes if words.are_in(getattr(stored, name))})
    for duplicate in duplicates:
        if lesson.why == duplicate.why:
            lesson.why = ""
        if duplicate.trigger:
            lesson.trigger = lesson.trigger.replace(succession.OR + duplicate.trigger, "")
    return lesson


def _drop_retractions(lesson: Lesson, sessions: set[str], words: Words) -> bool:
    """Remove the quotes with which the user retracted it, if they are forgotten. Return whether any were."""
    quoted = (doubt for doubt in lesson.doubts if doubt.kind == "revoked")
    gone = [doubt for doubt in quoted if doubt.where in sessions or words.are_in(doubt.subject)]
    lesson.doubts = [doubt for doubt in lesson.doubts if doubt not in gone]
    if any(doubt.at == lesson.taken_back_at for doubt in gone):
        lesson.taken_back_at = 0
    return bool(gone)


def _erase_observations(store: Store, plan: ForgetPlan, words: Words) -> None:
    sessions = {session.key.removeprefix("session-") for session in plan.sessions}

    @cache
    def is_in_project(folder: str) -> bool:
        project = store.projects.find(locate(folder)) if plan.project_id and folder else None
        return project is not None and project.id == plan.project_id

    def is_forgotten(line: bytes) -> bool:
        try:
            logged = msgspec.json.decode(line, type=dict[str, object])
        except ValueError:
            text = line.decode(errors="replace")
            return words.are_in(text) or any(session in text for session in sessions)
        session, folder = str(logged.get("session")).removeprefix("session-"), str(logged.get("cwd") or "")
        return session in sessions or is_in_project(folder) or words.are_within(logged)

    for log in filter(Path.exists, (store.home.observations, store.home.rotated_observations)):
        files.replace(log, b"" if plan.raw_history else _without_lines(log, is_forgotten))


def _erase_files(store: Store, plan: ForgetPlan, words: Words) -> None:
    """Delete the lessons' drafts and backups, the database's backups, and what else holds the words."""
    home = store.home
    write_snapshot(store)  # it names the lessons that have left, for as long as the database has them
    for folder in (parent / lesson.id for lesson in plan.lessons for parent in (home.drafts, home.backups)):
        if folder.exists():
            shutil.rmtree(folder)
    # A note for the user may give only the start of a lesson.
    for path in (*home.backups.glob("observer-*"), *home.notes.glob("*")):
        path.unlink(missing_ok=True)
    if not words:
        return
    drafts = (path for path in home.drafts.glob("*/*") if not store.lessons.get(path.parent.name))
    for path in (*drafts, *home.backups.glob("*/*"), *home.root.rglob(".*.tmp")):  # a crash leaves those
        if path.is_file() and words.are_in(path.read_text(errors="replace")):
            path.unlink(missing_ok=True)
    for log in home.log.parent.glob("*"):
        kept = _without_lines(log, lambda line: words.are_in(line.decode(errors="replace")))
        if len(kept) < log.stat().st_size:
            log.write_bytes(kept)  # in place: the daemon holds it open


def _without_lines(path: Path, is_forgotten: Callable[[bytes], bool]) -> bytes:
    return b"".join(line for line in path.read_bytes().splitlines(True) if not is_forgotten(line))
