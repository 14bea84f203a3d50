"""Requests that a middleware lets by: by path, network, view or predicate."""

import ipaddress
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from ratelimit.runtime.drivers import resolved
from ratelimit.runtime.logs import logger
from ratelimit.web.address import Network, Networks
from ratelimit.web.arguments import check_takes
from ratelimit.web.layers import innermost
from ratelimit.web.paths import check_pattern
from ratelimit.web.request import RequestSource, RequestView, Route

# A path pattern, a network, a predicate of the request, or a view, class, blueprint or router.
Exemption: TypeAlias = object

_ADDRESS = str | Network | ipaddress.IPv4Address | ipaddress.IPv6Address


class _Classified(NamedTuple):
    """The exempt objects, split into views and predicates for one app."""

    version: object  # It changes when a route or a marked view is added.
    views: set[int]  # Their ids.
    predicates: list[Callable[[Any], object]]
    mistakes: list[TypeError]


class Exemptions:
    """One middleware's `exempt=`, and what `@limiter.exempt` has marked."""

    def __init__(self, exempt: Iterable[Exemption], marked: list[object]) -> None:
        single = (
            isinstance(exempt, _ADDRESS) or callable(exempt) or not isinstance(exempt, Iterable)
        )
        entries = [exempt] if single else list(exempt)
        texts = [str(entry).strip() for entry in entries if isinstance(entry, _ADDRESS)]
        self.paths = [check_pattern(text, "exempt") for text in texts if text[:1] in ("/", "*")]
        networks = [text for text in texts if text not in self.paths]
        self._networks = Networks(networks, "exempt takes '/paths' and networks")
        self.objects = [check_object(each) for each in entries if not isinstance(each, _ADDRESS)]
        self.beyond_paths = bool(networks or self.objects)
        self.marked = marked
        self._classified: dict[RequestSource, _Classified] = {}

    async def cover(self, request: RequestView) -> bool:
        """Whether the request is exempt for a reason other than its path."""
        if self._networks and request.client() in self._networks:
            return True
        if not (self.objects or self.marked):
            return False
        framework = request.framework
        _, views, predicates, _ = self.classify(framework)
        if views and self.cover_route(framework, framework.route(request), request.method):
            return True
        if predicates and not request.may_have_large_body():
            await framework.load_body(request)
        for predicate in predicates:
            verdict = await resolved(framework.call(predicate, request))
            if verdict is True:
                return True
            if verdict:  # An unrouted view, taken for a predicate, would exempt everyone.
                raise TypeError(
                    f"exempt: {predicate!r} is no view of this app, so it must return True or "
                    f"False, not a {type(verdict).__name__}"
                )
        return False

    def cover_route(self, framework: RequestSource, route: Route, method: str) -> bool:
        """Whether the route's view is exempt for this method."""
        views = self.classify(framework).views
        return any(id(innermost(each)) in views for each in framework.handlers(route.view, method))

    def classify(self, framework: RequestSource) -> _Classified:
        """Split the exempt objects: a function is a view if the app routes to it."""
        version = len(self.marked), framework.routes_version()
        found = self._classified.get(framework)
        if found and found.version == version:
            return found
        routed = {
            id(innermost(handler))
            for route in framework.routes()
            for handler in framework.handlers(route.view, None)
        }
        found = _Classified(version, set(), [], [])
        for index, entry in enumerate([*self.objects, *self.marked]):
            members = framework.views_in(entry)
            if members is not None:
                found.views.update(id(innermost(member)) for member in members)
            elif id(innermost(entry)) in routed or index >= len(self.objects):
                found.views.add(id(innermost(entry)))
            else:
                try:
                    found.predicates.append(_as_predicate(entry))
                except TypeError as error:  # It exempts no one, which is safe.
                    logger.error("%s", error)
                    found.mistakes.append(error)
        self._classified[framework] = found
        return found


def _as_predicate(entry: object) -> Callable[[Any], object]:
    if not callable(entry):
        raise TypeError(f"exempt: {entry!r} is no view, blueprint or router of this app")
    check_takes(entry, "exempt (no route leads to it, so it is a predicate)")
    return entry


def check_object(entry: object) -> object:
    """Raise for a plain value, which can be no view, class, blueprint, router or predicate."""
    if type(entry).__module__ == "builtins" and not callable(entry):
        raise TypeError(f"exempt: {entry!r} is no view, class, blueprint or router")
    return entry
