"""Serves the page on the loopback address."""

import contextlib
import errno
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.dashboard import actions, inbox, pages
from observer.dashboard.security import Gate
from observer.review.refresh import Curation


def serve(home: Home, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = (
            "is in use, perhaps by another dashboard"
            if error.errno == errno.EADDRINUSE
            else "may not be used"
        )
        raise ObserverError(
            f"Port {port} {reason}. Choose another with --port, or --port 0 for any free one."
        ) from None
    # Headers and body leave in separate writes. Without this, each reply waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    routes = [
        Route("/", inbox.inbox),
        Route("/lessons", pages.lessons),
        Route("/lessons/{id}", pages.lesson),
        Route("/lessons/{id}/backtest", inbox.backtest),
        Route("/lessons/{id}/same-as", inbox.same_as),
        Route("/impact", pages.impact),
        Route("/health", pages.health),
        Route("/revision", pages.revision),
        Route("/act", actions.act, methods=["POST"]),
        Route("/send", inbox.send, methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")),
    ]
    app = Starlette(
        routes=routes, exception_handlers=dict.fromkeys((ObserverError, OSError, 404), pages.failure)
    )
    app.state.home = home
    app.state.curation = Curation(home)
    app.state.advice = ""  # what a user of the offline curator is told once, kept until a reload
    announce(f"http://127.0.0.1:{port}/?token={token}")
    config = uvicorn.Config(
        Gate(app, token, port), log_level="error", lifespan="off", ws="none", server_header=False
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
