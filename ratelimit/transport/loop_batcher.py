"""The batcher of one event loop."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from ratelimit.runtime.drivers import detach
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.transport.batcher import FAR, Batcher
from ratelimit.transport.pacing import Pacer
from ratelimit.transport.pipeline import Pipeline
from ratelimit.transport.scripts import Call, Reply

MAX_WAITING = 100_000
CROWD = 32
NEARBY = 15e-6  # Seconds a call, below which a round trip is mostly Redis's work and not distance.
MAX_EXTRA_CONNECTIONS = 3  # Each of them sends batches, so a few are enough.


class LoopBatcher(Batcher):
    """A lone call goes in its caller's task. A batch has its own, which no caller can cancel."""

    def __init__(
        self, new_pipeline: Callable[[], Pipeline], has_extras: bool, pacer: Pacer | None = None
    ) -> None:
        super().__init__(new_pipeline, has_extras)
        self._busy = self._sending = False
        self._batch: list[Call] = []
        self._pacer = pacer or Pacer()
        self._extras: list[LoopBatcher] = []
        self._expect_more = False  # The last batch had several calls, so queue the next one too.
        self._seconds_a_call = math.inf  # In the last round trip that took a whole crowd.

    def close(self) -> None:
        """Close each connection that is not in use."""
        for each in self._extras:
            each.close()
        if not self._busy:
            self._pipeline.connection.close()

    def send(self, call: Call, loop: asyncio.AbstractEventLoop) -> Awaitable[Reply]:
        """Gives the call's answer or an error. Await it at once."""
        if not (self._busy or self._expect_more):
            return self._send_alone(call, loop)
        if self._quickest > FAR and self._sending and (extra := self._extra(call)):
            self._expect_more = extra._expect_more = True
            return extra.send(call, loop)
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable(f"{MAX_WAITING:,} calls are already waiting for Redis")
        call.future = answer = loop.create_future()
        self._waiting.append(call)
        if not self._busy:
            self._resume(loop)
        return answer

    def _extra(self, call: Call) -> "LoopBatcher | None":
        """One that has no round trip under way."""
        if call.undone_if_cancelled or not self._may_divert(call):
            return None
        for each in self._extras:
            if not each._sending:
                return each
        if len(self._extras) == MAX_EXTRA_CONNECTIONS:
            return None
        self._extras.append(extra := LoopBatcher(self._new_pipeline, False, self._pacer))
        return extra

    async def _send_alone(self, call: Call, loop: asyncio.AbstractEventLoop) -> Reply:
        self._busy = self._sending = True
        try:
            began = time.monotonic()
            if failure := await self._pipeline.deliver((call,)):
                self._pacer.add(self._fail_waiting(failure))
            else:
                self._note_trip(time.monotonic() - began)
            return call.result
        finally:
            self._busy = self._sending = False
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
            self._sending = True
            try:
                failure = await self._pipeline.deliver(batch) if batch else None
            except Exception as error:  # No caller is here to meet it, so all of them do.
                self._waiting.extend(batch)
                failure = error
            finally:
                self._sending = False
            self._batch, took = [], time.monotonic() - began
            if batch and not failure:
                self._note_trip(took)
            if len(batch) >= CROWD and not self._waiting:
                self._seconds_a_call = took / len(batch)
            self._pacer.add(batch + self._fail_waiting(failure) if failure else batch)
        self._busy = False
