"""The entry point. It turns errors into messages and exit codes."""

import atexit
import gc
import io
import os
import sys

from observer.core.errors import ObserverError, explain
from observer.terminal.printing import say


def _dispatch(arguments: list[str]) -> None:
    # typer loads pydantic, which would double the time of `status` and stay in the daemon's memory.
    if arguments in (["status"], ["status", "--json"]):
        # Its time is mostly imports, whose objects all stay. Collecting, also at exit, would find nothing.
        gc.disable()
        atexit.register(gc.freeze)
        try:
            from observer.commands.status import print_status

            sys.exit(print_status(as_json=len(arguments) > 1))
        finally:
            gc.enable()
    elif arguments == ["run"]:
        from observer.config.settings import Home
        from observer.daemon.process import Daemon

        Daemon(Home()).run()
    else:
        from observer.commands import tree

        is_completing = "_OBSERVER_COMPLETE" in os.environ
        if arguments in ([], ["-h"], ["--help"]) and not is_completing:
            tree.help_()
            sys.exit(0 if arguments else 2)
        arguments = tree.resolve(arguments)
        tree.build(arguments[0] if arguments else "")(arguments, prog_name="observer")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:])
    except BrokenPipeError:
        os._exit(1)  # `| head` has seen enough
    except (ObserverError, OSError) as error:
        say(explain(error), err=True)
        sys.exit(getattr(error, "exit_code", 1))
