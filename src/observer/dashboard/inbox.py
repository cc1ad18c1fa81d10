"""The inbox, and the parts of a card that it asks for later: a backtest and the closest lessons."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from observer.config import settings
from observer.core.model import Lesson
from observer.curator import offline
from observer.dashboard import rendering
from observer.lessons import grounding, views
from observer.review.decisions import MOST_AT_ONCE, QUEUES, Queue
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
    state, is_refresh = request.app.state, "cards" in given
    with Store(state.home) as store:
        page = rendering.Page(request, store, read_transcripts=not is_refresh or "catch_up" in given)
        grounding.withhold_stale(store)
        counts = {name: store.lessons.count(one.where(projects, search)) for name, one in QUEUES.items()}
        paging = rendering.paging(request, counts[tab], CARDS_PER_PAGE)
        lessons = _cards(request, store, QUEUES[tab], QUEUES[tab].where(projects, search), paging.offset)
        if not is_refresh:
            state.advice = offline.once(store, settings.load(store.home), "review")
        return page.render(
            "inbox",
            tab=tab,
            tabs=[(name, QUEUES[name].label, count) for name, count in counts.items()],
            page=paging,
            cards=[rendering.card(store, one) for one in lessons],
            by_project=store.lessons.in_review_by_project(),
            has_history=bool(lessons or store.sessions.last_event_by_agent()),
            curation=page.curation,
            advice=state.advice,
        )


def send(request: Request) -> Response:
    request.app.state.curation.send()
    return JSONResponse({"message": "Sending."})


def backtest(request: Request) -> Response:
    """Of the guard in the form's fields; without fields, of the one that is suggested."""
    with Store(request.app.state.home) as store:
        tried = rendering.backtest(request, store, rendering.lesson_asked_for(request, store))
    return rendering.fragment("backtest", 409 if tried["refusal"] else 200, tried=tried)


def same_as(request: Request) -> Response:
    with Store(request.app.state.home) as store:
        lesson = rendering.lesson_asked_for(request, store)
        found = views.merge_targets(store, lesson, request.query_params.get("q", "").strip())
    return rendering.fragment("same_as", found=found)
