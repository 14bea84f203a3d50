"""The one limit, of all that applied to a hit, that its caller is told about."""

import sys
from collections.abc import Sequence

from ratelimit.model.counters import Counter, Policy
from ratelimit.model.hits import FOREVER, Check, Outcome
from ratelimit.model.rates import SECOND

UNLIMITED = sys.maxsize

# A slot frees when some work ends, which no one can foresee, so callers are told to look again.
SLOT_RETRY = SECOND

_NO_LIMIT = Outcome(None, UNLIMITED, 0, 0)  # type: ignore[arg-type]


class Summary:
    """The tightest limit: of those that refuse, the longest wait, or else the least left.

    Times are in microseconds, and may be `FOREVER`. Shadow rules are left out, unless `shadow`.
    """

    __slots__ = ("banned", "counter", "policy", "remaining", "reset", "wait")

    def __init__(self, checks: Sequence[Check], shadow: bool = False) -> None:
        self.policy: Policy | None = None
        tightest = _NO_LIMIT
        blocked: tuple[Check, ...] = ()
        for check in checks:
            if check.policy.shadow and not shadow:
                continue
            if check.ban or check.pause:
                blocked += (check,)
            for outcome in check.outcomes:
                if tightest is _NO_LIMIT or _tightness(outcome) > _tightness(tightest):
                    tightest, self.policy = outcome, check.policy
        self.counter: Counter | None = tightest.counter
        self.remaining = tightest.remaining if tightest.remaining > 0 else 0
        self.wait = wait = tightest.wait and _wait_of(tightest)
        self.reset = wait if wait and wait != FOREVER else tightest.reset
        self.banned = False
        if blocked:
            self._block(blocked)

    def _block(self, checks: Sequence[Check]) -> None:
        """A ban or a pause leaves nothing, until it and any other wait are over."""
        longest = max(checks, key=lambda check: max(check.ban, check.pause))
        self.policy, self.remaining = self.policy or longest.policy, 0
        self.wait = self.reset = max(self.wait, longest.ban, longest.pause)
        self.banned = any(check.ban for check in checks)

    def explain(self) -> str:
        """A sentence for the client."""
        if not self.wait:
            return "Within the rate limit."
        if self.wait == FOREVER:
            return "Banned." if self.banned else "This costs more than the rate limit ever allows."
        cause = "Banned" if self.banned else "Rate limit exceeded"
        if self.counter and self.counter.is_slots and not self.banned and self.wait <= SLOT_RETRY:
            cause = "Too many concurrent requests"
        return f"{cause}. Try again in {-(-self.wait // SECOND)} s."


def _wait_of(outcome: Outcome) -> int:
    return min(outcome.wait, SLOT_RETRY) if outcome.counter.is_slots else outcome.wait


def _tightness(outcome: Outcome) -> tuple[int, ...]:
    if outcome.wait:
        return (_wait_of(outcome),)
    # A rate tells a client more than free slots do.
    return 0, not outcome.counter.is_slots, -max(outcome.remaining, 0), outcome.reset
