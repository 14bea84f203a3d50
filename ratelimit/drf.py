"""Django REST Framework's throttles, exact and on the store of `settings.RATELIMIT`.

Each stands in for DRF's class of the same name, with the same settings and attributes.
"""

import dis
import itertools
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ratelimit.runtime.errors import needs_extra

with needs_extra("drf"):
    from rest_framework import throttling
    from rest_framework.settings import api_settings

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import classproperty

from ratelimit.django import limiter
from ratelimit.frameworks.django.throttles import (
    ThrottleCheck,
    Verdict,
    client_key,
    decide,
    leave_retry_after,
    withdraw,
)
from ratelimit.model.rates import SECOND, parse_limit

__all__ = ["AnonRateThrottle", "ScopedRateThrottle", "SimpleRateThrottle", "UserRateThrottle"]

_NO_HISTORY = (
    "{} uses self.history, which ratelimit.drf's throttles do not have. They set the rate-limit "
    "headers themselves, and ratelimit.decision_of(request) tells what remains."
)
# A subclass that overrides one of these may change its verdict, so it is decided by itself.
_DECIDING_METHODS = ("allow_request", "throttle_success", "throttle_failure")


class SimpleRateThrottle(throttling.SimpleRateThrottle):  # type: ignore[misc]
    """The base for a throttle with a `get_cache_key` of your own.

    Attributes:
        scope: The name of its rate in `DEFAULT_THROTTLE_RATES`, and of its counts.
        rate: In place of that setting: DRF's "100/day", or any limit, such as "5/second; 100/day".
    """

    scope: str | None
    rate: str | None
    num_requests: int | None
    duration: float | None
    _wait: float | None = None
    _recorded = False

    def __init_subclass__(cls, **options: object) -> None:
        """Refuse a subclass that uses `self.history` when it is defined, not at a request."""
        super().__init_subclass__(**options)
        for member in vars(cls).values():
            steps = dis.get_instructions(member) if hasattr(member, "__code__") else ()
            if ("self", "history") in itertools.pairwise(step.argval for step in steps):
                raise ImproperlyConfigured(_NO_HISTORY.format(cls.__qualname__))

    @property
    def history(self) -> list[float]:
        """Not kept: the store has the past requests, and decides without sending them here."""
        raise ImproperlyConfigured(_NO_HISTORY.format(type(self).__qualname__))

    @classproperty  # type: ignore[untyped-decorator]
    def THROTTLE_RATES(cls) -> Mapping[str, str | None]:
        """The setting as it is now, so that `override_settings` works."""
        rates: Mapping[str, str | None] = api_settings.DEFAULT_THROTTLE_RATES
        return rates

    def parse_rate(self, rate: str | None) -> tuple[int | None, float | None]:
        """The amount and the seconds of the rate, or of its first part if it has several."""
        return (None, None) if rate is None else _parse(rate)[1]

    def get_ident(self, request: Any) -> str:
        """The client's address, going by `trusted_proxies` or else DRF's `NUM_PROXIES`."""
        return client_key(request, limiter.web, api_settings.NUM_PROXIES)

    def allow_request(self, request: Any, view: Any) -> bool:
        """The first of a view's throttles decides for all of them, in one round trip."""
        decided: list[tuple[type, Verdict | None]] = vars(request).get("ratelimit_decided", [])
        if decided and decided[0][0] is type(self):  # An earlier throttle has decided for it.
            _, verdict = decided.pop(0)
        else:
            followers = self._followers(view)
            checks = [throttle._check_for(request, view) for throttle in (self, *followers)]
            verdict, *theirs = decide(request, view, limiter.web, checks)
            request.ratelimit_decided = [*zip(map(type, followers), theirs, strict=True), *decided]
        if verdict is None:  # This throttle does not apply to the request.
            return True
        allowed, self._wait, self.key = verdict
        self.now, self._recorded = self.timer(), False
        if not allowed and type(self).wait is not SimpleRateThrottle.wait:
            leave_retry_after(request, view)
        admitted = bool(self.throttle_success() if allowed else self.throttle_failure())
        if admitted and not self._recorded:
            # As in DRF, only our `throttle_success` counts a request.
            withdraw(request, view, limiter.web)
        return admitted

    def throttle_success(self) -> bool:
        """Count the request. An override that does not call this leaves it uncounted."""
        self._recorded = True
        return True

    def wait(self) -> float | None:
        """The seconds until the refused request would be admitted, or None if it never would."""
        return self._wait

    def check_rate(self, view: Any) -> None:
        """Raise `ImproperlyConfigured` if its rate for this view is missing or wrong."""
        self.parse_rate(self.rate)

    def _followers(self, view: Any) -> list["SimpleRateThrottle"]:
        """The view's throttles after this one. They are decided together with it."""
        throttles = list(view.get_throttles()) if hasattr(view, "get_throttles") else []
        if len(throttles) < 2:
            return []
        ours = [each for each in throttles if _decides_as_usual(type(each))]
        kinds = [type(each) for each in ours]
        return ours[kinds.index(type(self)) + 1 :] if type(self) in kinds else []

    def _check_for(self, request: Any, view: Any) -> ThrottleCheck | None:
        if self.rate is None or self.num_requests is None:
            return None
        key = self.get_cache_key(request, view)
        if key is None:
            return None
        limit = f"{self.num_requests}/{self.duration} seconds"  # A subclass may have set these.
        if type(self).parse_rate is SimpleRateThrottle.parse_rate:
            text, first = _parse(self.rate)
            limit = text if first == (self.num_requests, self.duration) else limit
        return ThrottleCheck(f"throttle_{self.scope}", limit, str(key))


class AnonRateThrottle(SimpleRateThrottle, throttling.AnonRateThrottle):  # type: ignore[misc]
    """Limits anonymous requests by address, at the rate of the scope "anon"."""


class UserRateThrottle(SimpleRateThrottle, throttling.UserRateThrottle):  # type: ignore[misc]
    """Limits each user, and anonymous requests by address, at the rate of the scope "user"."""


class ScopedRateThrottle(SimpleRateThrottle, throttling.ScopedRateThrottle):  # type: ignore[misc]
    """Limits each user or address at the rate that the view's `throttle_scope` names."""

    def check_rate(self, view: Any) -> None:
        """Raise `ImproperlyConfigured` if the rate of the view's scope is missing or wrong."""
        self.scope = getattr(view, self.scope_attr, None)
        if self.scope:
            self.parse_rate(self.get_rate())

    def _check_for(self, request: Any, view: Any) -> ThrottleCheck | None:
        self.scope = getattr(view, self.scope_attr, None)
        if not self.scope:
            return None
        self.rate = self.get_rate()
        self.num_requests, self.duration = self.parse_rate(self.rate)
        return super()._check_for(request, view)


def _decides_as_usual(kind: type) -> bool:
    return all(getattr(kind, n, None) is getattr(SimpleRateThrottle, n) for n in _DECIDING_METHODS)


@lru_cache(maxsize=1024)
def _parse(rate: str) -> tuple[str, tuple[int, float]]:
    """The rate as one of our limits, and the amount and seconds of its first part."""
    try:
        first = parse_limit(rate)[0]
    except (TypeError, ValueError) as error:
        # DRF reads only the first letter of a period, so it takes "100/daily".
        with suppress(AttributeError, LookupError, ValueError, ImproperlyConfigured):
            amount, seconds = throttling.SimpleRateThrottle.parse_rate(None, rate)
            return _parse(f"{amount}/{seconds} seconds")
        raise ImproperlyConfigured(f"The throttle rate {rate!r} is wrong: {error}") from error
    return rate, (first.amount, first.window / SECOND)
