"""Fills the templates. Every value is escaped, and its hidden characters are spelt out."""

import math
from typing import Any, Literal
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from observer.core import times, wording
from observer.core.model import LIVE, Kind, Lesson, Status
from observer.daemon import catch_up
from observer.impact import outcomes
from observer.lessons import actions, card_text, deciding, excerpts, forms, guarding, project_labels, views
from observer.lessons.queues import QUEUES
from observer.store.lessons import Filter
from observer.store.store import Store

# What the page's script adds to an address when it refreshes. No link carries these on.
_OF_A_REFRESH = {"cards": "", "editing": "", "more": "", "catch_up": ""}


@jinja2.pass_context
def _folder(context: jinja2.runtime.Context, project: str | None) -> str:
    """The label of a project, which is given by its id or its path."""
    return str(context["labels"].get(project, project.rpartition("/")[2])) if project else "all projects"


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
        effect=outcomes.summary,
        folder=_folder,
        guard=guarding.describe,
    )
    templates.globals.update(
        statuses=list(Status),
        kinds=list(Kind),
        live=LIVE,
        all_actions=actions.ACTIONS,
        bulk_actions=deciding.FOR_A_SELECTION,
        card_text=card_text,
        excerpts=excerpts,
        forms=forms,
    )
    return templates


_TEMPLATES = _templates()


def is_curating(request: Request, store: Store) -> bool:
    sending = request.app.state.sending
    return bool(sending and sending.running) or catch_up.is_curating(store)


def revision(request: Request, store: Store) -> str:
    """Changes whenever a page should be fetched again."""
    return f"{store.history.latest()}:{store.lessons.count(Filter())}:{is_curating(request, store)}"


def fragment(name: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(**values), status)


def render(request: Request, store: Store, name: str, **values: Any) -> Response:
    def link(**changes: object) -> str:
        query = {**request.query_params, **_OF_A_REFRESH, **changes}
        return "?" + urlencode({key: value for key, value in query.items() if value})

    projects, labels = store.projects.all(), project_labels.by_id(store)
    shared = {
        "view": name,
        "query": request.query_params,
        "link": link,
        "revision": revision(request, store),
        "waiting": store.lessons.count(QUEUES["review"].where()),
        "last": deciding.last(store),
        "projects": projects,
        "labels": labels | {project.path: labels[project.id] for project in projects},
    }
    return fragment(name, **shared | values)


def card(store: Store, lesson: Lesson) -> tuple[views.LessonDetail, list[actions.Action]]:
    return views.detail(store, lesson), actions.offered(store, lesson)


def projects_asked_for(request: Request) -> list[str | None] | None:
    project = request.query_params.get("project")
    return [None if project == "global" else project] if project else None


def paged(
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
