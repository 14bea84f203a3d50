"""Calls that arrive while a connection is busy leave together on its next round trip.

There is no timer, and a lone call waits for nothing. Threads share one batcher per node, and each
event loop has its own. They differ only in how a caller waits its turn.
"""

import asyncio
import math
import threading
import time
from _thread import LockType
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ratelimit.runtime.drivers import detach
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.transport.pacing import Pacer
from ratelimit.transport.pipeline import Pipeline
from ratelimit.transport.scripts import Call, Reply

MAX_LOAD = 4000  # In one round trip: keys, and kilobytes of values.
MAX_WAITING = 100_000
POLL_SECONDS = 0.05
CROWD = 32
NEARBY = 15e-6  # Seconds a call, below which a round trip is mostly Redis's work and not distance.
FAR = 0.0005  # Seconds a round trip, above which a thread had better not wait for another's.
TRIPS_TO_JUDGE = 20  # The first ones also connect and load scripts.
MAX_EXTRA_CONNECTIONS = 15

_PENDING = object()
_NOT_WAITING = threading.Lock()  # Stands for a thread that is there and has no lock of its own.


class Batcher:
    """The calls that wait for one connection."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._waiting: deque[Call] = deque()

    def _fill(self, batch: list[Call], leave: int = 0) -> list[Call]:
        load, waiting = 0, self._waiting
        while len(waiting) > leave and load < MAX_LOAD:
            batch.append(call := waiting.popleft())
            load += len(call.keys) + call.kilobytes
        return batch

    def _fail_waiting(self, error: Exception) -> list[Call]:
        """After a round trip that failed, those still waiting would only meet its failure too."""
        calls = list(self._waiting)
        self._waiting.clear()
        for call in calls:
            call.result = error
        return calls


class ThreadBatcher(Batcher):
    """The first waiting thread leads: it sends the batch, and then makes the next one leader.

    Where Redis is far, waiting would double a hit's time, so it takes an extra connection instead.

    A signal may interrupt any thread at any point, and the others must go on. Nothing waits while
    it holds `_lock`, which may be a real lock in a process that gevent has patched since.
    """

    def __init__(self, new_pipeline: Callable[[], Pipeline], max_overdue: float) -> None:
        """A caller leaves if the leader has not answered it `max_overdue` after its deadline."""
        super().__init__(new_pipeline())
        self._new_pipeline = new_pipeline
        self._max_overdue = max_overdue
        self._trips, self._quickest, self._last_size = 0, math.inf, 0
        self._extras: list[ThreadBatcher] = []
        self._lock = threading.Lock()
        self._leader: Call | None = None
        self._answered: deque[tuple[Call, LockType]] = deque()

    def close(self) -> None:
        """Close each connection that is not in use."""
        with self._lock:
            for each in self._extras:
                each.close()
            if self._leader is None:
                self._pipeline.connection.close()

    async def send(self, call: Call, may_divert: bool = True) -> Reply:
        """Block until the call has its answer or an error, and return that."""
        if self._leader and self._quickest > FAR and may_divert and (extra := self._extra(call)):
            return await extra.send(call, may_divert=False)
        batch = [call]
        call.result, call.lock = _PENDING, _NOT_WAITING
        try:
            with self._lock:
                if must_wait := self._leader is not None and self._has_leader():
                    call.lock = lock = threading.Lock()
                    lock.acquire()
                    self._waiting.append(call)
                else:
                    self._leader = call
            if must_wait:
                self._wait(call, lock)
                if call.result is not _PENDING:
                    self._wake_next()
                    return call.result
                with self._lock:
                    self._fill(batch)
            began = time.monotonic()
            if failure := await self._pipeline.deliver(batch):
                with self._lock:
                    batch += self._fail_waiting(failure)
            else:
                self._trips, self._last_size = self._trips + 1, len(batch)
                if (took := time.monotonic() - began) < self._quickest:
                    self._quickest = took
            return call.result
        finally:
            call.lock = None
            if self._leader is call or len(batch) > 1 or call.result is _PENDING:
                self._leave(call, batch)

    def _extra(self, call: Call) -> "ThreadBatcher | None":
        """An idle one. Only a hit on logs may go by it: other calls rely on their order."""
        if call.once or not call.shape or self._trips < TRIPS_TO_JUDGE:
            return None
        if self._last_size > MAX_EXTRA_CONNECTIONS:  # A crowd is served sooner in batches.
            return None
        with self._lock:
            idle = next((each for each in self._extras if each._leader is None), None)
            if idle is None and len(self._extras) < MAX_EXTRA_CONNECTIONS:
                self._extras.append(idle := ThreadBatcher(self._new_pipeline, self._max_overdue))
            return idle

    def _has_leader(self) -> bool:
        return self._leader is not None and self._leader.lock is not None

    def _wake_next(self) -> None:
        """Each wakes the next. Woken all at once, they would only queue for the interpreter."""
        while self._answered:
            try:
                call, lock = self._answered.popleft()
            except IndexError:  # Another thread took the last.
                return
            if call.lock is lock:
                lock.release()
                return

    def _wait(self, call: Call, lock: LockType) -> None:
        """Until it is answered or is to lead. An interrupted leader may never say which."""
        while not lock.acquire(timeout=POLL_SECONDS):
            with self._lock:
                if call.result is not _PENDING or self._leader is call:
                    return
                if not self._has_leader():
                    self._leader = call
                    with suppress(ValueError):
                        self._waiting.remove(call)
                    return
            if time.monotonic() > call.deadline + self._max_overdue:
                raise TimeoutError("no reply in time")

    def _leave(self, call: Call, batch: list[Call]) -> None:
        with self._lock:
            if len(batch) > 1:
                for other in reversed(batch[1:]):
                    if other.result is _PENDING:  # The round trip was interrupted.
                        self._waiting.appendleft(other)
                    elif lock := other.lock:
                        self._answered.appendleft((other, lock))
            if self._answered:
                self._wake_next()
            if self._leader is call:
                self._leader = None
            while self._waiting and self._leader is None:
                following = self._waiting.popleft()
                if lock := following.lock:
                    self._leader = following
                    lock.release()


class LoopBatcher(Batcher):
    """A lone call goes in its caller's task. A batch has its own, which no caller can cancel."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._busy = False
        self._batch: list[Call] = []
        self._pacer = Pacer()
        self._expect_more = False  # The last batch had several calls, so queue the next one too.
        self._seconds_a_call = math.inf  # In the last round trip that took a whole crowd.

    def close(self) -> None:
        """Close the connection, unless it is in use."""
        if not self._busy:
            self._pipeline.connection.close()

    def send(self, call: Call, loop: asyncio.AbstractEventLoop) -> Awaitable[Reply]:
        """Gives the call's answer or an error. Await it at once."""
        if not (self._busy or self._expect_more):
            return self._send_alone(call, loop)
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable(f"{MAX_WAITING:,} calls are already waiting for Redis")
        call.future = answer = loop.create_future()
        self._waiting.append(call)
        if not self._busy:
            self._resume(loop)
        return answer

    async def _send_alone(self, call: Call, loop: asyncio.AbstractEventLoop) -> Reply:
        self._busy = True
        try:
            if failure := await self._pipeline.deliver((call,)):
                self._pacer.add(self._fail_waiting(failure))
            return call.result
        finally:
            self._busy = False
            if self._waiting:
                self._resume(loop)

    def _resume(self, loop: asyncio.AbstractEventLoop) -> None:
        """Start a task for the calls that are waiting, and those of a batch that was cut short."""
        self._waiting.extendleft(reversed(self._batch))
        self._batch = []
        while self._waiting and self._waiting[0].future.done():
            self._waiting.popleft()
        self._busy = bool(self._waiting)
        if self._busy and not loop.is_closed():
            detach(self._drain()).add_done_callback(self._recover)

    def _recover(self, drain: asyncio.Task[None]) -> None:
        """The task may have been cancelled, even before it had begun."""
        if drain.cancelled() or drain.exception():
            self._resume(drain.get_loop())

    async def _drain(self) -> None:
        # If a whole crowd went at once, Redis and this process would each idle while the other
        # works. Two halves take turns instead, unless an extra round trip would cost more.
        crowd = len(self._waiting)
        leave = crowd // 2 if crowd >= CROWD and self._seconds_a_call < NEARBY else 0
        while self._waiting:
            if len(self._pacer.answered) > len(self._waiting):
                await asyncio.sleep(0)  # Many of those will be back, and can share this round trip.
                continue
            self._batch = batch = [each for each in self._fill([], leave) if not each.future.done()]
            self._expect_more, leave, began = len(batch) > 1, 0, time.monotonic()
            try:
                failure = await self._pipeline.deliver(batch) if batch else None
            except Exception as error:  # No caller is here to meet it, so all of them do.
                self._waiting.extend(batch)
                failure = error
            self._batch = []
            if len(batch) >= CROWD and not self._waiting:
                self._seconds_a_call = (time.monotonic() - began) / len(batch)
            self._pacer.add(batch + self._fail_waiting(failure) if failure else batch)
        self._busy = False
