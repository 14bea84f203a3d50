"""`@limiter.limit`, which learns the framework from each call."""

import functools
import importlib
import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from ratelimit.core.steps import Steps, arun, run
from ratelimit.core.wrapping import is_async
from ratelimit.http.gate import Gate, Refusal
from ratelimit.http.misplaced import layers, note_wrapped
from ratelimit.http.rules import BoundRule, Rule, name_of
from ratelimit.http.tally import OnLimited, Tally
from ratelimit.http.visit import Visit
from ratelimit.limiter import Limiter

F = TypeVar("F", bound=Callable[..., Any])

INJECTED = "ratelimit_door"  # The parameter through which FastAPI hands over the request.
_HANDLERS = ("get", "head", "post", "put", "patch", "delete", "options")


class Door(Protocol):
    """How one framework lets a request into a view, and its answer out."""

    visit: Visit
    tally: Tally

    def run(self, steps: Steps[Any]) -> Any: ...

    def arun(self, steps: Steps[Any]) -> Awaitable[Any]: ...

    def refuse(self, refusal: Refusal) -> Steps[Any]:
        """What the view returns instead."""

    def answered(self, result: Any) -> Steps[Any]: ...

    def failed(self, error: BaseException) -> Steps[None]: ...


class Limited(NamedTuple):
    wrapper: object
    function: Callable[..., Any]
    gate: Gate


def limited(limiter: Limiter, rule: Rule, on_limited: OnLimited | None) -> Callable[[F], F]:
    def decorate(target: Any) -> Any:
        if hasattr(target, "include_router"):
            raise TypeError("for a router, use dependencies=[Depends(rate_limit(limiter, ...))]")
        is_blueprint = hasattr(target, "before_request")
        if not is_blueprint and not callable(target):
            raise TypeError(f"limit() goes on a view or a blueprint, not on {target!r}")
        place = target.name if is_blueprint else name_of(target)
        rules = [BoundRule(limiter, rule, place, limiter.catalog.numbering)]
        gate = Gate(limiter, rules, on_limited, skips_preflight=is_blueprint)
        if is_blueprint:
            from ratelimit.flask import guard_blueprint

            guard_blueprint(target, gate)
        elif isinstance(target, type):
            handlers = [name for name in _HANDLERS if hasattr(target, name)]
            for name in handlers or ["dispatch_request"]:
                setattr(target, name, _wrap(getattr(target, name), gate))
        else:
            return _wrap(target, gate)
        return target

    return decorate


def gates_of(view: object) -> list[Gate]:
    """Those of every limit decorator on the view."""
    return [found.gate for layer in layers(view) if (found := _limited(layer))]


def _limited(function: object) -> Limited | None:
    found = getattr(function, "ratelimit", None)
    return found if isinstance(found, Limited) and found.wrapper is function else None


def _wrap(target: Callable[..., Any], gate: Gate) -> Callable[..., Any]:
    function = target
    if (below := _limited(target)) and below.gate.limiter is gate.limiter:
        # Stacked decorators become one, so that they are charged all or none.
        function, on_limited = below.function, gate.on_limited or below.gate.on_limited
        gate = Gate(gate.limiter, [*gate.rules, *below.gate.rules], on_limited)
    streams = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    passes_on = False

    def serve(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[Any]:
        injected = kwargs.get(INJECTED) if passes_on else kwargs.pop(INJECTED, None)
        if injected and streams:  # FastAPI never awaits these, so a dependency has decided.
            return function(*args, **kwargs)
        door = injected or _door(args, kwargs, function)
        if refusal := (yield door.run, door.arun, gate.admit(door.visit, door.tally)):
            return (yield door.run, door.arun, door.refuse(refusal))
        try:
            call = functools.partial(function, *args, **kwargs)
            result = yield _call, _call, call
        except GeneratorExit:
            raise
        except BaseException as error:
            yield door.run, door.arun, door.failed(error)
            raise
        return (yield door.run, door.arun, door.answered(result))

    def sync_view(*args: Any, **kwargs: Any) -> Any:
        return run(serve(args, kwargs))

    async def async_view(*args: Any, **kwargs: Any) -> Any:
        return await arun(serve(args, kwargs))

    wrapper: Any = functools.wraps(target)(async_view if is_async(function) else sync_view)
    if "fastapi" in sys.modules:
        from ratelimit.fastapi import injecting

        signature = inspect.signature(function)
        passes_on = INJECTED in signature.parameters
        wrapper.__signature__ = injecting(signature, gate if streams else None)
    wrapper.ratelimit = Limited(wrapper, function, gate)
    note_wrapped(target, wrapper)
    return cast("Callable[..., Any]", wrapper)


def _call(function: Callable[[], Any]) -> Any:
    return function()


def _door(args: tuple[Any, ...], kwargs: dict[str, Any], function: object) -> Door:
    if requests := sys.modules.get("starlette.requests"):
        for value in (*args, *kwargs.values()):
            if isinstance(value, requests.HTTPConnection):
                return _adapter("starlette").StarletteDoor(value)  # type: ignore[no-any-return]
    if "flask" in sys.modules and sys.modules["flask"].has_request_context():
        return _adapter("flask").FlaskDoor()  # type: ignore[no-any-return]
    raise RuntimeError(
        f"{name_of(function)} was called outside a Starlette, FastAPI or Flask request. "
        "Use the middleware for other frameworks, and @limiter.throttle for plain functions."
    )


@functools.cache
def _adapter(name: str) -> Any:
    return importlib.import_module(f"ratelimit.{name}")
