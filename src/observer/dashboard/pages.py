"""The dashboard's request handlers. They call the same functions as the terminal does."""

import asyncio
import math
from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from observer.agents.spec import AGENTS
from observer.config import settings
from observer.core.errors import ObserverError, explain
from observer.core.model import LIVE, Guard, Lesson, digest
from observer.core.text import visible
from observer.curator import offline
from observer.dashboard.templating import chart_columns, fragment
from observer.diagnostics import health as diagnostics_health
from observer.impact import report, verdicts
from observer.impact.backtest import BacktestProcess
from observer.impact.measure import catch_up
from observer.lessons import actions, delivery, guards, views
from observer.lessons.changes import Options
from observer.opening import open_store
from observer.review import decisions
from observer.review.cards import held_back_sentence, hold_back, project_labels, start_of
from observer.review.decisions import MOST_AT_ONCE, QUEUES, Queue
from observer.store.lessons import Filter
from observer.store.store import Store

CARDS_PER_PAGE, ROWS_PER_PAGE = 20, 50
Values = dict[str, Any]  # for a template
View = Callable[[Request, Store], Values]


def _page(view: View) -> Callable[[Request], Response]:
    """Make a handler that renders the template of the view's name, with its values and the shared ones."""
    name = view.__name__

    def handle(request: Request) -> Response:
        given = request.query_params
        is_visit = "cards" not in given or "catch_up" in given  # and not a refresh in the background
        # Checking answers hashes their source files, which only the inbox waits for.
        with open_store(request.app.state.home, check_answers=name == "inbox") as store:
            read_transcripts = is_visit and name in ("inbox", "lesson", "impact")
            curation = request.app.state.curation.look(store, read_transcripts=read_transcripts)
            # Before the view reads the store, so that no change goes unnoticed.
            values = {"revision": _revision(store, curation), **view(request, store)}
            projects, labels = store.projects.all(), project_labels(store)
            labels |= {project.path: labels[project.id] for project in projects}
            values.update(waiting=store.lessons.count(QUEUES["review"].where()), last=decisions.last(store))
        return fragment(name, view=name, query=given, projects=projects, labels=labels, **values)

    return handle


def _revision(store: Store, curation: object) -> str:
    """Return a value that the browser polls. It fetches the view again when that changes."""
    return str(digest(store.revision(), curation))


def revision(request: Request) -> Response:
    with _open(request) as store:
        return PlainTextResponse(_revision(store, request.app.state.curation.look(store)))


@_page
def inbox(request: Request, store: Store) -> Values:
    given, state = request.query_params, request.app.state
    tab = given["tab"] if given.get("tab") in QUEUES else "review"
    wheres = {name: queue.where(_projects(request), _search(request)) for name, queue in QUEUES.items()}
    shown = _still_shown(request, store, QUEUES[tab])
    queue, held_back = _queue(request, store, wheres[tab], shown)
    paging = _paging(request, len(queue), CARDS_PER_PAGE)
    found = _cards(given.get("more"), shown, queue, paging.offset)
    if "cards" not in given:
        state.advice = offline.advice_once(store, settings.load(store.home), "review")
    return {
        "tab": tab,
        "tabs": [(name, QUEUES[name].label, store.lessons.count(where)) for name, where in wheres.items()],
        "page": paging,
        "cards": [_card(store, lesson) for lesson in found],
        "held_back": held_back,
        "by_project": store.lessons.in_review_by_project(),
        "has_history": bool(found or store.sessions.last_event_by_agent()),
        "curation": state.curation.state,
        "advice": state.advice,
    }


def _still_shown(request: Request, store: Store, queue: Queue) -> dict[str, Lesson]:
    """Return the lessons that the browser shows and should keep, in its order, so that none moves."""
    order, editing = (request.query_params.get(name, "").split(",") for name in ("cards", "editing"))
    kept = {held.id: held for held in store.lessons.several(order) if queue.keeps(held) or held.id in editing}
    return {name: kept[name] for name in order if name in kept}


def _queue(request: Request, store: Store, where: Filter, shown: Container[str]) -> tuple[list[Lesson], str]:
    """Return the lessons to page through, and the sentence on those that the first review holds back."""
    given = request.query_params
    first, rest = hold_back(store, where, was_short=bool(given.get("short")))
    if given.get("rest"):
        return first + rest, ""
    held_back = held_back_sentence([lesson for lesson in rest if lesson.id not in shown])
    return first + [lesson for lesson in rest if lesson.id in shown], held_back


def _cards(more: str | None, shown: dict[str, Lesson], queue: list[Lesson], offset: int) -> list[Lesson]:
    """Return the lessons that are shown already, and then enough of the queue to fill the page."""
    size = len(shown) + CARDS_PER_PAGE if more == "next" else CARDS_PER_PAGE
    if more == "all":
        size, offset = MOST_AT_ONCE, 0
    others = [lesson for lesson in queue[offset:] if lesson.id not in shown]
    return [*shown.values(), *others[: max(0, size - len(shown))]]


def _card(store: Store, lesson: Lesson) -> tuple[views.LessonDetail, list[actions.Action], list[str]]:
    """Return the lesson, its actions, and the texts of the active lessons that accepting it would retire."""
    retired = [] if lesson.active else actions.retiring(store, "accept", [lesson.id])
    texts = [f"“{visible(start_of(other.text, 80))}”" for other in retired]
    return views.detail(store, lesson), actions.offered(store, lesson), texts


def send(request: Request) -> Response:
    request.app.state.curation.send()
    return JSONResponse({"message": "Sending."})


async def backtest(request: Request) -> Response:
    """Backtest the guard in the form's fields, or the suggested one if there are no fields."""
    typed, state = "command" in request.query_params, request.app.state
    try:
        asked, guard = await run_in_threadpool(_guard_to_backtest, request, typed)
    except ObserverError as error:
        return fragment("backtest", 409, refusal=str(error))
    if not guard:
        return fragment("backtest", found=None)
    process = BacktestProcess(state.home, asked, guard)
    while process.is_running():
        if state.server.should_exit or await request.is_disconnected():
            process.cancel()
        await asyncio.sleep(0.02)
    if process.error:
        return fragment("backtest", 409, refusal=process.error)
    notes = guards.notes(asked, guard) if typed else []
    return fragment("backtest", typed=typed, found=process.result, notes=notes)


def _guard_to_backtest(request: Request, typed: bool) -> tuple[Lesson, Guard | None]:
    with _open(request) as store:
        asked = _lesson(request, store)
    return asked, decisions.guard(asked, request.query_params) if typed else asked.suggested_guard


def same_as(request: Request) -> Response:
    with _open(request) as store:
        found = decisions.same_as(store, _lesson(request, store), _search(request))
    return fragment("same_as", found=found)


@_page
def lessons(request: Request, store: Store) -> Values:
    given, projects, search = request.query_params, _projects(request), _search(request)
    status = given.get("status") or ("all" if search else "")  # a search finds dismissed lessons too
    statuses = {"all": (), "": LIVE}.get(status, [status])
    kinds = [given["kind"]] if given.get("kind") else []
    where = Filter(statuses=statuses, kinds=kinds, projects=projects, search=search)
    paging = _paging(request, store.lessons.count(where), ROWS_PER_PAGE)
    found = store.lessons.find(where, "confidence", ROWS_PER_PAGE, paging.offset)
    project = store.projects.get(given.get("in", (found[0].project_id or "") if found else ""))
    agent = given["agent"] if given.get("agent") in AGENTS else None
    folder = project.path if project else ""
    return {
        "page": paging,
        "rows": found,
        "sessions": store.lessons.sessions(lesson.id for lesson in found),
        "arrivals": delivery.arrivals(store, found),
        "to_review": store.lessons.count(QUEUES["review"].where(projects, search)),
        "told": "prompt" in given and delivery.preview(store, folder, agent, given["prompt"]),
        "asked_in": project and project.id,
        "agents": AGENTS.values(),
    }


@_page
def lesson(request: Request, store: Store) -> Values:
    catch_up(store)
    found = _lesson(request, store)
    return {
        "card": views.detail(store, found),
        "offered": actions.offered(store, found),
        "arrival": delivery.arrivals(store, [found]).get(found.id),
        "effect": verdicts.effect(store, found),
    }


@_page
def impact(request: Request, store: Store) -> Values:
    found = report.build(store, request.query_params.get("project") or None)
    chart = chart_columns(found.repeats.weeks)
    return {"report": found, "tables": list(report.tables(found)), "chart": chart}


@_page
def health(request: Request, store: Store) -> Values:
    status = diagnostics_health.status(store, settings.load(store.home))
    return {"status": status, "calls": store.calls.recent(20)}


def failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 500, explain(error) if isinstance(error, OSError) else str(error)
    return fragment("failure", status, view="failure", message=message, revision="", waiting=0, last=None)


class _Decision(msgspec.Struct):
    action: str  # an action's name, a guard's mode, or "unguard"
    lessons: dict[str, str]  # each id, with the fingerprint of what the page showed
    edits: dict[str, dict[str, str]] = {}  # what was changed in their edit forms
    reasons: dict[str, str] = {}  # the reasons typed for dismissing them
    fields: dict[str, str] = {}  # of the form that was sent
    decision: int | None = None  # with "undo", in place of lessons: the mark of the last decision
    decision_id: str = ""  # or the id of one that need not be the last


async def act(request: Request) -> JSONResponse:
    """Carry out a decision. This is the page's only way to change a lesson."""
    try:
        sent = msgspec.json.decode(await request.body(), type=_Decision)
        return JSONResponse(await run_in_threadpool(_answer, request, sent))
    except msgspec.DecodeError as error:
        return JSONResponse({"message": f"The request is malformed: {error}. Reload the page."}, 400)
    except (ObserverError, OSError) as error:
        return JSONResponse({"message": visible(explain(error))}, 409)


def _answer(request: Request, sent: _Decision) -> dict[str, object]:
    with _open(request) as store:
        before = store.history.latest()
        message, left, follow_up, mark = _decide(store, sent)
        changed = store.lessons.several(done.id for done in left) if store.history.latest() != before else []
        first = left[0]  # an undo may have removed it, and then its source takes its place
        return {
            "message": visible(message),
            "seen": {done.id: actions.review_fingerprint(store, done) for done in changed},
            "follow_up": follow_up and {"action": follow_up.name, "label": follow_up.label},
            "focus": next(filter(store.lessons.get, [first.id, *first.made_from]), first.id),
            "undo": {"decision": mark, "decisionId": store.decision_id} if mark else None,
        }


def _decide(store: Store, sent: _Decision) -> decisions.Outcome:
    name = "guard" if sent.action in (*decisions.GUARD_MODES, "unguard") else sent.action
    if name == "undo" and sent.decision is not None:
        return decisions.take_back(store, sent.decision, sent.decision_id)
    if not sent.lessons or name not in actions.ACTIONS:
        raise ObserverError("Select a lesson and an action first.")
    options = Options(reasons=sent.reasons, into=sent.fields.get("into", ""))
    if sent.action in decisions.GUARD_MODES:
        guarded = store.lessons.named(next(iter(sent.lessons)))
        options.guard = decisions.guard(guarded, sent.fields, sent.action)
    return decisions.decide(store, name, sent.lessons, options, sent.edits)


def _open(request: Request) -> AbstractContextManager[Store]:
    return open_store(request.app.state.home, check_answers=False)


def _lesson(request: Request, store: Store) -> Lesson:
    try:
        return store.lessons.named(request.path_params["id"])
    except ObserverError as error:
        raise HTTPException(404, str(error)) from None


def _search(request: Request) -> str:
    return request.query_params.get("q", "").strip()


def _projects(request: Request) -> list[str | None] | None:
    project = request.query_params.get("project")
    return [None if project == "global" else project] if project else None


class _Paging(NamedTuple):
    number: int
    last: int
    total: int  # lessons on all pages
    offset: int


def _paging(request: Request, total: int, size: int) -> _Paging:
    last = max(1, math.ceil(total / size))
    asked = request.query_params.get("page", "")
    number = min(last, max(1, int(asked))) if asked.isdecimal() and len(asked) < 9 else 1
    return _Paging(number, last, total, (number - 1) * size)
