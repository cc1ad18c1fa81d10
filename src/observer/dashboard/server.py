"""Serves the page on the loopback address, and only to a browser that was given the token."""

import contextlib
import errno
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from observer.config.settings import Home
from observer.core.errors import ObserverError
from observer.dashboard import pages
from observer.review.refresh import Curation

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Gate:
    """Middleware that checks each request's host, origin and token, and adds the security headers."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self._cookie = f"observer-{port}"  # browsers share cookies between the ports of a host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host not in self._hosts:
            return PlainTextResponse("Refused: the host must be 127.0.0.1 or localhost.", 403)
        # A page on another local port counts as the same site, so SameSite alone would let it post.
        if origin != f"http://{host}" and (origin is not None or request.method not in ("GET", "HEAD")):
            return PlainTextResponse("Refused: cross-origin request.", 403)
        if request.method == "GET" and self._is_token(request.query_params.get("token")):
            response = RedirectResponse("/" + request.url.path.lstrip("/\\"), 303)
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
            return response
        if not self._is_token(request.cookies.get(self._cookie)):
            return PlainTextResponse("Missing token. Open the URL that `observer dashboard` printed.", 403)
        return None

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())


def serve(home: Home, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        is_in_use = error.errno == errno.EADDRINUSE
        reason = "is in use, perhaps by another dashboard" if is_in_use else "cannot be opened"
        remedy = "Choose another with --port, or --port 0 for any free one."
        raise ObserverError(f"Port {port} {reason}. {remedy}") from None
    # Headers and body leave in separate writes. Without this, each reply waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    routes = [
        Route("/", pages.inbox),
        Route("/lessons", pages.lessons),
        Route("/lessons/{id}", pages.lesson),
        Route("/lessons/{id}/backtest", pages.backtest),
        Route("/lessons/{id}/same-as", pages.same_as),
        Route("/impact", pages.impact),
        Route("/health", pages.health),
        Route("/revision", pages.revision),
        Route("/act", pages.act, methods=["POST"]),
        Route("/send", pages.send, methods=["POST"]),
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
        _Gate(app, token, port), log_level="error", lifespan="off", ws="none", server_header=False
    )
    app.state.server = uvicorn.Server(config)
    with contextlib.suppress(KeyboardInterrupt):
        app.state.server.run([listener])
