"""The answer to a hit."""

import math
import sys
from collections.abc import Iterable
from typing import Any

from ratelimit.core.counters import BAN, SLOTS, Counter
from ratelimit.core.rates import SECOND
from ratelimit.core.store import FOREVER, NEVER, Hit

UNLIMITED = sys.maxsize

# A slot frees when some work ends, which no one can foresee, so callers are told to look again.
SLOT_RETRY = SECOND


class Decision:
    """Immutable, and true when allowed. Of several limits it shows the tightest.

    After 3 hits at "10/minute", the first of them 20 s ago: `limit` is 10, `remaining` 7,
    `retry_after` 0 and `reset_after` 40.
    """

    __slots__ = ("_counter", "_degraded", "_hit", "_indexes", "_remaining", "_reset", "_retry")

    def __init__(self, hit: Hit, degraded: bool, indexes: Iterable[int] | None = None) -> None:
        """Judge the hit's live checks, or just those at `indexes`."""
        checks, reply = hit.checks, hit.reply
        shown: Counter | None = None
        remaining, retry, reset, banned = UNLIMITED, 0, 0, 0
        for index in range(len(checks)) if indexes is None else indexes:
            counter = checks[index][0]
            place = 3 * index
            wait = reply[place + 2]
            if counter.shadow and indexes is None:
                continue
            if wait:
                wait = FOREVER if wait == NEVER else wait
                if counter.kind == BAN:
                    banned = max(banned, wait)
                    continue
                if counter.kind == SLOTS:
                    wait = min(wait, SLOT_RETRY)
                if wait > retry:
                    shown, remaining, retry, reset = counter, reply[place + 1], wait, wait
                    if wait == FOREVER:
                        reset = reply[place + 3]
            elif counter.kind != BAN and not retry:
                left = reply[place + 1]
                tighter = left < remaining or (left == remaining and reply[place + 3] > reset)
                if shown and (shown.kind == SLOTS) != (counter.kind == SLOTS):
                    tighter = shown.kind == SLOTS  # A rate tells a client more than free slots do.
                if tighter:
                    shown, remaining, reset = counter, left, reply[place + 3]
        if banned:
            remaining, retry = 0, max(retry, banned)
            reset = retry
        self._hit = hit
        self._indexes = indexes
        self._counter = shown
        self._degraded = degraded
        self._remaining = remaining
        self._retry = retry
        self._reset = reset

    def __bool__(self) -> bool:
        return not self._retry

    @property
    def allowed(self) -> bool:
        return not self._retry

    @property
    def limit(self) -> int:
        """The amount of the tightest limit, or a bucket's burst. `sys.maxsize` if unlimited."""
        return self._counter.capacity if self._counter else UNLIMITED

    @property
    def remaining(self) -> int:
        return self._remaining

    @property
    def retry_after(self) -> float:
        """Seconds until this hit would be admitted: 0 if it was, `math.inf` if it never can be."""
        return _seconds(self._retry)

    @property
    def reset_after(self) -> float:
        """Seconds until `remaining` next rises; after a refusal, until it has risen enough."""
        return _seconds(self._reset)

    @property
    def degraded(self) -> bool:
        """True if the store did not decide this one, and `on_store_error` did."""
        return self._degraded

    @property
    def banned(self) -> bool:
        hit = self._hit
        return any(hit.checks[i][0].kind == BAN and hit.outcome(i)[1] for i in self._covered())

    def explain(self) -> str:
        if self.allowed:
            return "Within the rate limit."
        if self._retry == FOREVER:
            return "Banned." if self.banned else "This costs more than the rate limit ever allows."
        cause = "Banned" if self.banned else "Rate limit exceeded"
        return f"{cause}. Try again in {math.ceil(self.retry_after)} s."

    def _covered(self, *, shadows: bool = False) -> list[int]:
        if self._indexes is not None:
            return list(self._indexes)
        return [i for i, check in enumerate(self._hit.checks) if shadows or not check[0].shadow]

    def _fields(self) -> dict[str, Any]:
        names = ("allowed", "limit", "remaining", "retry_after", "reset_after", "degraded")
        return {name: getattr(self, name) for name in names}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decision) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(tuple(self._fields().values()))

    def __repr__(self) -> str:
        return f"Decision({', '.join(f'{k}={v!r}' for k, v in self._fields().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as a task queue makes of an exception, keeps the answer and not the receipt."""
        hit = Hit(self._hit.checks, 0, None)
        hit.reply = self._hit.reply
        return Decision, (hit, self._degraded, self._indexes)


def _seconds(microseconds: int) -> float:
    return math.inf if microseconds == FOREVER else microseconds / SECOND
