"""The four views. Each gathers what the terminal would print, and hands it to a template."""

import math
from typing import Any, Literal
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from observer.config import settings
from observer.core import times, wording
from observer.core.errors import ObserverError
from observer.core.lesson_fields import EDITABLE
from observer.core.model import LIVE, Kind, Status
from observer.daemon import health as daemon_health
from observer.dashboard import charts
from observer.impact import outcomes, report
from observer.lessons import actions, answers, delivery, guarding, views
from observer.sources.ingest import catch_up
from observer.store.lessons import Filter
from observer.store.store import Store

CARDS_PER_PAGE, ROWS_PER_PAGE = 20, 50
_TABS = {
    "review": Filter(in_review=True),
    "unclear": Filter(statuses=[Status.NEEDS_EVIDENCE]),
    "approved": Filter(statuses=[Status.APPROVED, Status.MATERIALIZED]),
}


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("observer.dashboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            wording.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )
    templates.filters.update(
        ago=times.ago,
        iso=times.iso,
        counted=wording.counted,
        dollars=wording.dollars,
        duration=wording.duration,
        around_quote=views.around_quote,
        best_first=views.best_first,
        effect=outcomes.summary,
        folder=lambda path: path.rpartition("/")[2] if path else "all projects",
        guard=guarding.describe,
    )
    templates.globals.update(
        statuses=list(Status), kinds=list(Kind), all_actions=actions.ACTIONS, editable=EDITABLE
    )
    return templates


_TEMPLATES = _templates()


def _revision(store: Store) -> str:
    return f"{store.history.latest()}:{store.lessons.count(Filter())}"


def _render(request: Request, store: Store, name: str, **values: Any) -> Response:
    def link(**changes: object) -> str:
        return "?" + urlencode(
            {key: value for key, value in {**request.query_params, **changes}.items() if value}
        )

    shared = {"view": name, "query": request.query_params, "link": link, "revision": _revision(store)}
    return HTMLResponse(
        _TEMPLATES.get_template(f"{name}.html").render(
            **shared, **values, waiting=store.lessons.count(_TABS["review"])
        )
    )


def _page(
    request: Request, store: Store, where: Filter, order: Literal["review", "confidence"], size: int
) -> dict[str, Any]:
    total = store.lessons.count(where)
    last = max(1, math.ceil(total / size))
    asked = request.query_params.get("page", "")
    number = min(last, max(1, int(asked))) if asked.isdecimal() and len(asked) < 9 else 1
    return {
        "number": number,
        "last": last,
        "total": total,
        "lessons": store.lessons.find(where, order, size, (number - 1) * size),
    }


def inbox(request: Request) -> Response:
    tab = request.query_params.get("tab", "")
    tab = tab if tab in _TABS else "review"
    with Store(request.app.state.home) as store:
        answers.withhold_stale(store)
        page = _page(request, store, _TABS[tab], "review", CARDS_PER_PAGE)
        cards = [(views.detail(store, one), actions.offered(store, one)) for one in page["lessons"]]
        counts = {name: store.lessons.count(where) for name, where in _TABS.items()}
        has_history = bool(store.sessions.last_event_by_agent())
        return _render(
            request, store, "inbox", tab=tab, page=page, cards=cards, counts=counts, has_history=has_history
        )


def lessons(request: Request) -> Response:
    given = request.query_params
    status, kind, project = given.get("status", ""), given.get("kind"), given.get("project")
    where = Filter(
        statuses=() if status == "all" else [status] if status else LIVE,
        kinds=[kind] if kind else (),
        projects=[None if project == "global" else project] if project else None,
        search=given.get("q", "").strip(),
    )
    with Store(request.app.state.home) as store:
        page = _page(request, store, where, "confidence", ROWS_PER_PAGE)
        asked_in = given.get("in", page["lessons"][0].project_id if page["lessons"] else None)
        told = (
            delivery.recall_preview(store, asked_in or None, given["prompt"]) if "prompt" in given else None
        )
        rows = [views.view(store, one) for one in page["lessons"]]
        return _render(
            request,
            store,
            "lessons",
            page=page,
            rows=rows,
            projects=store.projects.all(),
            told=told,
            asked_in=asked_in,
        )


def lesson(request: Request) -> Response:
    given = request.query_params
    with Store(request.app.state.home) as store:
        catch_up(store, settings.load(store.home))
        outcomes.measure(store)
        found = store.lessons.named(request.path_params["id"])
        card = views.detail(store, found)
        try:
            guard = guarding.chosen(found, given.get("command"), given.get("path"), block=False)
            matches, refusal = guarding.backtest(store, found, guard), ""
        except ObserverError as error:
            guard, matches, refusal = None, [], str(error) if "command" in given else ""
        backtest = {
            "guard": guard,
            "matches": matches,
            "failed": sum(event.failed for event in matches),
            "refusal": refusal,
        }
        notes = (guarding.WARNING_NOTE, guarding.BOUNDARY_NOTE)
        proof, course = outcomes.proof(store, found), charts.course(card.history)
        return _render(
            request,
            store,
            "lesson",
            card=card,
            offered=actions.offered(store, found),
            proof=proof,
            course=course,
            backtest=backtest,
            guard_notes=notes,
        )


def impact(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        catch_up(store, settings.load(store.home))
        found = report.build(store, request.query_params.get("project") or None)
        return _render(
            request,
            store,
            "impact",
            report=found,
            chart=charts.weekly(found.weeks),
            projects=store.projects.all(),
        )


def health(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        status = daemon_health.status(store, settings.load(store.home))
        return _render(request, store, "health", status=status, calls=store.calls.recent(20))


def revision(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        return PlainTextResponse(_revision(store))


def failure(request: Request, error: Exception) -> Response:
    page = _TEMPLATES.get_template("failure.html").render(
        view="failure", message=str(error), revision="", waiting=0
    )
    return HTMLResponse(page, 404 if "id" in request.path_params else 500)
