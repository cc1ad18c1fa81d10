"""The entry point. It turns errors into messages and exit codes."""

import atexit
import gc
import io
import os
import sys

from observer.core.errors import ObserverError, explain
from observer.terminal.printing import json_mode, say


def _dispatch(arguments: list[str]) -> None:
    # typer loads pydantic, which would double the time of `status` and stay in the daemon's memory.
    if arguments in (["status"], ["status", "--json"]):
        # Its time is mostly imports, which leave no garbage, so the collector is skipped, also at exit.
        gc.disable()
        atexit.register(gc.freeze)
        try:
            from observer.commands.status import print_status

            sys.exit(print_status(as_json=len(arguments) > 1))
        finally:
            gc.enable()
    elif arguments == ["run"]:
        # structlog imports rich, and asyncio ssl, if they can. The daemon uses neither, and saves 7 MB.
        hidden = {"rich", "ssl"} - sys.modules.keys()
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        from observer.config.settings import Home
        from observer.daemon.process import Daemon

        for name in hidden:
            del sys.modules[name]
        Daemon(Home()).run()
    else:
        # By default, loading 10,000 lessons sets off full collections that take as long as the work.
        gc.set_threshold(100_000)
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
    json_mode.set(False)  # it may be called more than once in a process
    try:
        _dispatch(sys.argv[1:])
    except BrokenPipeError:
        os._exit(1)  # `| head` has seen enough
    except (ObserverError, OSError) as error:
        say(explain(error), err=True)
        sys.exit(getattr(error, "exit_code", 1))
