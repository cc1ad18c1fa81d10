"""The process that makes the calls. It can be killed at any moment, and takes the SDK's memory with it."""

import importlib
import os
import queue
import signal
import sys
import threading

import msgspec

from observer.config.backends import BACKENDS
from observer.curator.backends.protocol import Request, Response, failed


def _listen(requests: queue.Queue[bytes]) -> None:
    for line in sys.stdin.buffer:
        requests.put(line)
    # The pipe closes when the curator dies, however it dies. Nothing of ours may outlive it.
    os.killpg(0, signal.SIGKILL)


def _say(response: Response) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(response) + b"\n")
    sys.stdout.buffer.flush()


def main(backend: str) -> None:
    requests: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    try:
        module = importlib.import_module(f"observer.curator.backends.{BACKENDS[backend].module}")
    except ModuleNotFoundError as error:
        _say(failed(f"the package {error.name} is missing", f"Install observer with its [{backend}] extra."))
        os._exit(1)
    _say(Response())
    while True:
        request = msgspec.json.decode(requests.get(), type=Request)
        try:
            _say(module.ask(request))
        except Exception as error:
            _say(failed(f"{type(error).__name__}: {error}", "Check curator.base_url and the server's log."))


if __name__ == "__main__":
    main(sys.argv[1])
