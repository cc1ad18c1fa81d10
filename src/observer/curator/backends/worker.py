"""The child process that makes model calls, and the parent's handle on it. They exchange lines of JSON.

A process can be killed at any moment. That gives a call one total deadline, and frees the SDK's memory.
"""

import contextlib
import os
import queue
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, Self

import msgspec

from observer.config.backends import BACKENDS
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.curator.backends.protocol import SCRATCH_VARIABLE, Failure, Request, Response, load

START_SECS = 60
_DIED_REMEDY = "Check the free memory, then run `observer scan`."
_NO_HOOK = {"OBSERVER_NO_HOOK": "1"}  # the launcher then does nothing, should a client still call it


class Stopped(Exception):
    """The run was asked to stop during a call. That is not a failure."""


class Worker:
    """Starts the process for the first call, and kills it when the `with` block ends."""

    def __init__(self, backend: str, stop: threading.Event) -> None:
        self._backend, self._stop = BACKENDS[backend], stop
        self._environment: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def ask(self, request: Request, environment: dict[str, str], deadline_secs: float) -> Response:
        if environment != self._environment:  # the call must use the variables that were checked
            self._kill()
            self._environment = environment
        response = Response()
        if self._process is None:
            self._scratch = tempfile.mkdtemp(prefix="observer-")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._backend.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment | _NO_HOOK | {SCRATCH_VARIABLE: self._scratch},
                start_new_session=True,  # its own process group, so that a client's children die with it
            )
            response = self._receive(START_SECS)
        if response.failure is None:
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):  # a dead process shows when we read
                _send(self._process.stdin, request)
            response = self._receive(deadline_secs)
        if failure := response.failure:
            # A server may echo the key, in a form that no pattern knows.
            for name in (*self._backend.key_variables, *self._backend.login_tokens):
                if len(key := environment.get(name, "")) >= 8:
                    failure.cause = failure.cause.replace(key, name)
            failure.cause = one_line(excerpt(failure.cause, 400))
            if failure.fault != "window":
                self._kill()
        return response

    def _receive(self, seconds: float) -> Response:
        assert self._process and self._process.stdout
        deadline = time.monotonic() + seconds
        while not select.select([self._process.stdout], [], [], 0.1)[0]:
            if self._stop.is_set():
                raise Stopped
            if time.monotonic() >= deadline:
                remedy = "If the model is just slow, raise daemon.watchdog_secs."
                cause = f"timed out: no complete reply within the deadline of {seconds:g} s"
                return Response(failure=Failure(cause, remedy, "timeout"))
        if not (line := self._process.stdout.readline()).endswith(b"\n"):
            return Response.failed("the curator's process died", _DIED_REMEDY)
        return msgspec.json.decode(line, type=Response)

    def _kill(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses for a zombie
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError), process:  # closes its pipes, and reaps it
                pass
            shutil.rmtree(self._scratch, ignore_errors=True)


def _send(pipe: IO[bytes], message: Request | Response) -> None:
    pipe.write(msgspec.json.encode(message) + b"\n")
    pipe.flush()


def _listen(requests: queue.Queue[bytes]) -> None:
    for line in sys.stdin.buffer:
        requests.put(line)
    # The pipe closes when the parent dies, however it dies. Nothing of ours may outlive it.
    shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _serve(backend: str) -> None:
    requests: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    output = sys.stdout.buffer
    try:
        module = load(BACKENDS[backend])
    except ModuleNotFoundError as error:
        remedy = f"Install observer with its [{backend}] extra."
        _send(output, Response.failed(f"the package {error.name} is missing", remedy))
        os._exit(1)
    _send(output, Response())  # ready
    while True:
        request = msgspec.json.decode(requests.get(), type=Request)
        try:
            _send(output, module.ask(request))
        except Exception as error:
            remedy = "Check curator.base_url and the server's log."
            _send(output, Response.failed(f"{type(error).__name__}: {error}", remedy))


if __name__ == "__main__":
    _serve(sys.argv[1])
