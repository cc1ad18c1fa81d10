"""The MCP server, over stdio. It serves the project of the folder that the agent starts it in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import AcceptedElicitation, Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from observer.config.settings import Home
from observer.core.errors import ObserverError, explain
from observer.core.model import Kind, Status
from observer.core.project import Place, locate
from observer.core.text import one_line
from observer.lessons.render import documents
from observer.mcp import tools
from observer.opening import open_store
from observer.store.store import Store

# Codex shows only about 250 characters up front, so the first two sentences say when to use which tool.
_INSTRUCTIONS = (
    "The user's approved lessons for this project. Call search_lessons before you research how something is "
    "done here, or when a command fails. Call propose_lesson when the user corrects you or says to remember "
    "something. Propose only what should hold in later sessions, as one sentence with the user's exact words "
    "as `quote`. A proposal waits until the user accepts it, so do not say that it is saved as a rule."
)
_NOTES = {
    Status.ACTIVATED: "It is active.",
    Status.PENDING: "It waits for the user in `observer review`.",
    Status.DISMISSED: "The user has rejected it.",
}


class Decision(BaseModel):
    permanent: bool = Field(description="Tell the agent this at the start of every session in this project")


@contextmanager
def _project() -> Iterator[tuple[Store, Place]]:
    try:
        with open_store(Home()) as store:
            yield store, locate(os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd())
    except (ObserverError, OSError) as error:
        raise ToolError(explain(error)) from None


def search_lessons(query: str) -> dict[str, Any]:
    """Search this project's approved rules, fixes and answers. Try it before researching."""
    with _project() as (store, place):
        return {"lessons": tools.search(store, place, query)}


def reliable_commands() -> dict[str, Any]:
    """The shell commands that have always passed in this project, and those that fail, with known fixes."""
    with _project() as (store, place):
        return tools.commands(store, place)


def _ask_user(
    context: Context, text: str, kind: str, quote: str, file: str, line: int, failed_check: str
) -> Decision | Elicit[Decision]:
    """Ask in the client's own dialog. The answer is no argument of the tool, so the model cannot give it."""
    with _project() as (store, place):
        wording = one_line(documents.checked(text))
        modes = context.client_capabilities.elicitation if context.client_capabilities else None
        # A client that names no mode has forms.
        can_ask = modes is not None and (modes.form is not None or modes.url is None)
        if (
            not can_ask
            or kind == Kind.ANSWER
            or not wording.isprintable()
            or not tools.can_ask_to_accept(store, place, wording)
        ):
            return Decision(permanent=False)
        evidence = tools.evidence_for(store, place, quote, file, line, failed_check)
    return Elicit(f"Make this a permanent rule?\n\n{wording}\n\nSource: {evidence[0].quote!r}", Decision)


def propose_lesson(
    text: str,
    decision: Annotated[ElicitationResult[Decision], Resolve(_ask_user)],
    kind: Literal["rule", "correction", "fact", "fix", "answer"] = "rule",
    quote: str = "",
    file: str = "",
    line: int = 0,
    failed_check: str = "",
    question: str = "",
) -> dict[str, Any]:
    """Propose one sentence that should hold in future sessions. The user decides whether it does.

    Give a source: `quote` (the user's exact words), `file` and `line`, or `failed_check` (a failed command).
    An answer needs its `question` and a `file`.
    """
    with _project() as (store, place):
        evidence = tools.evidence_for(store, place, quote, file, line, failed_check)
        said_yes = isinstance(decision, AcceptedElicitation) and decision.data.permanent
        lesson = tools.propose(store, place, text, Kind(kind), evidence, question if kind == "answer" else "")
        if said_yes and lesson.live and not lesson.active:
            lesson = tools.make_permanent(store, lesson)
    note = _NOTES.get(lesson.status, "It is known, but neither active nor in review.")
    return {"id": lesson.id, "status": lesson.status, "note": note}


def serve() -> None:
    server = MCPServer("observer", instructions=_INSTRUCTIONS, log_level="WARNING")
    for tool in (search_lessons, reliable_commands):
        server.add_tool(tool, annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
    # Without these Codex asks before each call, or fails it where it may not ask.
    adds_only = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
    server.add_tool(propose_lesson, annotations=adds_only)
    server.run()
