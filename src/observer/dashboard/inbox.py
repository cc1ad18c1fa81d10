"""The inbox, and the parts of a card that it asks for later: a backtest and the closest lessons."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from observer.config import settings
from observer.core.errors import ObserverError
from observer.core.model import Lesson
from observer.curator import offline_advice
from observer.daemon import catch_up
from observer.daemon.background import Background
from observer.dashboard import rendering
from observer.impact import backtest as backtests
from observer.lessons import answers, closest, forms, guarding
from observer.lessons.queues import MOST_AT_ONCE, QUEUES, Queue
from observer.store.lessons import Filter
from observer.store.store import Store

CARDS_PER_PAGE = 20


def _cards(request: Request, store: Store, queue: Queue, where: Filter, offset: int) -> list[Lesson]:
    """A page that refreshes names its cards. They keep their order, so none moves while it is read."""
    given = request.query_params
    order, editing = (given.get(name, "").split(",") for name in ("cards", "editing"))
    kept = {one.id: one for one in store.lessons.several(order) if queue.keeps(one) or one.id in editing}
    cards = {one: kept[one] for one in order if one in kept}
    size = len(cards) + CARDS_PER_PAGE if given.get("more") == "next" else CARDS_PER_PAGE
    if given.get("more") == "all":
        size, offset = MOST_AT_ONCE, 0
    for one in store.lessons.find(where, "review", size, offset):
        if len(cards) < size:
            cards.setdefault(one.id, one)
    return list(cards.values())


def inbox(request: Request) -> Response:
    given = request.query_params
    tab = given["tab"] if given.get("tab") in QUEUES else "review"
    projects, search = rendering.projects_asked_for(request), given.get("q", "").strip()
    with Store(request.app.state.home) as store:
        state, chosen = request.app.state, settings.load(store.home)
        is_curating = rendering.is_curating(request, store)
        if state.unsent is None or "cards" not in given or "catch_up" in given:  # not after every decision
            state.unsent = catch_up.run(store, chosen)
        unsent, state.unsent = state.unsent, None if is_curating else state.unsent
        answers.withhold_stale(store)
        where = QUEUES[tab].where(projects, search)
        page = rendering.paged(request, store, where, "review", CARDS_PER_PAGE)
        lessons = _cards(request, store, QUEUES[tab], where, (page["number"] - 1) * CARDS_PER_PAGE)
        if "cards" not in given:
            state.advice = offline_advice.once(store, chosen, "review")
        return rendering.render(
            request,
            store,
            "inbox",
            tab=tab,
            page=page,
            cards=[rendering.card(store, one) for one in lessons],
            tabs=[
                (name, one.label, store.lessons.count(one.where(projects, search)))
                for name, one in QUEUES.items()
            ],
            by_project=store.lessons.in_review_by_project(),
            has_history=bool(lessons or store.sessions.last_event_by_agent()),
            unsent=unsent,
            is_curating=is_curating,
            failure=state.sending and state.sending.error,
            advice=state.advice,
        )


def send(request: Request) -> Response:
    state = request.app.state
    if not (state.sending and state.sending.running):
        state.unsent = None
        state.sending = Background(state.home, lambda store: catch_up.send(store, settings.load(store.home)))
    return JSONResponse({"message": "Sending. New cards appear here as they are found."})


def backtest(request: Request) -> Response:
    """Of the guard in the form's fields; without fields, of the one that is suggested."""
    typed = request.query_params
    with Store(request.app.state.home) as store:
        try:
            lesson = store.lessons.named(request.path_params["id"])
            guard = forms.guard(lesson, typed) if "command" in typed else lesson.suggested_guard
            found = guard and backtests.run(store, lesson, guard, quick=True)
        except ObserverError as error:
            return rendering.fragment("backtest", 409, refusal=str(error))
    notes = guarding.notes(lesson, guard) if guard and "command" in typed else []
    return rendering.fragment("backtest", refusal="", found=found, notes=notes)


def same_as(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        lesson = store.lessons.named(request.path_params["id"])
        found = closest.merge_targets(store, lesson, request.query_params.get("q", "").strip())
    return rendering.fragment("same_as", found=found)
