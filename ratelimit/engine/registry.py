"""The counts that one limiter keeps, so that it can find them by name and reset them."""

import re

from ratelimit.model.counters import CONFIRMED, SLOTS, Counters, Policy, stored_name
from ratelimit.model.keys import subject_of
from ratelimit.model.stored import CountId
from ratelimit.stores.base import Store

# A rule's key function may give a subject as text, a number, a UUID or bytes, or fall back to it.
_KINDS = ("", "~i", "~u", "~b", "~a")
_ROUTE = re.compile(r"(?= ([A-Z]+ )*/)")  # Where a route, such as " GET /items", may begin.


class CounterRegistry:
    """The limiter's own policy, and those of the rules that have been bound to it."""

    def __init__(self, policy: Policy, counters: Counters | None) -> None:
        self.own_varies = counters is None  # Calls give their own limits.
        self.own_name = policy.name
        self._own = policy, counters
        self._rules: dict[str, tuple[Policy, Counters | None]] = {}
        self._counter_ids: set[str] = set()  # Of all the rules.
        self._searched: set[str] = set()  # Names whose counts only a search can find.
        self._per_route: set[str] = set()  # Names that may be stored with a route appended.

    def add_rule(
        self, policy: Policy, counters: Counters | None, *, compound: bool = False
    ) -> None:
        """Record a rule.

        Args:
            policy: The rule's policy.
            counters: Its counters, or None if its limit is a function.
            compound: Whether its key has several parts.
        """
        if counters is None or compound:
            self._searched |= _names_of(policy)
        confirmed = [c.confirmed() for c in counters or () if policy.conditional and policy.ban]
        self._counter_ids |= {counter.id for counter in (*(counters or ()), *confirmed)}
        first, known = self._rules.get(policy.name, (policy, ()))
        together = {c.id: c for c in (*(counters or ()), *(known or ()))}
        varies = counters is None or known is None
        self._rules[policy.name] = first, None if varies else tuple(together.values())

    def add_per_route(self, policy: Policy) -> None:
        """Record a rule whose names may get a route appended, which only a running app knows."""
        self._per_route |= {policy.name, policy.stable_name}

    def named(self, name: str | None) -> tuple[Policy, Counters | None] | None:
        """The policy and counters of the rule with that name. None is the limiter's own."""
        stored = self.own_name if name is None else stored_name(name)
        if stored == self.own_name and (self._own[1] is not None or stored not in self._rules):
            return self._own
        return self._rules.get(stored)

    async def counts_of(self, store: Store, key: str, *, overridden: bool) -> list[CountId]:
        """The key's counts. If it may be `overridden`, they can have any windows."""
        subject = subject_of(key)
        forms = {key, *(subject + kinds for kinds in _KINDS)}
        ids = [CountId.parse(key, counter.id) for counter in self._own[1] or ()]
        ids += [CountId.parse(form, id) for id in self._counter_ids for form in forms]
        searched = set(self._searched)
        for policy, _ in self._rules.values() if overridden else ():
            searched |= _names_of(policy)
        if self.own_varies or overridden or searched or self._per_route:
            own = _names_of(self._own[0])
            for id in await store.find([subject]):
                names = {id.name[: route.start()] for route in _ROUTE.finditer(id.name)}
                of_a_rule = id.name in searched or names & self._per_route
                if of_a_rule or (id.name in own and id.key == key):
                    ids.append(id)
        return [id for id in ids if id.kind != SLOTS]  # Work that is running keeps its slot.


def _names_of(policy: Policy) -> set[str]:
    """All that its counts may be stored under."""
    return {name + end for name in (policy.name, policy.stable_name) for end in ("", CONFIRMED)}
