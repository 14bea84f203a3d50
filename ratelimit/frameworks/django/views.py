"""What a route's view really calls.

This reads the internals of Django, DRF and Ninja. tests/frameworks/django fails if they change.
"""

import sys
from collections.abc import Iterator
from functools import partial, wraps
from types import MethodType
from typing import Any

from ratelimit.web.decorator import EXEMPT_MARK, LimitDecorator
from ratelimit.web.layers import layers


def rest_framework_handlers(view: Any, method: str | None) -> Iterator[object]:
    """A ViewSet's class and actions, which `as_view` binds to methods only at each request."""
    actions = getattr(view, "actions", None)
    if isinstance(actions, dict) and (viewset := getattr(view, "cls", None)):
        yield from (viewset, viewset.dispatch)
        for name, action in {"head": actions.get("get"), **actions}.items():
            if action and method in (None, name.upper()) and hasattr(viewset, action):
                yield getattr(viewset, action)


def hidden_in(handler: object, view_class: type) -> Iterator[object]:
    """The function under `@api_view`, and the limits that `method_decorator` applies."""
    for layer in layers(handler):
        made_in = getattr(getattr(layer, "__code__", None), "co_qualname", "")
        if made_in.startswith("api_view."):
            yield _closure(layer).get("func")
        elif made_in.startswith("_multi_decorate."):
            method, decorators = map(_closure(layer).__getitem__, ("method", "decorators"))
            bound = wraps(method)(partial(MethodType(method, view_class)))
            yield from (each(bound) for each in decorators if isinstance(each, LimitDecorator))
            yield getattr(layer, EXEMPT_MARK, None)


def views_in(group: Any) -> list[object] | None:
    """The views of a DRF router, or of a Ninja router or API. None for anything else."""
    routers = sys.modules.get("rest_framework.routers")
    if routers and isinstance(group, routers.BaseRouter):
        return [viewset for _, viewset, _ in group.registry]
    ninja = sys.modules.get("ninja")
    if ninja and isinstance(group, ninja.NinjaAPI | ninja.Router):
        paths = getattr(group, "path_operations", {}).values()
        views = [operation.view_func for path in paths for operation in path.operations]
        return views + [view for _, child, *_ in group._routers for view in views_in(child) or ()]
    return None


def runs_ninja_operations(function: object) -> bool:
    """Whether this is the function by which Ninja serves a path or one operation."""
    return getattr(function, "__module__", None) == "ninja.operation"


def ninja_operations(view: object) -> list[Any]:
    """The operations behind a route's view. A view that is not Ninja's has none."""
    if "ninja" not in sys.modules or not runs_ninja_operations(view):
        return []
    path_view = getattr(view, "__self__", None) or _closure(view).get("self")
    return list(getattr(path_view, "operations", ()))


def _closure(function: Any) -> dict[str, Any]:
    """The variables that a function closes over, by name."""
    cells = getattr(function, "__closure__", None) or ()
    names = function.__code__.co_freevars if cells else ()
    return {name: cell.cell_contents for name, cell in zip(names, cells, strict=True)}
