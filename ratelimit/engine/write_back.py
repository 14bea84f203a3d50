"""What was decided locally during an outage, kept until the store has it."""

import logging
import math
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from weakref import WeakSet

from ratelimit.model.counters import KINDS
from ratelimit.model.hits import hit_ids
from ratelimit.model.keys import subject_of
from ratelimit.model.rates import DAY, SECOND
from ratelimit.runtime.clock import Clock, instant, read_clock
from ratelimit.runtime.errors import NotApplied, StoreUnavailable
from ratelimit.runtime.exits import close_at_exit
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.runtime.renewal import watchdog
from ratelimit.stores.algorithms import TokenBucket
from ratelimit.stores.base import Amendment, Guard, Store
from ratelimit.stores.marks import time_left

MAX_CHANGES = 500_000
CHANGES_PER_CALL = 100
RETRY_SECONDS = 0.2
FAILURES_PER_PASS = 10  # On a cluster, other subjects may be on nodes that are back.
TIDY_INTERVAL = 10_000_000
MAX_KEPT = 100  # Each has a thread that probes its store.

_overflow = ThrottledLog(
    logging.ERROR, "The outage has outlasted %s changes; later ones will not reach the store"
)
_too_many = ThrottledLog(
    logging.ERROR,
    "Over %s limiters have hits to write back, and those that are dropped now lose them. "
    "Make one Limiter for each process, not one for each job.",
)

_kept: WeakSet["WriteBack"] = WeakSet()  # Those that may outlive their limiters.


class _Backlog:
    """One subject's changes. A batch never changes once it has been sent, so it can be resent."""

    __slots__ = ("bans", "batches", "changes")

    def __init__(self) -> None:
        self.changes: list[Amendment] = []
        self.batches: deque[tuple[list[Amendment], Guard | None]] | None = None
        self.bans: dict[str, int] = {}


class WriteBack:
    """Sends each change to the store once: in the background, or before its subject's next hit."""

    def __init__(self, store: Store, clock: Clock | None) -> None:
        self.backlogs: OrderedDict[str, _Backlog] = OrderedDict()
        self._store = store
        self._clock = clock
        self._size = 0  # Of the changes that are not yet in batches.
        self._tidied_at = 0
        self._watched = False
        self._lock = threading.Lock()

    def add(self, changes: Iterable[Amendment]) -> None:
        """Keep changes to counts. Later ones may cancel them before they are sent."""
        with self._lock:
            for change in changes:
                if self._size < MAX_CHANGES or self._tidy():
                    self._backlog(subject_of(change.key)).changes.append(change)
                    self._size += 1
                    self._outlive_limiter(change.counter.lifetime)
                else:
                    _overflow.log(f"{MAX_CHANGES:,}")

    def add_batch(self, subject: str, changes: list[Amendment], guard: Guard | None) -> None:
        """Keep changes that must be sent as they are, after all the subject's earlier ones."""
        now = instant(read_clock(self._clock))
        with self._lock:
            self._seal(subject, self._backlog(subject), now).append((changes, guard))
            self._outlive_limiter(max([change.counter.lifetime for change in changes], default=0))

    def add_ban(self, subject: str, scope: str, ends: int) -> None:
        """Keep a ban or a pause."""
        now = instant(read_clock(self._clock))
        with self._lock:
            self._backlog(subject).bans[scope] = ends
            self._outlive_limiter(ends - now)

    async def flush(self, subject: str) -> None:
        """Send what is kept for one subject. Any number of callers may do so at once."""
        backlog = self.backlogs.get(subject)
        if backlog is None:
            return
        # While the store is known to be down, leave the changes free to cancel each other.
        if self._store.is_down(subject):
            raise NotApplied("the store is down")
        now = read_clock(self._clock)
        with self._lock:
            batches = self._seal(subject, backlog, instant(now))
            unsent = list(batches)
        for batch in unsent:
            await self._store.amend(batch[0], now, batch[1])
            with self._lock:
                if batches and batches[0] is batch:
                    batches.popleft()
        for scope, ends in list(backlog.bans.items()):
            if left := time_left(ends, instant(now)):
                await self._store.ban(subject, scope, left, now)
            with self._lock:
                if backlog.bans.get(scope) == ends:
                    del backlog.bans[scope]
        with self._lock:
            if (
                not (backlog.changes or batches or backlog.bans)
                and self.backlogs.get(subject) is backlog
            ):
                del self.backlogs[subject]

    async def renew(self) -> None:
        """Send all that can be sent. The renewal thread calls this."""
        failures = 0
        while failures < FAILURES_PER_PASS:
            with self._lock:
                if not self.backlogs:
                    self._stop()
                    return
                subject = next(iter(self.backlogs))
                self.backlogs.move_to_end(subject)
            try:
                await self.flush(subject)
            except StoreUnavailable:
                failures += 1

    async def close(self) -> None:
        """Send what can be sent, and stop trying until there is another change."""
        await self.renew()
        self._stop()

    def _stop(self) -> None:
        self._watched = False
        watchdog.drop(self)
        _kept.discard(self)

    def _outlive_limiter(self, lifetime: int) -> None:
        """Go on trying for as long as a change counts, even if the limiter is dropped."""
        if self._store.needs_loop:
            return
        if self in _kept or len(_kept) < MAX_KEPT:
            _kept.add(self)
            watchdog.keep_alive(self, lifetime / SECOND)
        else:
            _too_many.log(MAX_KEPT)

    def _backlog(self, subject: str) -> _Backlog:
        if not self._watched:
            self._watched = True
            watchdog.repeat(self, RETRY_SECONDS, in_loop=self._store.needs_loop)
            if not self._store.needs_loop:
                close_at_exit(self)
        return self.backlogs.get(subject) or self.backlogs.setdefault(subject, _Backlog())

    def _seal(
        self, subject: str, backlog: _Backlog, now: int
    ) -> deque[tuple[list[Amendment], Guard | None]]:
        self._size -= len(backlog.changes)
        changes, backlog.changes = _with_buckets_drained(_net(backlog.changes, now), now), []
        batches = backlog.batches = deque() if backlog.batches is None else backlog.batches
        for start in range(0, len(changes), CHANGES_PER_CALL):
            batch = changes[start : start + CHANGES_PER_CALL]
            lifetime = min(DAY, 2 * max(change.counter.window for change in batch) + TIDY_INTERVAL)
            batches.append(
                (batch, Guard(subject, f"{next(hit_ids.numbers):x}", "", "sent", lifetime))
            )
        return batches

    def _tidy(self) -> bool:
        """Make room by dropping what no longer counts. True if there is room."""
        now = instant(read_clock(self._clock))
        if abs(now - self._tidied_at) > TIDY_INTERVAL:
            self._tidied_at, self._size = now, 0
            for subject, backlog in list(self.backlogs.items()):
                backlog.changes = _net(backlog.changes, now)
                self._size += len(backlog.changes)
                if not (backlog.changes or backlog.batches or backlog.bans):
                    del self.backlogs[subject]
        return self._size < MAX_CHANGES


def _net(changes: Sequence[Amendment], now: int) -> list[Amendment]:
    """One change for each hit and count, leaving out those that cancel out or have expired."""
    net: dict[tuple[str, str, int], Amendment] = {}
    for change in changes:
        entry = change.counter.id, change.key, change.id
        first = net.get(entry)
        if first and not change.counter.is_slots:
            new = first.new + change.new - change.old  # The hits of a block share its id.
            change = first._replace(old=first.old - min(new, 0), new=max(new, 0))
        net[entry] = change
    return [
        c
        for c in net.values()
        if c.old != c.new and (c.counter.is_slots or c.at + c.counter.lifetime > now)
    ]


def _with_buckets_drained(changes: list[Amendment], now: int) -> list[Amendment]:
    """A bucket has refilled since these hits, so it is owed only what is still out."""
    kept: list[Amendment] = []
    buckets: dict[tuple[str, str], tuple[Amendment, TokenBucket]] = {}
    for change in changes:
        if change.old or change.counter.kind != KINDS["token_bucket"]:
            kept.append(change)
        else:
            _, bucket = buckets.setdefault((change.counter.id, change.key), (change, TokenBucket()))
            bucket.advance(change.counter, change.at)
            bucket.charge(change.counter, change.id, change.new, change.at)
    for change, bucket in buckets.values():
        bucket.advance(change.counter, now)
        if owed := math.ceil(bucket.used - 1e-9):
            kept.append(change._replace(at=now, new=owed))
    return kept
