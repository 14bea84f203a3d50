"""Catch `@limiter.limit` above the route decorator, where the app would never call it."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

MARK = "ratelimit_wrapped_by"

_made = 0


def note_wrapped(function: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    global _made
    _made += 1
    if hasattr(function, "__dict__") and not hasattr(function, "__self__"):
        vars(function)[MARK] = function, wrapper


class Watch:
    """Looks again only when more views have been decorated."""

    _seen = 0

    def check(self, views: Callable[[], Collection[object]]) -> None:
        if self._seen == _made:
            return
        made = _made
        chains = [list(_layers(view)) for view in views()]
        routed = {id(layer) for chain in chains for layer in chain}
        for chain in chains:
            for layer in chain:
                function, wrapper = getattr(layer, "__dict__", {}).get(MARK, (None, None))
                # functools.wraps copies the mark outwards, so make sure whose it is.
                if function is layer and id(wrapper) not in routed:
                    raise RuntimeError(
                        f"@limiter.limit stands above the route decorator of {function.__name__}, "
                        "where it has no effect. Move it below."
                    )
        self._seen = made


def _layers(view: object) -> Iterator[Any]:
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)
