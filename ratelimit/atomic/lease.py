"""One owner's lease on a lock in Redis, from the first try to the release."""

import asyncio
import threading
import time
import weakref
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple, Self, TypeAlias

from ratelimit.atomic.connection import SharedConnection, unique_ids
from ratelimit.atomic.waiting import keep_trying
from ratelimit.model.rates import SECOND, Duration, parse_duration
from ratelimit.runtime.drivers import Pending
from ratelimit.runtime.renewal import watchdog

Worker: TypeAlias = asyncio.Task[object] | threading.Thread

MIN_LEASE = SECOND // 10
TOKEN_MEMORY_MS = 300_000  # How long the lock's key, with its last token, outlives a lease.


class LeaseLength(NamedTuple):
    """A lease's length in seconds, and as the last arguments of the scripts that start one."""

    seconds: float
    args: tuple[str, str]


@lru_cache(typed=True)
def parse_lease(lease: Duration) -> LeaseLength:
    """Check the `lease` argument of a lock."""
    length = parse_duration(lease, "lease")
    if length < MIN_LEASE:
        raise ValueError(f"lease must be 0.1 seconds or more, to be renewed, not {lease!r}")
    return LeaseLength(length / SECOND, (str(length), str(length // 1000 + TOKEN_MEMORY_MS)))


class LockLease:
    """Takes, renews and frees a lock in Redis.

    Args:
        connection: The connection to Redis.
        key: The lock's key.
        length: The length of the lease.
        worker: The task or thread that acquires it.
        pid: The process that acquires it.

    Attributes:
        token: The fencing token, once acquired.
        depth: How many acquisitions have not been released.
        blocks: How many of those a `with` block or a decorator will release.
        released: Whether the last release has begun.
        outlives_worker: Whether to go on renewing after the worker has ended.
        owners_leases: The table in which its owner lists it, once acquired.
    """

    owners_leases: dict[Hashable, "LockLease"]
    token = depth = blocks = 0
    released = outlives_worker = _lost = False
    _safe_until = 0.0

    def __init__(
        self,
        connection: SharedConnection,
        key: str,
        length: LeaseLength,
        worker: weakref.ref[Worker],
        pid: int,
    ) -> None:
        self.worker = worker
        self.pid = pid
        self._connection = connection
        self._key = key
        self._wake_up_key = f"{key}:bell"
        self._seconds, self._durations = length
        self._owner_id = unique_ids.new()

    @property
    def lost(self) -> bool:
        """Whether the lease may have ended. Uses our clock too, in case Redis is unreachable."""
        if not self.released and time.monotonic() >= self._safe_until:
            self._lost = True
        return self._lost

    @property
    def abandoned(self) -> bool:
        """Whether its worker has ended, and left nothing behind that will release it."""
        if self.blocks or self.outlives_worker:
            return False
        worker = self.worker()
        if isinstance(worker, threading.Thread):
            return not worker.is_alive()
        return worker is None or worker.done()

    @property
    def transferable(self) -> bool:
        """Whether `acquire` took it in what may be a pool's thread, for another job to release."""
        worker = self.worker()
        pooled = isinstance(worker, threading.Thread) and worker is not threading.main_thread()
        return self.depth > self.blocks and (pooled or self.outlives_worker)

    async def acquire(self, seconds: float) -> bool:
        """Try for up to this long. If it raises, the caller must call `abort`."""
        deadline = time.monotonic() + seconds
        lease, _ = await self._try_to_acquire()
        if lease is None and seconds:
            lease = await keep_trying(
                self._connection, self._wake_up_key, self._try_to_acquire, deadline
            )
        return lease is not None

    async def renew(self) -> None:
        """Start the lease again from now. The renewal thread calls this."""
        if self.released or self.lost or self.abandoned:
            watchdog.drop(self)
            return
        sent = time.monotonic()
        held = await self._connection.run(
            "lock_renew", [self._key], self._owner_id, *self._durations
        )
        self._safe_until = sent + self._seconds if held else 0.0

    async def release(self) -> None:
        """Free the lock. If that fails, it is tried again in the background."""
        if self.released:  # The first try may have worked, so this reply says nothing of a loss.
            await self._free()
            return
        try:
            self._lost = self.lost  # `lost` stops looking at the clock once it is released.
            self.released, self.depth = True, 0
            watchdog.drop(self)
            if not await self._free():
                self._lost = True
        except BaseException as error:
            await self.abort(error)
            raise

    def abort(self, error: BaseException) -> Pending[None]:
        """Free whatever was taken, after `error` interrupted an acquire or a release."""
        self.released, self.depth = True, 0
        watchdog.drop(self)
        return self._connection.undoer.undo(error, self._free, self._seconds)

    async def _try_to_acquire(self) -> tuple[Self | None, float]:
        connection = self._connection
        for _ in range(2):  # Again, if we were paused for so long that the lease has ended.
            sent = time.monotonic()
            reply = await connection.run(
                "lock_acquire", [self._key], self._owner_id, *self._durations
            )
            if reply < 0:
                return None, -reply / SECOND
            if time.monotonic() < sent + self._seconds:
                self.token, self._safe_until = reply, sent + self._seconds
                in_loop = connection.runner.topology.needs_loop
                watchdog.watch(self, self._seconds, in_loop=in_loop, since=sent)
                return self, 0
        await self._free()
        return None, 0

    def _free(self) -> Pending[int]:
        keys = self._key, self._wake_up_key
        return self._connection.run("lock_release", keys, self._owner_id)
