"""The one interface that a web framework implements. The defaults suit an unknown framework."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from ratelimit.model.decision import Decision
from ratelimit.runtime.drivers import LoopCaller, Pending
from ratelimit.runtime.logs import logger
from ratelimit.web.headers import Headers
from ratelimit.web.lifecycle import serve
from ratelimit.web.limited import LimitedView
from ratelimit.web.refusal import ErrorResponse
from ratelimit.web.request import UNKNOWN_ROUTE, RequestView, Route
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.startup import check_routes
from ratelimit.web.state import OnLimited, ResponseInfo


class Framework:
    """One app of one framework. `Any` stands for the framework's own types.

    The ASGI and WSGI middleware need only the first three groups of methods. `@limiter.limit`
    needs the last two as well.

    Attributes:
        config: The app's settings, where `RATELIMIT_ENABLED` may switch its limits off.
        call_in_loop: How a sync view's thread calls into the event loop, under ASGI.
        dispatch_method: The method of a view class that every request passes.
        checked_version: The `routes_version` that `check_app` last saw, or None.
        problems: What `check_app` found that must stop the app from starting.
    """

    config: Mapping[str, object] = {}
    call_in_loop: LoopCaller | None = None
    dispatch_method = "dispatch"
    intercepts = False

    def __init__(self, app: Any) -> None:
        self.app = app
        self.problems: list[str] = []
        self.checked_version: object = None

    # The app and its routes

    @classmethod
    def for_app(cls, app: Any, scope: Mapping[str, Any]) -> Self | None:
        """The framework of this app, or None if it is not this framework's.

        `scope` is the first ASGI scope that the middleware gets, and is empty under WSGI. If the
        middleware wraps no known app, this is asked again with None, and may go by the scope.
        """
        return None

    def mounted(self, rules: RuleSet) -> None:
        """An ASGI or WSGI middleware with these rules has started in front of the app."""

    def routes(self) -> Iterable[Route]:
        """All of the app's routes."""
        return ()

    def routes_version(self) -> object:
        """A value that changes when routes are added, if the app can add them while it runs."""
        return 0

    def route(self, request: RequestView) -> Route:
        """The route that the request goes to, even if routing has not run yet."""
        return UNKNOWN_ROUTE

    def handlers(self, view: Any, method: str | None) -> Iterator[object]:
        """A route's view and, if it is a class's, that class and its methods for the request.

        These are what may carry a limit or an exemption. A `method` of None stands for any.
        """
        yield view
        view_class = view if isinstance(view, type) else getattr(view, "view_class", None)
        if view_class is None:
            return
        yield view_class
        if method is None:
            members = inspect.getmembers_static(view_class, inspect.isfunction)
            yield from (function for _, function in members)
        else:
            names = (self.dispatch_method, handler_name(view_class, method))
            yield from (getattr(view_class, name) for name in names if hasattr(view_class, name))

    def views_in(self, group: Any) -> Iterable[object] | None:
        """The views of a blueprint or router in `exempt=`. None if it is no such thing."""
        return None

    def check_app(self) -> None:
        """Name the limits on the app's routes apart, and find those above a route decorator."""
        if self.checked_version != (version := self.routes_version()):
            self.problems, misplaced = check_routes(self)
            for route, view in misplaced:
                if not self.enforce(route, view):
                    self.problems.append(
                        f"@limiter.limit stands above the route decorator of {route.template}, "
                        "where it has no effect. Move it below."
                    )
            for problem in self.problems:
                logger.error("%s", problem)
            self.checked_version = version

    def enforce(self, route: Route, view: LimitedView) -> bool:
        """Make a route apply the limit that stands above its decorator. False if it cannot."""
        return False

    # The request

    def paths(self, request: RequestView) -> tuple[str, ...]:
        """Each spelling of the request's path that a rule's `path=` may use."""
        root, path = request.location()
        return (path, root + path) if root else (path,)

    def runs_view(self, request: RequestView) -> bool:
        """Whether this OPTIONS request is sure to reach a view, with no CORS layer in between."""
        return False

    def user(self, request: RequestView) -> object:
        """The authenticated user, as the framework holds it."""
        return request.server_user()

    async def load_user(self, request: RequestView) -> None:
        """Called before `user`, for a framework that must wait to find it."""

    def call(self, function: Callable[[Any], object], request: RequestView) -> object:
        """Call a user's function of the request. It may give an awaitable."""
        return function(request.native_request())

    def make_request(self, request: Any) -> object:
        """The framework's own request, for a middleware that runs before the app has made one.

        It reads the body through `request.read_environ()` or `request.receive_and_keep`, so that
        the view still can.
        """
        raise NotImplementedError

    async def load_body(self, request: Any) -> None:
        """Called before users' functions, for a request class that cannot wait for its body."""

    def body(self, request: RequestView) -> object:
        """The body as bytes, or an awaitable of them."""
        raise NotImplementedError

    def form(self, request: RequestView) -> object:
        """The form's fields as a mapping, or an awaitable of it."""
        raise NotImplementedError

    def may_handle(self, request: RequestView, error: Exception) -> bool:
        """Whether the app may yet answer an error that has passed us with other than a 500."""
        return False

    # The app's own refusal

    def error_handler(self, request: RequestView) -> OnLimited | None:
        """The app's own handler for status 429, in the form of an `on_limited`."""
        return None

    def call_handler(self, handler: OnLimited, request: RequestView, decision: Decision) -> object:
        """Call `on_limited` where the framework's helpers work. It may give an awaitable."""
        return handler(request.native_request(), decision)

    def as_app(self, request: Any, response: Any) -> Any:
        """An ASGI or WSGI app that sends what that handler returned."""
        if not callable(response):
            raise TypeError(f"on_limited must return a response, not a {type(response).__name__}")
        return response

    # The decorator

    @classmethod
    def limit_group(cls, target: Any, rules: RuleSet) -> bool:
        """Apply the rules to a view class or blueprint. False if it is not this framework's."""
        return False

    @classmethod
    def class_of(cls, function: Any) -> type | None:
        """If this is a method that the framework decorates anew at each request, its class."""
        return None

    @classmethod
    def decorated(cls, view: LimitedView) -> bool:
        """A function has been limited. True if it is surely this framework's, so no other hears."""
        return False

    @classmethod
    def find_request(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RequestView | None:
        """The request of a call to a limited function, or None if it is not this framework's."""
        return None

    def serve_view(
        self, request: RequestView, view: LimitedView, call: Callable[[], Awaitable[Any]]
    ) -> Pending[Any]:
        """Serve one call to a limited function."""
        return serve(self, request, view.rules, call)

    def awaits(self, request: RequestView, view: LimitedView) -> bool:
        """Whether this plain function gives a coroutine, which the framework will await."""
        return False

    def to_thread(self, work: Callable[[], Any]) -> Awaitable[Any]:
        """Do blocking work for an async view."""
        return asyncio.to_thread(work)

    # The view's response

    async def refuse(self, request: Any, refusal: ErrorResponse) -> object:
        """Give the response that goes in the view's place, or raise it."""
        raise NotImplementedError

    def describe(self, request: Any, response: Any) -> ResponseInfo | None:
        """The status and headers of what the view returned, or None if they are not known."""
        raise NotImplementedError

    def add_headers(self, request: Any, response: Any, headers: Headers) -> Any:
        """The response with these headers, in place of any of the same names."""
        raise NotImplementedError

    def defer_release(self, request: Any, response: Any) -> object:
        """For a stream, a response that awaits `request.state.release()` at its end. Else None."""
        return None

    def is_response(self, error: Exception) -> bool:
        """Whether the framework answers with this error, and `add_headers` can take it."""
        return False


def handler_name(view_class: object, method: str) -> str:
    """The method of a view class that serves an HTTP method. `get` stands in for `head`."""
    return "get" if method == "HEAD" and not hasattr(view_class, "head") else method.lower()
