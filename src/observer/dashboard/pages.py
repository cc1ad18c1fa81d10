"""The views besides the inbox. Each gathers what the terminal would print, and hands it to a template."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from observer.config import settings
from observer.core.agents import AGENTS
from observer.core.errors import ObserverError
from observer.core.model import LIVE
from observer.daemon import health as daemon_health
from observer.dashboard import charts, rendering
from observer.dashboard.rendering import render
from observer.impact import backtest, outcomes, report
from observer.lessons import delivery, forms, views
from observer.lessons.queues import QUEUES
from observer.sources.ingest import catch_up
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
        page = rendering.paged(request, store, where, "confidence", ROWS_PER_PAGE)
        asked_in = given.get("in", page["lessons"][0].project_id if page["lessons"] else None)
        project = store.projects.get(asked_in or "")
        agent = given["agent"] if given.get("agent") in AGENTS else None
        told = "prompt" in given and delivery.preview(
            store, project.path if project else "", agent, given["prompt"]
        )
        return render(
            request,
            store,
            "lessons",
            page=page,
            rows=[views.view(store, one) for one in page["lessons"]],
            arrivals=delivery.arrivals(store, page["lessons"]),
            to_review=store.lessons.count(QUEUES["review"].where(projects, where.search)),
            told=told,
            asked_in=asked_in,
            agents=AGENTS.values(),
        )


def lesson(request: Request) -> Response:
    given = request.query_params
    with Store(request.app.state.home) as store:
        catch_up(store, settings.load(store.home))
        outcomes.measure(store)
        found = store.lessons.named(request.path_params["id"])
        card, offered = rendering.card(store, found)
        # An address with a guard's fields opens the guard form on them.
        typed = dict(given) if "command" in given or "path" in given else {}
        try:
            tried = typed and backtest.run(store, found, forms.guard(found, typed), quick=True)
            refusal = ""
        except ObserverError as error:
            tried, refusal = {}, str(error)
        return render(
            request,
            store,
            "lesson",
            card=card,
            offered=offered,
            asked={"typed": typed, "found": tried, "refusal": refusal},
            arrival=delivery.describe(store, found)[0] if found.active else "",
            proof=outcomes.proof(store, found),
            course=charts.course(card.history),
        )


def impact(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        catch_up(store, settings.load(store.home))
        found = report.build(store, request.query_params.get("project") or None)
        return render(request, store, "impact", report=found, chart=charts.weekly(found.repeats.weeks))


def health(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        status = daemon_health.status(store, settings.load(store.home))
        return render(request, store, "health", status=status, calls=store.calls.recent(20))


def revision(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        return PlainTextResponse(rendering.revision(request, store))


def failure(request: Request, error: Exception) -> Response:
    status = 404 if "id" in request.path_params else 500
    return rendering.fragment(
        "failure", status, view="failure", message=str(error), revision="", waiting=0, last=None
    )
