"""The views besides the inbox. Each gathers what the terminal would print, and hands it to a template."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from observer.agents.spec import AGENTS
from observer.config import settings
from observer.core.errors import explain
from observer.core.model import LIVE
from observer.daemon import health as daemon_health
from observer.dashboard import charts, rendering
from observer.dashboard.rendering import Page
from observer.impact import report, verdicts
from observer.impact.measure import measure
from observer.lessons import delivery, views
from observer.review.decisions import QUEUES
from observer.sources import ingest
from observer.store.lessons import Filter
from observer.store.store import Store

ROWS_PER_PAGE = 50


def lessons(request: Request) -> Response:
    given = request.query_params
    status, kind = given.get("status", ""), given.get("kind")
    projects = rendering.projects_asked_for(request)
    where = Filter(
        statuses=() if status == "all" else [status] if status else LIVE,
        kinds=[kind] if kind else (),
        projects=projects,
        search=given.get("q", "").strip(),
    )
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        paging = rendering.paging(request, store.lessons.count(where), ROWS_PER_PAGE)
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
        found = rendering.lesson_asked_for(request, store)
        card, offered = rendering.card(store, found)
        return page.render(
            "lesson",
            card=card,
            offered=offered,
            # An address with a guard's fields opens the guard form on them.
            tried=rendering.guard_asked_for(request) and rendering.backtest(request, store, found),
            arrival=delivery.describe(store, found)[0] if found.active else "",
            proof=verdicts.proof(store, found),
            course=charts.course(card.history),
        )


def impact(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        ingest.read(store, settings.load(store.home))
        found = report.build(store, request.query_params.get("project") or None)
        return page.render("impact", report=found, chart=charts.weekly(found.repeats.weeks))


def health(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        page = Page(request, store)
        status = daemon_health.status(store, settings.load(store.home))
        return page.render("health", status=status, calls=store.calls.recent(20))


def revision(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        return PlainTextResponse(Page(request, store).revision)


def failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 500, explain(error) if isinstance(error, OSError) else str(error)
    return rendering.fragment(
        "failure", status, view="failure", message=message, revision="", waiting=0, last=None
    )
