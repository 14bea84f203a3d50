"""Renew every lease of this process, each a third of the way through."""

import asyncio
import logging
import math
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ratelimit.runtime.drivers import Pending, run, serving_loop
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.runtime.forks import per_process
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.runtime.threads import NoThread, in_thread

MAX_RENEWERS = 32
IDLE_SECONDS = 5.0  # The thread ends within this long of having nothing to renew.
PARKED_SECONDS = 86400
RETRY_SECONDS = 0.25  # The longest pause after a renewal that failed.

_failed = ThrottledLog(logging.WARNING, "Could not renew a lease: %s")


class Renewable(Protocol):
    """A lock or a concurrency slot that is being held, or other work that recurs."""

    def renew(self) -> Pending[object]:
        """Start the lease again from now. If this raises, it is soon called again."""


@dataclass(slots=True, eq=False)
class _Renewal:
    lease: weakref.ref[Renewable]
    interval: float
    loop: asyncio.AbstractEventLoop | None
    due: float
    under_way: bool = False
    kept: Renewable | None = None
    kept_until: float = 0.0


class _Scheduler:
    """One run of the thread that starts renewals when they are due."""

    def __init__(self, wakes_at: float) -> None:
        self.wakes_at = wakes_at
        self._lock_type = threading.Lock
        self._alarm = threading.Lock()
        self._alarm.acquire()

    def is_current(self) -> bool:
        """False if gevent or eventlet has patched the process since it began."""
        return self._lock_type is threading.Lock

    def sleep(self) -> bool:
        """Wait until `wakes_at`. True if woken before."""
        return self._alarm.acquire(timeout=max(0, self.wakes_at - time.monotonic()))

    def wake_by(self, due: float) -> None:
        """If it would sleep past that time, end the sleep that is under way, or the next one."""
        if due < self.wakes_at:
            self.wakes_at = due
            with suppress(RuntimeError):  # It has been woken already.
                self._alarm.release()


class Watchdog:
    """Holds its leases weakly: one that its holder has dropped runs out by itself.

    Nothing waits while it holds `_lock`, which is a real lock even if gevent patches later.
    """

    def reset_after_fork(self) -> None:
        """A child renews none of its parent's leases."""
        self._lock = threading.Lock()
        self._renewals: dict[int, _Renewal] = {}
        self._scheduler: _Scheduler | None = None

    def watch(
        self, lease: Renewable, seconds: float, *, in_loop: bool, since: float | None = None
    ) -> None:
        """Keep renewing a lease until it is dropped.

        Args:
            lease: What to renew.
            seconds: The length of the lease.
            in_loop: Renew in the calling event loop, as an async client needs.
            since: When the lease began, by `time.monotonic`. By default, now.
        """
        self._add(lease, seconds / 3, in_loop, time.monotonic() if since is None else since)

    def repeat(self, job: Renewable, interval: float, *, in_loop: bool) -> None:
        """The same for other background work, whose `renew` is called at this interval."""
        self._add(job, interval, in_loop, time.monotonic())

    def keep_alive(self, job: Renewable, seconds: float) -> None:
        """Go on with a repeated job for at least this long, even if its owner is dropped."""
        if renewal := self._renewals.get(id(job)):
            renewal.kept_until = max(renewal.kept_until, time.monotonic() + seconds)
            renewal.kept = job

    def drop(self, lease: Renewable) -> None:
        """Stop renewing a lease."""
        self._renewals.pop(id(lease), None)

    def _add(self, lease: Renewable, interval: float, in_loop: bool, since: float) -> None:
        loop = serving_loop() if in_loop else None
        self._renewals[id(lease)] = _Renewal(weakref.ref(lease), interval, loop, since + interval)
        self._start_by(since + interval)

    def _start_by(self, due: float) -> None:
        """See to it that a scheduler is awake at that time."""
        with self._lock:
            if self._scheduler and self._scheduler.is_current():
                self._scheduler.wake_by(due)
                return
            scheduler = self._scheduler = _Scheduler(due)
        try:
            in_thread(partial(self._schedule, scheduler), name="ratelimit-leases")
        except BaseException as error:
            self._scheduler = None  # The next lease tries again, for all of them.
            if not isinstance(error, NoThread):
                raise
            _failed.log(error)

    def _schedule(self, scheduler: _Scheduler) -> None:
        while (due := self._wait_for_due(scheduler)) is not None:
            queue = deque(due)
            # Several threads, so that a frozen node delays the leases of no other.
            for _ in range(min(len(queue), MAX_RENEWERS)):
                try:
                    in_thread(partial(self._renew_all, queue))
                except NoThread:
                    self._renew_all(queue)

    def _wait_for_due(self, scheduler: _Scheduler) -> list[_Renewal] | None:
        """The renewals to start now, or None if the thread is to end."""
        with self._lock:
            soonest = min((each.due for each in self._renewals.copy().values()), default=math.inf)
            # A time once set stands though its lease has ended, so the next need not wake us.
            if scheduler.wakes_at <= time.monotonic():
                scheduler.wakes_at = time.monotonic() + IDLE_SECONDS
            scheduler.wakes_at = min(soonest, scheduler.wakes_at)
        woken = scheduler.sleep()
        # A real thread must not use green sockets, and would print an error if it ended now.
        # The next `watch` starts a green one in its place.
        while not scheduler.is_current():
            scheduler.wakes_at = time.monotonic() + PARKED_SECONDS
            scheduler.sleep()
        with self._lock:
            if soonest == math.inf and not (woken or self._renewals):
                self._scheduler = None if self._scheduler is scheduler else self._scheduler
            if self._scheduler is not scheduler:
                return None
        now, due = time.monotonic(), []
        for key, renewal in self._renewals.copy().items():
            if renewal.kept_until < now:
                renewal.kept = None
            if renewal.lease() is None:
                if self._renewals.get(key) is renewal:  # A new lease may have its id by now.
                    self._renewals.pop(key, None)
            # Those that are nearly due go too, so that many leases share few passes.
            elif renewal.due - min(renewal.interval / 10, RETRY_SECONDS / 2) <= now:
                renewal.due = now + renewal.interval
                if not renewal.under_way:
                    renewal.under_way = True
                    due.append(renewal)
        return due

    def _renew_all(self, queue: deque[_Renewal]) -> None:
        with suppress(IndexError):
            while True:
                renewal = queue.popleft()
                if renewal.loop is None:
                    run(self._renew(renewal))
                elif renewal.loop.is_running():
                    asyncio.run_coroutine_threadsafe(self._renew(renewal), renewal.loop)
                else:
                    renewal.under_way = False

    async def _renew(self, renewal: _Renewal) -> None:
        try:
            if lease := renewal.lease():
                await lease.renew()
        except Exception as error:  # No caller is there to be told.
            _failed.log(error, exc_info=not isinstance(error, StoreUnavailable))
            renewal.due = time.monotonic() + min(renewal.interval / 4, RETRY_SECONDS)
        finally:
            renewal.under_way = False
        with self._lock:
            if self._scheduler:
                self._scheduler.wake_by(renewal.due)


watchdog = Watchdog()
per_process(watchdog)
