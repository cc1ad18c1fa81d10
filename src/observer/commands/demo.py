"""The real pipeline on example sessions, in a throwaway home."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from observer.commands import review, scan, serve
from observer.commands.options import is_interactive
from observer.commands.printing import say

EXAMPLES = Path(__file__).parent / "examples"


def demo(
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Review in the browser instead.")] = False,
) -> None:
    """Try observer on example sessions, in a throwaway home. It needs no key and touches nothing of yours."""
    with tempfile.TemporaryDirectory(prefix="observer-demo-") as folder:
        for name in [name for name in os.environ if name.startswith("OBSERVER_")]:
            del os.environ[name]
        os.environ["OBSERVER_HOME"] = folder
        say(("Reading a few example sessions with the offline curator.", "bold"))
        with contextlib.suppress(typer.Exit):
            scan.scan([EXAMPLES])
        if dashboard:
            serve.dashboard(port=0)
        else:
            if is_interactive():
                say("\nPress any key to review them.")
                typer.getchar()
            review.review()
    say("\nThat home is gone now. For your own sessions, run ", ("observer setup", "bold"), " in a project.")
