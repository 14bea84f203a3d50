"""Look over an app's routes once: name its limits apart, and find those that nothing calls."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType

from ratelimit.web.bound import BoundRule
from ratelimit.web.layers import layers
from ratelimit.web.limited import LimitedView, limit_above, limited_view
from ratelimit.web.qualifiers import tell_apart_by_route
from ratelimit.web.request import RequestSource, Route
from ratelimit.web.ruleset import attached


def check_routes(framework: RequestSource) -> tuple[list[str], list[tuple[Route, LimitedView]]]:
    """Returns the conflicts between rules' names, and the limits above a route decorator."""
    routes = list(framework.routes())
    routes_of: dict[BoundRule, set[str]] = {}
    for route in routes:
        for layer in _reached([*framework.handlers(route.view, None), *route.parts]):
            if view := limited_view(layer):
                view.in_use = True
            for rule_set in attached(layer):
                for bound in rule_set.rules:
                    routes_of.setdefault(bound, set()).add(route.label)
    conflicts = tell_apart_by_route({bound: sorted(found) for bound, found in routes_of.items()})
    misplaced = [(route, view) for route in routes if (view := limit_above(route.view))]
    return conflicts, misplaced


def _reached(starts: Iterable[object]) -> Iterator[object]:
    """These and all that they wrap, even where only a decorator's closure holds it."""
    seen: dict[int, object] = {}
    waiting = list(starts)
    while waiting:
        for layer in layers(waiting.pop()):
            if id(layer) in seen:
                break
            seen[id(layer)] = layer
            yield layer
            if isinstance(layer, FunctionType) and not hasattr(layer, "__wrapped__"):
                for cell in layer.__closure__ or ():
                    with suppress(ValueError):  # The cell is empty.
                        if type(cell.cell_contents) is FunctionType:
                            waiting.append(cell.cell_contents)
