"""Removes lessons, sessions or the raw history from every place where we keep them."""

import contextlib
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from observer.config.settings import Settings
from observer.core import files, words
from observer.core.errors import ObserverError
from observer.core.model import FIELDS, Evidence, Findings, Kind, Lesson, Status
from observer.core.project import locate
from observer.lessons.changes import Ledger, transaction
from observer.lessons.render import blocks, documents, leftovers
from observer.store.changes import Erasure
from observer.store.events import Session
from observer.store.lessons import Filter, evidence_key
from observer.store.store import Store


# The record of a forgetting, from before its first change until nothing is left. It stays light.
class ForgetPlan(Struct):
    lessons: list[Lesson] = []
    sessions: list[Session] = []
    raw_history: bool = False  # every event; lessons keep their quotes
    project_id: str | None = None
    namesakes: list[Lesson] = []  # they stay, though they hold the same words: they were not made from these


class ForgetJob(Struct):
    """What is still to do. With neither, only the database's free pages still hold the words."""

    plan: ForgetPlan | None = None
    words: list[str] | None = None  # once the rows are gone: what to look for in the files


def load_job(store: Store) -> ForgetJob | None:
    stored = store.meta.get("forgetting")
    return None if stored is None else msgspec.convert(stored, ForgetJob, strict=False)  # SQLite's 0 is False


def save_job(store: Store, job: ForgetJob | None) -> None:
    store.meta.set("forgetting", job)


def findings(store: Store, _: Settings) -> Findings:
    found = Findings()
    if load_job(store):
        found.problems.append(
            "A forget is not finished, so its words may still be on disk. Run `observer forget` to finish it."
        )
    return found


# Which lessons were made from which, since each of those may repeat the words of its sources.
class Lineage:
    def __init__(self, store: Store) -> None:
        self.lessons = {one.id: one for one in store.lessons.find(Filter(), "newest")[::-1]}
        self.sources: dict[str, set[str]] = defaultdict(set)
        self._followers: dict[str, set[str]] = defaultdict(set)  # those that go when this one does
        for lesson in self.lessons.values():
            for source in (*lesson.replaces, lesson.promoted_from, lesson.refines):
                self._link(source, lesson.id)
            # A retired duplicate or earlier wording is the same lesson in other words.
            if lesson.merged_into and not lesson.live:
                self._followers[lesson.merged_into].add(lesson.id)
            if (earlier := self.lessons.get(lesson.refines)) and not earlier.live:
                self._followers[lesson.id].add(earlier.id)
        # Accepting a lesson beside its sources drops its links, and an undo may delete a source.
        erasure = Erasure(store.database)
        for source, made in erasure.made_from():
            self._link(source, made)
        for older, newer in erasure.sharing_a_quote():
            wordings = map(words.normal, (self.lessons[older].text, *erasure.earlier_texts(older)))
            if any(one in words.normal(self.lessons[newer].text) for one in wordings):
                self._link(older, newer)

    def with_derived(self, ids: Iterable[str]) -> list[Lesson]:
        """These lessons, then all that were made from them in any number of steps."""
        found = list(dict.fromkeys(ids))
        seen = set(found)
        for one in found:
            found += sorted(self._followers[one] - seen)
            seen |= self._followers[one]
        return [self.lessons[one] for one in found if one in self.lessons]

    def _link(self, source: str, made: str) -> None:
        if source in self.lessons and made in self.lessons:
            self.sources[made].add(source)
            self._followers[source].add(made)


# The words of what is being forgotten, and the files in our home that may still hold them.
# Shorter text turns up in unrelated messages by chance.
DISTINCTIVE_CHARS = 12
_MARKS = dict.fromkeys(map(ord, "`\"'‘’“”*\\"))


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
        plain = _plain(text) if self else ""
        present = self._by_piece.keys() & {*plain, *plain.split()}
        return any(one in plain for piece in present for one in self._by_piece[piece])

    def are_within(self, value: object) -> bool:
        """Whether they are in any string of a record, at any depth."""
        return self.are_in(" ".join(_strings(msgspec.to_builtins(value))))


class _Logged(Struct):
    session: str = ""
    cwd: str = ""


def filter_observations(store: Store, words: Words, sessions: list[str], project_id: str | None) -> None:
    names = {session.removeprefix("session-") for session in sessions}

    @cache
    def is_in_project(folder: str) -> bool:
        project = store.projects.find(locate(folder)) if project_id and folder else None
        return project is not None and project.id == project_id

    def is_forgotten(line: bytes) -> bool:
        try:
            logged = msgspec.json.decode(line, type=_Logged)
        except ValueError:
            text = line.decode(errors="replace")
            return words.are_in(text) or any(name in text for name in names)
        return (
            logged.session.removeprefix("session-") in names
            or is_in_project(logged.cwd)
            or (bool(words) and words.are_within(msgspec.json.decode(line)))
        )

    for log in observation_logs(store):
        files.replace(log, _without_lines(log, is_forgotten))


def observation_logs(store: Store) -> list[Path]:
    return [log for log in (store.home.observations, store.home.rotated_observations) if log.exists()]


def sweep_home(store: Store, words: Words, lesson_ids: Iterable[str]) -> None:
    """Delete the lessons' drafts and backups, the database's backups, and what else holds the words."""
    home = store.home
    for folder in (parent / one for one in lesson_ids for parent in (home.drafts, home.backups)):
        if folder.exists():
            shutil.rmtree(folder)
    # A note for the user may give only the start of a lesson. A crash leaves half-written files.
    for path in (*home.backups.glob("observer-*"), *home.notes.glob("*")):
        path.unlink(missing_ok=True)
    drafts = (path for path in home.drafts.glob("*/*") if not store.lessons.get(path.parent.name))
    for path in (*drafts, *home.backups.glob("*/*"), *home.root.rglob(".*.tmp")) if words else ():
        if path.is_file() and words.are_in(path.read_text(errors="replace")):
            path.unlink(missing_ok=True)
    for log in home.log.parent.glob("*") if words else ():
        kept = _without_lines(log, lambda line: words.are_in(line.decode(errors="replace")))
        if len(kept) < log.stat().st_size:
            log.write_bytes(kept)  # in place: the daemon holds it open


def _without_lines(path: Path, is_forgotten: Callable[[bytes], bool]) -> bytes:
    return b"".join(line for line in path.read_bytes().splitlines(True) if not is_forgotten(line))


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
    """Plan to forget lessons and all that were made from them."""
    lineage = Lineage(store)
    lessons = lineage.with_derived(ids)
    words, gone = Words(one.text for one in lessons), {one.id for one in lessons}
    staying = (one for one in lineage.lessons.values() if one.id not in gone)
    return ForgetPlan(lessons, namesakes=[one for one in staying if _says(one, words)])


def of_session(store: Store, name: str) -> ForgetPlan:
    """Plan to forget a session and the lessons that have no other evidence."""
    exact = store.sessions.get(name)
    found = [exact] if exact else store.sessions.starting_with(name) if len(name) >= 4 else []
    if len(found) != 1:
        problem = "matches several sessions" if found else "is no known session"
        raise ObserverError(
            f"{name} {problem}. `observer show ID` and `observer report` print the sessions' ids."
        )
    lineage, key = Lineage(store), found[0].key
    own = [
        lesson.id
        for lesson in store.lessons.taught_in([key])
        if lesson.origin == "curated" and _own_sessions(store, lineage, lesson) == {key}
    ]
    return ForgetPlan(lineage.with_derived(own), found)


def _own_sessions(store: Store, lineage: Lineage, lesson: Lesson) -> set[str]:
    """The sessions that gave it its words. The quotes of a duplicate that was merged into it did not."""
    erasure = Erasure(store.database)
    duplicates = {one.id for one in lineage.lessons.values() if one.merged_into == lesson.id}
    duplicates.update(erasure.once_merged_into(lesson.id))
    merged = {evidence_key(item) for one in duplicates for item in store.lessons.evidence(one)}
    merged.update(erasure.quotes_merged_into(lesson.id))  # the duplicate may have lost them since
    own = (item.session for item in store.lessons.evidence(lesson.id) if evidence_key(item) not in merged)
    # A duplicate that was made from it carries its own quotes too.
    return {erasure.first_quoted_session(lesson.id), *own}


def of_project(store: Store, project_id: str) -> ForgetPlan:
    own = (one.id for one in store.lessons.find(Filter(projects=[project_id])))
    return ForgetPlan(
        Lineage(store).with_derived(own), store.sessions.of_project(project_id), project_id=project_id
    )


def of_history(store: Store) -> ForgetPlan:
    return ForgetPlan(sessions=store.sessions.of_project(None), raw_history=True)


def exported_files(store: Store, lesson: Lesson) -> list[Path]:
    """The files that we exported into a repository for this lesson. A colleague's file is left alone."""
    shared = [Path(output.path) for output in store.outputs.of(lesson.id) if output.kind == "shared"]
    return [path for path in shared if lesson.origin != "imported" and path.exists()]


def begin(store: Store, plan: ForgetPlan) -> None:
    """Record the job. From here on, `finish` can be killed and run again."""
    save_job(store, ForgetJob(msgspec.structs.replace(plan, namesakes=[])))


def finish(store: Store, on_erased: Callable[[], object] = lambda: None) -> None:
    """Do what is left of the job. `on_erased` runs in the transaction that deletes the rows."""
    if not (job := load_job(store)):
        return
    problems: dict[str, str] = {}
    if plan := job.plan:
        if job.words is None:
            problems = _withdraw(store, plan.lessons)
            job.words = _erase(store, plan, on_erased)
        words = Words(job.words)
        for log in observation_logs(store) if plan.raw_history else ():
            files.replace(log, b"")
        sessions = [session.key for session in plan.sessions]
        filter_observations(store, _hunted(plan, words), sessions, plan.project_id)
        sweep_home(store, words, [lesson.id for lesson in plan.lessons])
        save_job(store, ForgetJob())
    store.database.scrub()
    save_job(store, None)
    if problems := problems | store.meta.get("unwritten", {}):
        raise ObserverError(
            f"It is gone from observer's home, but may remain in a file. {' '.join(problems.values())}"
        )


def _hunted(plan: ForgetPlan, words: Words) -> Words:
    """A whole project or session takes its own events with it. Only a single lesson must be hunted for."""
    return Words([]) if plan.sessions else words


def _erase(store: Store, plan: ForgetPlan, on_erased: Callable[[], object]) -> list[str]:
    """Delete the rows, and return the texts that files may still hold."""
    erasure, lineage = Erasure(store.database), Lineage(store)
    gone = {lesson.id: lesson for lesson in plan.lessons}
    quoted = _own_evidence(store, lineage, gone)
    texts = _texts(erasure, plan, quoted)
    words = Words(texts)
    hunted = _hunted(plan, words)
    events = erasure.events_with(hunted.are_in) if hunted else {}
    events |= {item.event_key: item.session for item in quoted if item.event_key}
    staying = [one for one in lineage.lessons.values() if one.id not in gone]
    untouched = {one.id for one in staying if _says(one, words)}
    quotes = set(map(evidence_key, quoted))
    borrowed = {
        one.id: [
            evidence_key(item)
            for item in store.lessons.evidence(one.id)
            if evidence_key(item) in quotes or hunted.are_in(item.quote)
        ]
        for one in staying
        if one.id not in untouched
    }
    contexts = erasure.contexts_with(words.are_in) if words else []
    history = erasure.history_with(words.are_in, untouched) if words else []
    store.database.in_turns(plan.sessions, lambda session: store.events.erase_sessions([session]))
    with transaction(store) as ledger:
        erasure.remove_events(events)
        erasure.blank_contexts(contexts)
        erasure.blank_history(history)
        store.files.clear_positions([*events.values(), *(session.key for session in plan.sessions)])
        for lesson in plan.lessons:
            store.events.add_tombstones(store.lessons.wording_keys(lesson.id))
            store.lessons.remove(lesson.id)
            if lesson.kind is Kind.WORKFLOW:
                leftovers.note_forgotten_skill(store, lesson.id, lesson.project_id)
        for lesson_id, keys in borrowed.items():
            if keys:
                store.lessons.withdraw_evidence(lesson_id, keys)
        _detach(ledger, staying, gone, words)
        if plan.sessions and not plan.raw_history:
            store.lessons.remove_evidence([session.key for session in plan.sessions])
            erasure.remove_sessions([session.key for session in plan.sessions])
        on_erased()
        save_job(store, ForgetJob(plan, texts))
    return texts


def _says(lesson: Lesson, words: Words) -> bool:
    """Whether the words are in what the agent would get, which only the user may change."""
    return words.are_within([documents.body(lesson), lesson.document, lesson.route, lesson.fix])


def _own_evidence(store: Store, lineage: Lineage, gone: dict[str, Lesson]) -> list[Evidence]:
    """Their evidence, without what they only carry from a source or a restored duplicate that stays."""
    sources = {source for one in gone for source in lineage.sources[one]} - set(gone)
    carried = {evidence_key(item) for source in sources for item in store.lessons.evidence(source)}
    erasure = Erasure(store.database)
    for one in gone:
        if restored := set(erasure.once_merged_into(one)) - set(gone):
            carried |= erasure.quotes_taken_from(one, restored)
    return [item for one in gone for item in store.lessons.evidence(one) if evidence_key(item) not in carried]


def _texts(erasure: Erasure, plan: ForgetPlan, quoted: list[Evidence]) -> list[str]:
    texts = [text for one in plan.lessons for text in (one.text, one.english, *erasure.earlier_texts(one.id))]
    if not plan.sessions:
        # The user's words and the commands. A line of output, such as "command not found", is everybody's.
        texts += [one.quote for one in quoted if one.role == "user" or f"$ {one.quote}" in one.message]
        texts += [command for one in plan.lessons if one.fix for command in (one.fix.failed, one.fix.cure)]
    return texts


def _withdraw(store: Store, lessons: list[Lesson]) -> dict[str, str]:
    """Dismiss the lessons, which removes their skills and block lines, and delete their shared files.

    Return the problems with files that could not be written.
    """
    with transaction(store):
        for lesson in lessons:
            store.lessons.save(msgspec.structs.replace(lesson, status=Status.DISMISSED))
    for project_id in filter(None, {lesson.project_id for lesson in lessons}):
        with contextlib.suppress(ObserverError, OSError), store.transaction():  # `forget` names what is left
            blocks.withdraw(store, project_id)
    shared = [path for lesson in lessons for path in exported_files(store, lesson)]
    for path in shared:
        path.unlink()
    for folder in {path.parent for path in shared}:
        blocks.write_index(folder)
    with store.transaction():
        for output in (output for lesson in lessons for output in store.outputs.of(lesson.id)):
            store.outputs.remove(output.path)
    return dict(store.meta.get("unwritten", {}))


def _detach(ledger: Ledger, staying: list[Lesson], gone: dict[str, Lesson], words: Words) -> None:
    """Take from the other lessons what they had from the forgotten ones."""
    replaced = {source for one in gone.values() if one.live or one.activated_at for source in one.replaces}
    for known in staying:
        lesson = msgspec.structs.replace(known)
        lesson.conflicts_with = [rival for rival in lesson.conflicts_with if rival not in gone]
        notes = [
            field.name for field in FIELDS if not field.told and words.are_in(getattr(lesson, field.name))
        ]
        for name in notes if notes and not _says(lesson, words) else ():
            setattr(lesson, name, "")
        cause = "a related lesson was forgotten"
        if lesson.id in replaced and lesson.status is Status.SUPERSEDED:
            lesson.status, cause = Status.PENDING, "the lesson that replaced it was forgotten"
        if lesson != known:
            ledger.record(lesson, "forget", cause, undoable=False)
