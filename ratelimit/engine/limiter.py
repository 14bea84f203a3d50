"""The calls of a limiter that need no web framework."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Self, get_args

from ratelimit.engine.engine import Engine, OnStoreError
from ratelimit.engine.leases import Slot
from ratelimit.engine.registry import CounterRegistry
from ratelimit.engine.settings import UNLIMITED, override_text
from ratelimit.engine.usage import usage_of
from ratelimit.model.arguments import is_enabled, one_of, wait_timeout
from ratelimit.model.counters import DEFAULT_LEASE, PAUSE, Algorithm, Policy, stored_name
from ratelimit.model.decision import Decision, charge_of
from ratelimit.model.events import DecisionEvent
from ratelimit.model.hits import FOREVER, Check, Hit
from ratelimit.model.keys import Key, encode_key, subject_of
from ratelimit.model.rates import (
    MAX_AMOUNT,
    Duration,
    Limit,
    check_cost,
    limit_text,
    parse_duration,
    whole_number,
)
from ratelimit.model.receipts import read_receipt
from ratelimit.model.usage import Usage
from ratelimit.runtime.clock import Clock
from ratelimit.runtime.drivers import run, shielded
from ratelimit.runtime.wrapping import is_async
from ratelimit.stores.choose import choose
from ratelimit.transport.settings import StoreSource

_ONE = 1  # The default cost, which needs no check.


class BaseLimiter:
    """What `Limiter` and the integrations build on. `Limiter` documents the arguments.

    `spellings` gives the encoded keys that a caller may mean by a key, such as an address's /64.
    """

    def __init__(
        self,
        limit: Limit | None,
        *,
        store: StoreSource,
        algorithm: Algorithm,
        name: str | None,
        prefix: str,
        timeout: float,
        on_store_error: OnStoreError,
        clock: Clock | None,
        on_decision: Callable[[DecisionEvent], object] | None,
        enabled: bool | None,
        spellings: Callable[[Key], list[str]],
        prefetch: bool,
    ) -> None:
        one_of("on_store_error", on_store_error, get_args(OnStoreError))
        for argument, value in (("clock", clock), ("on_decision", on_decision)):
            if value is not None and (not callable(value) or is_async(value)):
                raise TypeError(f"{argument} must be a plain function, not {value!r}")
        open_stores = choose(store, prefix, timeout, with_fallback=on_store_error == "local")

        self.name = name
        self.algorithm = algorithm
        self.default_limit = None if limit is None else limit_text(limit)
        self.engine = Engine(open_stores, on_store_error, clock, on_decision, is_enabled(enabled))
        self.prefetch = prefetch
        self._spellings = spellings
        self._policy = Policy(
            (self.default_limit or "default") if name is None else name,
            algorithm,
            stable_name="default" if name is None else None,
            prefetch=prefetch,
        )
        self._counters = None if limit is None else self._policy.counters(limit)
        self.registry = CounterRegistry(self._policy, self._counters)

    def hit(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """Admit and charge, or refuse and charge nothing.

        Args:
            key: Whom to count: a `str`, `bytes`, `int`, `UUID` or a tuple of these.
            cost: How much of the limit this hit uses.
            limit: The limit for this call, in place of the limiter's own.

        Returns:
            A `Decision`, which is true if the hit was admitted.
        """
        hit = Hit([self.check_for(key, cost, limit)])
        if not self.engine.decide_at_once(hit):
            run(self.engine.decide(hit))
        return Decision(hit)

    async def ahit(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """`hit`, for async code."""
        hit = Hit([self.check_for(key, cost, limit)])
        if not self.engine.decide_at_once(hit):
            await self.engine.decide(hit)
        return Decision(hit)

    def peek(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """Whether a hit would be admitted, and what remains now. Charges nothing.

        It takes the arguments of `hit`.
        """
        return run(self.apeek(key, cost, limit))

    async def apeek(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """`peek`, for async code."""
        hit = Hit([self.check_for(key, cost, limit)], charge=False)
        await self.engine.decide(hit)
        return Decision(hit)

    def wait(
        self, key: Key, cost: int = 1, timeout: float | None = None, limit: Limit | None = None
    ) -> Decision:
        """Wait until a hit is admitted. Waiters are served in order of arrival.

        Args:
            key: Whom to count.
            cost: How much of the limit the hit uses.
            timeout: The most seconds to wait. None is for ever.
            limit: The limit for this call, in place of the limiter's own.

        Returns:
            The admission, or the refusal as soon as it is known that it cannot come in time.
        """
        return run(self.await_(key, cost, timeout, limit))

    async def await_(
        self, key: Key, cost: int = 1, timeout: float | None = None, limit: Limit | None = None
    ) -> Decision:
        """`wait`, for async code. The underscore is there because `await` is a keyword."""
        return Decision(await self.engine.wait(self.check_for(key, cost, limit), timeout))

    def slot(
        self,
        key: Key,
        concurrent: int,
        *,
        wait: bool = False,
        timeout: float | None = None,
        lease: Duration = DEFAULT_LEASE,
        name: str | None = None,
    ) -> Slot:
        """A `with` or `async with` block that only so many callers are in at once.

        Args:
            key: Whom to count.
            concurrent: How many may be in the block at once, across all processes.
            wait: Wait for a free slot.
            timeout: With `wait`, the most seconds to wait.
            lease: How soon the slot of a killed process comes back.
            name: What the slots are stored under. By default, the limiter's name.

        Raises:
            RateLimitExceeded: On entering, if there is no slot.
        """
        policy = _slot_policy(name or self.name, self._policy, concurrent, lease)
        check = Check(policy, policy.slots, encode_key(key), 1)
        return Slot(self.engine, check, wait_timeout(wait, timeout))

    def refund(self, decision: Decision | str) -> None:
        """Take back a hit, at most once. Nothing happens if it no longer counts.

        Args:
            decision: What the hit returned, or its `receipt`.
        """
        run(self.arefund(decision))

    async def arefund(self, decision: Decision | str) -> None:
        """`refund`, for async code. It is carried out even if the caller is cancelled."""
        await shielded(self.engine.refund(*_charge_of(decision)))

    def settle(self, decision: Decision | str, cost: int) -> None:
        """Replace a hit's cost with the true one, even past the limit.

        What exceeds the first cost counts from now. Settling again replaces the cost again.

        Args:
            decision: What the hit returned, or its `receipt`.
            cost: The true cost.
        """
        run(self.asettle(decision, cost))

    async def asettle(self, decision: Decision | str, cost: int) -> None:
        """`settle`, for async code. It is carried out even if the caller is cancelled."""
        if whole_number(cost, "cost") > MAX_AMOUNT:
            raise ValueError(f"cost must be at most {MAX_AMOUNT:,}, not {cost:,}")
        hit, checks = _charge_of(decision)
        # Beside a token budget, a rule that counts requests must go on counting one.
        metered = [check for check in checks if check.policy.metered]
        await shielded(self.engine.settle(hit, metered or checks, int(cost)))

    def reset(self, key: Key) -> None:
        """Clear a key's counts under this limiter and its rules, and the bans that rules gave it.

        Args:
            key: Whose counts to clear.
        """
        run(self.areset(key))

    async def areset(self, key: Key) -> None:
        """`reset`, for async code."""
        for encoded in self._spellings(key):
            await self.engine.backend.reset(encoded, self.registry)

    def ban(self, key: Key, seconds: Duration | None = None) -> None:
        """Refuse a key under every limiter that has this store and prefix.

        Args:
            key: Whom to refuse.
            seconds: For how long, such as `900` or `"15 minutes"`. None is for good.
        """
        run(self.aban(key, seconds))

    async def aban(self, key: Key, seconds: Duration | None = None) -> None:
        """`ban`, for async code."""
        length = _length(seconds)
        for encoded in self._spellings(key):
            await self.engine.backend.ban(subject_of(encoded), length)

    def unban(self, key: Key) -> None:
        """Lift a key's bans, whether they were given by hand or by a rule.

        Args:
            key: Whom to let back in.
        """
        run(self.aunban(key))

    async def aunban(self, key: Key) -> None:
        """`unban`, for async code."""
        for encoded in self._spellings(key):
            await self.engine.backend.unban(subject_of(encoded))

    def pause(self, key: Key, seconds: Duration) -> None:
        """Make every worker's hits on a key wait, under this limiter and its rules.

        Args:
            key: Whose hits to hold back.
            seconds: For how long. It never shortens a pause, and 0 does nothing.
        """
        run(self.apause(key, seconds))

    async def apause(self, key: Key, seconds: Duration) -> None:
        """`pause`, for async code."""
        length = parse_duration(seconds, "seconds", least=0)
        for encoded in self._spellings(key) if length else ():
            await self.engine.pause(subject_of(encoded), PAUSE + self._policy.name, length)

    def override(
        self, key: Key, limit: Limit, *, name: str | None = None, seconds: Duration | None = None
    ) -> None:
        """Replace one rule's limit for one key. Every worker follows within a second.

        Args:
            key: Whose limit to replace.
            limit: The new limit, or "unlimited".
            name: The rule's name. By default, the limiter's own limit is replaced.
            seconds: For how long, such as `"7 days"`. None is until it is cleared.
        """
        run(self.aoverride(key, limit, name=name, seconds=seconds))

    async def aoverride(
        self, key: Key, limit: Limit, *, name: str | None = None, seconds: Duration | None = None
    ) -> None:
        """`override`, for async code."""
        text, length = override_text(limit), _length(seconds)
        if text != UNLIMITED and (rule := self.registry.named(name)):
            rule[0].counters(text)  # Raises if the rule's algorithm cannot take it.
        await self._put_override(key, name, text, length)

    def clear_override(self, key: Key, *, name: str | None = None) -> None:
        """Give a key its ordinary limit again.

        Args:
            key: Whose override to clear.
            name: The rule's name, as it was given to `override`.
        """
        run(self.aclear_override(key, name=name))

    async def aclear_override(self, key: Key, *, name: str | None = None) -> None:
        """`clear_override`, for async code."""
        await self._put_override(key, name, "", 0)

    def usage(
        self, key: Key, *, name: str | None = None, limit: Limit | EllipsisType | None = ...
    ) -> list[Usage]:
        """What a key has used of each rate and quota of one rule. Charges nothing.

        Args:
            key: Whose usage to read.
            name: The rule's name. By default, the limiter's own limit is meant.
            limit: The key's limit, where the rule's is a function. Overrides are seen without it.
        """
        return run(self.ausage(key, name=name, limit=limit))

    async def ausage(
        self, key: Key, *, name: str | None = None, limit: Limit | EllipsisType | None = ...
    ) -> list[Usage]:
        """`usage`, for async code."""
        policy, counters = self.registry.named(name) or (Policy(str(name), self.algorithm), None)
        if not isinstance(limit, EllipsisType):
            counters = policy.counters(limit)
        elif counters is None:
            raise ValueError(f"this limiter knows no fixed limit for {policy.label!r}: pass limit=")
        return await usage_of(self.engine, policy, counters, self._spellings(key))

    def close(self) -> None:
        """Let go of connections. It is never required, and the limiter still works afterwards."""
        run(self.aclose())

    async def aclose(self) -> None:
        """`close`, for async code."""
        await self.engine.close()

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def check_for(self, key: Key, cost: int, limit: Limit | None) -> Check:
        """What a hit asks of the engine. This is for integrations."""
        counters = self._counters
        if limit is not None:
            counters = self._policy.counters(limit)
            self.registry.own_varies = True
        elif counters is None:
            raise ValueError("there is no limit: give one to Limiter(), or pass limit=")
        cost = 1 if cost is _ONE else check_cost(cost)
        return Check(self._policy, counters, encode_key(key), cost)

    async def _put_override(self, key: Key, name: str | None, limit: str, length: int) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f"name must be the name of a rule, not {name!r}")
        rule = self._policy.name if name is None else stored_name(name)
        for encoded in self._spellings(key):
            await self.engine.backend.override(rule, subject_of(encoded), limit, length)


def _charge_of(decision: Decision | str) -> tuple[Hit, Sequence[Check]]:
    if isinstance(decision, str):
        hit = read_receipt(decision)
        return hit, hit.checks
    if not isinstance(decision, Decision):
        raise TypeError(f"decision must be the Decision of a hit, or its receipt, not {decision!r}")
    return charge_of(decision)


def _length(seconds: Duration | None) -> int:
    if seconds is None or seconds == math.inf:
        return FOREVER
    return parse_duration(seconds, "seconds")


@lru_cache(maxsize=1024, typed=True)
def _slot_policy(name: str | None, own: Policy, concurrent: int, lease: Duration) -> Policy:
    return Policy(
        name or own.label,
        "sliding_window",
        stable_name=None if name else "default",
        owner=own.name,
        slots_only=True,
        concurrent=concurrent,
        lease=lease,
    )
