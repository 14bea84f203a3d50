"""The `rate_limit` dependency, and the way that `@limiter.limit` gets FastAPI's request."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Unpack

from ratelimit.core.decision import Decision
from ratelimit.core.errors import needs_extra
from ratelimit.core.steps import arun
from ratelimit.core.wrapping import to_the_end
from ratelimit.http.gate import Gate
from ratelimit.http.rules import BoundRule, LimitSource, Rule, RuleOptions, module_name
from ratelimit.http.tally import OnLimited
from ratelimit.limiter import Limiter

with needs_extra("fastapi"):
    from fastapi import Depends, HTTPException, Response, params
    from fastapi.requests import HTTPConnection

    from ratelimit.openapi import document_limits
    from ratelimit.starlette import StarletteDoor

__all__ = ["document_limits", "rate_limit"]


def rate_limit(
    limiter: Limiter,
    limit: LimitSource = None,
    *,
    on_limited: OnLimited | None = None,
    **options: Unpack[RuleOptions],
) -> Callable[..., AsyncIterator[Decision]]:
    """A dependency that gives the request's `Decision`. Takes the arguments of `Rule`.

    Each call makes one count, which all the routes that depend on it share.
    """
    module = module_name(sys._getframe(1).f_globals.get("__name__", ""))
    rule = BoundRule(limiter, Rule(limit, **options), module, limiter.catalog.numbering)
    return _dependency(Gate(limiter, [rule], on_limited))


def injecting(
    function: Callable[..., Any], gate: Gate, *, streams: bool
) -> tuple[inspect.Signature, str]:
    """The function's signature, with the parameter that brings its door; and that one's name."""
    signature = inspect.signature(function)
    with suppress(NameError):  # FastAPI then resolves what it can.
        signature = inspect.signature(function, eval_str=True)
    theirs = list(signature.parameters.values())
    name = f"ratelimit_door_{len(theirs)}"
    place = next((i for i, each in enumerate(theirs) if _is_dependency(each)), len(theirs))
    dependency: Callable[..., Any] = _door
    if streams:  # It is never awaited, so a dependency decides, and comes last to know the user.
        dependency, place = _dependency(gate), len(theirs)
    elif place < len(theirs):
        dependency = _watchful_door(gate)  # Before their first dependency, to see it fail.
    ours = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=Depends(dependency))
    later = [each.replace(kind=max(each.kind, ours.kind)) for each in theirs[place:]]
    parameters = sorted([*theirs[:place], ours, *later], key=lambda each: each.kind)
    return signature.replace(parameters=parameters), name


def _is_dependency(parameter: inspect.Parameter) -> bool:
    marks = (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
    return any(isinstance(mark, params.Depends) for mark in marks)


async def _door(connection: HTTPConnection, response: Response) -> StarletteDoor:
    return StarletteDoor(connection, response)


def _watchful_door(gate: Gate) -> Callable[..., AsyncIterator[StarletteDoor]]:
    async def watchful_door(connection: HTTPConnection, response: Response) -> AsyncIterator[Any]:
        door = StarletteDoor(connection, response)
        try:
            yield door
        except Exception as error:
            if door.reached or not all(decision for decision, _ in door.tally.decisions):
                if not door.tally.owned:
                    await to_the_end(door.tally.release())
                raise
            # A request that a dependency turns away, as for a wrong password, still counts.
            refusal = None
            with suppress(Exception):  # The rule's functions may need the user that never came.
                refusal = await arun(gate.admit(door.visit, door.tally))
            if refusal:
                door.refuse(refusal, None)
            await arun(door.failed(error))
            raise

    return watchful_door


def _dependency(gate: Gate) -> Callable[..., AsyncIterator[Decision]]:
    counts_conditionally = any(bound.rule.count_if for bound in gate.rules)

    async def dependency(connection: HTTPConnection, response: Response) -> AsyncIterator[Any]:
        door = StarletteDoor(connection, response)
        tally = door.tally
        if counts_conditionally and not tally.owned:
            raise RuntimeError(
                "A dependency cannot see the response, which count_if needs. Use @limiter.limit "
                "on a view that returns, or add RateLimitMiddleware (rules=[] will do)."
            )
        if refusal := await arun(gate.admit(door.visit, tally)):
            door.refuse(refusal, None)
        if not tally.owned:
            door.stamp(response)
        try:
            yield tally.decisions[-1][0]
        except HTTPException as error:
            await arun(door.failed(error))
            raise
        finally:
            if tally.leases and not tally.owned:
                await to_the_end(tally.release())

    dependency.ratelimit_gate = gate  # type: ignore[attr-defined]
    return dependency
