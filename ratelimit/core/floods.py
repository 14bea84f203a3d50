"""Refuse a flood from memory, so that it does not reach the store."""

import time

from ratelimit.core.counters import SLOTS, Check
from ratelimit.core.store import FOREVER, NEVER, Hit

FLOOD_STREAK = 8  # Refusals in a row, each soon after the last, that make a flood.
HOLD = 0.1
ASK_AGAIN = 0.08  # One hit goes to the store early, so that the rest need not follow at HOLD.
MAX_FLOODS = 10_000


class _Flood:
    __slots__ = ("asked", "asking", "now", "reply", "streak", "wait")

    def __init__(self, hit: Hit, wait: int, asked: float, streak: int) -> None:
        self.reply = hit.reply
        self.now = hit.now
        self.wait = wait
        self.asked = asked
        self.streak = streak
        self.asking = False


class Floods:
    """Repeats a refusal for up to 100 ms, and never past its end."""

    def __init__(self) -> None:
        self.table: dict[tuple[Check, ...], _Flood] = {}
        self._lapsed = 0.0

    def repeat(self, hit: Hit) -> list[int] | None:
        flood = self.table.get(tuple(hit.checks))
        if flood is None or flood.streak < FLOOD_STREAK or flood.asked <= self._lapsed:
            return None
        age = time.monotonic() - flood.asked
        if age >= ASK_AGAIN and (age >= HOLD or not flood.asking):
            flood.asking = True
            return None
        passed = int(age * 1e6) if hit.now is None or flood.now is None else hit.now - flood.now
        if not 0 <= passed < flood.wait:
            return None
        reply = flood.reply.copy()
        reply[0] += passed
        for place in range(2, len(reply), 3):
            if reply[place] > 0:
                reply[place] = max(0, reply[place] - passed)
            reply[place + 1] = max(0, reply[place + 1] - passed)
        return reply

    def note(self, hit: Hit) -> None:
        """Take in the store's answer to a hit."""
        checks = tuple(hit.checks)
        waits = [
            FOREVER if wait == NEVER else wait
            for (counter, _, _), wait in zip(checks, hit.reply[2::3], strict=True)
            if wait and not counter.shadow and counter.kind != SLOTS
        ]
        last = self.table.pop(checks, None)
        if not waits:
            return
        now = time.monotonic()
        streak = last.streak + 1 if last and now - last.asked < 2 * HOLD else 1
        if len(self.table) >= MAX_FLOODS:
            self.table.clear()
        self.table[checks] = _Flood(hit, max(waits), now, streak)

    def lapse(self) -> None:
        """Allowance came back in this process, so every flood must ask the store again."""
        self._lapsed = time.monotonic()
