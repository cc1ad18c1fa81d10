"""The views besides the inbox. Each gathers what the terminal would print, and hands it to a template."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from observer.agents.spec import AGENTS
from observer.config import settings
from observer.config.settings import Home
from observer.core.errors import ObserverError, explain
from observer.core.model import LIVE, Lesson
from observer.core.text import visible
from observer.curator import offline
from observer.dashboard import templating
from observer.dashboard.templating import Page
from observer.diagnostics import health as diagnostics_health
from observer.impact import report, verdicts
from observer.impact.measure import measure
from observer.lessons import delivery, grounding, views
from observer.lessons.actions import ACTIONS, review_fingerprint
from observer.lessons.changes import Options
from observer.review import decisions
from observer.review.decisions import MOST_AT_ONCE, QUEUES, Queue
from observer.sources import ingest
from observer.store.lessons import Filter
from observer.store.store import Store

# The inbox, and the parts of a card that it asks for later: a backtest and the closest lessons.
CARDS_PER_PAGE = 20


def _cards(request: Request, store: Store, queue: Queue, where: Filter, offset: int) -> list[Lesson]:
    """A page that refreshes names its cards. They keep their order, so none moves while it is read."""
    given = request.query_params
    order, editing = (given.get(name, "").split(",") for name in ("cards", "editing"))
    kept = {one.id: one for one in store.lessons.several(order) if queue.keeps(one) or one.id in editing}
    cards = {one: kept[one] for one in order if one in kept}
    size = len(cards) + CARDS_PER_PAGE if given.get("more") == "next" else CARDS_PER_PAGE
    if given.get("more") == "all":
        size, offset = MOST_AT_ONCE, 0
    for one in store.lessons.find(where, "review", size, offset):
        if len(cards) < size:
            cards.setdefault(one.id, one)
    return list(cards.values())


def inbox(request: Request) -> Response:
    given = request.query_params
    tab = given["tab"] if given.get("tab") in QUEUES else "review"
    projects, search = templating.projects_asked_for(request), given.get("q", "").strip()
    state, is_refresh = request.app.state, "cards" in given
    with Store(state.home) as store:
        page = templating.Page(request, store, read_transcripts=not is_refresh or "catch_up" in given)
        grounding.withhold_stale(store)
        counts = {name: store.lessons.count(one.where(projects, search)) for name, one in QUEUES.items()}
        paging = templating.paging(request, counts[tab], CARDS_PER_PAGE)
        lessons = _cards(request, store, QUEUES[tab], QUEUES[tab].where(projects, search), paging.offset)
        if not is_refresh:
            state.advice = offline.once(store, settings.load(store.home), "review")
        return page.render(
            "inbox",
            tab=tab,
            tabs=[(name, QUEUES[name].label, count) for name, count in counts.items()],
            page=paging,
            cards=[templating.card(store, one) for one in lessons],
            by_project=store.lessons.in_review_by_project(),
            has_history=bool(lessons or store.sessions.last_event_by_agent()),
            curation=page.curation,
            advice=state.advice,
        )


def send(request: Request) -> Response:
    request.app.state.curation.send()
    return JSONResponse({"message": "Sending."})


def backtest(request: Request) -> Response:
    """Of the guard in the form's fields; without fields, of the one that is suggested."""
    with Store(request.app.state.home) as store:
        tried = templating.backtest(request, store, templating.lesson_asked_for(request, store))
    return templating.fragment("backtest", 409 if tried["refusal"] else 200, tried=tried)


def same_as(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        lesson = templating.lesson_asked_for(request, store)
        found = views.merge_targets(store, lesson, request.query_params.get("q", "").strip())
    return templating.fragment("same_as", found=found)


ROWS_PER_PAGE = 50


def lessons(request: Request) -> Response:
    given = request.query_params
    status, kind = given.get("status", ""), given.get("kind")
    projects = templating.projects_asked_for(request)
    where = Filter(
        statuses=() if status == "all" else [status] if status else LIVE,
        kinds=[kind] if kind else (),
        projects=projects,
        search=given.get("q", "").strip(),
    )
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        paging = templating.paging(request, store.lessons.count(where), ROWS_PER_PAGE)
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
            rows=[views.view(store, one) for one in found],
            arrivals=delivery.arrivals(store, found),
            to_review=store.lessons.count(QUEUES["review"].where(projects, where.search)),
            told=told,
            asked_in=asked_in,
            agents=AGENTS.values(),
        )


def lesson(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        ingest.read(store, settings.load(store.home))
        measure(store)
        found = templating.lesson_asked_for(request, store)
        card, offered = templating.card(store, found)
        return page.render(
            "lesson",
            card=card,
            offered=offered,
            # An address with a guard's fields opens the guard form on them.
            tried=templating.guard_asked_for(request) and templating.backtest(request, store, found),
            arrival=delivery.describe(store, found)[0] if found.active else "",
            proof=verdicts.proof(store, found),
            course=templating.course(card.history),
        )


def impact(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        ingest.read(store, settings.load(store.home))
        found = report.build(store, request.query_params.get("project") or None)
        return page.render("impact", report=found, chart=templating.weekly(found.repeats.weeks))


def health(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        status = diagnostics_health.status(store, settings.load(store.home))
        return page.render("health", status=status, calls=store.calls.recent(20))


def revision(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        return PlainTextResponse(Page(request, store).revision)


def failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 500, explain(error) if isinstance(error, OSError) else str(error)
    return templating.fragment(
        "failure", status, view="failure", message=message, revision="", waiting=0, last=None
    )


# The page's one way to change a lesson. It holds no rules: each action is the terminal's own function.
class Order(msgspec.Struct):
    action: str  # an action's name, a guard's mode, or "unguard"
    lessons: dict[str, str]  # each id, with the fingerprint of what the page showed
    edits: dict[str, dict[str, str]] = {}  # what was changed in their edit forms
    reason: str = ""
    into: str = ""
    decision: int | None = None  # with "undo": the last decision, in place of lessons


async def act(request: Request) -> JSONResponse:
    try:
        given = msgspec.json.decode(await request.body(), type=dict[str, object])
        order = msgspec.convert(given, Order)
        fields = {name: value for name, value in given.items() if isinstance(value, str)}
        return JSONResponse(await run_in_threadpool(_answer, request.app.state.home, order, fields))
    except msgspec.DecodeError as error:
        return JSONResponse({"message": f"The request is malformed: {error}. Reload the page."}, 400)
    except (ObserverError, OSError) as error:
        return JSONResponse({"message": visible(explain(error))}, 409)


def _carry_out(store: Store, order: Order, fields: dict[str, str]) -> decisions.Outcome:
    """`fields` are those of the form that was sent."""
    name, options = order.action, Options(reason=order.reason, into=order.into)
    if name == "undo" and order.decision is not None:
        return decisions.take_back(store, order.decision)
    if not order.lessons or name not in (*ACTIONS, *decisions.GUARD_MODES, "unguard"):
        raise ObserverError("Select a lesson and an action first.")
    if name in decisions.GUARD_MODES:
        lesson = store.lessons.named(next(iter(order.lessons)))
        name, options.guard = decisions.to_guard(lesson), decisions.guard(lesson, fields, name)
    elif name == "evolve":
        options.text = fields.get("text")
    edits = dict.fromkeys(order.lessons if name == "edit" else (), fields) | order.edits
    return decisions.decide(store, "guard" if name == "unguard" else name, order.lessons, options, edits)


def _answer(home: Home, order: Order, fields: dict[str, str]) -> dict[str, object]:
    with Store(home) as store:
        before = store.history.latest()
        message, lessons, follow_up = _carry_out(store, order, fields)
        changed = store.lessons.several(one.id for one in lessons) if store.history.latest() != before else []
        seen = {one.id: review_fingerprint(store, one) for one in changed}
    return {
        "message": visible(message),
        "undo": {} if order.action == "undo" else seen,
        "seen": seen,
        "may_pin": follow_up is ACTIONS["pin"],
        "follow_up": follow_up and {"action": follow_up.name, "label": follow_up.label},
        "focus": lessons[0].id,
    }
