"""Ban a key that breaches a rule with `ban=`."""

from collections.abc import Awaitable, Callable

from ratelimit.engine.backend import Backend
from ratelimit.model.counters import Counters, Policy
from ratelimit.model.hits import Check, Hit
from ratelimit.model.keys import subject_of
from ratelimit.stores.base import Amendment

_CONFIRMED = Policy("confirmed hits", "sliding_window", slots_only=True)  # Has no overrides.


async def ban_if_breached(
    decide: Callable[[Hit], Awaitable[None]], backend: Backend, check: Check
) -> None:
    """Ban the key of a refused check, unless only slots or unconfirmed hits refused it."""
    policy = check.policy
    breached = [o.counter for o in check.outcomes if o.wait and not o.counter.is_slots]
    if not (policy.ban and breached):
        return
    if policy.conditional:
        peek = Hit(
            [Check(_CONFIRMED, _confirmed(tuple(breached)), check.key, check.cost)], charge=False
        )
        await decide(peek)
        if not any(outcome.wait for outcome in peek.checks[0].outcomes):
            return
    for scope in policy.ban_scopes(check.key):
        check.ban = await backend.mark(subject_of(check.key), scope, policy.ban)


def confirmations(hit: Hit, check: Check, now: int) -> list[Amendment]:
    """What adds a conditional rule's hit to the counts that its ban goes by."""
    cost = hit.ledger_of(check).cost
    if not (check.policy.ban and check.policy.conditional and hit.charged(check) and cost):
        return []
    return [Amendment(each, check.key, hit.id, now, 0, cost) for each in _confirmed(check.counters)]


def _confirmed(counters: Counters) -> Counters:
    return tuple(counter.confirmed() for counter in counters if not counter.is_slots)
