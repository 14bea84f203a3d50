"""The rules of one middleware or one view, decided together in one round trip."""

import logging
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ratelimit.core.catalog import Numbering
from ratelimit.core.counters import BAN, Check
from ratelimit.core.decision import UNCHECKED, Decision
from ratelimit.core.errors import StoreUnavailable
from ratelimit.core.keys import Key, encode_key
from ratelimit.core.leases import Lease
from ratelimit.core.logs import Occasional
from ratelimit.core.rates import check_cost
from ratelimit.core.steps import Steps, resolved
from ratelimit.core.store import Hit, hit_ids
from ratelimit.http.exemptions import Exemption, Exemptions
from ratelimit.http.headers import PROBLEM_JSON, Headers, problem
from ratelimit.http.keys import KeySource, stand_in
from ratelimit.http.paths import PathPatterns
from ratelimit.http.rules import BoundRule, Rule
from ratelimit.http.tally import OnLimited, Tally
from ratelimit.http.visit import Visit

if TYPE_CHECKING:
    from ratelimit.limiter import Limiter

MAX_CHECKS = 256  # Rates and bans that one request may come under.
MAX_REMEMBERED = 4096
_EXEMPT = -1

_unusable_key = Occasional(logging.WARNING, "A key function gave a %s, so the address was counted")


class Refusal(NamedTuple):
    """The answer to send in the view's place. The tally's owner adds the rate-limit headers."""

    status: int
    body: bytes
    custom: Any = None  # What `on_limited` returned, which is sent instead.

    @property
    def headers(self) -> Headers:
        headers = [("content-type", PROBLEM_JSON), ("content-length", str(len(self.body)))]
        return [*headers, ("retry-after", "1")] if self.status == 503 else headers


_UNAVAILABLE = Refusal(503, problem(503, "The rate limiter is unavailable."))


class Gate:
    def __init__(
        self,
        limiter: "Limiter",
        rules: Sequence[BoundRule],
        on_limited: OnLimited | None,
        exempt: Iterable[Exemption] = (),
        *,
        skips_preflight: bool = False,
    ) -> None:
        if on_limited is not None and not callable(on_limited):
            raise TypeError("on_limited must be a function of the request and the decision")
        self.limiter = limiter
        self.rules = rules
        self.on_limited = on_limited
        self._skips_preflight = skips_preflight
        self._exemptions = Exemptions(exempt)
        self.needs_user = bool(self._exemptions.functions) or any(r.needs_user for r in rules)

        self._everywhere = [i for i, bound in enumerate(rules) if not bound.rule.path]
        self._by_path = len(self._everywhere) < len(rules) or bool(self._exemptions.paths)
        self._patterns: PathPatterns[int] = PathPatterns()
        for path in self._exemptions.paths:
            self._patterns.add(path, _EXEMPT)
        for index, bound in enumerate(rules):
            for path in bound.rule.path or ():
                self._patterns.add(path, index)
        self._remembered: dict[object, list[BoundRule]] = {}

    @classmethod
    def for_app(
        cls,
        limiter: "Limiter",
        rules: Iterable[Rule] | None,
        exempt: Iterable[Exemption],
        on_limited: OnLimited | None,
    ) -> Self:
        if not hasattr(limiter, "engine"):
            raise TypeError(f"limiter must be a Limiter, not {limiter!r}")
        listed = [Rule()] if rules is None else [rules] if isinstance(rules, Rule) else list(rules)
        if not all(isinstance(rule, Rule) for rule in listed):
            raise TypeError(f"rules must be a list such as [Rule('100/minute')], not {rules!r}")
        numbering = Numbering()
        bound = [BoundRule(limiter, rule, "", numbering) for rule in listed]
        return cls(limiter, bound, on_limited, exempt, skips_preflight=True)

    def admit(self, visit: Visit, tally: Tally) -> Steps[Refusal | None]:
        limiter = self.limiter
        visit.proxies = limiter.proxies
        tally.visits.append(weakref.ref(visit))
        tally.on_limited = self.on_limited or tally.on_limited
        rules = self._rules_for(visit.method, visit.path, visit.root)
        if visit.method == "OPTIONS" and self._skips_preflight and _is_preflight(visit):
            rules = [bound for bound in rules if bound.methods]
        if rules and self._exemptions.beyond_paths and (yield from self._exemptions.cover(visit)):
            rules = []

        checks: list[Check] = []
        for bound in rules:
            checks += yield from _checks(bound, visit)
        if not checks:
            tally.decisions.append((UNCHECKED, None))
            return None
        if len(rules) > 1:
            checks = _distinct(checks)
        if tally.decisions:
            checks = tally.less_paid(checks, limiter.engine)
        hit = Hit(checks, next(hit_ids.numbers))
        try:
            yield from limiter.engine.decide(hit)
        except StoreUnavailable:
            return _UNAVAILABLE
        decision = Decision(hit)
        tally.decisions.append((decision, limiter.headers))
        if not decision:
            return (yield from _refusal(decision, visit, tally.on_limited))

        holds_slots = False
        for bound in rules:
            holds_slots = holds_slots or bound.rule.concurrent is not None
            if bound.rule.count_if:
                condition = bound.rule.count_if, limiter.engine, decision._hit, bound.policy
                tally.conditions.append(condition)
        if holds_slots:
            tally.leases.append(Lease(limiter.engine, decision))
        return None

    def may_refuse(self, method: str, template: str, view: object) -> bool:
        live = any(not bound.rule.shadow for bound in self._rules_for(method, template, ""))
        return live and not self._exemptions.cover_view(view)

    def _rules_for(self, method: str, path: str, root: str) -> list[BoundRule]:
        """A pattern may name the path with or without the place where the app is mounted."""
        request = (method, path, root) if self._by_path else method
        rules = self._remembered.get(request)
        if rules is None:
            found = {*self._everywhere, *self._patterns.matching(path)}
            found.update(self._patterns.matching(root + path) if root else ())
            matched = [] if _EXEMPT in found else [self.rules[index] for index in sorted(found)]
            rules = [bound for bound in matched if not bound.methods or method in bound.methods]
            if len(self._remembered) >= MAX_REMEMBERED:
                self._remembered.clear()
            if len(method) + len(path) < 256:
                self._remembered[request] = rules
        return rules


def _is_preflight(visit: Visit) -> bool:
    return bool(visit.header("access-control-request-method") and visit.header("origin"))


def _checks(bound: BoundRule, visit: Visit) -> Steps[list[Check]]:
    parts: list[Any] = []
    for source in bound.key_parts:
        if isinstance(source, KeySource):
            parts.append(source.read(visit) or stand_in(visit))
        else:
            part = (yield from resolved(source(visit.request()))) if callable(source) else source
            parts.append(_present(part, visit))
    limit: Any = bound.limit
    cost: Any = bound.rule.cost
    if bound.needs_request:
        limit = (yield from resolved(limit(visit.request()))) if callable(limit) else limit
        cost = (yield from resolved(cost(visit.request()))) if callable(cost) else cost

    if len(parts) == 1 and not isinstance(parts[0], tuple):
        return bound.checks(encode_key(parts[0]), check_cost(cost), limit)
    # A client who is banned by hand is refused under any compound key that names them.
    groups = [part if isinstance(part, tuple) else (part,) for part in parts]
    clients = [each for index in bound.client_parts for each in groups[index]]
    checks = bound.checks(encode_key(sum(groups, ())), check_cost(cost), limit)
    return checks + [(bound.policy.bans[0], encode_key(client), 0) for client in clients]


def _present(key: Any, visit: Visit) -> Key:
    """A key may come from the client's JSON, which must not be able to make it fail."""

    def usable(part: Any) -> Any:
        if isinstance(part, bool | float | dict | list):
            _unusable_key.log(type(part).__name__)
            return stand_in(visit)
        return stand_in(visit) if part in (None, "", b"", ()) else part

    return tuple(map(usable, key)) if isinstance(key, tuple) and key else usable(key)


def _distinct(checks: list[Check]) -> list[Check]:
    """Rules that share a name share a count, which one request must charge only once."""
    distinct: dict[tuple[str, str, str], Check] = {}
    for check in checks:
        counter, key, cost = check
        place = counter.id, counter.name, key
        first = distinct.setdefault(place, check)
        if first is not check and counter.kind != BAN:
            tighter = counter if counter.capacity < first[0].capacity else first[0]
            distinct[place] = tighter, key, max(cost, first[2])
    if len(distinct) > MAX_CHECKS:
        raise ValueError(f"one request may come under at most {MAX_CHECKS} rates and bans")
    return list(distinct.values())


def _refusal(decision: Decision, visit: Visit, on_limited: OnLimited | None) -> Steps[Refusal]:
    custom = on_limited and (
        yield from resolved(visit.in_app(on_limited, visit.request(), decision))
    )
    return Refusal(429, problem(429, decision.explain()), custom)
