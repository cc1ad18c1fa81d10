"""The page's one way to change a lesson. It holds no rules: each action is the terminal's own function."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse

from observer.config.settings import Home
from observer.core.errors import ObserverError, explain
from observer.core.text import visible
from observer.lessons.actions import ACTIONS, review_fingerprint
from observer.lessons.changes import Options
from observer.review import decisions
from observer.store.store import Store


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
