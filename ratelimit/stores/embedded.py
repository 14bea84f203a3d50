"""The operations of a store that runs in this process, over storage that a subclass gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ratelimit.model.counters import MANUAL, PAUSE, Counter
from ratelimit.model.hits import FOREVER, Check, Hit, Outcome
from ratelimit.model.keys import subject_of
from ratelimit.model.stored import CountId
from ratelimit.stores.algorithms import KNOWN_USAGE_ID, STATES, Count, Log, wait_in_line
from ratelimit.stores.base import Amendment, Guard
from ratelimit.stores.marks import Marks, read_marks, time_left, with_waiters

T = TypeVar("T")


_GUARDED = "!"  # A guard's text is the mark of a subject that starts so, as no key's does.


class KnownUsage(NamedTuple):
    """What another store held of a count at some time, and when the first of that would expire."""

    counter: Counter
    key: str
    at: int
    used: int
    first_expiry: int


class EmbeddedStore(ABC):
    """The limiter's Lua scripts, in Python. See `Store` for its public methods."""

    shared: bool
    needs_loop = False
    counts = True
    remote = False
    down = False
    _has_marks = True  # False while it is known that no subject has any.

    @abstractmethod
    async def _atomically(self, work: Callable[[int], T], now: int | None) -> T:
        """Call `work(now)` alone. The real time is read only once its turn has come."""

    @abstractmethod
    def _load(self, counter: Counter, key: str, now: int) -> Count:
        """The count as it stands now, or an empty one that is kept only if it is saved."""

    @abstractmethod
    def _save(self, counter: Counter, key: str, count: Count, now: int) -> None: ...

    @abstractmethod
    def _note_refusal(self, counter: Counter, key: str) -> None: ...

    @abstractmethod
    def _marks_of(self, key: str) -> Marks | None:
        """The bans, pauses and waiters of the key's subject."""

    @abstractmethod
    def _set_marks(self, subject: str, marks: Marks, now: int) -> None: ...

    @abstractmethod
    def _ids(self, text: str) -> Iterable[CountId]:
        """Those whose key contains the text."""

    @abstractmethod
    def _delete(self, ids: Sequence[CountId]) -> None: ...

    def is_down(self, key: str) -> bool:
        """It has no circuit breaker."""
        return False

    async def decide(self, hit: Hit) -> None:
        """The same as lua/hit.lua."""
        await self._atomically(lambda now: self._decide(hit, now), hit.now)

    def _decide(self, hit: Hit, now: int) -> None:
        loaded = []
        hit.at, hit.refused, waiting = now, False, None
        for check in hit.checks:
            key, check.refused = check.key, False
            if (marks := self._has_marks and self._marks_of(key)) or check.ticket:
                read_marks(check, marks or {}, now)
                waiting = check if check.ticket else waiting
                if check.ban or check.pause:
                    check.refused = hit.refused = True
            outcomes: list[Outcome] = []
            check.outcomes = outcomes
            for counter in check.counters:
                count = self._load(counter, key, now)
                cost, wait = 1 if counter.is_slots else check.cost, 0
                if count.used + check.ahead + cost > counter.capacity and (
                    wait := wait_in_line(count, counter, check.ahead, cost, now)
                ):
                    check.refused = hit.refused = True
                    self._note_refusal(counter, key)
                loaded.append((check, counter, count, cost, wait, outcomes))

        charging = hit.id and (not hit.refused or hit.allowed)
        for check, counter, count, cost, wait, outcomes in loaded:
            if charging and cost and not check.refused:
                at = now + hit.margin if hit.margin and counter.is_log else now
                count.charge(counter, hit.id, cost, at)
                if not count.is_stored:
                    self._save(counter, check.key, count, now)
            outcomes.append(count.outcome(counter, wait, now))
        if waiting:
            self._keep_place(waiting, bool(charging), now)

    def _keep_place(self, check: Check, admitted: bool, now: int) -> None:
        before = self._marks_of(check.key) or {}
        if (
            check.ticket
            and (marks := with_waiters(check, check.ticket, admitted, before, now)) != before
        ):
            self._set_marks(subject_of(check.key), marks, now)

    async def amend(
        self, amendments: Sequence[Amendment], now: int | None, guard: Guard | None = None
    ) -> str | None:
        """The same as lua/amend.lua."""

        def work(now: int) -> str | None:
            if guard:
                for text, end in (self._marks_of(_GUARDED + guard.id) or {}).items():
                    if end > now and text != guard.expected:
                        return text
                self._set_marks(_GUARDED + guard.id, {guard.replacement: now + guard.lifetime}, now)
            for change in amendments:
                count = self._load(change.counter, change.key, now)
                count.amend(change, now)
                self._save(change.counter, change.key, count, now)
            return None

        return await self._atomically(work, now)

    async def raise_to(self, usages: Sequence[KnownUsage], now: int | None) -> None:
        """Charge each count whatever it lacks of the known usage, as far as that still counts."""

        if not usages:
            return

        def work(now: int) -> None:
            for usage in usages:
                count = self._load(usage.counter, usage.key, now)
                for at, cost in _lacking(count, usage, now):
                    expiry = at + usage.counter.window
                    held = isinstance(count, Log) and count.take(KNOWN_USAGE_ID, expiry, expiry)
                    count.charge(usage.counter, KNOWN_USAGE_ID, cost + (held[1] if held else 0), at)
                    self._save(usage.counter, usage.key, count, now)

        await self._atomically(work, now)

    async def ban(self, subject: str, scope: str, length: int, now: int | None) -> int:
        """The same as lua/ban.lua."""

        def work(now: int) -> int:
            marks = {s: end for s, end in (self._marks_of(subject) or {}).items() if end > now}
            running, end = marks.get(scope, 0), min(now + length, FOREVER)
            if not running or scope == MANUAL or (scope.startswith(PAUSE) and end > running):
                marks[scope] = end
                self._set_marks(subject, marks, now)
            return time_left(marks[scope], now)

        return await self._atomically(work, now)

    async def unban(self, subject: str, *, manual: bool) -> bool:
        """The same as lua/unban.lua."""

        def work(now: int) -> bool:
            marks = self._marks_of(subject) or {}
            kept = {
                s: end for s, end in marks.items() if s[0] == "!" or (s == MANUAL and not manual)
            }
            if kept != marks:
                self._set_marks(subject, kept, 0)
            return kept != marks

        return await self._atomically(work, 0)

    async def find(self, subjects: Collection[str] | None) -> list[CountId]:
        """The counts and bans of these subjects, or of all."""

        def work(now: int) -> list[CountId]:
            text = next(iter(subjects)) if subjects and len(subjects) == 1 else ""
            return [
                id for id in self._ids(text) if id.key[0] != _GUARDED and id.belongs_to(subjects)
            ]

        return await self._atomically(work, 0)

    async def delete(self, ids: Sequence[CountId]) -> None:
        """Remove counts."""
        await self._atomically(lambda now: self._delete(ids), 0)


def _lacking(count: Count, usage: KnownUsage, now: int) -> list[tuple[int, int]]:
    """The time and cost of each charge that would bring the count up to the usage."""
    counter, at = usage.counter, min(usage.at, now)
    if counter.is_log:
        # Only the first expiry is known, so the other hits are taken to be as recent as can be.
        charges = [(usage.first_expiry - counter.window, 1), (at, usage.used - 1)]
        charges = [(made, cost) for made, cost in charges if made + counter.window > now]
        lacking = sum(cost for _, cost in charges) - int(count.used)
        if not count.used or lacking <= 0:
            return [(made, cost) for made, cost in charges if cost > 0 and lacking > 0]
        return [(at, lacking)]
    known = STATES[counter.kind]()
    known.advance(counter, at)
    known.charge(counter, 0, usage.used, at)
    known.advance(counter, now)
    lacking = round(known.used - count.used)
    return [(now, lacking)] if lacking > 0 else []
