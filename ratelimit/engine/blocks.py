"""A block of allowance: one large hit that the store has granted, which later hits use up."""

from ratelimit.model.hits import Check, Hit, Outcome
from ratelimit.stores.base import Amendment

LONGEST_LIFE = 100_000  # In microseconds.
LIFE_SHARE = 50  # Of a short window, which a block makes longer by its life.
CLOCK_SLACK = 1000  # The store may date a hit this long before it was sent.
RENEW_AT = 0.75  # Of a block's time or hits. The rest lasts until the next has been fetched.


class Block:
    """It counts until its last possible use has left the window, so the limit is never passed.

    Attributes:
        hit: What the store is asked for.
        left: What is unused, for each check.
        held: The same, when it was last added to what the process holds.
        ends: When its time is up. 0 before the store has granted it, and once it is retired.
        spent: How many hits it has served.
        renewing: A hit has gone to fetch the next block.
    """

    __slots__ = (
        "_life",
        "_renew_after",
        "_renew_at",
        "ends",
        "held",
        "hit",
        "left",
        "renewing",
        "spent",
    )

    def __init__(self, like: Hit, hits: int) -> None:
        """Allowance for so many hits like that one."""
        windows = [counter.window for check in like.checks for counter in check.counters]
        self._life = min([LONGEST_LIFE, *[window // LIFE_SHARE for window in windows]])
        self.hit = Hit([Check(c.policy, c.counters, c.key, c.cost * hits) for c in like.checks])
        self.hit.margin, self.hit.is_block = self._life + CLOCK_SLACK, True
        self.left = [check.cost for check in self.hit.checks]
        self.held = [0] * len(self.left)
        self.ends = self.spent = self._renew_at = 0
        self._renew_after = hits * RENEW_AT
        self.renewing = False

    @property
    def granted(self) -> bool:
        """Whether the store has charged it."""
        return bool(self.hit.at) and not self.hit.refused

    def start(self, sent: int) -> None:
        """It was asked for at this time. It must not be used in the next fixed window or period."""
        outcomes = [each for check in self.hit.checks for each in check.outcomes]
        renewals = [each.reset - CLOCK_SLACK for each in outcomes if not each.counter.is_log]
        life = min([self._life, *renewals])
        self.ends, self._renew_at = sent + life, sent + int(life * RENEW_AT)

    def covers(self, hit: Hit, now: int) -> bool:
        """Whether it has the time and the allowance left for a hit."""
        for index, check in enumerate(hit.checks):
            if check.cost > self.left[index]:
                return False
        return now < self.ends

    def spend(self, hit: Hit, now: int) -> None:
        """Answer a hit that it covers. One hit, shortly before the end, is told to renew it."""
        left, granted = self.left, self.hit
        for index, check in enumerate(hit.checks):
            left[index] = unused = left[index] - check.cost
            check.outcomes = outcomes = []
            for each in granted.checks[index].outcomes:
                rest = each.remaining + unused
                outcomes.append(Outcome(each.counter, rest, 0, each.reset, each.generation))
        self.spent += 1
        hit.at, hit.block = granted.at, granted
        if (now >= self._renew_at or self.spent >= self._renew_after) and not self.renewing:
            hit.renews = self.renewing = True

    def unused(self) -> list[Amendment]:
        """What gives back the rest."""
        id, at = self.hit.id, self.hit.at
        return [
            Amendment(o.counter, check.key, id, at, check.cost, check.cost - left, o.generation)
            for check, left in zip(self.hit.checks, self.left, strict=True)
            for o in check.outcomes
            if left
        ]
