"""Decide a hot key's hits in this process, from blocks of allowance that the store has granted."""

import collections
import threading
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress

from ratelimit.engine.blocks import LONGEST_LIFE, Block
from ratelimit.model.counters import KINDS, LOG, QUOTA
from ratelimit.model.hits import Hit
from ratelimit.model.rates import MAX_AMOUNT
from ratelimit.runtime.clock import Clock, read_clock
from ratelimit.runtime.drivers import sleep
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.runtime.exits import close_at_exit, is_exiting
from ratelimit.runtime.renewal import watchdog
from ratelimit.stores.base import Amendment, Store

HELD_SHARE = 100  # A process holds at most this part of a limit,
ROOM_SHARE = 8  # and takes at most this part of what is left.
HOT = 8  # Hits within the longest life that make a key hot, and the fewest that a block is for.
SWEEP_SECONDS = 0.04
RETURNS_PER_CALL = 100
KEEP_SECONDS = 5.0  # How long the blocks of a limiter that is dropped have to be given back.
CLOSE_SECONDS = 1.0  # How long `close` waits for calls that others have under way.

# The other kinds of count fade, so a late use of a block would show.
_EXACT_KINDS = (LOG, KINDS["fixed_window"], QUOTA)


class Prefetcher:
    """The blocks of one limiter.

    Attributes:
        blocks: For each hot set of counts: the block in use, and the next if it has been asked for.
    """

    def __init__(
        self,
        store: Store,
        amend: Callable[[Hit, Sequence[Amendment]], Awaitable[object]],
        clock: Clock | None,
    ) -> None:
        self.blocks: dict[Hashable, tuple[Block, ...]] = {}
        self._store = store
        self._amend = amend
        self._clock = clock
        self._ended: list[Block] = []  # Not yet given back.
        self._held: collections.Counter[tuple[str, str]] = collections.Counter()  # By count.
        self._under_way = 0  # Fetches and returns.
        self._heat: dict[Hashable, int] = {}
        self._heat_since = 0
        self._watched = False
        self._lock = threading.Lock()

    def spend(self, hit: Hit) -> bool:
        """Answer the hit from a block, if there is one with room."""
        blocks = self.blocks.get(_counts_of(hit))
        if blocks is None or not hit.id or hit.checks[0].ticket:
            return False
        with self._lock:
            now = _instant(hit.now)
            for block in blocks:
                if block.covers(hit, now):
                    block.spend(hit, now)
                    return True
        return False

    def is_hot(self, hit: Hit) -> bool:
        """Count a hit that the store has decided. True if a block would now be worth fetching."""
        if hit.block:
            return hit.renews
        if hit.refused or hit.degraded or not (hit.id and self._store.shared):
            return False
        now, counts = _instant(hit.now), _counts_of(hit)
        if not 0 <= now - self._heat_since < LONGEST_LIFE:
            self._heat, self._heat_since = {}, now
        heat = self._heat[counts] = self._heat.get(counts, 0) + 1
        blocks = self.blocks.get(counts)
        return heat % HOT == 0 or (blocks is not None and blocks[-1].spent >= HOT)

    def holds_back(self, hit: Hit) -> bool:
        """Whether a hit was refused for want of what this process holds unused."""
        if not self._held or hit.allowed:
            return False
        return any(
            each.wait and 0 < check.cost - each.remaining <= self._held[each.counter.id, check.key]
            for check in hit.checks
            for each in check.outcomes
        )

    async def fetch(self, hit: Hit) -> Hit | None:
        """Take a block for more hits like this one. Returns the block's hit if it was granted."""
        counts, now = _counts_of(hit), read_clock(self._clock)
        sent = _instant(now)
        with self._lock:
            block = self._plan(counts, hit, sent)
            if block is None:
                return None
            self._under_way += 1
        block.hit.now = now
        try:
            await self._store.decide(block.hit)
        finally:
            with self._lock:
                self._under_way -= 1
                if block.granted and block in self.blocks.get(counts, ()):
                    block.start(sent)
                else:
                    self._retire(counts, block)
        return block.hit if block.granted else None

    def end_blocks(self) -> None:
        """Serve no more from any block."""
        with self._lock:
            self._retire_ended(None)
            self.blocks.clear()  # The rest are being fetched, and their fetch will retire them.

    async def renew(self) -> None:
        """Give back what is left of the blocks whose time is up. The renewal thread calls this."""
        now = _instant(read_clock(self._clock))
        with self._lock:
            self._retire_ended(now)
            ended, self._ended = self._ended, []
            self._under_way += 1
        try:
            unused = [change for block in ended for change in block.unused()]
            for start in range(0, len(unused), RETURNS_PER_CALL):
                await self._give_back(ended[0].hit, unused[start : start + RETURNS_PER_CALL])
        finally:
            with self._lock:
                self._under_way -= 1
                for block in ended:
                    self._hold(block, still=False)
                if not (self.blocks or self._ended):
                    self._watched = False
                    watchdog.drop(self)

    async def close(self) -> None:
        """Give back all that is unused."""
        self.end_blocks()
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._under_way and time.monotonic() < deadline:
            await sleep(0.001)
        await self.renew()

    async def _give_back(self, hit: Hit, changes: Sequence[Amendment]) -> None:
        # A return to a quota that gets no answer may have run, so it cannot be sent again. If Redis
        # has gone, a call that changes nothing finds that out first. The real call then fails
        # unsent, and is written back after the outage.
        trial = [each._replace(new=each.old) for each in changes if not each.repeatable()]
        if trial and self._store.remote:
            with suppress(StoreUnavailable):
                await self._store.amend(trial, read_clock(self._clock))
        with suppress(StoreUnavailable):  # It stays charged, which admits no one extra.
            await self._amend(hit, changes)

    def _plan(self, counts: Hashable, hit: Hit, now: int) -> Block | None:
        """A block of twice the recent traffic, as far as the limits leave room for one."""
        blocks = self.blocks.get(counts, ())
        if any(not each.ends or (each.covers(hit, now) and not each.renewing) for each in blocks):
            return None  # Another caller is fetching one, or has just done so.
        for each in blocks:
            if each.covers(hit, now):
                self._hold(each, still=True)
            else:
                self._retire(counts, each)
        traffic = max([self._heat.get(counts, 0), *[each.spent for each in blocks]])
        hits = min(2 * traffic, self._room_for(hit))
        if hits < HOT or is_exiting():
            return None
        block = Block(hit, hits)
        self.blocks[counts] = *self.blocks.get(counts, ()), block
        self._hold(block, still=True)
        self._watch()
        return block

    def _room_for(self, hit: Hit) -> int:
        """How many more hits like this one the process may hold."""
        rooms = []
        for check in hit.checks:
            if not check.policy.prefetch or check.ticket:
                return 0
            for each in check.outcomes:
                counter = each.counter
                if counter.kind not in _EXACT_KINDS:
                    return 0
                free = counter.capacity // HELD_SHARE - self._held[counter.id, check.key]
                rooms.append(min(free, each.remaining // ROOM_SHARE) // (check.cost or 1))
        return min(rooms, default=MAX_AMOUNT)

    def _retire_ended(self, now: int | None) -> None:
        """Retire the granted blocks whose time is up, or with None, all of them."""
        for counts, blocks in list(self.blocks.items()):
            for block in blocks:
                if block.ends and (now is None or now >= block.ends):
                    self._retire(counts, block)

    def _retire(self, counts: Hashable, block: Block) -> None:
        if others := tuple(each for each in self.blocks.get(counts, ()) if each is not block):
            self.blocks[counts] = others
        else:
            self.blocks.pop(counts, None)
        block.ends = 0
        self._hold(block, still=block.granted)
        if any(block.held):
            self._ended.append(block)
            self._watch()

    def _hold(self, block: Block, *, still: bool) -> None:
        """Bring what the process holds up to date: the block's unused part, or none of it."""
        for index, check in enumerate(block.hit.checks):
            before, block.held[index] = block.held[index], block.left[index] if still else 0
            for counter in check.counters:
                count = counter.id, check.key
                self._held[count] += block.held[index] - before
                if not self._held[count]:
                    del self._held[count]

    def _watch(self) -> None:
        if not self._watched:
            self._watched = True
            watchdog.repeat(self, SWEEP_SECONDS, in_loop=self._store.needs_loop)
            if not self._store.needs_loop:
                close_at_exit(self)
        watchdog.keep_alive(self, KEEP_SECONDS)


def _counts_of(hit: Hit) -> Hashable:
    counts: tuple[Hashable, ...] = ()
    for check in hit.checks:
        counts += check.policy, check.counters, check.key
    return counts


def _instant(now: int | None) -> int:
    """A block's life goes by a clock that cannot step back, unless the limiter has its own."""
    return time.monotonic_ns() // 1000 if now is None else now
