"""What an agent may read through MCP: only what is active."""

import secrets
import time
from typing import Any

from msgspec import to_builtins

from observer.config import settings
from observer.core.model import Sighting, Status
from observer.core.project import Place
from observer.curator.agent_proposals import scopes
from observer.impact import command_runs
from observer.lessons import grounding
from observer.lessons.render import documents
from observer.recall.selection import is_fresh
from observer.store.lessons import Filter
from observer.store.store import Store

RESULTS = 8


def search(store: Store, place: Place, query: str) -> list[dict[str, Any]]:
    if not settings.load(store.home).recall.inject_activated_instincts:
        return []
    grounding.withhold_stale(store)
    where = Filter(statuses=[Status.ACTIVATED], projects=scopes(store, place))
    found = (
        store.lessons.similar(query, where, RESULTS)
        if query.strip()
        else store.lessons.find(where, limit=RESULTS)
    )
    fresh = [lesson for lesson in found if is_fresh(lesson.files, place.checkout)]
    store.sightings.add(
        Sighting(lesson.id, f"mcp-{secrets.token_hex(4)}", "shown", time.time()) for lesson in fresh
    )
    return [
        {"id": one.id, "kind": one.kind, "text": documents.as_given(one), "files": list(one.files)}
        for one in fresh
    ]


def commands(store: Store, place: Place) -> dict[str, Any]:
    project_id = scopes(store, place)[0]
    if project_id is None:
        return {"reliable": [], "failing": []}
    found = command_runs.commands(store, project_id, (Status.ACTIVATED,))
    return {"reliable": to_builtins(found.reliable[:20]), "failing": to_builtins(found.failing[:20])}
