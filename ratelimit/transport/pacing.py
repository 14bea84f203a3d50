"""Hand a batch's answers to its tasks, a few in each turn of the event loop.

A waiting request keeps 40 to 100 objects alive. If a whole batch ends at once, its clients all come
back at once, and that swing sets off the garbage collector again and again. A busy server then
spends up to a third of its time in full collections, which also stall every request. Answering a
few at a time keeps the number of live objects level. Each turn has a cost of its own, so we answer
as many as the collector turns out to allow.
"""

import asyncio
import gc
from collections.abc import Iterable

from ratelimit.transport.scripts import Call

FIRST_SIZE = 32.0
SMALLEST_SIZE = 3  # If the collector runs even then, pacing cannot help, and we start again.
SHRINK = 0.85  # After a turn in which it ran.
GROW = 0.02  # After one in which it did not.


class Pacer:
    """Serves one event loop.

    Attributes:
        answered: The calls whose tasks have not been told yet.
    """

    def __init__(self) -> None:
        self.answered: list[Call] = []
        self._size = FIRST_SIZE
        self._collections = gc.get_count()[1:]

    def add(self, calls: Iterable[Call]) -> None:
        """Wake these calls' tasks, in this turn or the next few."""
        idle = not self.answered
        self.answered += calls
        if idle:
            self._wake_some()

    def _wake_some(self) -> None:
        collections = gc.get_count()[1:]
        if collections != self._collections:
            self._collections = collections
            self._size = self._size * SHRINK if self._size > SMALLEST_SIZE else FIRST_SIZE
        elif len(self.answered) > self._size:
            self._size += GROW
        size = round(self._size)
        calls, self.answered = self.answered[:size], self.answered[size:]
        if self.answered:
            asyncio.get_running_loop().call_soon(self._wake_some)
        for call in calls:
            if not call.future.done():
                call.future.set_result(call.result)
