"""Renders the dashboard's templates. HTML and invisible characters in values are escaped."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from msgspec.structs import asdict
from starlette.responses import HTMLResponse, Response

from observer.core import text, times
from observer.core.model import Kind, Status
from observer.impact.repeats import RepeatWeek
from observer.lessons import actions
from observer.lessons.changes import spoken
from observer.review import cards, decisions

WEEKS_SHOWN = 26
# The query parameters that the page's script adds when it refreshes. Links leave them out.
_REFRESH_PARAMETERS = {"cards": "", "editing": "", "more": "", "short": "", "catch_up": ""}
_CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)")


@jinja2.pass_context
def _folder(context: jinja2.runtime.Context, project: str | None) -> str:
    """Return the label of a project that is given by its id or its path."""
    return str(context["labels"].get(project, project.rpartition("/")[2])) if project else "all projects"


@jinja2.pass_context
def _link(context: jinja2.runtime.Context, **changes: object) -> str:
    """Return the current query string with these changes."""
    query = {**context["query"], **_REFRESH_PARAMETERS, **changes}
    return "?" + urlencode({key: value for key, value in query.items() if value})


def _escape_invisible(value: object) -> object:
    return text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("observer.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_escape_invisible,
)
_TEMPLATES.tests["list"] = lambda value: isinstance(value, list)
_TEMPLATES.filters.update(
    ago=times.ago,
    iso=times.iso,
    day=times.local_date,
    counted=text.counted,
    dollars=text.dollars,
    folder=_folder,
    one_line=text.one_line,
    spoken=spoken,
    split_at_code=_CODE.split,
)
_TEMPLATES.globals.update(
    statuses=list(Status),
    kinds=list(Kind),
    go_on_key=cards.GO_ON_KEY,
    all_actions=actions.ACTIONS,
    bulk_actions=decisions.FOR_A_SELECTION,
    card_text=cards,
    forms=decisions,
    link=_link,
)


def fragment(name: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(**values), status)


def chart_columns(weeks: Sequence[RepeatWeek]) -> list[dict[str, Any]]:
    """Return the latest weeks. Weeks without sessions become one column, whose `gap` counts them."""
    columns: list[dict[str, Any]] = []
    for week in weeks:
        start = date.fromisoformat(week.week)
        if columns and (missing := (start - columns[-1]["start"]).days // 7 - 1):
            columns.append({"gap": missing, "total": 0})
        columns.append(asdict(week) | {"start": start, "total": week.before_active + week.while_active})
    return columns[-WEEKS_SHOWN:]
