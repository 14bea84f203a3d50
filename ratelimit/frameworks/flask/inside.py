"""Flask from inside the app, for the extension and the decorator.

This replaces three methods on the app object, and appends to the list inside Werkzeug's `Headers`.
tests/frameworks/test_flask.py fails if either stops working.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import GeneratorType, MethodType
from typing import Any, Self
from weakref import WeakSet

import flask
from flask import Blueprint, Flask, Response, abort, g, request_started
from flask.views import View
from werkzeug.routing import Rule as UrlRule

from ratelimit.frameworks.flask.outside import OutsideFlask
from ratelimit.model.decision import Decision
from ratelimit.runtime.drivers import run
from ratelimit.runtime.logs import logger
from ratelimit.web.admission import admit
from ratelimit.web.decorator import limit_function, limit_methods
from ratelimit.web.headers import Headers
from ratelimit.web.layers import layers
from ratelimit.web.lifecycle import complete
from ratelimit.web.limited import LimitedView
from ratelimit.web.refusal import ErrorResponse
from ratelimit.web.request import UNKNOWN_ROUTE, RequestView, Route
from ratelimit.web.response_body import ReleasingBody
from ratelimit.web.ruleset import RuleSet, attach, attached
from ratelimit.web.state import SERVER_ERROR, OnLimited, ResponseInfo
from ratelimit.web.wsgi import WsgiRequest

_REQUEST_KEY = "ratelimit.request"  # In the environ, while we are to complete the response.

_FOREIGN_CONFIG = {
    "RATELIMIT_DEFAULT": "RateLimit(rules=[Rule(..., default=True)])",
    "RATELIMIT_APPLICATION": "RateLimit(rules=[Rule(...)])",
    "RATELIMIT_META": "Rule(ban=)",
    "RATELIMIT_STORAGE_URI": "Limiter(store=)",
    "RATELIMIT_STRATEGY": "Limiter(algorithm=)",
    "RATELIMIT_KEY_FUNC": "Limiter(key=)",
    "RATELIMIT_KEY_PREFIX": "Limiter(prefix=)",
}

# Quicker than going through the proxies.
_current_request = flask.request._get_current_object  # type: ignore[attr-defined]
_current_app = flask.current_app._get_current_object  # type: ignore[attr-defined]

_lock = threading.Lock()
_unused: WeakSet[LimitedView] = WeakSet()  # Limits that may stand above a route decorator.


class FlaskFramework(OutsideFlask):
    """A Flask app, from inside. It completes each response after the app's own hooks have run."""

    def __init__(self, app: Flask) -> None:
        super().__init__(app)
        self._rule_sets: list[RuleSet] = []
        self._has_blueprints = False
        self._completes = False
        self._wrapped: dict[str, Callable[..., Any]] = {}  # The app's own methods, by name.

    @classmethod
    def of(cls, app: Any) -> Self:
        """The one for this app."""
        framework: Self = app.extensions.get("ratelimit") or app.extensions.setdefault(
            "ratelimit", cls(app)
        )
        return framework

    @classmethod
    def for_app(cls, app: Any, scope: Mapping[str, Any]) -> Any:
        """The framework of a Flask app behind the WSGI middleware."""
        return OutsideFlask(app) if isinstance(app, Flask) else None

    def add_rules(self, rules: RuleSet) -> None:
        """Decide these rules around the `before_request` hooks."""
        if rules not in self._rule_sets:
            self._rule_sets.append(rules)
        self._wrap(preprocess_request=self._around_hooks)

    def add_blueprint_rules(self) -> None:
        """Decide the rules of each request's blueprints there too."""
        self._has_blueprints = True
        self._wrap(preprocess_request=self._around_hooks)

    def foreign_config(self) -> str | None:
        """What to say of a setting that only Flask-Limiter reads, unless the app uses that too."""
        for name, ours in _FOREIGN_CONFIG.items():
            if self.config.get(name) and "limiter" not in self.app.extensions:
                return f"{name} in the app's config has no effect here. Remove it, and use {ours}."
        return None

    def check_app(self) -> None:
        """Look at the config too, which may have been loaded after the extension."""
        if self.checked_version is None and (message := self.foreign_config()):
            logger.error("%s", message)
        super().check_app()

    def _wrap(self, **ours: Callable[..., object]) -> None:
        with _lock:
            for name in ours.keys() - self._wrapped.keys():
                self._wrapped[name] = getattr(self.app, name)
                setattr(self.app, name, ours[name])

    def _around_hooks(self, *args: Any) -> object:
        request, waiting = self._request(), self._rule_sets
        if self.checked_version is None:
            self.check_app()
        if self._has_blueprints:
            waiting = waiting + [
                rules for part in self.route(request).parts for rules in attached(part)
            ]
        for index, rules in enumerate(waiting):
            if rules.may_need_user:  # The hooks may load the user.
                return self._after_loading_user(request, waiting[index:], args)
            if refusal := run(admit(request, rules)):
                return self._response(refusal)
        return self._wrapped["preprocess_request"](*args)

    def _after_loading_user(
        self, request: RequestView, waiting: list[RuleSet], args: Any
    ) -> object:
        """A request that the hooks turn away still counts, and may be refused instead."""

        def refused() -> Response | None:
            refusals = (run(admit(request, rules)) for rules in waiting)
            return next((self._response(refusal) for refusal in refusals if refusal), None)

        def refused_without_user() -> Response | None:
            with suppress(Exception):  # The rules' functions may need the user that never came.
                return refused()
            return None

        try:
            answer = self._wrapped["preprocess_request"](*args)
        except Exception:
            if response := refused_without_user():
                return response
            raise
        return refused() if answer is None else refused_without_user() or answer

    def _after_hooks(self, *args: Any) -> Response:
        response: Response = self._wrapped["process_response"](*args)
        request = _current_request().environ.pop(_REQUEST_KEY, None)
        if request is None:
            return response
        state = request.state
        run(complete(self, request, response))
        # A generator may call a limited function later.
        if type(response.response) is GeneratorType or (state.unfinished and response.is_streamed):
            response.response = ReleasingBody(response.response, response.headers, state)  # type: ignore[arg-type]
        elif state.unfinished:
            run(state.release())
        return response

    def _at_end(self, *args: Any) -> None:
        """Release a request that has had no response, as after an error that was not handled."""
        if request := _current_request().environ.pop(_REQUEST_KEY, None):
            if args and isinstance(args[-1], Exception):
                run(request.state.judge(SERVER_ERROR))
            run(request.state.release())
        self._wrapped["do_teardown_request"](*args)

    def _request(self) -> WsgiRequest:
        native = _current_request()
        request = WsgiRequest(native.environ, self, native)
        if request.state.owner is None:
            if not self._completes:
                self._wrap(process_response=self._after_hooks, do_teardown_request=self._at_end)
                self._completes = True
            request.state.owner = self
            native.environ[_REQUEST_KEY] = request
        return request

    def _response(self, refusal: ErrorResponse) -> Response:
        if refusal.custom is None:
            return Response(refusal.body, refusal.status, refusal.headers)
        response: Response = self.app.make_response(refusal.custom)
        return response

    def enforce(self, route: Route, view: LimitedView) -> bool:
        """Have the route lead to a limited view."""
        for endpoint, function in self.app.view_functions.items():
            if function is route.view:
                self.app.view_functions[endpoint] = limit_function(
                    function, view.rules, announce=False
                )
        view.in_use = True
        return True

    def url_rule(self, request: RequestView) -> UrlRule | None:
        """The rule that Flask matched."""
        rule: UrlRule | None = request.native.url_rule
        return rule

    def route(self, request: RequestView) -> Route:
        """The route that Flask matched."""
        rule = request.native.url_rule
        return UNKNOWN_ROUTE if rule is None else self.route_of(rule, request.native.root_path)

    def runs_view(self, request: RequestView) -> bool:
        """Flask answers OPTIONS itself, unless the route lists that method."""
        rule = request.native.url_rule
        return rule is not None and not getattr(rule, "provide_automatic_options", False)

    def user(self, request: RequestView) -> object:
        """`g.user`, `request.user`, Flask-Login's user, or else the server's."""
        user = g.get("user") or getattr(request.native, "user", None)
        if user is None and hasattr(self.app, "login_manager"):
            from flask_login import current_user

            return current_user._get_current_object()
        return user or request.server_user()

    def call_handler(self, handler: OnLimited, request: RequestView, decision: Decision) -> object:
        """Call it in the request context that we are in."""
        return handler(request.native, decision)

    @classmethod
    def limit_group(cls, target: Any, rules: RuleSet) -> bool:
        """Limit a blueprint or a `View` class."""
        if isinstance(target, Blueprint):
            rules.before_routing = True
            target.record(lambda setup: cls.of(setup.app).add_blueprint_rules())
            attach(target, rules)
        elif isinstance(target, type) and issubclass(target, View):
            limit_methods(target, [cls.dispatch_method], rules)  # Subclasses and HEAD pass it too.
        else:
            return False
        return True

    @classmethod
    def class_of(cls, function: Any) -> type | None:
        """Flask-RESTful applies `method_decorators` to a bound method at each request."""
        for layer in layers(function):
            if isinstance(layer, MethodType) and hasattr(layer.__self__, "method_decorators"):
                return layer.__self__ if isinstance(layer.__self__, type) else type(layer.__self__)
        return None

    @classmethod
    def decorated(cls, view: LimitedView) -> bool:
        """Have the next request to any app look for this limit among the app's routes."""
        with _lock:
            _unused.add(view)
            request_started.connect(_check_app)
        return False

    @classmethod
    def find_request(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RequestView | None:
        """The request of the current context."""
        if not flask.has_request_context():
            return None
        app = _current_app()
        framework = app.extensions.get("ratelimit") or cls.of(app)
        return framework._request()

    async def refuse(self, request: RequestView, refusal: ErrorResponse) -> Response:
        """Raise, so that a limited helper ends the request. An error handler must not raise."""
        response = self._response(refusal)
        handlers = [
            layer
            for by_code in list(self.app.error_handler_spec.values())  # Other threads add to it.
            for by_class in list(by_code.values())
            for handler in by_class.values()
            for layer in layers(handler)
        ]
        return response if request.view in handlers else abort(response)

    def describe(self, request: RequestView, response: Response) -> ResponseInfo:
        """The status and headers of Flask's response."""
        return ResponseInfo(response.status_code, {n.lower(): v for n, v in response.headers})

    def add_headers(self, request: RequestView, response: Response, headers: Headers) -> Response:
        """Setting costs more than adding, and only an error's handler may have put them there."""
        if response.status_code == 200:
            response.headers._list += headers.items()  # `add` would check each for line ends.
        else:
            response.headers.update(headers)
        return response


def _check_app(app: Flask) -> None:
    """Listening costs each request some time, so it stops once every limit is known to be used."""
    FlaskFramework.of(app).check_app()
    with _lock:
        _unused.difference_update([view for view in _unused if view.in_use])
        if not _unused:
            request_started.disconnect(_check_app)
