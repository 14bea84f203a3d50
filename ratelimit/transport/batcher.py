"""Calls that arrive while a connection is busy leave together on its next round trip.

There is no timer, and a lone call waits for nothing. Threads share one batcher per node, and each
event loop has its own. They differ only in how a caller waits its turn.

Where Redis is far, waiting for another's round trip would double a hit's time, so the hit takes an
extra connection instead.
"""

import math
from collections import deque
from collections.abc import Callable

from ratelimit.transport.pipeline import Pipeline
from ratelimit.transport.scripts import Call

MAX_LOAD = 4000  # In one round trip: keys, and kilobytes of values.
FAR = 0.0005  # Seconds a round trip, above which a hit had better not wait for another's.
TRIPS_TO_JUDGE = 20  # The first ones also connect and load scripts.


class Batcher:
    """The calls that wait for one connection."""

    def __init__(self, new_pipeline: Callable[[], Pipeline], has_extras: bool) -> None:
        self._pipeline = new_pipeline()
        self._new_pipeline = new_pipeline
        self._has_extras = has_extras
        self._waiting: deque[Call] = deque()
        self._trips, self._quickest = 0, math.inf

    def _note_trip(self, seconds: float) -> None:
        self._trips += 1
        if seconds < self._quickest:
            self._quickest = seconds

    def _may_divert(self, call: Call) -> bool:
        """Only a hit on logs may take an extra connection: other calls rely on their order."""
        is_hit_on_logs = bool(call.shape) and not call.once
        return self._has_extras and is_hit_on_logs and self._trips >= TRIPS_TO_JUDGE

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
