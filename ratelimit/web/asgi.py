"""ASGI: reading a request from its scope, and the middleware that wraps any app."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import lru_cache, partial
from typing import Any, NoReturn, TypeAlias

from ratelimit.runtime.drivers import shielded
from ratelimit.runtime.exits import close_all
from ratelimit.web.address import FORWARDED_FOR, is_listed
from ratelimit.web.body import RecordedMessages
from ratelimit.web.discovery import framework_of
from ratelimit.web.framework import Framework
from ratelimit.web.headers import NAMES, Headers
from ratelimit.web.lifecycle import complete, serve
from ratelimit.web.paths import within
from ratelimit.web.refusal import ErrorResponse
from ratelimit.web.request import RequestView
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.servers import socket_peer
from ratelimit.web.state import ResponseInfo

# Frameworks each have their own types for these, so ours must fit them all.
Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Any]]
Send: TypeAlias = Callable[[Any], Awaitable[None]]
App: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]
RawHeaders: TypeAlias = Iterable[tuple[bytes, bytes]]

_STARTS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_ENCODED = {name: name.encode() for name in NAMES}
_OUR_NAMES = {encoded: name for name, encoded in _ENCODED.items()}


class AsgiRequest(RequestView):
    """A request under ASGI. Whoever makes one sets `receive` and `send`, if it has them."""

    is_asgi = True
    receive: Receive
    send: Send
    recorded: RecordedMessages | None = None

    def location(self) -> tuple[str, str]:
        """Where the app is mounted, and the path within it."""
        root = self.raw.get("root_path", "")
        return root, within(self.raw["path"], root) if root else self.raw["path"]

    def header(self, name: str) -> str | None:
        """All the lines of a header."""
        wanted, found = name.encode(), []
        for header, value in self.raw["headers"]:
            if header == wanted:
                found.append(value)
        return b",".join(found).decode("latin-1") if found else None

    def first_header(self, name: str) -> str | None:
        """The first line of a header."""
        wanted = name.encode()
        for header, value in self.raw["headers"]:
            if header == wanted:
                return str(value, "latin-1")
        return None

    def server_user(self) -> object:
        """The scope's user, or else that of its `state`."""
        user = self.raw.get("user")
        if user and getattr(user, "is_authenticated", True):
            return user
        return (self.raw.get("state") or {}).get("user")

    def direct_peer(self) -> str | None:
        """The scope's client, unless a header may name another."""
        watched = self.proxies.watched_bytes
        for header, _ in self.raw["headers"]:
            if header in watched:
                return None
        return str((self.raw.get("client") or ("",))[0] or "")

    def peer(self) -> tuple[str, bool | None]:
        """The socket's peer where the server tells it, and otherwise the scope's client."""
        if not self.raw.get("client"):
            return "", False
        host, port = self.raw["client"]
        host = host or ""
        if "aws.event" in self.raw:  # Mangum. Behind an ALB, it gives the whole header.
            return host.rpartition(",")[2].strip(), False
        forwarded_for = self.header(FORWARDED_FOR)
        if not (forwarded_for and is_listed(host, forwarded_for)):
            return host, False
        true_peer = socket_peer(getattr(self, "receive", None), getattr(self, "send", None))
        if true_peer is not None:
            return true_peer, False
        if not port:  # No socket has port 0.
            return host, True
        # uvicorn and daphne copy a port from the headers, but a client can write its own there.
        has_port = f"{host}:" in forwarded_for or f"{host}]:" in forwarded_for
        return host, None if has_port or self.header("x-forwarded-port") else False

    def recording(self) -> RecordedMessages:
        """The body, for a framework's request to read in a way that leaves it for the app."""
        if self.recorded is None:
            self.recorded = RecordedMessages(self.receive)
        return self.recorded

    async def receive_and_keep(self) -> Any:
        """The same, as a `receive` function."""
        return await self.recording().record()


class AsgiMiddleware:
    """Serves an ASGI app under a rule set."""

    intercepts = True

    def __init__(self, app: App, rules: RuleSet) -> None:
        self.app = app
        self.rules = rules
        self._framework: Framework | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """Serve a request or a WebSocket handshake, and pass anything else on."""
        if scope["type"] not in ("http", "websocket"):
            if scope["type"] == "lifespan":
                await self._check_settings(scope, receive, send)
                send = partial(_send_lifespan, send)
            await self.app(scope, receive, send)
            return
        request = AsgiRequest(scope, self._framework or self._start(scope))
        request.receive, request.send = receive, send
        try:
            await serve(self, request, self.rules, partial(self._call, request, self.app))
        finally:
            if request.recorded:
                request.recorded.close()

    async def _check_settings(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            framework, exemptions = self._framework or self._start(scope), self.rules.exemptions
            if exemptions and exemptions.objects:
                for mistake in exemptions.classify(framework).mistakes:
                    raise mistake
        except TypeError as error:
            await fail_start_up(receive, send, error)

    def _start(self, scope: Scope) -> Framework:
        framework = framework_of(self.app, scope)
        framework.mounted(self.rules)
        self._framework = framework
        return framework

    def _call(self, request: AsgiRequest, app: App) -> Awaitable[None]:
        receive = request.recorded.replay if request.recorded else request.receive
        send = partial(self._send, request) if request.state.owner is self else request.send
        return app(request.raw, receive, send)

    async def _send(self, request: AsgiRequest, message: Any) -> None:
        if message["type"] in _STARTS:
            if type(message.get("headers")) is not list:  # An iterator could be read only once.
                message = {**message, "headers": list(message.get("headers") or ())}
            message = await complete(self, request, message)
        elif request.state.leases and ends_body(message):
            await shielded(request.state.release())  # Before the client can send another request.
        await request.send(message)

    async def refuse(self, request: AsgiRequest, refusal: ErrorResponse) -> None:
        """Send the refusal."""
        if refusal.custom is not None and self._framework:
            app = self._framework.as_app(request, refusal.custom)
        else:
            app = _as_app(refusal)
        await self._call(request, app if request.raw["type"] == "http" else as_denial(app))

    def describe(self, request: AsgiRequest, response: Any) -> ResponseInfo:
        """Read the message that starts a response. A WebSocket's acceptance has no status."""
        return response_info(response.get("status", 101), response["headers"])

    def add_headers(self, request: AsgiRequest, response: Any, headers: Headers) -> object:
        """A copy of that message, with the headers."""
        return {**response, "headers": with_headers(response["headers"], headers)}

    def defer_release(self, request: AsgiRequest, response: object) -> None:
        """The response has ended by the time that the app returns."""

    def is_response(self, error: Exception) -> bool:
        """An error that leaves the app has no response that we will see."""
        return False


async def _send_lifespan(send: Send, message: Any) -> None:
    if message["type"].startswith("lifespan.shutdown"):
        await close_all()
    await send(message)


async def fail_start_up(receive: Receive, send: Send, error: Exception) -> NoReturn:
    """Stop the server. It would take a bare error to mean that the app has no lifespan events."""
    await receive()
    await send({"type": "lifespan.startup.failed", "message": str(error)})
    raise error


def with_headers(theirs: RawHeaders, ours: Headers) -> list[tuple[bytes, bytes]]:
    """Ours replace any of the same name, as `on_limited` or an inner app may have set."""
    merged = []
    for header in theirs:
        if _OUR_NAMES.get(header[0].lower()) not in ours:
            merged.append(header)
    for name, value in ours.items():
        merged.append((_ENCODED[name], value.encode()))
    return merged


def response_info(status: int, headers: RawHeaders) -> ResponseInfo:
    """An ASGI response as `count_if` sees it."""
    readable = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in headers}
    return ResponseInfo(status, readable)


def ends_body(message: Scope) -> bool:
    """Whether this is the last message of an HTTP response."""
    return message["type"] == "http.response.body" and not message.get("more_body")


def whole_response(status: int, headers: Iterable[tuple[str, str]], body: bytes) -> App:
    """An ASGI app that sends this response."""
    raw = [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers]

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": status, "headers": [*raw]})
        await send({"type": "http.response.body", "body": body})

    return app


@lru_cache(maxsize=256)
def _as_app(refusal: ErrorResponse) -> App:
    """A flood gets the same few refusals again and again."""
    return whole_response(refusal.status, refusal.headers.items(), refusal.body)


def as_denial(response: App) -> App:
    """Answer a WebSocket handshake with an HTTP response, or close it if the server cannot."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if "websocket.http.response" not in (scope.get("extensions") or ()):
            await send({"type": "websocket.close", "code": 1013})
            return
        await response(
            {**scope, "type": "http", "method": "GET"},
            receive,
            lambda message: send({**message, "type": f"websocket.{message['type']}"}),
        )

    return app
