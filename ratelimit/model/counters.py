"""What gets counted. A policy is one named rule, and it has a counter for each of its rates."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Literal, TypeAlias
from urllib.parse import quote, unquote

from ratelimit.model.keys import hashed
from ratelimit.model.quotas import Quota
from ratelimit.model.rates import (
    MAX_AMOUNT,
    Duration,
    Limit,
    Rate,
    parse_duration,
    parse_limit,
    whole_number,
)

Algorithm: TypeAlias = Literal["sliding_window", "token_bucket", "sliding_counter", "fixed_window"]

# A counter's kind, as it is stored. Concurrency slots are a log whose entries are leases.
LOG, SLOTS, QUOTA = "log", "slots", "quota"
KINDS = {
    "sliding_window": LOG,
    "token_bucket": "bucket",
    "sliding_counter": "counter",
    "fixed_window": "fixed",
}

MANUAL = "*"  # The scope of a ban given by hand, which holds under every rule.
PAUSE, WAITING = "!pause ", "!wait "  # How other marks start. No stored name has a "!".
CONFIRMED = " (confirmed)"
DEFAULT_LEASE = 10.0
MAX_MARGIN = 1_000_000  # How much longer than its window a hit may be made to count.
MAX_NAME = 120
MAX_COMPILED = 16_384


class Counter:
    """One rate or quota of a policy, or its concurrency slots. Each key has a count under it."""

    def __init__(self, kind: str, rate: Rate | Quota, name: str) -> None:
        self.kind = kind
        self.name = name
        self.rate = rate
        self.quota = rate if isinstance(rate, Quota) else None
        self.amount = rate.amount
        self.window = rate.window
        self.capacity = (rate.burst if isinstance(rate, Rate) else None) or rate.amount
        self.is_slots = kind == SLOTS
        self.is_log = kind in (LOG, SLOTS)  # It keeps an entry for each hit.
        # The longest that a hit can count. A month or a day may be longer than usual.
        self.lifetime = (
            rate.window * (1 if self.is_log else 2) * self.capacity // max(1, rate.amount)
        )
        self.longest_wait = rate.window + MAX_MARGIN  # In a log, unless the clock has stepped back.
        self.id = counter_id(kind, rate.window, name)
        self.spec = f"{kind} {self.amount} {self.capacity} {self.window}"  # For the scripts.
        self._bounds = 0, 0, 0, 0

    def bounds(self, now: int) -> tuple[int, int, int, int]:
        """`Quota.bounds`, worked out once for each period."""
        bounds = self._bounds
        if self.quota and not bounds[1] <= now < bounds[2]:
            bounds = self._bounds = self.quota.bounds(now)
        return bounds

    def confirmed(self) -> "Counter":
        """A copy that counts only those hits of a conditional rule that were not refunded."""
        return Counter(self.kind, self.rate, self.name + CONFIRMED)


Counters: TypeAlias = tuple[Counter, ...]


class Policy:
    """Everything about a rule but its rates, which may change from call to call.

    Args:
        name: What its counts are stored under.
        algorithm: One of `KINDS`.
        title: What clients are told that it is called. By default, `name`.
        stable_name: For a name that was made from the limit, the same without the limit. Quotas
            and bans go by it, so that they outlast a change of amount.
        owner: The stored name of its limiter, whose pauses it obeys. By default, its own.
        shadow: It counts apart and reports, but never refuses.
        ban: How long a key that breaches it is refused.
        conditional: Its hits may be refunded, so only those that are confirmed earn a ban.
        metered: It declares a cost, so `settle` is meant for it.
        slots_only: It can have no rates, even by an override.
        prefetch: Its hot keys may be decided from blocks of allowance.
        concurrent: How many slots a key has.
        lease: How long a slot stays taken without being renewed.
    """

    def __init__(
        self,
        name: str,
        algorithm: str,
        *,
        title: str | None = None,
        stable_name: str | None = None,
        owner: str | None = None,
        shadow: bool = False,
        ban: Duration | None = None,
        conditional: bool = False,
        metered: bool = False,
        slots_only: bool = False,
        prefetch: bool = False,
        concurrent: int | None = None,
        lease: Duration = DEFAULT_LEASE,
    ) -> None:
        if algorithm not in KINDS:
            raise ValueError(f"algorithm must be one of {', '.join(KINDS)}, not {algorithm!r}")
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be text that is not empty, not {name!r}")
        suffix = " (shadow)" if shadow else ""
        self.name = stored_name(name + suffix)
        self.given_name = name if stable_name is None else None
        self.stable_name = stored_name((self.given_name or stable_name or "default") + suffix)
        self.owner = owner or self.name
        self.line = f"{self.name} (slots)" if slots_only else self.name  # Where its callers wait.
        self.label = unquote(self.name)
        self.title = title or name
        self.kind = KINDS[algorithm]
        self.shadow = shadow
        self.ban = None if ban is None else parse_duration(ban, "ban")
        flags = "s" * shadow + "b" * bool(self.ban)
        self.spec = f"?{flags}|{self.line}|{self.stable_name}|{self.owner}"  # For the scripts.
        self.slots_only = slots_only
        self.prefetch = prefetch and not self.ban  # Or an unused block could earn a client a ban.
        self.conditional = conditional
        self.metered = metered
        self.lease = parse_duration(lease, "lease") // 1000 * 1000
        self.slots = () if concurrent is None else self.slots_for(concurrent)
        self._compiled: dict[Hashable, Counters] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_compiled": {}}

    def counters(self, limit: Limit | None) -> Counters:
        """A counter for each rate and quota of the limit. None, which is unlimited, has none."""
        if limit is None:
            return ()
        entry = tuple(limit) if isinstance(limit, list) else limit
        try:
            return self._compiled[entry]
        except (KeyError, TypeError):
            rates = parse_limit(limit)
        if self.kind != KINDS["token_bucket"] and any(getattr(r, "burst", None) for r in rates):
            raise ValueError(f"limit {limit!r} has a burst, which needs algorithm='token_bucket'")
        return self._remember(entry, tuple(map(self._counter, rates)))

    def overridden(self, counters: Counters, limit: str) -> Counters:
        """The counters, with an override's rates and quotas in place of theirs, or with none."""
        found = self._compiled.get((limit, counters))
        if found is None:
            rates = [self._fitted(rate, counters) for rate in (parse_limit(limit) if limit else ())]
            # Two may have become one, and then the smaller stands.
            unique = {c.id: c for c in sorted(map(self._counter, rates), key=lambda c: -c.amount)}
            kept = sorted(unique.values(), key=lambda counter: counter.window)
            slots = [counter for counter in counters if counter.is_slots]
            found = self._remember((limit, counters), (*kept, *slots))
        return found

    def ban_scopes(self, key: str) -> set[str]:
        """The bans that it gives and obeys, other than those by hand."""
        return {scope_of(name, key) for name in (self.name, self.stable_name) if self.ban}

    def slots_for(self, concurrent: int) -> Counters:
        """The counter that admits this many holders at once."""
        amount = min(whole_number(concurrent, "concurrent", least=1), MAX_AMOUNT)
        return _slots(amount, self.lease, self.name)

    def _counter(self, rate: Rate | Quota) -> Counter:
        if isinstance(rate, Quota):
            return Counter(QUOTA, rate, self.stable_name)
        return Counter(self.kind, rate, self.name)

    def _fitted(self, rate: Rate | Quota, counters: Counters) -> Rate | Quota:
        """A rate of an override. A new amount for a quota's period keeps its billing day."""
        alike = [counter for counter in counters if counter.window == rate.window]
        quota = next((counter.quota for counter in alike if counter.quota), None)
        amount_only = len(alike) == 1 if isinstance(rate, Rate) else not (rate.tz or rate.start)
        if quota and amount_only:
            return Quota(rate.amount, quota.period, tz=quota.tz, start=quota.start)
        if isinstance(rate, Rate) and self.kind != KINDS["token_bucket"]:
            return rate._replace(burst=None)
        return rate

    def _remember(self, entry: Hashable, counters: Counters) -> Counters:
        if len(self._compiled) >= MAX_COMPILED:
            self._compiled.clear()
        self._compiled[entry] = counters
        return counters


@lru_cache(maxsize=MAX_COMPILED)
def _slots(amount: int, lease: int, name: str) -> Counters:
    return (Counter(SLOTS, Rate(amount, lease), name),)


def counter_id(kind: str, window: int, name: str) -> str:
    """What the counts of a counter are stored under. Counters that differ in amount share it."""
    return f"{kind}:{window // 1000}:{name}"


def stored_name(name: str) -> str:
    """A rule's name, made short and safe to store."""
    stored = quote(name, safe=" /:;,.=()<>#@+*{}", errors="surrogatepass").replace("~", "%7E")
    return stored if len(stored) <= MAX_NAME else stored[: MAX_NAME - 33] + hashed(name)


def scope_of(name: str, key: str) -> str:
    """Which of a subject's bans a rule gives and obeys. One for `42` is not one for `"42"`."""
    return f"{name}~{key.partition('~')[2]}"
