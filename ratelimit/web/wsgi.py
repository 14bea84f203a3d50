"""WSGI: reading a request from its environ, and the middleware that wraps any app."""

import io
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeAlias
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ratelimit.runtime.drivers import Pending, run
from ratelimit.web.address import FORWARDED_FOR, environ_name, is_listed
from ratelimit.web.body import Rewindable
from ratelimit.web.discovery import framework_of
from ratelimit.web.headers import Headers
from ratelimit.web.lifecycle import complete, serve
from ratelimit.web.refusal import ErrorResponse
from ratelimit.web.request import RequestView
from ratelimit.web.response_body import ReleasingBody
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.state import ResponseInfo

HeaderList: TypeAlias = list[tuple[str, str]]


class WsgiRequest(RequestView):
    """A request under WSGI."""

    is_asgi = False
    _body: Rewindable | None = None

    def location(self) -> tuple[str, str]:
        """Where the app is mounted, and the path within it."""
        return _text(self.raw.get("SCRIPT_NAME", "")), _text(self.raw.get("PATH_INFO", ""))

    def header(self, name: str) -> str | None:
        """A header. The server has joined its lines."""
        return self.raw.get(environ_name(name))

    first_header = header

    def server_user(self) -> object:
        """The user that the server or an outer middleware authenticated."""
        return self.raw.get("REMOTE_USER")

    def direct_peer(self) -> str | None:
        """`REMOTE_ADDR`, unless a header may name another client."""
        if not self.raw.keys().isdisjoint(self.proxies.watched_in_environ):
            return None
        address: str = self.raw.get("REMOTE_ADDR") or ""
        return "" if address == "<local>" else address

    def peer(self) -> tuple[str, bool | None]:
        """`REMOTE_ADDR`. ProxyFix and waitress replace it only as safely as we would."""
        address: str = self.raw.get("REMOTE_ADDR") or ""
        # granian's proxy wrapper can take the header's first entry, and leaves no sign of it.
        if self.proxies.any_trusted and self.raw.get("SERVER_SOFTWARE") == "Granian":
            listed = address and is_listed(address, self.header(FORWARDED_FOR) or "")
            return address, None if listed else False
        return "" if address == "<local>" else address, False

    def read_environ(self) -> WSGIEnvironment:
        """A copy of the environ, whose body can be read and still be there for the app."""
        self._body = Rewindable(self.raw)
        return {**self.raw, "wsgi.input": io.BufferedReader(self._body)}

    def rewind(self) -> None:
        """Give the app what was read of the body."""
        if self._body:
            self.raw["wsgi.input"] = self._body.rewound()


class _Exchange(WsgiRequest):
    """A request in the middleware, and what has been sent of its response."""

    start_response: StartResponse
    sent: HeaderList
    started = False
    path: tuple[str, str] | None = None

    def location(self) -> tuple[str, str]:
        """As the server gave it. Django later writes its own form into the environ."""
        root, path = self.path or ("", "")
        return _text(root), _text(path)


class WsgiMiddleware:
    """Serves a WSGI app under a rule set."""

    intercepts = True

    def __init__(self, app: WSGIApplication, rules: RuleSet) -> None:
        self.app = app
        self.rules = rules
        self._framework = framework_of(app, {})
        self._framework.mounted(rules)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Serve a request."""
        request = _Exchange(environ, self._framework)
        request.start_response, request.sent = start_response, []
        request.path = environ.get("SCRIPT_NAME", ""), environ.get("PATH_INFO", "")
        serving: Pending[Iterable[bytes]]
        serving = serve(self, request, self.rules, partial(self._call, request, self.app))
        return run(serving)

    async def _call(self, request: _Exchange, app: WSGIApplication) -> Iterable[bytes]:
        if request.native is not None:
            request.rewind()
        environ: Any = request.raw
        if request.state.owner is not self:
            return app(environ, request.start_response)
        body = app(environ, partial(self._start_response, request))
        # A generator has not run yet, so the limits inside it are still to come.
        request.state.unfinished |= not request.started
        return body

    def _start_response(
        self, request: _Exchange, status: str, headers: HeaderList, exc_info: Any = None
    ) -> Any:
        request.started = True
        request.sent[:] = run(complete(self, request, (status, headers)))
        return request.start_response(status, request.sent, exc_info)

    async def refuse(self, request: _Exchange, refusal: ErrorResponse) -> Iterable[bytes]:
        """Start the refusal, and give its body."""
        app = whole_response(refusal.status, refusal.headers.items(), refusal.body)
        if refusal.custom is not None:
            app = self._framework.as_app(request, refusal.custom)
        return await self._call(request, app)

    def describe(self, request: _Exchange, response: tuple[str, HeaderList]) -> ResponseInfo:
        """Read the arguments of `start_response`."""
        status, headers = response
        return ResponseInfo(int(status[:3]), {name.lower(): value for name, value in headers})

    def add_headers(
        self, request: _Exchange, response: tuple[str, HeaderList], headers: Headers
    ) -> HeaderList:
        """The headers to send. Ours replace any of the same name."""
        theirs = [header for header in response[1] if header[0].lower() not in headers]
        return [*theirs, *headers.items()]

    def defer_release(self, request: _Exchange, response: Iterable[bytes]) -> ReleasingBody:
        """The server sends the body after we return."""
        return ReleasingBody(response, request.sent, request.state)

    def is_response(self, error: Exception) -> bool:
        """An error that leaves the app has no response that we will see."""
        return False


def whole_response(status: int, headers: Iterable[tuple[str, str]], body: bytes) -> WSGIApplication:
    """A WSGI app that sends this response."""

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_response(f"{status} {_PHRASES.get(status, 'Unknown')}", list(headers))
        return [body]

    return app


_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def _text(value: str) -> str:
    """WSGI gives UTF-8 as if it were Latin-1."""
    return value if value.isascii() else value.encode("latin-1").decode(errors="replace")
