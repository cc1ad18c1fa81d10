"""Removes lessons, sessions or the raw history from every place where we keep them."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from observer.core import files
from observer.core.errors import ObserverError
from observer.core.model import FIELDS, Evidence, Kind, Lesson, Status
from observer.lessons.forget import traces, unfinished
from observer.lessons.forget.lineage import Lineage
from observer.lessons.forget.traces import Words
from observer.lessons.forget.unfinished import Job
from observer.lessons.forget.unfinished import Plan as Plan
from observer.lessons.ledger import Ledger, acting
from observer.lessons.render import blocks, documents, leftovers, shared_folder
from observer.store.changes import Erasure
from observer.store.lessons import Filter, evidence_key
from observer.store.store import Store


def of_lesson(store: Store, lesson_id: str) -> Plan:
    return of_lessons(store, [store.lessons.named(lesson_id).id])


def of_lessons(store: Store, ids: Iterable[str]) -> Plan:
    """Plan to forget lessons and all that were made from them."""
    lineage = Lineage(store)
    lessons = lineage.with_derived(ids)
    words, gone = Words(one.text for one in lessons), {one.id for one in lessons}
    staying = (one for one in lineage.lessons.values() if one.id not in gone)
    return Plan(lessons, namesakes=[one for one in staying if _says(one, words)])


def of_session(store: Store, name: str) -> Plan:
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
    return Plan(lineage.with_derived(own), found)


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


def of_project(store: Store, project_id: str) -> Plan:
    own = (one.id for one in store.lessons.find(Filter(projects=[project_id])))
    return Plan(
        Lineage(store).with_derived(own), store.sessions.of_project(project_id), project_id=project_id
    )


def of_history(store: Store) -> Plan:
    return Plan(sessions=store.sessions.of_project(None), raw_history=True)


def exported_files(store: Store, lesson: Lesson) -> list[Path]:
    """The files that we exported into a repository for this lesson. A colleague's file is left alone."""
    shared = [Path(output.path) for output in store.outputs.of(lesson.id) if output.kind == "shared"]
    return [path for path in shared if lesson.origin != "imported" and path.exists()]


def begin(store: Store, plan: Plan) -> None:
    """Record the job. From here on, `finish` can be killed and run again."""
    unfinished.save(store, Job(msgspec.structs.replace(plan, namesakes=[])))


def finish(store: Store, on_erased: Callable[[], object] = lambda: None) -> None:
    """Do what is left of the job. `on_erased` runs in the transaction that deletes the rows."""
    if not (job := unfinished.load(store)):
        return
    problems: dict[str, str] = {}
    if plan := job.plan:
        if job.words is None:
            problems = _withdraw(store, plan.lessons)
            job.words = _erase(store, plan, on_erased)
        words = Words(job.words)
        for log in traces.observation_logs(store) if plan.raw_history else ():
            files.replace(log, b"")
        sessions = [session.key for session in plan.sessions]
        traces.filter_observations(store, _hunted(plan, words), sessions, plan.project_id)
        traces.sweep_home(store, words, [lesson.id for lesson in plan.lessons])
        unfinished.save(store, Job())
    store.database.scrub()
    unfinished.save(store, None)
    if problems := problems | store.meta.get("unwritten", {}):
        raise ObserverError(
            f"It is gone from observer's home, but may remain in a file. {' '.join(problems.values())}"
        )


def _hunted(plan: Plan, words: Words) -> Words:
    """A whole project or session takes its own events with it. Only a single lesson must be hunted for."""
    return Words([]) if plan.sessions else words


def _erase(store: Store, plan: Plan, on_erased: Callable[[], object]) -> list[str]:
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
    with acting(store) as ledger:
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
        unfinished.save(store, Job(plan, texts))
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


def _texts(erasure: Erasure, plan: Plan, quoted: list[Evidence]) -> list[str]:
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
    with acting(store):
        for lesson in lessons:
            store.lessons.save(msgspec.structs.replace(lesson, status=Status.DISMISSED))
    for project_id in filter(None, {lesson.project_id for lesson in lessons}):
        with contextlib.suppress(ObserverError, OSError), store.transaction():  # `forget` names what is left
            blocks.withdraw(store, project_id)
    shared = [path for lesson in lessons for path in exported_files(store, lesson)]
    for path in shared:
        path.unlink()
    for folder in {path.parent for path in shared}:
        shared_folder.write_index(folder)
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
