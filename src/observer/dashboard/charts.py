"""Where things stand in a chart. The templates draw them as SVG, in percent of the width."""

import math
import time
from datetime import date, timedelta
from typing import Any

from msgspec.structs import asdict

from observer.core.times import parse
from observer.impact.report import Week
from observer.lessons.views import ChangeView

WEEKS_SHOWN = 26
PLOT_TOP, PLOT_HEIGHT = 22, 150


def weekly(weeks: list[Week]) -> dict[str, Any]:
    """A bar for each week. A long time without sessions shrinks to one gap."""
    slots: list[dict[str, Any]] = []
    for week in weeks:
        missing = (
            (date.fromisoformat(week.week) - date.fromisoformat(slots[-1]["week"])) // timedelta(weeks=1) - 1
            if slots
            else 0
        )
        slots += [{"gap": missing}] * bool(missing) + [asdict(week)]
    slots = slots[-WEEKS_SHOWN:]
    top = max(1, math.ceil(max((slot.get("corrections_per_session") or 0 for slot in slots), default=0)))
    width = 94 / max(len(slots), 8)
    labelled = -99.0
    for index, slot in enumerate(slots):
        height = (slot.get("corrections_per_session") or 0) / top * PLOT_HEIGHT
        middle = 6 + (index + 0.5) * width
        slot |= {
            "middle": middle,
            "x": middle - width * 0.3,
            "width": width * 0.6,
            "height": max(height, 1.5),
        }
        slot["y"] = PLOT_TOP + PLOT_HEIGHT - slot["height"]
        if "week" in slot and middle - labelled > 15:
            labelled, slot["label"] = middle, f"{date.fromisoformat(slot['week']):%-d %b}"
    grid = [{"value": f"{top * share:g}", "y": PLOT_TOP + PLOT_HEIGHT * (1 - share)} for share in (0, 0.5, 1)]
    return {"slots": slots, "grid": grid, "base": PLOT_TOP + PLOT_HEIGHT}


def course(history: list[ChangeView]) -> str:
    """The points of a step line of confidence, in a box of 100 by 100, from the lesson's start until now."""
    start = parse(history[0].at)
    span = max(time.time() - start, 1)
    points: list[tuple[float, float]] = []
    for index, change in enumerate(history):
        # Changes within one minute would lie on top of each other, so each also gets a share of its own.
        x = min(100, 70 * (parse(change.at) - start) / span + 30 * index / len(history))
        points += [(x, points[-1][1])] if points else []
        points.append((x, 100 - change.confidence * 100))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in [*points, (100, points[-1][1])])
