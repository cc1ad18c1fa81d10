"""The page's one way to change anything. It holds no rules: each action is the terminal's own function."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse

from observer.config.paths import Home
from observer.core.errors import ObserverError
from observer.core.wording import counted, visible
from observer.lessons import confidence, guarding, lifecycle, views
from observer.lessons.ledger import acting
from observer.sharing import repository
from observer.store.store import Store


class Order(msgspec.Struct):
    action: str
    lessons: dict[str, str]  # each id, with what the page had seen of it
    text: str | None = None
    trigger: str | None = None
    reason: str = ""
    command: str = ""
    path: str = ""


async def act(request: Request) -> JSONResponse:
    try:
        order = msgspec.json.decode(await request.body(), type=Order)
        return JSONResponse(await run_in_threadpool(_carry_out, request.app.state.home, order))
    except msgspec.DecodeError as error:
        return JSONResponse({"message": f"The request is malformed: {error}. Reload the page."}, 400)
    except ObserverError as error:
        return JSONResponse({"message": visible(str(error))}, 409)


def _carry_out(home: Home, order: Order) -> dict[str, object]:
    ids = list(order.lessons)
    if not ids:
        raise ObserverError("Select a lesson first.")
    with Store(home) as store:
        with acting(store):
            for lesson_id, seen in order.lessons.items():
                views.require_unchanged(store, lesson_id, seen)
            versions = [store.lessons.named(lesson_id).version for lesson_id in ids]
            if order.action == "evolve":
                ids, versions = [lifecycle.evolve(store, ids, order.text or None).id], [0]
                messages = ["Combined into a new candidate. Edit it, then accept it."]
            else:
                messages = [_apply(store, lesson_id, order) for lesson_id in ids]
        lessons = [store.lessons.get(lesson_id) for lesson_id in ids]
        changed = [
            one for one, version in zip(lessons, versions, strict=True) if one and one.version != version
        ]
        message, may_pin = (
            messages[0] if len(ids) == 1 else f"{messages[0][:-1]}: {counted(len(ids), 'lesson')}.",
            False,
        )
        if order.action in ("accept", "activate", "keep both") and changed:
            when, may_pin = views.delivery(store, changed[0])
            message = f"Activated. {when}"
        seen_now = {one.id: views.seen(store, one) for one in changed}
        undo = {} if order.action == "undo" else seen_now
        return {
            "message": visible(message),
            "undo": undo,
            "seen": seen_now,
            "may_pin": may_pin,
            "focus": ids[0],
        }


def _apply(store: Store, lesson_id: str, order: Order) -> str:
    action = order.action
    match action:
        case "promote":
            lifecycle.promote(store, lesson_id)
            return "Proposed for all projects. The global candidate is in the inbox."
        case "undo":
            return f"Took back {lifecycle.undo(store, lesson_id)[1]}."
        case "edit":
            lifecycle.edit(store, lesson_id, text=order.text, trigger=order.trigger)
            return "Saved."
        case "pin" | "unpin":
            lifecycle.edit(store, lesson_id, pinned=action == "pin")
            return f"{action.capitalize()}ned."
        case "move":
            return f"The project's active lessons are in {repository.move_to_instructions(store, lesson_id)}."
        case "warn" | "block":
            guard = guarding.chosen(
                store.lessons.named(lesson_id), order.command, order.path, block=action == "block"
            )
            guarding.set_guard(store, lesson_id, guard)
            return f"Its guard {guarding.describe(guard)}."
        case "unguard":
            guarding.set_guard(store, lesson_id, None)
            return "Its guard is off."
        case "confirm":
            lesson = confidence.confirm(store, lesson_id)
        case "contradict" | "harmful":
            lesson = confidence.contradict(store, lesson_id, harmful=action == "harmful")
        case "keep other":
            lesson = lifecycle.prefer_rivals(store, lesson_id)
        case _:
            step = "accept" if action == "keep both" else action
            lesson = lifecycle.move(
                store, lesson_id, step, reason=order.reason, keep_both=action == "keep both"
            )
    if action in ("confirm", "contradict", "harmful"):
        return f"Confidence {store.history.of(lesson.id)[-1].cause}."
    return f"{views.STATUS_NAMES[lesson.status]}."
