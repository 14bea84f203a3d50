"""Decide a hit and follow it up, for sync and async callers and on every store."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, TypeAlias

from ratelimit.engine.backend import Backend
from ratelimit.engine.rule_bans import ban_if_breached, confirmations
from ratelimit.engine.settlement import settle
from ratelimit.model.counters import MAX_MARGIN
from ratelimit.model.events import DecisionEvent, events_of, settlement_event
from ratelimit.model.hits import Check, Hit
from ratelimit.model.rates import SECOND
from ratelimit.model.receipts import Elsewhere
from ratelimit.runtime.clock import Clock, instant, read_clock
from ratelimit.runtime.drivers import shielded
from ratelimit.runtime.errors import NotApplied, StoreMisconfigured, StoreUnavailable
from ratelimit.runtime.forks import inherited, per_process
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.stores.base import Amendment, Store, refunds_of, slots_of
from ratelimit.stores.memory import NullStore

OnStoreError: TypeAlias = Literal["local", "allow", "raise"]


class Engine:
    """Opens a limiter's store, and applies its outage policy, rule bans and hook.

    Attributes:
        enabled: If False, everything is admitted and no store is touched.
    """

    def __init__(
        self,
        open_stores: Callable[[], Sequence[Store]],
        on_store_error: OnStoreError,
        clock: Clock | None,
        on_decision: Callable[[DecisionEvent], object] | None,
        enabled: bool,
    ) -> None:
        self._open_stores = open_stores
        self._on_store_error = on_store_error
        self._on_decision = on_decision
        self.enabled = enabled
        self.clock = clock
        self._hook_failed = ThrottledLog(logging.ERROR, "on_decision raised; the hit went ahead")
        self._not_amended = ThrottledLog(logging.WARNING, "A refund or settlement was lost: %s")
        self._shadowed = ThrottledLog(logging.INFO, "Rule %r would have refused a request")
        self._backend: Backend | None = None
        per_process(self)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy for another process has the settings, and opens the store for itself."""
        settings = self._open_stores, self._on_store_error, self.clock, self._on_decision
        return Engine, (*settings, self.enabled)

    def reset_after_fork(self) -> None:
        """Leave the parent's connections to the parent."""
        if self._backend:
            inherited.append(self._backend)
        self._backend = None
        self._lock = threading.Lock()

    @property
    def backend(self) -> Backend:
        """Opens lazily: we only know that we are a server's worker after start-up."""
        with self._lock:
            if self._backend is None:
                stores = self._open_stores() if self.enabled else [NullStore()]
                self._backend = Backend(stores, self.clock)
            return self._backend

    @contextmanager
    def replaced(self, store: Store, clock: Clock | None) -> Iterator[None]:
        """Use another store and clock for a while, as a test does."""
        saved = self._backend, self.clock, self.enabled
        self._backend, self.clock, self.enabled = Backend([store], clock), clock, True
        try:
            yield
        finally:
            self._backend, self.clock, self.enabled = saved

    def decide_at_once(self, hit: Hit) -> bool:
        """Spare a coroutine where no wait is needed. If False, `decide` must follow."""
        backend = self._backend
        if backend is None or self._on_decision is not None or self.clock is not None:
            return False
        memory = backend.memory
        if memory is None and not backend.prefetcher.blocks:
            return False
        if backend.settings.overrides:
            backend.settings.apply(hit)
        if memory is not None:
            memory.decide_now(hit)
        elif not backend.prefetcher.spend(hit):
            return False
        hit.store = backend
        return not (hit.refused or hit.renews)

    async def decide(self, hit: Hit, report: bool = True) -> None:
        """Give the hit its answer: from the deny cache, the store, or the outage policy."""
        backend = self._backend or self.backend
        settings, fallback = backend.settings, backend.fallback
        if not hit.store:
            if self.clock:
                hit.now = read_clock(self.clock)
            if time.monotonic() > settings.fresh_until:
                await settings.refresh()
            if settings.overrides:
                settings.apply(hit)
            if backend.prefetcher.blocks and backend.prefetcher.spend(hit):
                hit.store = backend
            elif not (backend.denials.table and backend.denials.repeat(hit)):
                started = self._on_decision and time.perf_counter()
                try:
                    if fallback and fallback.write_back.backlogs:
                        await fallback.catch_up([check.key for check in hit.checks])
                    await backend.store.decide(hit)
                    if hit.refused and backend.prefetcher.holds_back(hit):
                        await shielded(backend.prefetcher.close())
                        await backend.store.decide(hit)
                except StoreUnavailable as error:
                    await self._decide_without_store(backend, hit, error)
                except asyncio.CancelledError:
                    await shielded(self._free_unheard(hit))
                    raise
                else:
                    hit.store = backend
                    if started:
                        hit.latency = time.perf_counter() - started
        if hit.refused and hit.id and hit.store:
            await self._follow_refusal(backend, hit)
        if fallback and hit.store and not (hit.degraded or hit.block):
            if settings.bans:
                settings.drop_lifted_bans(hit)
            if fallback.known.note(hit) and hit.id and hit.allowed:
                await fallback.follow(hit, slots_of(hit, 0, 1), hit.now)
        if hit.checks[0].policy.prefetch and backend.prefetcher.is_hot(hit):
            await shielded(self._prefetch(backend, hit))  # Or a block might never be given back.
        if self._on_decision and hit.id and report:
            self._report(events_of(hit, backend.store.down))

    async def wait(self, check: Check, timeout: float | None, margin: float = 0) -> Hit:
        """Wait in line until admitted. Gives that hit, or a refusal if it cannot be in time.

        Args:
            check: What to ask for. It is left as it is.
            timeout: The most seconds to wait. None is for ever, and 0 makes one ordinary hit.
            margin: Seconds, up to 1, for which the hit counts beyond a sliding window.
        """
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, or None, not {timeout!r}")
        longer = min(round(margin * SECOND), MAX_MARGIN)
        if timeout == 0:
            hit = Hit([check.copy()])
            hit.margin = longer
            await self.decide(hit)
            return hit
        backend = self._backend or self.backend
        seconds = math.inf if timeout is None else timeout
        hit = await backend.waiting.wait(self, check, seconds, longer)
        if self._on_decision:
            self._report(events_of(hit, backend.store.down))
        return hit

    async def pause(self, subject: str, mark: str, length: int) -> None:
        """Give a subject a pause. In an outage that goes by `on_store_error`, as a hit does."""
        try:
            await self.backend.mark(subject, mark, length)
        except StoreUnavailable as error:
            if self._raises(error):
                raise

    def decided(self, hit: Hit) -> bool:
        """Whether this limiter counted the hit."""
        return hit.store is not None and hit.store is self._backend

    async def confirm(self, hit: Hit, check: Check) -> None:
        """A conditional rule's charge stays, so it now counts towards the rule's ban."""
        if changes := confirmations(hit, check, instant(read_clock(self.clock))):
            await self._amend(hit, changes)

    async def refund(self, hit: Hit, checks: Sequence[Check]) -> None:
        """Take back what the hit cost those checks' rates, at most once."""
        await self.settle(hit, checks, None)

    async def settle(self, hit: Hit, checks: Sequence[Check], cost: int | None) -> None:
        """Set what the hit cost those checks' rates. None is a refund, which is final."""
        if not any(map(hit.charged, checks)) or not self.enabled:
            return
        backend = self.backend_of(hit)
        try:
            rises = await settle(backend, hit, checks, cost, self._lock)
        except StoreUnavailable as error:
            if isinstance(hit.store, Elsewhere) or self._raises(error):
                raise  # A job can try its receipt again.
            self._not_amended.log(error)
            return
        backend.waiting.wake([check for check, rise in rises if rise < 0])
        if getattr(self._on_decision, "wants_settlements", False):
            self._report(settlement_event(hit, *each, backend.store.down) for each in rises)

    async def release(self, hit: Hit) -> None:
        """Give back the hit's concurrency slots."""
        if slots := slots_of(hit, 1, 0):
            backend = self.backend_of(hit)
            await backend.amend(hit, slots)
            backend.waiting.wake(hit.checks)

    async def take_back(self, hit: Hit) -> None:
        """Undo an admitted hit that its caller will not use."""
        if hit.store:
            await self._amend(hit, refunds_of(hit))

    def backend_of(self, hit: Hit) -> Backend:
        """Where the hit was counted. Raises if it came from a store that this limiter lacks."""
        if isinstance(hit.store, Backend) and hit.store.pid == os.getpid():
            return hit.store
        backend = self.backend
        if hit.store and hit.store.origin != backend.origin and backend.store.counts:
            raise ValueError(
                "that hit was counted in another store. To settle it in another process, give "
                "both limiters the same Redis or SQLite store, and the same prefix."
            )
        return backend

    async def close(self) -> None:
        """Let go of connections."""
        if self._backend:
            await self._backend.close()

    async def _amend(self, hit: Hit, changes: Sequence[Amendment]) -> None:
        try:
            await self.backend_of(hit).amend(hit, changes)
        except StoreUnavailable as error:
            self._not_amended.log(error)

    async def _prefetch(self, backend: Backend, hit: Hit) -> None:
        with suppress(StoreUnavailable):  # The hit has its answer. The next will meet the outage.
            block = await backend.prefetcher.fetch(hit)
            if block and backend.fallback:
                backend.fallback.known.note(block)

    async def _free_unheard(self, hit: Hit) -> None:
        """The store may have granted slots to a caller who is no longer listening."""
        with suppress(StoreUnavailable):
            await self.release(hit)

    def _raises(self, error: StoreUnavailable) -> bool:
        return self._on_store_error == "raise" or isinstance(error, StoreMisconfigured)

    async def _decide_without_store(
        self, backend: Backend, hit: Hit, error: StoreUnavailable
    ) -> None:
        if self._raises(error):
            raise error
        hit.degraded = True
        hit.admit_uncounted(instant(hit.now))
        if backend.fallback and self._on_store_error == "local":
            await backend.fallback.decide(hit, in_doubt=not isinstance(error, NotApplied))
            hit.store = backend

    async def _follow_refusal(self, backend: Backend, hit: Hit) -> None:
        for check in hit.checks:
            if check.policy.shadow and check.refused:
                self._shadowed.log(check.policy.label)
            if check.policy.ban and check.refused and not check.ban:
                with suppress(StoreUnavailable):  # It is refused anyway, and the next breach bans.
                    await ban_if_breached(self.decide, backend, check)
        if backend.store.shared and not hit.degraded:
            backend.denials.note(hit)

    def _report(self, events: Iterable[DecisionEvent]) -> None:
        for event in events if self._on_decision else ():
            try:
                self._on_decision(event)  # type: ignore[misc]
            except Exception:
                self._hook_failed.log(exc_info=True)
