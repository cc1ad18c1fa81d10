"""Calls a model through the worker process, under one total deadline."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from typing import Self

import msgspec

from observer.config.backends import BACKENDS, LOGIN_TOKENS
from observer.core.redact import excerpt
from observer.core.text import one_line
from observer.curator.model.protocol import Failure, Request, Response, failed

START_SECS = 60


class Stopped(Exception):
    """We were asked to stop during a call. That is nobody's failure."""


class Caller:
    def __init__(self, backend: str, stop: threading.Event) -> None:
        self._backend, self._stop = backend, stop
        self._environment: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def ask(self, request: Request, environment: dict[str, str], deadline_secs: float) -> Response:
        if environment != self._environment:  # the call must go the way that was checked
            self._kill()
            self._environment = environment
        response = Response()
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "observer.curator.model.worker", self._backend],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # its own process group, so that a client's children die with it
            )
            response = self._receive(START_SECS)
        if response.failure is None:
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):  # its end shows when we read
                self._process.stdin.write(msgspec.json.encode(request) + b"\n")
                self._process.stdin.flush()
            response = self._receive(deadline_secs)
        if failure := response.failure:
            # A server may echo the key, in a form that no pattern knows.
            for name in (*BACKENDS[self._backend].key_variables, *LOGIN_TOKENS):
                if len(key := environment.get(name, "")) >= 8:
                    failure.cause = failure.cause.replace(key, name)
            failure.cause = one_line(excerpt(failure.cause, 400))
            if failure.fault != "window":
                self._kill()
        return response

    def _receive(self, seconds: float) -> Response:
        assert self._process and self._process.stdout
        descriptor, deadline, data = self._process.stdout.fileno(), time.monotonic() + seconds, b""
        while not data.endswith(b"\n"):
            if self._stop.is_set():
                raise Stopped
            if time.monotonic() >= deadline:
                remedy = "If the model is just slow, raise daemon.watchdog_secs."
                cause = f"timed out: no whole reply within the deadline of {seconds:g} s"
                return Response(failure=Failure(cause, remedy, "timeout"))
            if select.select([descriptor], [], [], 0.1)[0]:
                if not (chunk := os.read(descriptor, 2**16)):
                    return failed(
                        "the curator's process died", "Check the free memory, then run `observer scan`."
                    )
                data += chunk
        return msgspec.json.decode(data, type=Response)

    def _kill(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses for a zombie
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError), process:
                pass
