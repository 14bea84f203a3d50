"""A rule bound to a limiter: its name, its counters, and the checks that it makes of a request."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ratelimit.engine.naming import Owner, counters_under, joined, limit_name, short_name
from ratelimit.model.counters import Counters, Policy
from ratelimit.model.hits import Check
from ratelimit.model.keys import Key, encode_key
from ratelimit.model.rates import check_cost
from ratelimit.runtime.drivers import resolved
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.web.keys import (
    FieldSource,
    KeySource,
    SeveralValues,
    by_ip,
    by_route,
    by_user,
    fallback_key,
)
from ratelimit.web.request import AmbiguousRequest, RequestView
from ratelimit.web.rules import Rule, key_parts
from ratelimit.web.settings import WebSettings

# For a preflight, where the rule's limit is a function that fails without a user.
PREFLIGHT_LIMIT = "100/minute"

_EACH_ROUTE = KeySource("route", lambda request: request.framework.route(request).label)
_MISSING = KeySource("missing", lambda request: None)
_unusable_key = ThrottledLog(
    logging.WARNING, "A key function gave a %s, so the address was counted"
)


class ResolvedRule(NamedTuple):
    """A rule's values for one request, with each user's function replaced by its answer."""

    key: Sequence[Key | KeySource]
    counters: Counters
    cost: int


class BoundRule:
    """A rule with its limiter's defaults filled in.

    Attributes:
        description: Its name, or for an unnamed rule, a name made of its owner, methods, paths,
            limit and key. Where another rule has the same, `qualify` adds to it.
        stable_description: The same without the limit. Bans and quotas go by it, so that they
            outlast a change of amount.
        fixed: Its values, if it calls no user's function.
    """

    def __init__(
        self, settings: WebSettings, rule: Rule, owner: Owner, *, for_preflights: bool = False
    ) -> None:
        self.settings = settings
        self.rule = rule
        self.methods = rule.methods and {*rule.methods, *(["HEAD"] * ("GET" in rule.methods))}
        self.conflict: str | None = None
        self.routed = False  # Its app's routes have been looked at.
        self.qualifier = ""
        self._stable_qualifier = ""
        self._owner = owner
        self._for_preflights = for_preflights
        self.bind()

    def bind(self) -> None:
        """Take the limiter's defaults as they are now."""
        rule, settings = self.rule, self.settings
        self.engine = settings.engine
        self.limit = rule.limit
        if rule.limit is None and rule.concurrent is None:
            self.limit = settings.limit
            if self.limit is None:
                raise ValueError("there is no limit: give one to the rule, or to Limiter()")
        self._own_key = key_parts(rule.key)
        self._key = self._own_key or settings.key
        if rule.default:
            self._key += (_EACH_ROUTE,)
        self._client_parts = [
            index
            for index, part in enumerate(self._key)
            if callable(part) and part not in (by_route, _EACH_ROUTE)
        ]
        self.is_shared = not self._client_parts
        self.uses_user = by_user in self._key
        self.calls_functions = any(
            callable(value) and not isinstance(value, KeySource)
            for value in (*self._key, self.limit, rule.cost, rule.concurrent)
        )
        self.description = self._name(self._owner.name, with_limit=True)
        self.stable_description = joined(
            self._name(self._owner.name, with_limit=False),
            short_name(rule.cost) if callable(rule.cost) else None if rule.cost == 1 else "cost",
            short_name(rule.count_if) if rule.count_if else None,
        )
        named_after_view = self._owner.name and not rule.name
        is_taken = named_after_view and settings.registry.named(self.description)
        self.qualify(self.qualifier, self._stable_qualifier)
        if is_taken or (named_after_view and self._has_quota):
            settings.registry.add_per_route(self.policy)

    def qualify(self, qualifier: str, stable_qualifier: str = "") -> None:
        """Name its counts apart from those of a rule with the same description.

        `stable_qualifier` does that for its bans and quotas alone.
        """
        self.qualifier, self._stable_qualifier = qualifier, stable_qualifier
        vars(self).pop("preflights", None)
        names = [self.description]
        if self._owner.script_name and not (self.rule.name or qualifier):
            names.insert(0, self._name(self._owner.script_name, with_limit=True))
        policies = self._policies = [self._policy(name) for name in names]
        self.policy = policies[0]
        rates = None if callable(self.limit) else counters_under(policies, self.limit, None)
        for policy in policies:
            self.settings.registry.add_rule(policy, rates, compound=len(self._key) > 1)
        self._has_quota = rates is None or any(counter.quota for counter in rates)  # Or may have.
        self.uses_stable_name = self._has_quota or bool(self.rule.ban)
        self.fixed = None if self.calls_functions or self.conflict else self._without_functions()

    def _without_functions(self) -> ResolvedRule:
        values: tuple[Any, ...] = self._key, self.limit, self.rule.concurrent, self.rule.cost
        key, limit, concurrent, cost = values
        return ResolvedRule(
            key, counters_under(self._policies, limit, concurrent), check_cost(cost)
        )

    def fail(self, conflict: str) -> None:
        """Make its requests fail, as its count cannot be told from another rule's."""
        self.conflict, self.fixed = conflict, None

    @cached_property
    def preflights(self) -> "BoundRule":
        """The rule that counts its preflights, which no response refunds and which earn no ban."""
        rule = replace(self.rule, count_if=None, ban=None)
        bound = BoundRule(self.settings, rule, self._owner, for_preflights=True)
        bound.qualify(self.qualifier, self._stable_qualifier)
        return bound

    def checks(self, request: RequestView, values: ResolvedRule) -> list[Check]:
        """What the store is to be asked."""
        sources, counters, cost = values
        parts: list[Any] = []
        try:
            for part in sources:
                if isinstance(part, KeySource):
                    part = part.read(request) or fallback_key(request)
                elif isinstance(part, tuple):
                    part = tuple(
                        fallback_key(request) if isinstance(p, KeySource) else p for p in part
                    )
                parts.append(part)
        except AmbiguousRequest:
            if self.policy.shadow:
                return []
            raise
        if len(parts) == 1 and not isinstance(parts[0], tuple):
            return [Check(self.policy, counters, encode_key(parts[0]), cost)]
        groups = [part if isinstance(part, tuple) else (part,) for part in parts]
        checks = [Check(self.policy, counters, encode_key(sum(groups, ())), cost)]
        # A client who is banned by hand is refused under any compound key that names them.
        for index in () if self.policy.shadow else self._client_parts:
            checks += [Check(self.policy, (), encode_key(client), 0) for client in groups[index]]
        return checks

    async def resolve(self, request: RequestView, errors: list[Exception]) -> list[ResolvedRule]:
        """Call the rule's functions. There is a result for each key that the request may have.

        The error of one that fails is added to `errors`, and a default takes its answer's place,
        so that the request still counts.
        """
        if self.conflict:
            raise RuntimeError(self.conflict)

        async def answer(option: Any, default: object) -> Any:
            try:
                if isinstance(option, FieldSource):
                    return await option.read(request)
                if not callable(option) or isinstance(option, KeySource):
                    return option
                value = await resolved(request.framework.call(option, request))
                if isinstance(value, tuple):  # It may hold what `by_field` gave.
                    return tuple([await resolved(part) for part in value])
                return value
            except AmbiguousRequest:
                if self.policy.shadow:
                    return default
                raise
            except Exception as error:
                # A preflight has no credentials, so functions that expect them fail on it.
                if not self._for_preflights:
                    errors.append(error)
                return default

        key = [_usable(await answer(part, None)) for part in self._key]
        limit = await answer(self.limit, PREFLIGHT_LIMIT if self._for_preflights else None)
        concurrent = await answer(self.rule.concurrent, None)
        cost = await answer(self.rule.cost, 1)
        try:
            counters, cost = counters_under(self._policies, limit, concurrent), check_cost(cost)
        except (TypeError, ValueError) as error:  # A function gave something unusable.
            errors.append(error)
            counters, cost = (), 0
        return [ResolvedRule(reading, counters, cost) for reading in _readings(tuple(key))]

    def _name(self, owner: str, *, with_limit: bool) -> str:
        """A bare `Rule()` gets the limiter's own name, and so shares its counts."""
        rule, settings = self.rule, self.settings
        if rule.name:
            return rule.name
        inherits = settings.name and rule.limit is None and self.limit is not None
        return joined(
            settings.name,
            owner,
            *(rule.methods or ()),
            *(rule.path or ()),
            limit_name(self.limit) if with_limit and not inherits else None,
            *(short_name(part) for part in self._own_key if rule.key is not by_ip),
            "default" if rule.default else None,
            "trial" if rule.shadow else None,
        )

    def _policy(self, name: str) -> Policy:
        rule, suffix = self.rule, "(preflight)" if self._for_preflights else None
        stable = joined(self.stable_description, self.qualifier or self._stable_qualifier)
        is_given = name in (rule.name, self.settings.name) and not self.qualifier
        return Policy(
            joined(name, self.qualifier, suffix),
            rule.algorithm or self.settings.algorithm,
            title=rule.name or self.settings.name or "default",
            stable_name=None if is_given else joined(stable or "default", suffix),
            owner=self.settings.registry.own_name,
            shadow=rule.shadow,
            ban=rule.ban,
            conditional=rule.count_if is not None,
            metered=rule.cost != 1,
            lease=rule.lease,
            prefetch=self.settings.prefetch if rule.prefetch is None else rule.prefetch,
        )


def _readings(key: Any) -> Sequence[Any]:
    """The key, once with each value of the fields in it."""
    if isinstance(key, tuple):
        return list(itertools.product(*map(_readings, key)))
    return key.values if isinstance(key, SeveralValues) else (key,)


def _usable(key: object) -> Any:
    """A key may come from the client's JSON, which must not be able to make it fail."""
    if isinstance(key, tuple) and key:
        return tuple(map(_usable, key))
    if isinstance(key, bool | float | dict | list):
        _unusable_key.log(type(key).__name__)
        return _MISSING
    return _MISSING if key in (None, "", b"", ()) else key
