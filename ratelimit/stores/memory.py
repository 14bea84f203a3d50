"""Counts in this process's memory: bounded, and swept a little at a time by the hits themselves."""

import threading
import time
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from ratelimit.core.counters import BAN, Counter, CountId
from ratelimit.core.keys import subject_of
from ratelimit.core.rates import SECOND
from ratelimit.core.steps import Steps
from ratelimit.stores.algorithms import NUMBERS, Count, Log
from ratelimit.stores.embedded import EmbeddedStore

A = TypeVar("A")
T = TypeVar("T")
Integers = array[int] if TYPE_CHECKING else array

MAX_KEYS = 500_000
SHARDS = 64  # A dict stalls its caller while it grows, so none may grow large.
SWEEP = 64  # Counts looked at in one sweep.
SAMPLE = 8  # Counts compared to choose the one to forget.


class ArrayLog(Integers, Log):  # type: ignore[misc, valid-type]
    """Expiry, id and cost of each entry, in one flat array. Those before `head` have expired."""

    __slots__ = ("head", "used")

    head: int

    def advance(self, counter: Counter, now: int) -> None:
        head = self.head
        if self.used and self[head] <= now:
            end = head + 3
            if end < len(self) and self[end] <= now:
                end = self._place(bisect_right, now)
            self.used -= sum(self[head + 2 : end : 3])
            if 2 * end >= len(self):
                del self[:end]
                end = 0
            self.head = end

    def entries(self) -> Iterator[tuple[int, int]]:
        return ((self[place], self[place + 2]) for place in range(self.head, len(self), 3))

    def soonest(self) -> int:
        return self[self.head]  # type: ignore[no-any-return]

    def enter(self, expiry: int, id: int, cost: int) -> None:
        if not self.used or self[-3] <= expiry:
            self.fromlist([expiry, id, cost])
        else:
            place = self._place(bisect_right, expiry)
            self[place:place] = array("q", [expiry, id, cost])
        self.used += cost

    def take(self, id: int, expiry: int | None) -> tuple[int, int] | None:
        start = self.head if expiry is None else self._place(bisect_left, expiry)
        end = len(self) if expiry is None else self._place(bisect_right, expiry)
        for place in range(end - 3, start - 1, -3):
            if self[place + 1] == id:
                found, _, cost = self[place : place + 3]
                del self[place : place + 3]
                self.used -= cost
                return found, cost
        return None

    def expiry(self, counter: Counter) -> int:
        return self[-3] if self.used else 0

    def _place(self, bisect: Callable[..., int], expiry: int) -> int:
        return self.head + 3 * bisect(range(self.head, len(self), 3), expiry, key=self.__getitem__)


def empty_count(counter: Counter) -> Count:
    if counter.kind in NUMBERS:
        return NUMBERS[counter.kind]()
    log = ArrayLog("q")
    log.head = log.used = 0
    return log


class _Table:
    """The counts of one counter id. Plans may share it, so it goes by the slowest of them."""

    __slots__ = ("counter", "refused", "shards")

    def __init__(self, counter: Counter) -> None:
        self.counter = counter
        self.shards: list[dict[str, Count | None]] = [{} for _ in range(SHARDS)]
        self.refused: set[str] = set()


class MemoryStore(EmbeddedStore):
    shared = False

    def __init__(self, max_keys: int = MAX_KEYS) -> None:
        self._max_keys = max_keys
        self._lock = threading.Lock()
        self._tables: dict[str, _Table] = {}
        self._bans: dict[str, dict[str, int]] = {}
        self._ban_ring: deque[str] = deque()
        # Each count's table and key, in turn, for the sweep. A deleted count stays as None
        # until the sweep reaches it, so that no count is ever in here twice.
        self._tables_ring: deque[_Table] = deque()
        self._keys_ring: deque[str] = deque()
        self._next_sweep = 0

    def __len__(self) -> int:
        return len(self._keys_ring)

    def __bool__(self) -> bool:
        return True

    def _atomically(self, work: Callable[[A, int], T], argument: A, now: int | None) -> Steps[T]:
        with self._lock:
            if now is None:
                now = time.time_ns() // 1000
            if now >= self._next_sweep:
                self._sweep(now)
            return work(argument, now)
        yield  # Memory never waits.

    def _load(self, counter: Counter, key: str) -> Count:
        table = self._tables.get(counter.id)
        count = table.shards[hash(key) % SHARDS].get(key) if table else None
        return empty_count(counter) if count is None else count

    def _save(self, counter: Counter, key: str, count: Count, now: int) -> None:
        table = self._tables.get(counter.id) or self._tables.setdefault(counter.id, _Table(counter))
        shard = table.shards[hash(key) % SHARDS]
        if counter.amount < table.counter.amount:
            table.counter = counter
        if key not in shard:
            if len(self._keys_ring) >= self._max_keys:
                self._forget_one(now)
            elif not len(self._keys_ring) % (SWEEP // 2):
                self._next_sweep = 0
            self._tables_ring.append(table)
            self._keys_ring.append(key)
        shard[key] = count

    def _note_refusal(self, counter: Counter, key: str) -> None:
        table = self._tables.get(counter.id)
        if table and key in table.shards[hash(key) % SHARDS]:
            table.refused.add(key)

    def _sweep(self, now: int) -> None:
        before = len(self._keys_ring)
        for _ in range(min(SWEEP, before)):
            self._next_live(now)
        for _ in range(min(SWEEP, len(self._ban_ring))):
            subject = self._ban_ring.popleft()
            if max(self._bans[subject].values(), default=0) > now:
                self._ban_ring.append(subject)
            else:
                del self._bans[subject]
        fruitful = before - len(self._keys_ring) >= SWEEP // 4
        self._next_sweep = now if fruitful else now + SECOND // 10

    def _next_live(self, now: int) -> tuple[_Table, str, Count] | None:
        """Drop the next count in the ring if it has expired, or else move it to the back."""
        table, key = self._tables_ring[0], self._keys_ring[0]
        self._tables_ring.rotate(-1)
        self._keys_ring.rotate(-1)
        count = table.shards[hash(key) % SHARDS][key]
        if count is not None and count.expiry(table.counter) > now:
            return table, key, count
        self._drop(-1)
        return None

    def _forget_one(self, now: int) -> None:
        """Make room, sparing clients who have been refused, and then those who have used most."""
        worth = []
        for _ in range(min(SAMPLE, len(self._keys_ring))):
            live = self._next_live(now)
            if live is None:
                return
            table, key, count = live
            worth.append((key in table.refused, count.used / max(1, table.counter.capacity)))
        self._drop(worth.index(min(worth)) - len(worth))

    def _drop(self, place: int) -> None:
        table, key = self._tables_ring[place], self._keys_ring[place]
        del self._tables_ring[place], self._keys_ring[place], table.shards[hash(key) % SHARDS][key]
        table.refused.discard(key)

    def _bans_of(self, key: str) -> dict[str, int] | None:
        return self._bans.get(subject_of(key)) if self._bans else None

    def _set_bans(self, subject: str, bans: dict[str, int], now: int) -> None:
        if subject not in self._bans:
            if len(self._bans) >= self._max_keys:
                self._ban_ring.rotate(-self._soonest_ban())
                del self._bans[self._ban_ring.popleft()]
            self._ban_ring.append(subject)
        self._bans[subject] = bans

    def _soonest_ban(self) -> int:
        def end(place: int) -> int:
            return max(self._bans[self._ban_ring[place]].values(), default=0)

        return min(range(min(SAMPLE, len(self._ban_ring))), key=end)

    def _ids(self) -> Iterable[CountId]:
        for table, key in zip(self._tables_ring, self._keys_ring, strict=True):
            yield CountId(key, table.counter.kind, table.counter.window, table.counter.name)
        for subject in self._bans:
            yield CountId(subject, BAN, 0, "")

    def _delete(self, ids: Sequence[CountId], now: int) -> None:
        for id in ids:
            table = self._tables.get(id.counter_id)
            if table and id.key in (shard := table.shards[hash(id.key) % SHARDS]):
                shard[id.key] = None

    def close(self) -> Steps[None]:
        yield from ()
