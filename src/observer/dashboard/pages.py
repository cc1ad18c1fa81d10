"""The page's routes. Each reads a request, calls what the terminal would call, and fills a template."""

import asyncio
import math
from collections.abc import Container
from contextlib import AbstractContextManager
from typing import NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from observer.agents.spec import AGENTS
from observer.config import settings
from observer.core.errors import ObserverError, explain
from observer.core.model import LIVE, Guard, Lesson
from observer.core.text import visible
from observer.curator import offline
from observer.dashboard.templating import Page, confidence_line, fragment, weekly_chart
from observer.diagnostics import health as diagnostics_health
from observer.impact import report, verdicts
from observer.impact.backtest import BacktestProcess
from observer.impact.measure import catch_up
from observer.lessons import actions, delivery, guards, views
from observer.lessons.changes import Options
from observer.opening import open_store
from observer.review import decisions, first_review
from observer.review.cards import start_of
from observer.review.decisions import MOST_AT_ONCE, QUEUES, Queue
from observer.store.lessons import Filter
from observer.store.store import Store

CARDS_PER_PAGE, ROWS_PER_PAGE = 20, 50


def inbox(request: Request) -> Response:
    given = request.query_params
    tab = given["tab"] if given.get("tab") in QUEUES else "review"
    projects, search = _projects(request), given.get("q", "").strip()
    state = request.app.state
    with open_store(state.home) as store:
        page = Page(request, store, read_transcripts=True)
        counts = {name: store.lessons.count(queue.where(projects, search)) for name, queue in QUEUES.items()}
        shown = _still_shown(request, store, QUEUES[tab])
        queue, held_back = _queue(request, store, QUEUES[tab].where(projects, search), shown)
        paging = _paging(request, len(queue), CARDS_PER_PAGE)
        found = _cards(given.get("more"), shown, queue, paging.offset)
        if not page.is_refresh:
            state.advice = offline.advice_once(store, settings.load(store.home), "review")
        return page.render(
            "inbox",
            tab=tab,
            tabs=[(name, QUEUES[name].label, count) for name, count in counts.items()],
            page=paging,
            cards=[
                (views.detail(store, lesson), actions.offered(store, lesson), _retires(store, lesson))
                for lesson in found
            ],
            held_back=held_back,
            by_project=store.lessons.in_review_by_project(),
            has_history=bool(found or store.sessions.last_event_by_agent()),
            curation=page.curation,
            advice=state.advice,
        )


def _still_shown(request: Request, store: Store, queue: Queue) -> dict[str, Lesson]:
    """Return the lessons that a refresh names and that stay, in their order, so that none moves."""
    order, editing = (request.query_params.get(name, "").split(",") for name in ("cards", "editing"))
    kept = {held.id: held for held in store.lessons.several(order) if queue.keeps(held) or held.id in editing}
    return {name: kept[name] for name in order if name in kept}


def _queue(request: Request, store: Store, where: Filter, shown: Container[str]) -> tuple[list[Lesson], str]:
    """Return the lessons to page through, and the sentence on those that the first review holds back."""
    given = request.query_params
    first, rest = first_review.split(store, where, was_short=bool(given.get("short")))
    if given.get("rest"):
        return first + rest, ""
    held_back = first_review.Split([], [lesson for lesson in rest if lesson.id not in shown])
    return first + [lesson for lesson in rest if lesson.id in shown], held_back.sentence


def _cards(more: str | None, shown: dict[str, Lesson], queue: list[Lesson], offset: int) -> list[Lesson]:
    """Return the lessons that are shown already, and then enough of the queue to fill the page."""
    size = len(shown) + CARDS_PER_PAGE if more == "next" else CARDS_PER_PAGE
    if more == "all":
        size, offset = MOST_AT_ONCE, 0
    others = [lesson for lesson in queue[offset:] if lesson.id not in shown]
    return [*shown.values(), *others[: max(0, size - len(shown))]]


def _retires(store: Store, lesson: Lesson) -> list[str]:
    """Return the words of the active lessons that accepting this one would retire."""
    others = [] if lesson.active else actions.retiring(store, "accept", [lesson.id])
    return [f"“{visible(start_of(other.text, 80))}”" for other in others]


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
        found = decisions.same_as(store, _lesson(request, store), request.query_params.get("q", "").strip())
    return fragment("same_as", found=found)


def lessons(request: Request) -> Response:
    given = request.query_params
    status, kind = given.get("status", ""), given.get("kind")
    projects, search = _projects(request), given.get("q", "").strip()
    unless_chosen = () if search else LIVE  # a search finds dismissed lessons too
    where = Filter(
        statuses=() if status == "all" else [status] if status else unless_chosen,
        kinds=[kind] if kind else (),
        projects=projects,
        search=search,
    )
    with _open(request) as store:
        page = Page(request, store)
        paging = _paging(request, store.lessons.count(where), ROWS_PER_PAGE)
        found = store.lessons.find(where, "confidence", ROWS_PER_PAGE, paging.offset)
        asked_in = given.get("in", found[0].project_id if found else None)
        project = store.projects.get(asked_in or "")
        agent = given["agent"] if given.get("agent") in AGENTS else None
        told = "prompt" in given and delivery.preview(
            store, project.path if project else "", agent, given["prompt"]
        )
        return page.render(
            "lessons",
            page=paging,
            rows=[(row, views.view(store, row).sessions) for row in found],
            arrivals=delivery.arrivals(store, found),
            to_review=store.lessons.count(QUEUES["review"].where(projects, where.search)),
            told=told,
            asked_in=asked_in,
            agents=AGENTS.values(),
        )


def lesson(request: Request) -> Response:
    with _open(request) as store:
        page = Page(request, store, read_transcripts=True)
        catch_up(store)
        found = _lesson(request, store)
        card = views.detail(store, found)
        return page.render(
            "lesson",
            card=card,
            offered=actions.offered(store, found),
            arrival=delivery.arrivals(store, [found]).get(found.id),
            effect=verdicts.effect(store, found),
            course=confidence_line(card.history),
        )


def impact(request: Request) -> Response:
    with _open(request) as store:
        page = Page(request, store, read_transcripts=True)
        found = report.build(store, request.query_params.get("project") or None)
        chart = weekly_chart(found.repeats.weeks)
        return page.render("impact", report=found, tables=list(report.tables(found)), chart=chart)


def health(request: Request) -> Response:
    with _open(request) as store:
        page = Page(request, store)
        status = diagnostics_health.status(store, settings.load(store.home))
        return page.render("health", status=status, calls=store.calls.recent(20))


def revision(request: Request) -> Response:
    with _open(request) as store:
        return PlainTextResponse(Page(request, store).revision)


def failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 500, explain(error) if isinstance(error, OSError) else str(error)
    return fragment("failure", status, view="failure", message=message, revision="", waiting=0, last=None)


class _Order(msgspec.Struct):
    action: str  # an action's name, a guard's mode, or "unguard"
    lessons: dict[str, str]  # each id, with the fingerprint of what the page showed
    edits: dict[str, dict[str, str]] = {}  # what was changed in their edit forms
    reasons: dict[str, str] = {}  # what stands in their forms for dismissing
    fields: dict[str, str] = {}  # of the form that was sent
    decision: int | None = None  # with "undo", in place of lessons: the mark of the last decision
    decision_id: str = ""  # or the id of one that need not be the last


async def act(request: Request) -> JSONResponse:
    """Carry out a decision. This is the page's only way to change a lesson."""
    try:
        order = msgspec.json.decode(await request.body(), type=_Order)
        return JSONResponse(await run_in_threadpool(_answer, request, order))
    except msgspec.DecodeError as error:
        return JSONResponse({"message": f"The request is malformed: {error}. Reload the page."}, 400)
    except (ObserverError, OSError) as error:
        return JSONResponse({"message": visible(explain(error))}, 409)


def _answer(request: Request, order: _Order) -> dict[str, object]:
    with _open(request) as store:
        before = store.history.latest()
        message, left, follow_up, mark = _decide(store, order)
        changed = store.lessons.several(done.id for done in left) if store.history.latest() != before else []
        first = left[0]  # an undo may have removed it, and then its source takes its place
        return {
            "message": visible(message),
            "seen": {done.id: actions.review_fingerprint(store, done) for done in changed},
            "follow_up": follow_up and {"action": follow_up.name, "label": follow_up.label},
            "focus": next(filter(store.lessons.get, [first.id, *first.made_from]), first.id),
            "undo": {"decision": mark, "decisionId": store.decision_id} if mark else None,
        }


def _decide(store: Store, order: _Order) -> decisions.Outcome:
    name = "guard" if order.action in (*decisions.GUARD_MODES, "unguard") else order.action
    if name == "undo" and order.decision is not None:
        return decisions.take_back(store, order.decision, order.decision_id)
    if not order.lessons or name not in actions.ACTIONS:
        raise ObserverError("Select a lesson and an action first.")
    options = Options(reasons=order.reasons, into=order.fields.get("into", ""))
    if order.action in decisions.GUARD_MODES:
        guarded = store.lessons.named(next(iter(order.lessons)))
        options.guard = decisions.guard(guarded, order.fields, order.action)
    return decisions.decide(store, name, order.lessons, options, order.edits)


def _open(request: Request) -> AbstractContextManager[Store]:
    """Open the store without hashing the answers' source files, which only the inbox waits for."""
    return open_store(request.app.state.home, check_answers=False)


def _lesson(request: Request, store: Store) -> Lesson:
    try:
        return store.lessons.named(request.path_params["id"])
    except ObserverError as error:
        raise HTTPException(404, str(error)) from None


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
