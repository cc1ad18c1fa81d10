"""The page's one way to change anything. It holds no rules: each action is the terminal's own function."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse

from observer.config.paths import Home
from observer.core.errors import ObserverError
from observer.core.lesson_fields import EDITABLE
from observer.core.wording import counted, visible
from observer.lessons import actions, delivery, guarding
from observer.lessons.fingerprint import review_fingerprint
from observer.lessons.step import Options
from observer.store.store import Store

# The guard form's buttons, which name how the guard is set.
_GUARD_BUTTONS = ("warn", "block", "unguard")


class Order(msgspec.Struct):
    action: str
    lessons: dict[str, str]  # each id, with what the page had seen of it
    text: str | None = None
    reason: str = ""
    command: str = ""
    path: str = ""


async def act(request: Request) -> JSONResponse:
    try:
        given = msgspec.json.decode(await request.body(), type=dict[str, object])
        order = msgspec.convert(given, Order)
        fields = {
            field.name: str(given[field.name]) for field in EDITABLE if given.get(field.name) is not None
        }
        return JSONResponse(await run_in_threadpool(_carry_out, request.app.state.home, order, fields))
    except msgspec.DecodeError as error:
        return JSONResponse({"message": f"The request is malformed: {error}. Reload the page."}, 400)
    except ObserverError as error:
        return JSONResponse({"message": visible(str(error))}, 409)


def _carry_out(home: Home, order: Order, fields: dict[str, str]) -> dict[str, object]:
    ids, name = list(order.lessons), "guard" if order.action in _GUARD_BUTTONS else order.action
    if not ids or name not in actions.ACTIONS:
        raise ObserverError("Select a lesson and an action first.")
    with Store(home) as store:
        options = Options(reason=order.reason, text=order.text, fields=fields)
        if order.action in ("warn", "block"):
            lesson = store.lessons.named(ids[0])
            options.guard = guarding.chosen(lesson, order.command, order.path, block=order.action == "block")
        results = actions.perform(store, name, ids, options, shown=order.lessons)
        first = results[0].lesson
        message = actions.message(store, name, results[0])
        if len(results) > 1:
            message = f"{message.partition('.')[0]}: {counted(len(results), 'lesson')}."
        seen = {
            one.id: review_fingerprint(store, one)
            for one in store.lessons.several(done.lesson.id for done in results)
        }
        changed = {one: now for one, now in seen.items() if now != order.lessons.get(one)}
        return {
            "message": visible(message),
            "undo": {} if name == "undo" else changed,
            "seen": changed,
            "may_pin": actions.ACTIONS[name].tells_delivery
            and first.active
            and delivery.describe(store, first)[1],
            "focus": first.id,
        }
