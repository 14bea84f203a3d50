"""Keep apart the counts of unnamed rules that have the same description.

For example, two views that one factory made, each with `limit("5/minute")`, would share a name.
So each gets a qualifier: its routes, and its options that are not the defaults.
"""

from collections.abc import Iterable, Mapping, Sequence

from ratelimit.engine.naming import joined, short_name
from ratelimit.model.counters import DEFAULT_LEASE
from ratelimit.web.bound import BoundRule

_DEFAULTS = {"cost": 1, "count_if": None, "concurrent": None, "lease": DEFAULT_LEASE, "ban": None}


def tell_apart_by_options(rules: Sequence[BoundRule]) -> None:
    """For the rules of one middleware, view or blueprint. Raises if two cannot be told apart."""
    for alike in _alike_groups(rules):
        if len(alike) > 1:
            for bound in alike:
                bound.qualify(_options(bound))
            if conflict := _conflict(alike):
                raise ValueError(conflict)


def tell_apart_by_route(routes_of: Mapping[BoundRule, Sequence[str]]) -> list[str]:
    """For all the rules on an app's routes, each with its routes in sorted order.

    Returns a message for each pair that cannot be told apart.
    """
    lasting = [bound for bound in routes_of if bound.uses_stable_name]
    stable_qualifiers: dict[BoundRule, str] = {}
    for alike in _alike_groups(lasting, "stable_description"):
        stable_qualifiers |= _distinct_routes(alike, routes_of)
    conflicts = []
    for alike in _alike_groups(routes_of):
        for bound, routes in _distinct_routes(alike, routes_of).items():
            # A mounted app is looked at again, without its prefix and the other apps' routes.
            if not bound.routed or (len(alike) > 1 and not bound.qualifier):
                qualifier = joined(routes, _options(bound)) if len(alike) > 1 else bound.qualifier
                bound.qualify(qualifier, stable_qualifiers.get(bound, ""))
            bound.routed = True
        if conflict := _conflict(alike):
            conflicts.append(conflict)
            for bound in alike:
                bound.fail(conflict)
    return conflicts


def _alike_groups(
    rules: Iterable[BoundRule], alike_in: str = "description"
) -> Iterable[list[BoundRule]]:
    groups: dict[tuple[object, str], list[BoundRule]] = {}
    for bound in rules:
        if not bound.rule.name:
            groups.setdefault((bound.settings, getattr(bound, alike_in)), []).append(bound)
    return groups.values()


def _distinct_routes(
    alike: Sequence[BoundRule], routes_of: Mapping[BoundRule, Sequence[str]]
) -> dict[BoundRule, str]:
    """As few of each rule's routes as tell it from the others: none, the first, or all."""
    kinds = len({tuple(routes_of[bound]) for bound in alike})
    for size in (0, 1, None):
        texts = {bound: " ".join(routes_of[bound][:size]) for bound in alike}
        if len(set(texts.values())) == kinds:
            break
    return texts


def _options(bound: BoundRule) -> str:
    """What the description leaves out."""
    values = {name: getattr(bound.rule, name) for name in _DEFAULTS}
    words = [f"{name}={short_name(v)}" for name, v in values.items() if v != _DEFAULTS[name]]
    return joined(*words, bound.rule.algorithm)


def _conflict(alike: Sequence[BoundRule]) -> str | None:
    """Two rules that are equal may share a count. Two that only have alike functions may not."""
    by_name: dict[str, BoundRule] = {}
    for bound in alike:
        if by_name.setdefault(bound.qualifier, bound).rule != bound.rule:
            return (
                f"Two rules are both called {bound.policy.label!r} and apply to the same requests, "
                "so their counts cannot be told apart. Give each a name=."
            )
    return None
