"""Concurrency slots: a hit whose entries are renewed while the work runs, and removed after."""

import logging

from ratelimit.engine.engine import Engine
from ratelimit.model.decision import Decision, RateLimitExceeded
from ratelimit.model.hits import Check, Hit
from ratelimit.model.rates import SECOND
from ratelimit.runtime.clock import instant, read_clock
from ratelimit.runtime.drivers import run, shielded
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.runtime.renewal import watchdog
from ratelimit.stores.base import slots_of

_not_released = ThrottledLog(logging.WARNING, "A slot will stay taken until its lease ends: %s")


class Lease:
    """Keeps the slots of an allowed hit until `release`."""

    def __init__(self, engine: Engine, hit: Hit) -> None:
        self._engine = engine
        self._hit = hit
        self._slots = slots_of(hit, 0, 1) if hit.store else []
        if self._slots:
            seconds = min(slot.counter.window for slot in self._slots) / SECOND
            watchdog.watch(self, seconds, in_loop=engine.backend_of(hit).store.needs_loop)

    async def renew(self) -> None:
        """Start the lease again from now, even if the store has lost it. A thread calls this."""
        now = instant(read_clock(self._engine.clock))
        if slots := [slot._replace(at=now) for slot in self._slots]:
            await self._engine.backend_of(self._hit).amend(self._hit, slots)
            if not self._slots:  # The release came meanwhile, and may have been overtaken.
                await self._engine.release(self._hit)

    async def release(self) -> None:
        """Give the slots back. It never raises, since the work that they covered is done."""
        watchdog.drop(self)
        slots, self._slots = self._slots, []
        try:
            if slots:
                await self._engine.release(self._hit)
        except StoreUnavailable as error:
            _not_released.log(error)


class Slot:
    """A `with` or `async with` block that runs only if admitted, and holds its slots meanwhile."""

    def __init__(self, engine: Engine, check: Check, timeout: float | None) -> None:
        self._engine = engine
        self._check = check
        self._timeout = timeout
        self._leases: list[Lease] = []  # Alike, so one object may serve many blocks at once.

    def __enter__(self) -> Decision:
        return run(self.__aenter__())

    def __exit__(self, *error: object) -> None:
        run(self.__aexit__())

    async def __aenter__(self) -> Decision:
        hit = await self._engine.wait(self._check, self._timeout)
        if not hit.allowed:
            raise RateLimitExceeded(Decision(hit))
        self._leases.append(Lease(self._engine, hit))
        return Decision(hit)

    async def __aexit__(self, *error: object) -> None:
        await shielded(self._leases.pop().release())
