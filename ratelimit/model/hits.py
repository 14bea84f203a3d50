"""A hit: what is asked of a store, and what the store answers. Times are in microseconds."""

import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ratelimit.model.counters import Counter, Counters, Policy
from ratelimit.model.ledger import Entry, Ledger
from ratelimit.runtime.forks import per_process

FOREVER = 2**53  # A wait or a ban that has no end. Lua holds whole numbers up to here.
SLOT_POLL = 50_000  # No one can foresee when a slot will free, so its first waiter keeps asking.
LINE_GRACE = 250_000  # How late a waiting process may be before others stop leaving room for it.


class HitIds:
    """Numbers that no other process uses: each process counts up from a random start."""

    def reset_after_fork(self) -> None:
        """Choose a new start."""
        self.numbers = itertools.count(int.from_bytes(os.urandom(7)) + 1)


hit_ids = HitIds()
per_process(hit_ids)


class Outcome:
    """Where a key stands under one counter after a hit.

    Attributes:
        remaining: What is left. It is below 0 after an overdraft.
        wait: How long until the cost fits: 0 if it did, and `FOREVER` if it never can.
        reset: How long until more is left.
        generation: What a store needs, besides its id, to find the charge again. In a log, the
            time from which it counts. Otherwise, a number that a reset changes.
    """

    __slots__ = ("counter", "generation", "remaining", "reset", "wait")

    def __init__(
        self, counter: Counter, remaining: int, wait: int, reset: int, generation: int = 0
    ) -> None:
        self.counter = counter
        self.remaining = remaining
        self.wait = wait
        self.reset = reset
        self.generation = generation


class Ticket(NamedTuple):
    """A waiter's place in line, and that of the other waiters of its process.

    Positions are measured in cost, so a waiter of cost 5 at 100 is followed by one at 105. A
    position of 0 has not been given yet.
    """

    process: str
    position: int
    cost: int
    behind: int  # The cost of the process's other waiters.
    next: int  # The position of the first of those.
    joining: int  # The cost of those who need positions, which start at the line's tail.
    end: int  # Where the process's last waiter with a position ends.
    recheck: int  # The process will ask again within this time, however long it has to wait.


class Origin(Protocol):
    """Whatever decided a hit."""

    @property
    def origin(self) -> str:
        """The same in each process that uses the same store."""


class Check:
    """One rule applied to one encoded key. With no counters, it only looks at the key's bans.

    Each rate is charged `cost`, and a concurrency counter one slot.

    Attributes:
        outcomes: The store's answer for each counter.
        ban, pause: How long the key's ban and pause have left.
        ahead: The cost of those who wait before it, for whom it must leave room.
        tail: The position after the last of all who wait.
        ticket: Its place in line, if its caller waits.
        overridden: Its counters are those of an override.
        ledger: What it costs, once that has been changed.
    """

    __slots__ = (
        "ahead", "ban", "cost", "counters", "key", "ledger", "outcomes", "overridden", "pause",
        "policy", "refused", "tail", "ticket",
    )  # fmt: skip

    def __init__(self, policy: Policy, counters: Counters, key: str, cost: int) -> None:
        self.policy = policy
        self.counters = counters
        self.key = key
        self.cost = cost
        self.outcomes: Sequence[Outcome] = ()
        self.ban = self.pause = self.ahead = self.tail = 0
        self.refused = self.overridden = False
        self.ticket: Ticket | None = None
        self.ledger: Ledger | None = None

    def copy(self) -> "Check":
        """The same question, with no answer yet."""
        return Check(self.policy, self.counters, self.key, self.cost)

    def cost_to(self, counter: Counter) -> int:
        """What it asks of one of its counters."""
        return 1 if counter.is_slots else self.cost


class Hit:
    """Checks that are charged all or none, except that a shadow rule refuses only itself.

    Attributes:
        id: 0 for a peek, which does not `charge`.
        now: The time to decide at, where the limiter has a clock of its own.
        margin: How much longer than its window it counts in a log.
        at: The time at which it was decided.
        refused: Some check was refused, if only a shadow rule's.
        degraded: The store failed, and `on_store_error` decided.
        store: Set if it was counted somewhere.
        latency: Seconds in the store, where a hook wants to know.
        is_block: It is allowance that was prefetched for other hits.
        block: The block that it was served from.
        renews: It is to fetch the block that follows that one.
        exported: Another process may settle it.
    """

    __slots__ = (
        "at", "block", "checks", "degraded", "exported", "id", "is_block", "latency", "margin",
        "now", "refused", "renews", "store",
    )  # fmt: skip

    def __init__(self, checks: Sequence[Check], charge: bool = True) -> None:
        self.checks = checks
        self.id = next(hit_ids.numbers) if charge else 0
        self.at = self.margin = 0
        self.refused = self.degraded = self.is_block = self.renews = self.exported = False
        self.now: int | None = None
        self.store: Origin | None = None
        self.latency: float | None = None
        self.block: Hit | None = None

    @property
    def allowed(self) -> bool:
        """No live rule refused it."""
        return not self.refused or all(c.policy.shadow for c in self.checks if c.refused)

    def charged(self, check: Check) -> bool:
        """Whether a store took this check's cost."""
        return bool(self.id and self.store and self.allowed and not check.refused)

    def ledger_of(self, check: Check) -> Ledger:
        """What a charged check costs, as far as this process knows."""
        return check.ledger or Ledger((Entry((self.block or self).id, self.at, check.cost),))

    def admit_uncounted(self, now: int) -> None:
        """Answer as if every count were empty, and charge nothing."""
        self.at, self.refused = now, False
        for check in self.checks:
            check.outcomes = [Outcome(each, each.capacity, 0, 0) for each in check.counters]
            check.ban, check.pause, check.ahead, check.refused = 0, 0, 0, False


def by_policy(checks: Sequence[Check]) -> dict[Policy, list[Check]]:
    """The checks of each rule. One with a compound key has another for each client in the key."""
    groups: dict[Policy, list[Check]] = {}
    for check in checks:
        groups.setdefault(check.policy, []).append(check)
    return groups
