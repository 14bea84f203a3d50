"""What the engine asks of a store. Times are in microseconds, and `now=None` is the real time."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from ratelimit.model.counters import Counter
from ratelimit.model.hits import Hit
from ratelimit.model.stored import CountId, StoredCount

BY_TIME = 1  # In place of a generation that was never learnt: go by the entry's time.


class Amendment(NamedTuple):
    """A change to what the hit with this id, made at this time, cost one count.

    With an `old` cost of 0 it is a new charge, or starts a slot's lease again. Any other change is
    ignored if the count has started afresh since the hit's `generation`, unless that is 0.
    """

    counter: Counter
    key: str
    id: int
    at: int
    old: int
    new: int
    generation: int = 0

    def repeatable(self) -> "Amendment | None":
        """The form of it that gives no one extra if it has been made already, if there is one."""
        if self.counter.is_log:  # Going by its id alone, it cannot take another hit for its own.
            return self._replace(generation=0)
        return self if self.new > self.old else None


def charges_of(hit: Hit) -> list[Amendment]:
    """What an allowed hit was charged, as new charges."""
    return [
        Amendment(o.counter, check.key, hit.id, hit.at, 0, check.cost_to(o.counter), o.generation)
        for check in hit.checks
        for o in check.outcomes
        if check.cost_to(o.counter) and not check.refused
    ]


def refunds_of(hit: Hit) -> list[Amendment]:
    """Amendments that undo those charges."""
    return [charge._replace(old=charge.new, new=0) for charge in charges_of(hit)]


def slots_of(hit: Hit, old: int, new: int) -> list[Amendment]:
    """Amendments that take or give back each concurrency slot that a hit asked for."""
    return [
        Amendment(counter, check.key, hit.id, hit.at, old, new)
        for check in hit.checks
        for counter in check.counters
        if counter.is_slots and not check.refused
    ]


class Guard(NamedTuple):
    """Makes amendments depend on a stored text: it must be `expected`, or not be there at all."""

    subject: str
    id: str
    expected: str
    replacement: str
    lifetime: int


class Setting(NamedTuple):
    """An operator's setting for a subject: an override of a rule, or with no rule, a ban.

    Each change to the table of settings has a higher `version`. The `epoch` is the version with
    which the table began, so it changes if the table is lost.
    """

    rule: str
    subject: str
    value: str  # Empty once the setting has been cleared.
    ends: int
    version: int = 0
    epoch: int = 0


SETTINGS_PAGE = 1000
SETTING_CHANGE_LIFETIME = 600_000_000  # How long workers have to learn that one was replaced.


class Store(Protocol):
    """Each method is atomic, and raises `StoreUnavailable` when it cannot answer."""

    shared: bool  # Other processes use it too, and it can fail.
    counts: bool  # False for the store of a limiter that is switched off.
    remote: bool  # It is across a network.
    origin: str  # The same in each process that uses it.
    needs_loop: bool  # It can only be used from an event loop.

    @property
    def down(self) -> bool:
        """Whether a circuit breaker is open."""

    def is_down(self, key: str) -> bool:
        """Whether that of the key's node is."""

    async def decide(self, hit: Hit) -> None:
        """Charge every check or none, and fill in the hit's answer."""

    async def amend(
        self, amendments: Sequence[Amendment], now: int | None, guard: Guard | None = None
    ) -> str | None:
        """Change what earlier hits cost. If the guard stops that, return the text that it found."""

    async def ban(self, subject: str, scope: str, length: int, now: int | None) -> int:
        """Return how long the ban has left. A pause is stored in the same way.

        A manual ban replaces one that is running, and a pause one that ends sooner.
        """

    async def unban(self, subject: str, *, manual: bool) -> bool:
        """Lift the bans that rules gave, and if asked, the manual one. True if there were any."""

    async def find(self, subjects: Collection[str] | None) -> list[CountId]:
        """The counts and bans whose key, or a part of it, is among `subjects`; or all of them."""

    async def delete(self, ids: Sequence[CountId]) -> None:
        """Remove counts."""

    async def put_setting(
        self, rule: str, subject: str, value: str, length: int, now: int | None
    ) -> Setting:
        """Add or replace a setting, for a time."""

    async def settings_from(self, version: int) -> list[Setting]:
        """A page of the settings of this version and later, oldest first."""

    async def close(self) -> None:
        """Let go of connections. The store opens them again if it is used."""


class SharedStore(Store, Protocol):
    """A store that an operator can look into from another process."""

    async def survey(self, ids: Sequence[CountId], now: int | None) -> list[StoredCount]:
        """What those counts and bans hold now, leaving out the empty ones."""
