"""Catch `@limiter.limit` above the route decorator, where the app would never call it."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any

# Each mark holds the function that bears it, since functools.wraps copies marks to others.
_DECORATED = "ratelimit_decorated"
_WRAPPER = "ratelimit_wrapper"

_made = 0


def note_wrapped(function: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    global _made
    _made += 1
    vars(wrapper)[_WRAPPER] = wrapper
    if hasattr(function, "__dict__") and not hasattr(function, "__self__"):
        vars(function)[_DECORATED] = function


class Watch:
    """Looks again only when more views have been decorated."""

    _seen = 0

    def check(self, views: Callable[[], Collection[object]]) -> None:
        if self._seen == _made:
            return
        made = _made
        chains = [list(layers(view)) for view in views()]
        limited = {
            id(inner)
            for chain in chains
            for outer, inner in pairwise(chain)
            if getattr(outer, _WRAPPER, None) is outer
        }
        for chain in chains:
            for layer in chain:
                if id(getattr(layer, _DECORATED, None)) == id(layer) and id(layer) not in limited:
                    raise RuntimeError(
                        f"@limiter.limit stands above the route decorator of {layer.__name__}, "
                        "where it has no effect. Move it below."
                    )
        self._seen = made


def layers(view: object) -> Iterator[Any]:
    """A view, and each function that its decorators wrap."""
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)
