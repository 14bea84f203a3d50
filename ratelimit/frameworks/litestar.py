"""Litestar, whether the middleware wraps the app or is in its list."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import unquote

from litestar import Controller, Litestar, Request, Router, WebSocket
from litestar.exceptions import HTTPException, TooManyRequestsException
from litestar.handlers import BaseRouteHandler
from litestar.utils import normalize_path

from ratelimit.model.decision import Decision, RateLimitExceeded
from ratelimit.web.asgi import App, AsgiRequest
from ratelimit.web.framework import Framework
from ratelimit.web.layers import innermost
from ratelimit.web.paths import within
from ratelimit.web.request import UNKNOWN_ROUTE, RequestView, Route
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.state import OnLimited


class RateLimited(TooManyRequestsException):
    """What an app's handler for 429 is given. `decision` is the refusal."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(detail=decision.explain())
        self.decision = decision


class LitestarFramework(Framework):
    """A Litestar app. A route's view is the function of its handler."""

    @classmethod
    def for_app(cls, app: Any, scope: Mapping[str, Any]) -> Self | None:
        """The framework of a Litestar app, which the scope names for a middleware in its list."""
        app = app or scope.get("litestar_app") or scope.get("app")
        return cls(app) if isinstance(app, Litestar) else None

    def routes(self) -> Iterator[Route]:
        """All of the app's routes."""
        return _routes(self.app)

    def route(self, request: RequestView) -> Route:
        """The route that the request goes to."""
        found = self._routed(request)
        return _route(found[-1], found[1]) if found else UNKNOWN_ROUTE

    def views_in(self, group: Any) -> Iterable[object] | None:
        """The views of a router, a controller or one handler."""
        if isinstance(group, BaseRouteHandler):
            return [group.fn]
        if isinstance(group, type) and issubclass(group, Controller):
            members = [getattr(group, name, None) for name in dir(group)]
            return [member.fn for member in members if isinstance(member, BaseRouteHandler)]
        return [route.view for route in _routes(group)] if isinstance(group, Router) else None

    def paths(self, request: RequestView) -> tuple[str, ...]:
        """The path, with and without the mount path."""
        root, path = request.raw.get("root_path", ""), _path(request)
        return (path, root + path) if root else (path,)

    def make_request(self, request: AsgiRequest) -> object:
        """Litestar's request, on a scope of its own if routing has not run."""
        scope: Any = request.raw
        if "route_handler" not in scope:  # A request needs the result of routing.
            scope = {**scope, "state": {**scope.get("state", {})}, "litestar_app": self.app}
            found = self._routed(request)
            scope["route_handler"] = found[1] if found else self.app
        if scope["type"] != "http":
            return WebSocket(scope)
        return Request(scope, request.receive_and_keep)

    def body(self, request: RequestView) -> object:
        """The body."""
        return request.native_request().body()

    def form(self, request: RequestView) -> object:
        """The form."""
        return request.native_request().form()

    def error_handler(self, request: RequestView) -> OnLimited | None:
        """The nearest handler for 429 or `RateLimitExceeded`."""
        found = self._routed(request)
        handlers = found[1].resolve_exception_handlers() if found else self.app.exception_handlers
        if handler := handlers.get(RateLimitExceeded):
            return lambda native, decision: handler(native, RateLimitExceeded(decision))
        if handler := handlers.get(429) or handlers.get(TooManyRequestsException):
            return lambda native, decision: handler(native, RateLimited(decision))
        return None

    def as_app(self, request: AsgiRequest, response: Any) -> App:
        """An ASGI app that sends Litestar's response."""
        if hasattr(response, "to_asgi_response"):
            response = response.to_asgi_response(None, request.native_request())
        app: App = super().as_app(request, response)
        return app

    @classmethod
    def limit_group(cls, target: Any, rules: RuleSet) -> bool:
        """Litestar's handlers and routers are callable, but the decorator cannot limit them."""
        if isinstance(target, BaseRouteHandler | Router):
            raise TypeError("limit() cannot limit Litestar's handlers. Use a Rule with path=.")
        return False

    def _routed(self, request: RequestView) -> Any:
        """Litestar's tuple, with the handler second and the template last, or None."""
        path, method = normalize_path(_path(request)), request.raw.get("method")
        try:
            return self.app.asgi_router.handle_routing(path=path, method=method)
        except HTTPException:
            return None


def _path(request: RequestView) -> str:
    scope, path = request.raw, request.raw["path"]
    if getattr(scope.get("route_handler"), "is_mount", False) and scope.get("raw_path"):
        # Routing has run, and has cut the mount's prefix off the path.
        path = unquote(scope["raw_path"].partition(b"?")[0].decode("latin-1"))
    return within(path, scope.get("root_path", ""))


def _routes(router: Any) -> Iterator[Route]:
    for route in router.routes:
        for handler in getattr(route, "route_handlers", None) or [route.route_handler]:
            yield _route(route.path_format, handler)


def _route(template: str, handler: Any) -> Route:
    module = getattr(innermost(handler.fn), "__module__", "")
    static = getattr(handler, "is_static", False) or module.startswith("litestar.static_files")
    return Route(template, handler.fn, getattr(handler, "http_methods", None), static=static)


FRAMEWORK = LitestarFramework
