"""Where things stand in a chart. The templates draw them as SVG, in percent of the width."""

import math
import time
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from msgspec.structs import asdict

from observer.core.times import parse
from observer.impact.repeats import RepeatWeek
from observer.lessons.views import ChangeView

WEEKS_SHOWN = 26
PLOT_TOP, PLOT_HEIGHT, PLOT_LEFT = 30, 150, 7


def weekly(weeks: Sequence[RepeatWeek]) -> dict[str, Any]:
    """A stacked bar of repeats for each week. A long time without sessions shrinks to one gap."""
    slots: list[dict[str, Any]] = []
    for week in weeks:
        start = date.fromisoformat(week.week)
        missing = (start - date.fromisoformat(slots[-1]["week"])) // timedelta(weeks=1) - 1 if slots else 0
        slots += [{"gap": missing}] * bool(missing) + [asdict(week)]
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


def course(history: list[ChangeView]) -> str:
    """The points of a step line of confidence, in a box of 100 by 100, from the lesson's start until now."""
    start = parse(history[0].at)
    span = max(time.time() - start, 1)
    points: list[tuple[float, float]] = []
    for index, change in enumerate(history):
        # Changes within one minute would lie on top of each other, so each also gets a share of its own.
        x = min(100, 70 * (parse(change.at) - start) / span + 30 * index / len(history))
        if points:  # a clock that was set back must not turn the line round
            x = max(x, points[-1][0])
            points.append((x, points[-1][1]))
        points.append((x, 100 - change.confidence * 100))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in [*points, (100, points[-1][1])])
