"""The batcher that all threads share."""

import threading
import time
from _thread import LockType
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ratelimit.transport.batcher import FAR, Batcher
from ratelimit.transport.pipeline import Pipeline
from ratelimit.transport.scripts import Call, Reply

POLL_SECONDS = 0.05
MAX_EXTRA_CONNECTIONS = 15

_PENDING = object()
_NOT_WAITING = threading.Lock()  # Stands for a thread that is there and has no lock of its own.


class ThreadBatcher(Batcher):
    """The first waiting thread leads: it sends the batch, and then makes the next one leader.

    A signal may interrupt any thread at any point, and the others must go on. Nothing waits while
    it holds `_lock`, which may be a real lock in a process that gevent has patched since.
    """

    def __init__(
        self, new_pipeline: Callable[[], Pipeline], has_extras: bool, max_overdue: float
    ) -> None:
        """A caller leaves if the leader has not answered it `max_overdue` after its deadline."""
        super().__init__(new_pipeline, has_extras)
        self._max_overdue = max_overdue
        self._last_size = 0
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

    async def send(self, call: Call) -> Reply:
        """Block until the call has its answer or an error, and return that."""
        if self._leader and self._quickest > FAR and (extra := self._extra(call)):
            return await extra.send(call)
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
                self._last_size = len(batch)
                self._note_trip(time.monotonic() - began)
            return call.result
        finally:
            call.lock = None
            if self._leader is call or len(batch) > 1 or call.result is _PENDING:
                self._leave(call, batch)

    def _extra(self, call: Call) -> "ThreadBatcher | None":
        """An idle one."""
        if not self._may_divert(call):
            return None
        if self._last_size > MAX_EXTRA_CONNECTIONS:  # A crowd is served sooner in batches.
            return None
        with self._lock:
            idle = next((each for each in self._extras if each._leader is None), None)
            if idle is None and len(self._extras) < MAX_EXTRA_CONNECTIONS:
                idle = ThreadBatcher(self._new_pipeline, False, self._max_overdue)
                self._extras.append(idle)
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
