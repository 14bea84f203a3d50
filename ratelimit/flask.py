"""The Flask extension, and how `@limiter.limit` meets a Flask view."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable
from functools import partial
from typing import Any

from ratelimit.core.errors import needs_extra
from ratelimit.core.steps import Steps, run
from ratelimit.http.exemptions import Exemption
from ratelimit.http.gate import Gate, Refusal
from ratelimit.http.misplaced import Watch
from ratelimit.http.rules import Rule
from ratelimit.http.tally import PLACE, OnLimited, Tally
from ratelimit.http.visit import UNKNOWN_ROUTE, Route
from ratelimit.limiter import Limiter
from ratelimit.wsgi import WsgiVisit

with needs_extra("flask"):
    from flask import Blueprint, Flask, Response, after_this_request, current_app, g, request

    from ratelimit.frameworks.werkzeug import Adapter


class RateLimit:
    """With no `rules`, applies the limiter's own limit to each address."""

    def __init__(
        self,
        app: Flask | None = None,
        *,
        limiter: Limiter,
        rules: Iterable[Rule] | None = None,
        exempt: Iterable[Exemption] = (),
        on_limited: OnLimited | None = None,
    ) -> None:
        self.gate = Gate.for_app(limiter, rules, exempt, on_limited)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        if self in app.extensions.setdefault("ratelimit", []):
            return
        app.extensions["ratelimit"].append(self)
        gate, run_hooks = self.gate, app.preprocess_request
        check_views = partial(Watch().check, Adapter(app).views)

        # A hook of our own would depend on the order in which the app's hooks were added.
        def preprocess_request() -> Any:
            check_views()
            if not gate.needs_user:
                refusal = _admit(gate)
                return run_hooks() if refusal is None else refusal
            try:
                early = run_hooks()  # These may load the user. What they turn away still counts.
            except Exception:
                if (refusal := _admit(gate)) is None:
                    raise
                return refusal
            refusal = _admit(gate)
            return early if refusal is None else refusal

        app.preprocess_request = preprocess_request  # type: ignore[method-assign]
        if any(bound.rule.concurrent for bound in gate.rules):
            app.teardown_request(_release_unanswered)


def guard_blueprint(blueprint: Blueprint, gate: Gate) -> None:
    blueprint.before_request(partial(_admit, gate))
    blueprint.teardown_request(_release_unanswered)


def _admit(gate: Gate) -> Any:
    door = FlaskDoor()
    refusal = run(gate.admit(door.visit, door.tally))
    return refusal and run(door.refuse(refusal))


def _release_unanswered(error: BaseException | None) -> None:
    if error and (tally := request.environ.get(PLACE)):
        run(tally.release())


class FlaskDoor:
    def __init__(self) -> None:
        self.visit = FlaskVisit(request._get_current_object())  # type: ignore[attr-defined]
        self.tally = Tally.within(self.visit.request().environ)
        if self.tally.claim():
            after_this_request(self._complete)

    def run(self, steps: Steps[Any]) -> Any:
        return run(steps)

    def arun(self, steps: Steps[Any]) -> Awaitable[Any]:
        """Flask gives each async view a new loop, which would need a new connection."""
        return asyncio.to_thread(run, steps)

    def refuse(self, refusal: Refusal) -> Steps[Any]:
        yield from ()
        if refusal.custom is not None:
            return refusal.custom
        return Response(refusal.body, refusal.status, refusal.headers)

    def answered(self, result: Any) -> Steps[Any]:
        yield from ()
        return result

    def failed(self, error: BaseException) -> Steps[None]:
        return self.tally.release()

    def _complete(self, response: Response) -> Response:
        tally = self.tally
        if tally.conditions:
            run(tally.respond(response.status_code, response.headers))
        # Setting costs more than adding, and only `on_limited` may have put them there already.
        put = response.headers.set if response.status_code != 200 else response.headers.add
        for name, value in tally.headers():
            put(name, value)
        if tally.leases and response.is_streamed and not response.direct_passthrough:
            response.call_on_close(lambda: run(tally.release()))
        elif tally.leases:
            run(tally.release())
        return response


class FlaskVisit(WsgiVisit):
    def __init__(self, request: Any) -> None:
        self._request = request
        self._environ = request.environ
        self.method, self.path, self.root = request.method, request.path, request.root_path

    def user(self) -> object:
        user = g.get("user") or getattr(self._request, "user", None)
        if user is None and hasattr(current_app, "login_manager"):
            from flask_login import current_user

            return current_user._get_current_object()
        return user or super().user()

    def route(self) -> Route:
        rule = self._request.url_rule
        if rule is None:
            return UNKNOWN_ROUTE
        return Route(self.root + rule.rule, current_app.view_functions.get(rule.endpoint))

    def views(self) -> Collection[object]:
        return Adapter(current_app).views()
