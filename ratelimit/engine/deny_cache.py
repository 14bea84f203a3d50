"""Refuse a flood from memory, so that it does not reach the store."""

import time
from collections.abc import Hashable

from ratelimit.model.hits import FOREVER, Hit, Outcome

FLOOD_STREAK = 8  # Refusals in a row, each soon after the last, that make a flood.
HOLD = 0.1
ASK_AGAIN = 0.08  # One hit goes to the store early, so that the rest need not follow at HOLD.
MAX_DENIALS = 10_000


class _Denial:
    __slots__ = ("asked", "asking", "hit", "streak", "wait")

    def __init__(self, hit: Hit, wait: int, asked: float, streak: int) -> None:
        self.hit = hit
        self.wait = wait
        self.asked = asked
        self.streak = streak
        self.asking = False


class DenyCache:
    """Repeats a refusal for up to 100 ms, and never past its end."""

    def __init__(self) -> None:
        self.table: dict[Hashable, _Denial] = {}
        self._cleared = 0.0

    def repeat(self, hit: Hit) -> bool:
        """Answer the hit, if it is part of a flood."""
        denial = self.table.get(_cache_key(hit))
        if (
            not (denial and hit.id)
            or hit.checks[0].ticket
            or denial.streak < FLOOD_STREAK
            or denial.asked <= self._cleared
        ):
            return False
        age, last = time.monotonic() - denial.asked, denial.hit
        if age >= ASK_AGAIN and (age >= HOLD or not denial.asking):
            denial.asking = True
            return False
        passed = int(age * 1e6) if hit.now is None or last.now is None else hit.now - last.now
        if not 0 <= passed < denial.wait:
            return False
        hit.at, hit.refused = last.at + passed, True
        for index, check in enumerate(hit.checks):
            answer = last.checks[index]
            check.ban, check.refused = answer.ban and _less(answer.ban, passed), answer.refused
            check.pause = answer.pause and _less(answer.pause, passed)
            check.outcomes = outcomes = []
            for each in answer.outcomes:
                wait, reset = _less(each.wait, passed), _less(each.reset, passed)
                outcomes.append(Outcome(each.counter, each.remaining, wait, reset))
        return True

    def note(self, hit: Hit) -> None:
        """Take in the store's refusal of a hit."""
        key, wait = _cache_key(hit), 0
        for check in hit.checks:
            if not check.policy.shadow:
                rates = [each.wait for each in check.outcomes if not each.counter.is_slots]
                wait = max(wait, check.ban, check.pause, *rates)
            if check.policy.ban and check.refused and not check.ban:
                return  # The hits that refused it may yet be confirmed, and earn it a ban.
        last = self.table.pop(key, None)
        if wait:
            now = time.monotonic()
            streak = last.streak + 1 if last and now - last.asked < 2 * HOLD else 1
            if len(self.table) >= MAX_DENIALS:
                self.table.clear()
            self.table[key] = _Denial(hit, wait, now, streak)

    def clear(self) -> None:
        """Allowance came back in this process, so every flood must ask the store again."""
        self._cleared = time.monotonic()


def _cache_key(hit: Hit) -> Hashable:
    key: tuple[Hashable, ...] = ()
    for check in hit.checks:
        key += check.policy, check.counters, check.key, check.cost
    return key


def _less(wait: int, passed: int) -> int:
    return wait if wait == FOREVER else wait - passed if wait > passed else 0
