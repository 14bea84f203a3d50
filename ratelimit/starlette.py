"""How `@limiter.limit` meets a Starlette or FastAPI view."""

from collections.abc import Awaitable
from typing import Any

from ratelimit.asgi import AsgiVisit, Receive, Scope, Send, refuse
from ratelimit.core.errors import needs_extra
from ratelimit.core.steps import Steps, arun, blocking_await, resolved, run
from ratelimit.core.wrapping import to_the_end
from ratelimit.http.gate import Refusal
from ratelimit.http.tally import Tally

with needs_extra("starlette"):
    import anyio.from_thread
    from starlette.exceptions import HTTPException
    from starlette.requests import HTTPConnection
    from starlette.responses import Response
    from starlette.websockets import WebSocket

    from ratelimit.frameworks.starlette import Adapter


class StarletteDoor:
    """With a middleware mounted, that completes the response. Without one, this does."""

    def __init__(self, connection: HTTPConnection, pending: Response | None = None) -> None:
        """`pending` is FastAPI's draft of the response to a view that returns plain data."""
        scope = connection.scope
        self._connection = connection
        self._pending = pending
        self._framework = Adapter.of(scope.get("router") or scope["app"])
        self.visit = AsgiVisit(scope, connection.receive, self._framework, connection)  # type: ignore[attr-defined]
        self.tally = Tally.within(scope)

    def run(self, steps: Steps[Any]) -> Any:
        """A sync view has a thread, but its request and any async store belong to the loop."""
        token = blocking_await.set(anyio.from_thread.run)
        try:
            return run(steps)
        finally:
            blocking_await.reset(token)

    def arun(self, steps: Steps[Any]) -> Awaitable[Any]:
        return arun(steps)

    def refuse(self, refusal: Refusal) -> Steps[Any]:
        response = refusal.custom or Response(refusal.body, refusal.status, dict(refusal.headers))
        if not isinstance(response, Response):
            raise TypeError(f"on_limited must return a Response, not a {type(response).__name__}")
        response = yield from self.answered(response)
        if not isinstance(self._connection, WebSocket):
            return response
        socket = self._connection
        denial = refusal._replace(custom=response)
        yield from resolved(
            refuse(denial, self._framework, socket.scope, socket.receive, socket.send)
        )
        return None

    def answered(self, result: Any) -> Steps[Any]:
        tally = self.tally
        if tally.owned:
            return result
        response = result if isinstance(result, Response) else self._pending
        if response is not None:
            if tally.conditions:
                route = self._connection.scope.get("route")
                status = response.status_code or getattr(route, "status_code", None) or 200
                yield from tally.respond(status, response.headers.items())
            self.stamp(response)
        if tally.leases and isinstance(result, Response) and not hasattr(result, "body"):
            return _Leased(result, tally)
        yield from tally.release()
        return result

    def failed(self, error: BaseException) -> Steps[None]:
        """Only an `HTTPException` tells its status. After any other, the request stays counted."""
        if self.tally.owned:
            return
        if isinstance(error, HTTPException):
            yield from self.tally.respond(error.status_code, (error.headers or {}).items())
            error.headers = {**(error.headers or {}), **dict(self.tally.headers())}
        yield from self.tally.release()

    def stamp(self, response: Response) -> None:
        if headers := self.tally.headers():
            ours = {name.encode(): value.encode() for name, value in headers}
            others = [header for header in response.raw_headers if header[0] not in ours]
            response.raw_headers[:] = [*others, *ours.items()]


class _Leased(Response):
    """A streamed response, which gives its slots back however it ends."""

    def __init__(self, response: Response, tally: Tally) -> None:
        self.__dict__ = response.__dict__
        self._leased = response, tally

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response, tally = self._leased

        async def send_releasing(message: Any) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                await to_the_end(tally.release())
            await send(message)

        try:
            await response(scope, receive, send_releasing)
        finally:
            await to_the_end(tally.release())
