"""Fills the page's templates, and lays out its charts. Values are escaped, hidden characters spelt out."""

import math
import re
import time
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from observer.core import text, times
from observer.core.model import Kind, Status, digest
from observer.impact.repeats import RepeatWeek
from observer.lessons import actions
from observer.lessons.changes import spoken
from observer.lessons.views import ChangeView
from observer.review import cards, decisions, first_review
from observer.review.decisions import QUEUES
from observer.store.lessons import Filter
from observer.store.store import Store

WEEKS_SHOWN = 26
PLOT_TOP, PLOT_HEIGHT, PLOT_LEFT = 30, 150, 7  # pixels, pixels, and percent of the width
# What the page's script adds to an address when it refreshes. No link carries these on.
_OF_A_REFRESH = {"cards": "", "editing": "", "more": "", "short": "", "catch_up": ""}
_CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)")


@jinja2.pass_context
def _folder(context: jinja2.runtime.Context, project: str | None) -> str:
    """Return the label of a project that is given by its id or its path."""
    return str(context["labels"].get(project, project.rpartition("/")[2])) if project else "all projects"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("observer.dashboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )
    templates.filters.update(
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
    templates.tests["list"] = lambda value: isinstance(value, list)
    templates.globals.update(
        statuses=list(Status),
        kinds=list(Kind),
        go_on_key=first_review.GO_ON_KEY,
        all_actions=actions.ACTIONS,
        bulk_actions=decisions.FOR_A_SELECTION,
        card_text=cards,
        forms=decisions,
    )
    return templates


_TEMPLATES = _templates()


def fragment(name: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(**values), status)


class Page:
    """One request for a view. Make it before reading the store, so that no change goes unnoticed."""

    def __init__(self, request: Request, store: Store, *, read_transcripts: bool = False) -> None:
        self._request, self._store = request, store
        self.is_refresh = "cards" in request.query_params
        read_transcripts &= not self.is_refresh or "catch_up" in request.query_params
        self.curation = request.app.state.curation.look(store, read_transcripts=read_transcripts)
        # The browser fetches the view again when this changes.
        self.revision = str(digest(store.history.latest(), store.lessons.count(Filter()), self.curation))

    def render(self, name: str, **values: Any) -> Response:
        store = self._store
        projects, labels = store.projects.all(), cards.project_labels(store)
        return fragment(
            name,
            view=name,
            query=self._request.query_params,
            link=self._link,
            revision=self.revision,
            waiting=store.lessons.count(QUEUES["review"].where()),
            last=decisions.last(store),
            projects=projects,
            labels=labels | {project.path: labels[project.id] for project in projects},
            **values,
        )

    def _link(self, **changes: object) -> str:
        query = {**self._request.query_params, **_OF_A_REFRESH, **changes}
        return "?" + urlencode({key: value for key, value in query.items() if value})


def weekly_chart(weeks: Sequence[RepeatWeek]) -> dict[str, Any]:
    """Lay out a stacked bar of repeats for each week. A long time without sessions shrinks to one gap."""
    slots: list[dict[str, Any]] = []
    for week in weeks:
        start = date.fromisoformat(week.week)
        missing = (start - date.fromisoformat(slots[-1]["week"])) // timedelta(weeks=1) - 1 if slots else 0
        if missing:
            slots.append({"gap": missing})
        slots.append(asdict(week))
    slots = slots[-WEEKS_SHOWN:]
    most = max((slot.get("before_active", 0) + slot.get("while_active", 0) for slot in slots), default=0)
    top = max(2, 2 * math.ceil(most / 2))  # so that the middle line is a whole number
    base, width = PLOT_TOP + PLOT_HEIGHT, (99 - PLOT_LEFT) / max(len(slots), 6)
    labelled = -99.0
    for index, slot in enumerate(slots):
        middle = PLOT_LEFT + (index + 0.5) * width
        lower, upper = (slot.get(part, 0) / top * PLOT_HEIGHT for part in ("before_active", "while_active"))
        slot |= {"middle": middle, "x": middle - width * 0.3, "width": width * 0.6}
        slot["bars"] = [("before", base - lower, lower), ("active", base - lower - upper, upper)]
        if "week" in slot and middle - labelled > 14 and middle < 96:
            labelled, slot["label"] = middle, f"{date.fromisoformat(slot['week']):%-d %b}"
    grid = [{"value": f"{top * share:g}", "y": base - PLOT_HEIGHT * share} for share in (0, 0.5, 1)]
    return {"slots": slots, "grid": grid, "base": base, "left": PLOT_LEFT}


def confidence_line(history: list[ChangeView]) -> str:
    """Return the SVG points of a lesson's confidence from its start until now, in a box of 100 by 100."""
    start = times.parse(history[0].at)
    span = max(time.time() - start, 1)
    points: list[tuple[float, float]] = []
    for index, change in enumerate(history):
        # Changes within one minute would lie on top of each other, so each also gets a share of its own.
        x = min(100, 70 * (times.parse(change.at) - start) / span + 30 * index / len(history))
        if points:  # a clock that was set back must not turn the line round
            x = max(x, points[-1][0])
            points.append((x, points[-1][1]))
        points.append((x, 100 - change.confidence * 100))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in [*points, (100, points[-1][1])])
