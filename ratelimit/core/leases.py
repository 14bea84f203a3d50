"""Concurrency slots: a hit whose entries are renewed while the work runs, and refunded after."""

import logging
from types import TracebackType

from ratelimit.core.counters import SLOTS, Check
from ratelimit.core.decision import Decision
from ratelimit.core.engine import Engine
from ratelimit.core.errors import RateLimitExceeded, StoreUnavailable
from ratelimit.core.logs import Occasional
from ratelimit.core.rates import SECOND
from ratelimit.core.steps import Steps, arun, run
from ratelimit.core.watchdog import watchdog
from ratelimit.core.wrapping import to_the_end

_not_released = Occasional(logging.WARNING, "A slot will stay taken until its lease ends: %s")


class Lease:
    """The slots of an allowed decision, kept until `release`."""

    def __init__(self, engine: Engine, decision: Decision) -> None:
        self._engine = engine
        self._hit = hit = decision._hit
        self._slots = {i: check for i, check in enumerate(hit.checks) if check[0].kind == SLOTS}
        if self._slots and hit.store:
            seconds = min(counter.window for counter, _, _ in self._slots.values()) / SECOND
            watchdog.watch(self, seconds, in_loop=hit.store.needs_loop)

    def renew(self) -> Steps[None]:
        if store := self._hit.store:
            yield from store.renew(self._hit, list(self._slots.values()), self._engine.now())

    def release(self) -> Steps[None]:
        watchdog.drop(self)
        try:
            yield from self._engine.amend(self._hit, self._slots, 0, final=True)
        except StoreUnavailable as error:  # The work is done; failing it now would help no one.
            _not_released.log(error)


class Admission:
    """A `with` or `async with` block that runs only if admitted, and holds its slots meanwhile."""

    def __init__(self, engine: Engine, checks: list[Check], timeout: float | None) -> None:
        self._engine = engine
        self._checks = checks
        self._timeout = timeout
        self._leases: list[Lease] = []  # Alike, so one object may serve many blocks at once.

    def _enter(self) -> Steps[Decision]:
        decision = yield from self._engine.wait(self._checks, self._timeout)
        if not decision:
            raise RateLimitExceeded(decision)
        self._leases.append(Lease(self._engine, decision))
        return decision

    def __enter__(self) -> Decision:
        return run(self._enter())

    async def __aenter__(self) -> Decision:
        return await arun(self._enter())

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        run(self._leases.pop().release())

    async def __aexit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        await to_the_end(self._leases.pop().release())
