"""The `rate_limit` dependency, and the way that `@limiter.limit` gets FastAPI's request."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any, Unpack

from ratelimit.core.decision import Decision
from ratelimit.core.errors import needs_extra
from ratelimit.core.steps import arun
from ratelimit.core.wrapping import to_the_end
from ratelimit.http.gate import Gate, Refusal
from ratelimit.http.rules import BoundRule, LimitSource, Rule, RuleOptions
from ratelimit.http.tally import OnLimited, unlimited
from ratelimit.limiter import Limiter
from ratelimit.views import INJECTED

with needs_extra("fastapi"):
    from fastapi import Depends, HTTPException, Response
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
    module = sys._getframe(1).f_globals.get("__name__", "").replace("__mp_main__", "__main__")
    rule = BoundRule(limiter, Rule(limit, **options), module, limiter.catalog.numbering)
    return _dependency(Gate(limiter, [rule], on_limited))


def injecting(signature: inspect.Signature, gate: Gate | None) -> inspect.Signature:
    """Add the parameter that brings the request. Given a gate, it also decides."""
    depends = Depends(_dependency(gate, gives_decision=False) if gate else _door)
    ours = inspect.Parameter(INJECTED, inspect.Parameter.KEYWORD_ONLY, default=depends)
    if INJECTED in signature.parameters:
        return signature
    parameters = sorted([*signature.parameters.values(), ours], key=lambda each: each.kind)
    return signature.replace(parameters=parameters)


async def _door(connection: HTTPConnection, response: Response) -> StarletteDoor:
    return StarletteDoor(connection, response)


class _Refused(HTTPException):
    """A dependency can answer only by raising. This one brings its own handler."""

    def __init__(self, door: StarletteDoor, refusal: Refusal, connection: HTTPConnection) -> None:
        headers = None if door.tally.owned else dict(door.tally.headers())
        super().__init__(refusal.status, headers=headers)
        self.steps = door.refuse(refusal)
        by_class, _ = connection.scope.get("starlette.exception_handlers", ({}, {}))
        by_class[_Refused] = _send_refusal


async def _send_refusal(connection: HTTPConnection, error: _Refused) -> Any:
    return await arun(error.steps)


def _dependency(gate: Gate, *, gives_decision: bool = True) -> Callable[..., AsyncIterator[Any]]:
    counts_conditionally = any(bound.rule.count_if for bound in gate.rules)

    async def dependency(connection: HTTPConnection, response: Response) -> AsyncIterator[Any]:
        door = StarletteDoor(connection, response)
        tally = door.tally
        if counts_conditionally and not tally.owned:
            raise RuntimeError(
                "A dependency cannot see the response, which count_if needs. Use @limiter.limit "
                "on a view that returns, or add RateLimitMiddleware (rules=[] will do)."
            )
        before = len(tally.decisions)
        if refusal := await arun(gate.admit(door.visit, tally)):
            raise _Refused(door, refusal, connection)
        decision = tally.decisions[-1][0] if len(tally.decisions) > before else unlimited()
        if not tally.owned:
            door.stamp(response)
        try:
            yield decision if gives_decision else door
        except HTTPException as error:
            await arun(door.failed(error))
            raise
        finally:
            if tally.leases and not tally.owned:
                await to_the_end(tally.release())

    dependency.ratelimit_gate = gate  # type: ignore[attr-defined]
    return dependency
