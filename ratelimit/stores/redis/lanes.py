"""A lane is one connection. Calls that arrive while it is busy leave together on its next trip.

There is no timer, and a lone call waits for nothing. Threads share one lane per node, and each
event loop has its own. They differ only in how a caller waits its turn.
"""

import asyncio
import threading
import time
from collections import deque
from typing import Any

from ratelimit.core.errors import StoreUnavailable
from ratelimit.core.steps import Steps, arun, detach, run
from ratelimit.stores.redis.courier import Courier
from ratelimit.stores.redis.scripts import Call

MAX_BATCH_KEYS = 200  # About 100 hits, which hold Redis for about 1 ms.
MIN_SHARE = 16  # Fewer calls than this are not worth a second trip.
MAX_WAITING = 100_000

_YOUR_TURN = object()


class Lane:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier
        self._waiting: deque[Call] = deque()
        self._busy = False
        self._last_batch = 0

    def close(self) -> None:
        if not self._busy:
            self._courier.wire.close()

    def _join(self, call: Call) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable(f"{MAX_WAITING:,} calls are already waiting for Redis")
        self._waiting.append(call)

    def _board(self, batch: list[Call]) -> list[Call]:
        """Take half of the callers in play, so that Redis and this process work at once."""
        room = max(MIN_SHARE, (len(self._waiting) + self._last_batch + 1) // 2)
        keys = 0
        while self._waiting and len(batch) < room and keys < MAX_BATCH_KEYS:
            batch.append(self._waiting.popleft())
            keys += len(batch[-1].keys)
        self._last_batch = len(batch)
        return batch

    def _trip(self, batch: list[Call]) -> Steps[Exception | None]:
        """Return the failure, if there is one: those still waiting would only meet it too."""
        try:
            yield from self._courier.deliver(batch)
        except Exception as error:
            for call in batch:
                call.result = error
            return error
        return None

    def _abandon(self, error: Exception) -> list[Call]:
        calls = list(self._waiting)
        self._waiting.clear()
        for call in calls:
            call.result = error
        return calls


class ThreadLane(Lane):
    """The first waiting thread carries the batch, then hands the lane to the next."""

    def __init__(self, courier: Courier) -> None:
        super().__init__(courier)
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            super().close()

    def send(self, call: Call) -> Any:
        batch = [call]
        with self._lock:
            must_wait, self._busy = self._busy, True
            if must_wait:
                call.result, call.waiter = None, threading.Lock()
                call.waiter.acquire()
                self._join(call)
        if must_wait:
            self._wait(call)
            if call.result is not _YOUR_TURN:
                return call.result
            with self._lock:
                self._board(batch)

        try:
            failure = run(self._trip(batch))
        except BaseException:  # This thread was interrupted. The others go on the next trip.
            with self._lock:
                self._waiting.extendleft(reversed(batch[1:]))
                self._hand_over()
            raise
        with self._lock:
            if failure:
                batch += self._abandon(failure)
            self._hand_over()
        for other in batch[1:]:
            other.waiter.release()
        return call.result

    def _wait(self, call: Call) -> None:
        try:
            # The carrier keeps the deadline. This guards against a user's client that has none.
            if not call.waiter.acquire(timeout=max(0, call.deadline - time.monotonic()) + 5):
                raise TimeoutError("no reply in time")
        except BaseException:
            with self._lock:
                if call.result is _YOUR_TURN:
                    self._hand_over()
                elif call in self._waiting:
                    self._waiting.remove(call)
            raise

    def _hand_over(self) -> None:
        self._busy = bool(self._waiting)
        if self._busy:
            call = self._waiting.popleft()
            call.result = _YOUR_TURN
            call.waiter.release()


class LoopLane(Lane):
    """A lone call goes in its caller's task. A batch has its own, which no caller can cancel."""

    def __init__(self, courier: Courier, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(courier)
        self._loop = loop

    async def send(self, call: Call) -> Any:
        if self._busy:
            call.waiter = self._loop.create_future()
            self._join(call)
            return await call.waiter
        self._busy, self._last_batch = True, 1
        try:
            if failure := await arun(self._trip([call])):
                self._wake(self._abandon(failure))
            return call.result
        finally:
            self._busy = bool(self._waiting)
            if self._busy and not self._loop.is_closed():
                detach(self._drain())

    def _drain(self) -> Steps[None]:
        batch: list[Call] = []
        try:
            while self._waiting:
                batch = [call for call in self._board([]) if not call.waiter.cancelled()]
                if batch and (failure := (yield from self._trip(batch))):
                    batch += self._abandon(failure)
                self._wake(batch)
        except asyncio.CancelledError:  # The loop is shutting down.
            for call in (*batch, *self._waiting):
                call.waiter.cancel()
            raise
        finally:
            self._busy = False

    def _wake(self, calls: list[Call]) -> None:
        for call in calls:
            if not call.waiter.done():
                call.waiter.set_result(call.result)
