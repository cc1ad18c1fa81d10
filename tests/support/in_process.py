"""Calls the command's entry point in this process, with what a process of its own would have."""

import contextlib
import logging
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from unittest import mock

from observer import cli

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGVTALRM)


def call(command, *, cwd, env, input=""):
    """Like `subprocess.run` with captured text. An error that the command does not handle is raised."""
    with contextlib.ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        stdin.write(input.encode())
        stdin.seek(0)
        with (
            contextlib.chdir(cwd),
            _environment(env),
            _stream("stdin", 0, stdin),
            _stream("stdout", 1, stdout),
            _stream("stderr", 2, stderr),
            _own_caches(),
            _own_logging(),
            _own_signals(),
            _own_databases(),
            mock.patch.object(sys, "argv", command),
        ):
            code = _exit_code()
        return subprocess.CompletedProcess(command, code, _text(stdout), _text(stderr))


def _exit_code():
    try:
        cli.main()
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return int(stop.code or 0)
        print(stop.code, file=sys.stderr)
        return 1
    return 0


def _text(file):
    file.seek(0)
    return file.read().decode().replace("\r\n", "\n").replace("\r", "\n")


@contextlib.contextmanager
def _environment(env):
    try:
        with mock.patch.dict(os.environ, {name: os.fspath(value) for name, value in env.items()}, clear=True):
            time.tzset()
            yield
    finally:
        time.tzset()


@contextlib.contextmanager
def _stream(name, descriptor, file):
    """The descriptor too, since the command's children inherit it."""
    saved = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    mode, errors = "w" if descriptor else "r", "backslashreplace" if name == "stderr" else "surrogateescape"
    try:
        with (
            open(descriptor, mode, encoding="utf-8", errors=errors, closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def _own_caches():
    _clear_caches()
    try:
        yield
    finally:
        _clear_caches()


def _clear_caches():
    for name, module in list(sys.modules.items()):
        if name.startswith("observer."):
            for value in list(vars(module).values()):
                is_our_class = isinstance(value, type) and value.__module__ == name
                for one in vars(value).values() if is_our_class else (value,):
                    if hasattr(type(one), "cache_clear"):
                        one.cache_clear()


@contextlib.contextmanager
def _own_logging():
    """Without pytest's handlers, so that a library's warning reaches stderr as it would a user's."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(logging, "raiseExceptions", True))
        for logger in (logging.getLogger(), logging.getLogger("observer")):
            stack.enter_context(mock.patch.object(logger, "handlers", added := []))
            stack.callback(logger.setLevel, logger.level)
            stack.callback(lambda handlers=added: [handler.close() for handler in handlers])
        yield


@contextlib.contextmanager
def _own_signals():
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _own_databases():
    """The end of a process closes its connections, and so frees their locks."""
    connect, connections = sqlite3.connect, []

    def remembering(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    try:
        with mock.patch.object(sqlite3, "connect", remembering):
            yield
    finally:
        for connection in connections:
            with contextlib.suppress(sqlite3.ProgrammingError):  # another thread's
                connection.close()
