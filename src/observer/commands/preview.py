"""`observer preview`: what a new session would be told."""

import os
from typing import Annotated

import typer

from observer.agents.spec import AGENTS
from observer.commands.context import opened
from observer.commands.options import Json
from observer.core.errors import ObserverError
from observer.core.text import counted, either, one_line
from observer.lessons import delivery
from observer.terminal.printing import print_json, say

_WHEN = {
    "start": "at the start",
    "prompt": "with a prompt",
    "scope": "in their scope",
    "failure": "when their failure recurs",
    "file": "left to the instruction file, unless room remains",
    "skill": "as a skill",
    "never": "never",
}


def preview(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help=f"{either(AGENTS)}.")] = None,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="Add what this first prompt would bring.")] = "",
    project: Annotated[str | None, typer.Option(metavar="PATH", help="Where the session starts.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a new session would be told. Nothing is recorded."""
    folder = os.path.abspath(os.path.expanduser(project or "."))
    with opened() as store:
        if not os.path.isdir(folder) and folder not in store.projects.all_paths():
            raise ObserverError(f"{folder} is no folder and no known project. Check the path.")
        shown = delivery.preview(store, folder, agent, prompt)
        if as_json:
            print_json(shown)
            return
        later = {one["id"]: one["arrives"] for one in shown.lessons if one["arrives"] != "start"}
        texts = {lesson.id: one_line(lesson.text) for lesson in store.lessons.several(later)}
    if shown.text:
        say(shown.text)
    # The rest is about the text, and stays out of a pipe.
    title = AGENTS[shown.agent].title
    if shown.note or not shown.lessons:
        say(shown.note or f"{title} would be told nothing: no lesson is active here.", err=True)
        return
    size = counted(len(shown.text.encode()), "byte")
    summary = f"{title}: {size}, {counted(len(shown.lessons) - len(later), 'lesson')} at the start."
    say(("\n" * bool(shown.text) + summary, "dim"), err=True)
    for arrives, when in _WHEN.items():
        if names := [name for name in later if later[name] == arrives]:
            say((f"{len(names):,} {when}:", "bold"), err=True)
            for name in names:
                text = texts.get(name, "")
                say((f"  {name}  ", "cyan"), text[:68] + "…" * (len(text) > 68), err=True)
