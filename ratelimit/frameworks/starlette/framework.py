"""Starlette's part in the middleware and the decorator."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

import anyio.from_thread
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.endpoints import HTTPEndpoint
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.routing import Router

from ratelimit.frameworks.starlette import internals, responses
from ratelimit.frameworks.starlette.routes import RouteIndex, entries
from ratelimit.frameworks.unknown import UnknownFramework
from ratelimit.model.decision import Decision, RateLimitExceeded
from ratelimit.runtime.exits import close_all
from ratelimit.runtime.wrapping import is_async
from ratelimit.web.asgi import (
    App,
    AsgiRequest,
    Receive,
    Scope,
    Send,
    fail_start_up,
    response_info,
    with_headers,
)
from ratelimit.web.decorator import limit_methods
from ratelimit.web.headers import Headers
from ratelimit.web.layers import layers
from ratelimit.web.lifecycle import complete
from ratelimit.web.limited import LimitedView, limit_above
from ratelimit.web.paths import within
from ratelimit.web.refusal import ErrorResponse
from ratelimit.web.request import RequestView, Route
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.state import OnLimited, ResponseInfo

_HANDLERS = ("get", "head", "post", "put", "patch", "delete", "options")
_ATTRIBUTE = "ratelimit_framework"


class ViewRequest(AsgiRequest):
    """A request that has been routed.

    Attributes:
        draft: FastAPI's draft of the response to a view that returns plain data.
    """

    draft: Response | None = None


class StarletteFramework(UnknownFramework):
    """A Starlette app or router."""

    app_types: tuple[type, ...] = (Starlette, Router)
    call_in_loop = staticmethod(anyio.from_thread.run)
    _index: tuple[object, RouteIndex] | None = None

    @classmethod
    def of(cls, app: Any) -> Self:
        """The one for this app or router, so that its routes are indexed once."""
        framework: Self = vars(app).get(_ATTRIBUTE) or vars(app).setdefault(_ATTRIBUTE, cls(app))
        return framework

    @classmethod
    def for_app(cls, app: Any, scope: Mapping[str, Any]) -> Self | None:
        """A middleware in an app's list wraps its router, and finds the app in the scope."""
        if app is None or app is getattr(scope.get("app"), "router", None):
            app = scope.get("app")
        return cls(app) if isinstance(app, cls.app_types) else None

    def mounted(self, rules: RuleSet) -> None:
        """Every rule can apply here."""

    def routes(self) -> Iterator[Route]:
        """All of the app's routes."""
        return (entry.route for entry in entries(self.app))

    def routes_version(self) -> object:
        """How many routes the app has at its top level."""
        return len(self.app.routes)

    def route(self, request: RequestView) -> Route:
        """Even in a mount, start from the outermost router, so that templates have prefixes."""
        scope = request.raw
        outermost = self.of(scope["router"]) if "router" in scope else self
        version = outermost.routes_version()
        if outermost._index is None or outermost._index[0] != version:
            outermost._index = version, RouteIndex(entries(outermost.app))
        root = scope["app_root_path"] if "app_root_path" in scope else self.root_path(scope)
        host = request.first_header("host") or ""
        index, path = outermost._index[1], within(scope["path"], root)
        route = index.find(request.method, path, host)
        if route.view is None and request.method == "OPTIONS":  # Go by what a preflight asks for.
            return index.find(request.header("access-control-request-method") or "", path, host)
        return route

    def views_in(self, group: Any) -> Iterable[object] | None:
        """The views of a router, a mount or a mounted app."""
        if isinstance(group, type) or not hasattr(group, "routes"):
            return None
        return [entry.route.view for entry in entries(group)]

    def root_path(self, scope: Scope) -> str:
        """Where the app is mounted. FastAPI puts its own in the scope only once it is called."""
        root: str = getattr(self.app, "root_path", "") or scope.get("root_path", "")
        return root

    def paths(self, request: RequestView) -> tuple[str, ...]:
        """The path, with and without the place where the app is mounted."""
        root, path = self.root_path(request.raw), request.raw["path"]
        return (path := within(path, root), root + path) if root else (path,)

    def may_handle(self, request: RequestView, error: Exception) -> bool:
        """Whether the error has a handler, which runs outside a view's decorators."""
        return internals.has_error_handler(request.raw, error)

    def error_handler(self, request: RequestView) -> OnLimited | None:
        """The app's handler for `RateLimitExceeded` or for status 429."""
        handlers = getattr(request.raw.get("app", self.app), "exception_handlers", {})
        if RateLimitExceeded in handlers:
            return _as_on_limited(handlers[RateLimitExceeded], RateLimitExceeded)
        return _as_on_limited(handlers[429], responses.RateLimited) if 429 in handlers else None

    @classmethod
    def limit_group(cls, target: Any, rules: RuleSet) -> bool:
        """Limit an `HTTPEndpoint` class."""
        if isinstance(target, Starlette | Router):
            raise TypeError(
                "limit() cannot limit a router. Use a Rule with path=, or in FastAPI, "
                "dependencies=[Depends(rate_limit(limiter, ...))]."
            )
        if not (isinstance(target, type) and issubclass(target, HTTPEndpoint)):
            return False
        limit_methods(target, _HANDLERS, rules)
        return True

    @classmethod
    def decorated(cls, view: LimitedView) -> bool:
        """Have each app look for this limit among its routes as it starts."""
        internals.on_start(Starlette, check_at_start)
        return False

    @classmethod
    def find_request(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RequestView | None:
        """The request among a view's arguments."""
        for value in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(value, HTTPConnection):
                return view_request(value)
        return None

    async def refuse(self, request: ViewRequest, refusal: ErrorResponse) -> Response | None:
        """Only what an endpoint or an error handler returns is sent. Anything else has to raise."""
        response = refusal.custom or Response(refusal.body, refusal.status, refusal.headers)
        if not isinstance(response, Response):
            raise TypeError(f"on_limited must return a Response, not a {type(response).__name__}")
        scope = request.raw
        if request.state.owner in (None, self):
            await complete(self, request, response)
        handlers = getattr(scope.get("app"), "exception_handlers", {}).values()
        senders = [layer for each in (scope.get("endpoint"), *handlers) for layer in layers(each)]
        if request.view in senders:
            return await responses.deliverable(request.native, response)
        # The app's handler for the status has had its turn, and would replace `on_limited`.
        handled = internals.has_status_handler(scope, refusal.status)
        error = responses.Refused() if handled else responses.HttpRefused(refusal.status)
        error.response = response
        internals.add_error_handler(scope, responses.Refused, responses.answer_refused)
        raise error

    def describe(self, request: ViewRequest, response: object) -> ResponseInfo | None:
        """Plain data gets the status and headers of FastAPI's draft, or else of the route."""
        if isinstance(response, HTTPException):
            headers = {name.lower(): value for name, value in (response.headers or {}).items()}
            return ResponseInfo(response.status_code, headers)
        sent = response if isinstance(response, Response) else request.draft
        if sent is None:
            return None
        status = sent.status_code or getattr(request.raw.get("route"), "status_code", None) or 200
        return response_info(status, sent.raw_headers)

    def add_headers(self, request: ViewRequest, response: object, headers: Headers) -> object:
        """Put them on the response, on FastAPI's draft, or on a copy of the error."""
        sent = response if isinstance(response, Response) else request.draft
        if isinstance(response, HTTPException):
            return responses.error_with_headers(response, headers)
        if sent is not None:
            sent.raw_headers[:] = with_headers(sent.raw_headers, headers)
        return response

    def defer_release(self, request: ViewRequest, response: object) -> Response | None:
        """A response without a `body` streams."""
        if isinstance(response, Response) and not hasattr(response, "body"):
            return responses.ReleasingResponse(response, request.state)
        return None

    def is_response(self, error: Exception) -> bool:
        """Only an `HTTPException` tells its status. After any other, the request stays counted."""
        return isinstance(error, HTTPException) and not isinstance(error, responses.Refused)


def _as_on_limited(handler: Any, error: Callable[[Decision], Exception]) -> OnLimited:
    if is_async(handler):
        return lambda request, decision: handler(request, error(decision))
    return lambda request, decision: run_in_threadpool(handler, request, error(decision))


def view_request(connection: HTTPConnection, draft: Response | None = None) -> ViewRequest:
    """Our view of the request that an endpoint or a dependency was given."""
    scope = connection.scope
    request = ViewRequest(
        scope, StarletteFramework.of(scope.get("router") or scope["app"]), connection
    )
    request.receive, request.draft = connection.receive, draft  # type: ignore[attr-defined]
    return request


def _close_at_shutdown(router: Router) -> None:
    its_own = router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[Any]:
        try:
            async with its_own(app) as state:
                yield state
        finally:
            await close_all()

    router.lifespan_context = lifespan


def check_at_start(app: Starlette, stack: App) -> App:
    """The app's own stack, or if a limit cannot be enforced, one that fails to start.

    The app is also made to finish its limiters' work with the store when it shuts down.
    """
    _close_at_shutdown(app.router)
    framework = StarletteFramework.of(app.router)
    framework.check_app()
    if not framework.problems:
        return stack
    message = " ".join(framework.problems)

    async def failing(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await fail_start_up(receive, send, RuntimeError(message))
        # A server without lifespan events has started, and its other routes must work.
        if limit_above(framework.route(AsgiRequest(scope, framework)).view):
            raise RuntimeError(message)
        await stack(scope, receive, send)

    return failing
