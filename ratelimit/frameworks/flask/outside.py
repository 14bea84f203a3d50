"""Flask as the WSGI middleware sees it, and what is the same from inside the app."""

from collections.abc import Iterator, Mapping
from types import MethodType
from typing import Any

from werkzeug.routing import MapAdapter

from ratelimit.frameworks.werkzeug import WerkzeugFramework
from ratelimit.model.decision import Decision
from ratelimit.runtime.drivers import resolved, run
from ratelimit.runtime.logs import logger
from ratelimit.web.decorator import LimitDecorator
from ratelimit.web.framework import handler_name
from ratelimit.web.request import RequestView
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.state import OnLimited
from ratelimit.web.wsgi import WsgiRequest


class OutsideFlask(WerkzeugFramework):
    """A Flask app behind the WSGI middleware, which runs before there is a request context."""

    def mounted(self, rules: RuleSet) -> None:
        """Say that Flask's users cannot be seen from here."""
        if rules.uses_user:
            logger.warning(
                "The WSGI middleware runs before Flask knows the user, so by_user sees only "
                "REMOTE_USER there. Use ratelimit.flask.RateLimit instead."
            )

    def url_adapter(self, request: RequestView) -> MapAdapter:
        """The app's URL map, bound to the request's host."""
        shallow = self.app.request_class(request.raw, populate_request=False, shallow=True)
        adapter: MapAdapter = self.app.create_url_adapter(shallow)
        return adapter

    def handlers(self, view: Any, method: str | None) -> Iterator[object]:
        """With the limits in Flask-RESTful's `method_decorators`, as each request applies them."""
        yield from super().handlers(view, method)
        view_class = getattr(view, "view_class", None)
        if decorators := getattr(view_class, "method_decorators", None):
            for each in [method] if method else getattr(view_class, "methods", None) or ():
                name = handler_name(view_class, each)
                listed = decorators.get(name, ()) if isinstance(decorators, Mapping) else decorators
                for limit in listed if hasattr(view_class, name) else ():
                    if isinstance(limit, LimitDecorator):
                        yield limit(MethodType(getattr(view_class, name), view_class))

    def make_request(self, request: WsgiRequest) -> object:
        """Flask's request, under the app's limits on a body's size."""
        native = self.app.request_class(request.read_environ())
        native.max_content_length = self.config["MAX_CONTENT_LENGTH"]
        return native

    def body(self, request: RequestView) -> object:
        """The body."""
        return request.native_request().get_data()

    def form(self, request: RequestView) -> object:
        """The form."""
        return request.native_request().form

    def call_handler(self, handler: OnLimited, request: RequestView, decision: Decision) -> object:
        """Call it in a request context, and make a response of what it gives."""
        native = request.native_request()
        with self.app.request_context(native.environ):
            result = run(resolved(handler(native, decision)))
            return None if result is None else self.app.make_response(result)
