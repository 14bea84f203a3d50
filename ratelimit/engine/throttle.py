"""The decorator for plain functions, coroutines and generators."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from ratelimit.engine.leases import Lease
from ratelimit.engine.limiter import BaseLimiter
from ratelimit.engine.naming import counters_under, joined, limit_name, owner_of
from ratelimit.model.counters import Algorithm, Policy
from ratelimit.model.decision import Decision, RateLimitExceeded
from ratelimit.model.hits import Check
from ratelimit.model.keys import Key, encode_key
from ratelimit.model.rates import Duration, Limit, check_cost
from ratelimit.runtime.drivers import Pending, resolved
from ratelimit.runtime.wrapping import F, guarded

EVERYONE = "everyone"

_MARK = "ratelimit_throttles"  # On a wrapper: the name and key of each throttle that it applies.

# For each limiter and count name, the code of the lambda or partial that has taken the name.
_nameless: WeakKeyDictionary[BaseLimiter, dict[str, object]] = WeakKeyDictionary()


class Throttle:
    """What `limiter.throttle(...)` gives. That method describes the arguments."""

    def __init__(
        self,
        limiter: BaseLimiter,
        limit: Limit | Callable[..., Any] | None,
        *,
        key: Key | Callable[..., Any] | None,
        cost: int | Callable[..., Any],
        concurrent: int | Callable[..., Any] | None,
        lease: Duration,
        algorithm: Algorithm | None,
        name: str | None,
        timeout: float | None,
        prefetch: bool | None,
    ) -> None:
        self._limiter = limiter
        self._name = name
        self._timeout = timeout
        inherits = limit is None and concurrent is None
        self._limit = limiter.default_limit if inherits else limit
        if inherits and self._limit is None:
            raise ValueError("there is no limit: give one to throttle(), or to Limiter()")
        self._limit_name = None if inherits and limiter.name else limit_name(self._limit)
        self._key = key if callable(key) else encode_key(EVERYONE if key is None else key)
        self._cost = cost if callable(cost) else check_cost(cost)
        self._concurrent = concurrent
        self._policy = functools.partial(
            Policy,
            algorithm=algorithm or limiter.algorithm,
            title=name or limiter.name or "default",
            owner=limiter.registry.own_name,
            metered=cost != 1,
            concurrent=None if callable(concurrent) else concurrent,
            lease=lease,
            prefetch=limiter.prefetch if prefetch is None else prefetch,
        )
        # Find mistakes here, where the traceback points at the decorator.
        policy = self._policy("throttle" if name is None else name)
        policy.counters(None if callable(self._limit) else self._limit)

    def __call__(self, function: F) -> F:
        """Throttle a function. Its count goes by its name, however often it is defined."""
        limiter = self._limiter
        owner = owner_of(function)
        owners = [name for name in (owner.script_name, owner.name) if name]
        names = [self._name or joined(limiter.name, each, self._limit_name) for each in owners]
        stable = None if self._name else joined(limiter.name, owner.name)
        policies = [self._policy(name, stable_name=stable) for name in dict.fromkeys(names)]
        for policy in policies:
            fixed = None if callable(self._limit) else policy.counters(self._limit)
            limiter.registry.add_rule(policy, fixed)
        count = policies[0].name, None if callable(self._key) else self._key
        if not self._name:
            self._check_name_is_free(function, count)

        async def enter(args: Any, kwargs: Any) -> Callable[[], Pending[None]] | None:
            given: list[Any] = [self._key, self._cost, self._limit, self._concurrent]
            for index, value in enumerate(given):
                if callable(value):
                    given[index] = await resolved(value(*args, **kwargs))
            key, cost, limit, concurrent = given
            key = encode_key(key) if callable(self._key) else key
            counters = counters_under(policies, limit, concurrent)
            check = Check(policies[0], counters, key, check_cost(cost))
            hit = await limiter.engine.wait(check, self._timeout)
            if not hit.allowed:
                raise RateLimitExceeded(Decision(hit))
            return None if concurrent is None else Lease(limiter.engine, hit).release

        wrapper = guarded(function, enter)
        vars(wrapper)[_MARK] = (*getattr(function, _MARK, ()), (id(limiter), *count))
        return wrapper

    def _check_name_is_free(self, function: Any, count: tuple[str, str | None]) -> None:
        stacked = (id(self._limiter), *count) in getattr(function, _MARK, ())
        body = inspect.unwrap(function)
        has_name = not getattr(body, "__qualname__", "<lambda>").endswith("<lambda>")
        codes, code = _nameless.setdefault(self._limiter, {}), _code_of(body)
        if stacked or (not has_name and codes.setdefault(count[0], code) != code):
            raise ValueError(
                f"Two throttles are both called {count[0]!r}, so their counts cannot be told "
                "apart. Give each a name=."
            )


def _code_of(function: object) -> object:
    """A value that is equal for functions with the same code, whatever their file and line."""
    while isinstance(function, functools.partial):
        function = function.func
    code: CodeType | None = getattr(function, "__code__", None)
    return (code.co_name, code.co_code, code.co_consts, code.co_names) if code else None
