"""What a process remembers of a shared store's refusals: against floods, and for outages."""

import time
from typing import NamedTuple

from ratelimit.core.counters import BAN, MANUAL, SLOTS, Check, Counter
from ratelimit.core.keys import subject_of
from ratelimit.core.store import FOREVER, NEVER, Hit

FLOOD_STREAK = 8  # Refusals in a row, each soon after the last, that make a flood.
HOLD = 0.1
ASK_AGAIN = 0.08  # One hit goes to the store early, so that the rest need not follow at HOLD.
MAX_FLOODS = 10_000
MAX_EXHAUSTED = 100_000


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


class _Spent(NamedTuple):
    until: int
    capacity: int
    remaining: int


class Exhausted:
    """Who was out of allowance when the store last spoke, so that an outage does not free them."""

    def __init__(self) -> None:
        # When the newer table fills, it takes the place of the older one.
        self._newer: dict[str, dict[tuple[str, str], _Spent]] = {}
        self._older: dict[str, dict[tuple[str, str], _Spent]] = {}

    def concerns(self, hit: Hit) -> bool:
        """Whether an admitted hit leaves someone out of allowance, or shows that they are not."""
        if 0 in hit.reply[1::3]:
            return True
        return bool(self._newer or self._older) and any(self._spent_by(c[1]) for c in hit.checks)

    def note(self, hit: Hit, now: int) -> None:
        for index, (counter, key, _) in enumerate(hit.checks):
            remaining, wait, reset = hit.outcome(index)
            if counter.kind == BAN and wait:
                self.remember(counter, key, 0, wait, now)
            elif counter.kind not in (BAN, SLOTS) and (wait > 0 or not remaining):
                self.remember(counter, key, remaining, reset, now)
            else:
                self._spent_by(key).pop(_place(counter, key), None)

    def note_amendment(self, hit: Hit, index: int, cost: int, now: int) -> None:
        counter, key, first = hit.checks[index]
        if cost - first < hit.outcome(index)[0]:
            self._spent_by(key).pop(_place(counter, key), None)
        else:
            age = now - hit.reply[0]
            self.remember(counter, key, 0, max(0, counter.window - age), now)

    def remember(self, counter: Counter, key: str, remaining: int, wait: int, now: int) -> None:
        spent = self._spent_by(key)
        until = FOREVER if wait == NEVER else now + wait
        spent[_place(counter, key)] = _Spent(until, counter.capacity, remaining)
        if len(self._newer) >= MAX_EXHAUSTED // 2:
            self._older, self._newer = self._newer, {}
        self._newer[subject_of(key)] = spent

    def outcome(self, check: Check, now: int) -> list[int] | None:
        """The check's three numbers, if it is known not to fit."""
        counter, key, cost = check
        spent = self._spent_by(key).get(_place(counter, key))
        if spent is None or spent.until <= now or counter.capacity > spent.capacity:
            return None
        if counter.kind != BAN and cost <= spent.remaining:
            return None
        wait = NEVER if spent.until == FOREVER else spent.until - now
        return [spent.remaining, wait, max(wait, 0)]

    def forget(self, subject: str, *, counts: bool, manual_ban: bool) -> None:
        spent = self._spent_by(subject)
        for place in list(spent):
            if manual_ban if place == (BAN, MANUAL) else counts or place[0] == BAN:
                spent.pop(place, None)

    def _spent_by(self, key: str) -> dict[tuple[str, str], _Spent]:
        subject = subject_of(key)
        return self._newer.get(subject) or self._older.get(subject) or {}


def _place(counter: Counter, key: str) -> tuple[str, str]:
    return counter.id, counter.scope(key) if counter.kind == BAN else key
