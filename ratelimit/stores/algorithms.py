"""The algorithms, for the memory and SQLite stores. lua/lib/ has them for Redis."""

import math
from collections.abc import Iterator
from typing import Protocol

from ratelimit.model.counters import MAX_MARGIN, QUOTA, Counter
from ratelimit.model.hits import FOREVER, Outcome
from ratelimit.stores.base import BY_TIME, Amendment

MAX_WAIT = 1e15
KNOWN_USAGE_ID = 1  # That of the entries in which a log holds what another store knew.
ID_PARTS = 1024  # A generation is a time in milliseconds times this, plus a part of a hit's id.


class Count(Protocol):
    """One key under one counter. `advance` comes before any other call."""

    @property
    def used(self) -> float:
        """How much of the limit is in use."""

    @property
    def is_stored(self) -> bool:
        """The store holds this very object, so it need not be saved."""

    def advance(self, counter: Counter, now: int) -> bool:
        """Bring it up to `now`. True if the clock had stepped back, and it must be saved."""

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Microseconds until a cost fits, which does not yet but is within the capacity."""

    def charge(self, counter: Counter, id: int, cost: int, now: int) -> None:
        """Add a hit."""

    def amend(self, change: Amendment, now: int) -> None:
        """Change the cost of a hit."""

    def outcome(self, counter: Counter, wait: int, now: int) -> Outcome:
        """Where it stands, for a hit that has this wait."""

    def expiry(self, counter: Counter) -> int:
        """When all that it holds has stopped counting."""


def wait_in_line(count: Count, counter: Counter, ahead: int, cost: int, now: int) -> int:
    """Microseconds until a cost fits, once the cost of those who wait `ahead` has been served."""
    if cost > counter.capacity or not counter.capacity:
        return FOREVER if cost else 0
    rounds, rest = divmod(ahead + cost - 1, counter.capacity) if ahead else (0, cost - 1)
    wait = count.wait(counter, rest + 1, now) if count.used + rest + 1 > counter.capacity else 0
    return wait + _whole(float(rounds) * counter.window * counter.capacity / counter.amount)


class Log:
    """The exact sliding window, over entries that a store keeps in order of expiry."""

    __slots__ = ()

    is_stored = False
    used: int
    soonest: int  # The first entry's expiry, while there is one.

    def entries(self) -> Iterator[tuple[int, int]]:
        """Each entry's expiry and cost, soonest first."""
        raise NotImplementedError

    def charge(self, counter: Counter, id: int, cost: int, now: int) -> None:
        """Add an entry."""
        raise NotImplementedError

    def take(self, id: int, earliest: int, latest: int) -> tuple[int, int] | None:
        """Remove the entry with this id, if it expires in this range. Gives its expiry and cost."""
        raise NotImplementedError

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Until enough entries have expired."""
        over = self.used + cost - counter.capacity
        if over == 1:
            return self.soonest - now
        for expiry, freed in self.entries():
            over -= freed
            if over <= 0:
                return expiry - now
        raise AssertionError("a log holds less than its total")

    def amend(self, change: Amendment, now: int) -> None:
        """Replace the hit's entry with one of the new cost."""
        counter, id = change.counter, change.id
        expiry, cost = change.at + counter.window, change.new
        if counter.is_slots:  # Its lease may have been renewed.
            self.take(id, 1, FOREVER)
        elif found := self.take(
            id, expiry, FOREVER if id == KNOWN_USAGE_ID else expiry + MAX_MARGIN
        ):
            # The hit may be only a part of the entry, if that is a block or the known usage.
            expiry, cost = found[0], cost + (found[1] - change.old if change.old else 0)
        elif change.old:
            return
        if cost > 0 and expiry > now:
            self.charge(counter, id, cost, expiry - counter.window)

    def outcome(self, counter: Counter, wait: int, now: int) -> Outcome:
        """More is left when the first entry expires, unless the log is overdrawn."""
        remaining = counter.capacity - self.used
        if remaining >= 0:
            return Outcome(counter, remaining, wait, self.used and self.soonest - now)
        return Outcome(counter, remaining, wait, counter.capacity and self.wait(counter, 1, now))


class CounterState:
    """The state of an algorithm that needs constant memory."""

    __slots__ = ("current", "generation", "previous", "stamp", "used")

    is_stored = False

    def __init__(
        self, stamp: int = 0, current: float = 0, previous: int = 0, generation: int = 0
    ) -> None:
        self.stamp = stamp
        self.current = current
        self.previous = previous
        self.generation = generation  # From the hit that last found it empty.
        self.used = current

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Microseconds until a cost fits."""
        raise NotImplementedError

    def _change(self, counter: Counter, at: int, old: int, new: int, now: int) -> None:
        raise NotImplementedError

    def charge(self, counter: Counter, id: int, cost: int, now: int) -> None:
        """Add a cost. A hit that finds the count empty starts a generation."""
        if self.used <= 0 or not self.generation:
            self.generation = now // 1000 * ID_PARTS + id % ID_PARTS
        self._change(counter, max(now, self.stamp), 0, cost, now)

    def amend(self, change: Amendment, now: int) -> None:
        """Change a hit's cost, unless the count has started afresh since."""
        if change.new > change.old and (self.used <= 0 or not self.generation):
            self.generation = now // 1000 * ID_PARTS + change.id % ID_PARTS
        if not change.old or self._holds(change):
            self._change(change.counter, change.at, change.old, change.new, now)

    def _holds(self, change: Amendment) -> bool:
        """False if the count has started afresh since the hit was charged."""
        if change.generation == BY_TIME:
            since, part = divmod(self.generation, ID_PARTS)
            return change.at // 1000 >= since or change.id % ID_PARTS == part
        return change.generation in (0, self.generation)

    def outcome(self, counter: Counter, wait: int, now: int) -> Outcome:
        """What is left, rounded down, and when that will rise."""
        remaining = math.floor(counter.capacity - self.used + 1e-9)
        can_rise = remaining < counter.capacity and counter.capacity
        reset = self.wait(counter, max(remaining, 0) + 1, now) if can_rise else 0
        return Outcome(counter, remaining, wait, reset, self.generation)


class TokenBucket(CounterState):
    """`current` is how many tokens were out at `stamp`, which is the last charge."""

    __slots__ = ()

    def advance(self, counter: Counter, now: int) -> bool:
        """Refill for the time since the last charge."""
        if stepped_back := self.stamp > now + MAX_MARGIN:
            self.stamp = now
        refilled = float(max(0, now - self.stamp)) * counter.amount / counter.window
        self.used = max(0, self.current - refilled)
        return stepped_back

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Until enough tokens are back."""
        over = float(self.used) + cost - counter.capacity
        wait = _whole(over * counter.window / max(1, counter.amount))
        return wait and wait + max(0, self.stamp - now)

    def _change(self, counter: Counter, at: int, old: int, new: int, now: int) -> None:
        change: float = new - old
        if change < 0:
            # What may have refilled since cannot be given back a second time.
            refilled = float(max(0, now - at)) * counter.amount / counter.window
            change = -min(-change, max(0, old - refilled))
        self.stamp = max(self.stamp, now)
        self.current = self.used = max(0, self.used + change)

    def expiry(self, counter: Counter) -> int:
        """When the bucket is full again."""
        return self.stamp + _whole(float(self.current) * counter.window / max(1, counter.amount))


class FixedWindow(CounterState):
    """`stamp` is the start of the current window. Windows are aligned to the epoch."""

    __slots__ = ()

    def advance(self, counter: Counter, now: int) -> bool:
        """Start a new window, if the last has ended."""
        start = now - now % counter.window
        if stepped_back := self.stamp > now + MAX_MARGIN:
            self.stamp = start
        if start > self.stamp:
            self.previous = int(self.current) if start == self.stamp + counter.window else 0
            self.stamp, self.current = start, 0
        self.used = self.current
        return stepped_back

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Until the next window."""
        return self.stamp + counter.window - now

    def _change(self, counter: Counter, at: int, old: int, new: int, now: int) -> None:
        if at >= self.stamp:
            self.current = max(0, self.current + new - old)
        elif at >= self.stamp - counter.window:
            self.previous = max(0, self.previous + new - old)
        self.advance(counter, now)

    def expiry(self, counter: Counter) -> int:
        """The end of the window."""
        return self.stamp + counter.window


class SlidingCounter(FixedWindow):
    """A fixed window, plus the share of the previous one that the sliding window still covers."""

    __slots__ = ()

    def advance(self, counter: Counter, now: int) -> bool:
        """Add what is left of the previous window."""
        stepped_back = super().advance(counter, now)
        window = counter.window
        self.used += float(self.previous) * min(window, self.stamp + window - now) / window
        return stepped_back

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Until enough of the previous window, or of this one, has slid out."""
        window, room = counter.window, float(counter.capacity - cost)
        left = self.stamp + window - now
        if self.current <= room:
            return _whole(left - (room - self.current) * window / self.previous)
        return _whole(left + window - room * window / self.current)

    def expiry(self, counter: Counter) -> int:
        """The end of the next window."""
        return self.stamp + 2 * counter.window


class CalendarWindow(CounterState):
    """A quota. `stamp` is the start of the current period, and `previous` its end."""

    __slots__ = ()

    def advance(self, counter: Counter, now: int) -> bool:
        """Start a new period, if the last has ended."""
        _, start, end, _ = counter.bounds(now)  # They are 0 for an operator, who has no calendar.
        if start > self.stamp or now >= self.previous:
            self.stamp, self.current = start, 0
        self.previous, self.used = end or self.previous, self.current
        return False

    def wait(self, counter: Counter, cost: int, now: int) -> int:
        """Until the quota renews."""
        return self.previous - now

    def _change(self, counter: Counter, at: int, old: int, new: int, now: int) -> None:
        if at >= self.stamp:
            self.current = self.used = max(0, self.current + new - old)

    def expiry(self, counter: Counter) -> int:
        """The end of the period."""
        return self.previous


STATES: dict[str, type[TokenBucket | FixedWindow | CalendarWindow]] = {
    QUOTA: CalendarWindow,
    "bucket": TokenBucket,
    "counter": SlidingCounter,
    "fixed": FixedWindow,
}


def _whole(wait: float) -> int:
    """Round up, but not for the last bit of a float."""
    return max(0, math.ceil(min(wait, MAX_WAIT) - 0.01))
