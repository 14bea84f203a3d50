"""A lock across processes and hosts, with a lease and a fencing token."""

import logging
import os
import sys
import threading
from typing import Self

from ratelimit.atomic.arguments import parse_wait
from ratelimit.atomic.connection import connect
from ratelimit.atomic.errors import LockLost, LockTimeout
from ratelimit.atomic.lease import LockLease, parse_lease
from ratelimit.atomic.owner import Owner, context_owner, current_owner
from ratelimit.model.keys import Key
from ratelimit.model.rates import Duration
from ratelimit.runtime.drivers import Pending, run, shielded
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.runtime.wrapping import F, Leave, guarded
from ratelimit.transport.settings import StoreSource

_release_failed = ThrottledLog(logging.WARNING, "While releasing a lock: %s")


class Lock:
    """A reentrant lock in Redis, held by one thread or task at a time.

    Use it in a `with` or `async with` block, as a decorator, or through `acquire` and `release`.

    Args:
        name: Locks with the same name, store and prefix are the same lock.
        store: A Redis URL or a redis-py client. The default is `$RATELIMIT_STORE`.
        lease: How long the lock outlives a dead holder. It is renewed while the lock is held.
        wait: How long a block or a decorated call waits before it raises `LockTimeout`.
            None waits for ever.
        prefix: The start of every Redis key.
        timeout: The time allowed for each call to Redis.
    """

    def __init__(
        self,
        name: Key,
        *,
        store: StoreSource = None,
        lease: Duration = 30,
        wait: Duration | None = None,
        prefix: str = "ratelimit",
        timeout: Duration = 0.5,
    ) -> None:
        self.name = name
        self._length = parse_lease(lease)
        self._wait = parse_wait(wait, "wait")
        self._connection, self._key = connect("lock", name, store, prefix, timeout)
        self._identity = self._connection.store_id, self._key
        # Those acquired through this object, oldest first: the latest, and any still in use.
        # There are several only when a holder has lost the lock and is still running.
        self._leases: list[LockLease] = []

    @property
    def token(self) -> int:
        """The fencing token, which is greater than that of every earlier holder.

        Raises:
            RuntimeError: The lock has not been acquired, or the caller could be either of two
                holders that share this object.
        """
        leases = self._callers_leases()
        if not leases:
            raise RuntimeError(f"the lock {self.name!r} has no token until it is acquired")
        if len(leases) > 1:
            raise RuntimeError(
                f"the lock {self.name!r} was lost and acquired again through the same object: "
                "read `token` in the thread or task that acquired it, and pass it on"
            )
        return leases[0].token

    @property
    def lost(self) -> bool:
        """Whether the lease has ended, or may have, without a release. Does no I/O."""
        leases = self._callers_leases()
        return len(leases) > 1 or any(lease.lost for lease in leases)

    def locked(self) -> bool:
        """Ask Redis whether anyone, in any process, holds the lock now."""
        return run(self.alocked())

    async def alocked(self) -> bool:
        """The async form of `locked`."""
        return bool(await self._connection.run("lock_locked", [self._key]))

    def acquire(self, timeout: Duration | None = None) -> bool:
        """Take the lock, and return whether it was free in time.

        Args:
            timeout: How long to wait. None waits for ever, and 0 tries once.

        Raises:
            LockLost: The caller already held the lock, and has lost it.
        """
        return run(self.aacquire(timeout))

    def aacquire(self, timeout: Duration | None = None) -> Pending[bool]:
        """The async form of `acquire`."""
        # Not `async def`: the owner is the caller, even if `wait_for` runs this as another task.
        return self._acquire(current_owner(), parse_wait(timeout, "timeout"), block=False)

    def release(self) -> None:
        """Undo one `acquire`. The last one frees the lock.

        Raises:
            LockLost: The lease ended first.
            RuntimeError: The caller does not hold the lock.
            StoreUnavailable: Redis did not answer. The release goes on in the background, and
                may also be repeated.
        """
        run(self._release_for_caller())

    def arelease(self) -> Pending[None]:
        """The async form of `release`. It runs to its end even if the caller is cancelled."""
        return shielded(self._release_for_caller())

    def __enter__(self) -> Self:
        run(self._acquire(current_owner(), self._wait, block=True))
        return self

    async def __aenter__(self) -> Self:
        await self._acquire(current_owner(), self._wait, block=True)
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        run(self._exit(current_owner(), failing=error is not None))

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        await shielded(self._exit(current_owner(), failing=error is not None))

    def __call__(self, function: F) -> F:
        """Hold the lock during each call of a plain, async or generator function."""

        async def enter(*_: object) -> Leave:
            owner, handled = current_owner(), sys.exception()
            await self._acquire(owner, self._wait, block=True)
            return lambda: self._exit(owner, failing=sys.exception() not in (None, handled))

        return guarded(function, enter)

    async def _acquire(self, owner: Owner, seconds: float, *, block: bool) -> bool:
        lease = owner.leases.get(self._identity)
        if lease and not lease.released:
            if lease.lost:
                raise self._lost_error()
            self._record(owner, lease, block)
            return True
        lease = LockLease(self._connection, self._key, self._length, owner.worker, owner.pid)
        try:
            if await lease.acquire(seconds):
                self._record(owner, lease, block)
                return True
        except BaseException as error:
            await lease.abort(error)
            raise
        owner.latest.setdefault(self, None)
        if block:
            raise LockTimeout(f"the lock {self.name!r} was not free within {seconds} s")
        return False

    def _record(self, owner: Owner, lease: LockLease, block: bool) -> None:
        owner.leases[self._identity] = owner.latest[self] = lease
        lease.owners_leases = owner.leases
        if lease not in self._leases:
            in_use = [old for old in self._leases if not (old.released or old.abandoned)]
            self._leases = [*in_use, lease]
        lease.depth += 1
        lease.blocks += block

    def _release_for_caller(self) -> Pending[None]:
        """Release the caller's own lease, or else one that was acquired for it to release.

        That is a lease that an earlier job took in a pool's thread or, if the caller is itself a
        job in a thread, a lease of the task that started the job.
        """
        parent, owner = context_owner.get(), current_owner()
        if lease := owner.leases.get(self._identity):
            return self._release(lease)
        # A caller that has tried this lock itself is not finishing what another job began.
        if self not in owner.latest:
            is_job = isinstance(owner.worker(), threading.Thread)
            parents_lease = parent.leases.get(self._identity) if parent and is_job else None
            for lease in self._leases:
                for_parent = lease is parents_lease and lease.depth > lease.blocks
                if (lease.transferable or for_parent) and lease.pid == owner.pid:
                    return self._release_for_another(lease)
        raise RuntimeError(f"the lock {self.name!r} is not held by this thread or task")

    async def _release(self, lease: LockLease) -> None:
        if lease.depth > 1:
            lease.depth -= 1
        else:
            await lease.release()
            if lease.owners_leases.get(self._identity) is lease:
                del lease.owners_leases[self._identity]
        if lease.lost:
            raise self._lost_error()

    async def _release_for_another(self, lease: LockLease) -> None:
        try:
            await self._release(lease)
        except StoreUnavailable as error:
            # It goes on in the background. A repeat might be taken for the next holder's release.
            _release_failed.log(error)

    async def _exit(self, owner: Owner, *, failing: bool) -> None:
        """End a block. An exception that is already on its way out is never replaced."""
        lease = owner.latest.get(self)
        if not (lease and lease.blocks):  # A generator began the block in another thread or task.
            lease = next((each for each in self._leases if each.blocks), None)
        if lease and lease.pid != os.getpid():
            return  # We were forked inside the block, and the lock is our parent's.
        if lease:
            lease.blocks -= 1
        if not lease or lease.released:
            raise RuntimeError(f"the lock {self.name!r} was released inside its own block")
        try:
            await self._release(lease)
        except (LockLost, StoreUnavailable) as error:
            if not failing:
                raise
            _release_failed.log(error)

    def _callers_leases(self) -> list[LockLease]:
        """The caller's lease. Where its context does not say which that is, all that it may be."""
        owner = context_owner.get()
        own = owner.latest.get(self) if owner else None
        in_use = [lease for lease in self._leases if not lease.released]
        # After a clean release, the caller may have had a pool acquire the lock for it.
        if own and (own.lost or not own.released or not any(x.transferable for x in in_use)):
            return [own]
        return in_use or self._leases[-1:]

    def _lost_error(self) -> LockLost:
        return LockLost(f"the lease on the lock {self.name!r} ended while it was held")
