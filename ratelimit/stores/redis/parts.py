"""Charge all or none where one script cannot: across a cluster's slots, or in a moving slot."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from ratelimit.model.hits import Check, Hit
from ratelimit.model.keys import subject_of
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.stores.base import Amendment, refunds_of

Decide: TypeAlias = Callable[[Hit, bool], Awaitable[None]]
Amend: TypeAlias = Callable[[Sequence[Amendment], int | None], Awaitable[object]]


class Part(NamedTuple):
    """What one script call decides: copies of a hit's checks, or of some of their counters."""

    originals: Sequence[Check]
    hit: Hit
    with_marks: bool = True


def by_subject(checks: Sequence[Check]) -> list[Part]:
    """A part for each subject, whose keys share a slot."""
    groups: dict[str, list[Check]] = {}
    for check in checks:
        groups.setdefault(subject_of(check.key), []).append(check)
    return [Part(group, Hit([check.copy() for check in group], False)) for group in groups.values()]


def by_counter(checks: Sequence[Check]) -> list[Part]:
    """A part for each Redis key: a check's marks, and each of its counts.

    A waiter's ticket is left out, so while a slot moves, waiters keep the limit but not the order.
    """
    return [
        Part([check], Hit([Check(check.policy, some, check.key, check.cost)], False), not some)
        for check in checks
        for some in [(), *((counter,) for counter in check.counters)]
    ]


async def decide_in_parts(hit: Hit, parts: Sequence[Part], decide: Decide, amend: Amend) -> None:
    """Charge each part in turn, and take the charges back if a later one refuses.

    All but the first are looked at beforehand, so that a client who is plainly refused never
    holds a share of another count, even for a moment.
    """
    for part in parts:
        part.hit.now, part.hit.margin, part.hit.is_block = hit.now, hit.margin, hit.is_block
    for part in parts[1:]:
        await decide(part.hit, part.with_marks)
    allowed = all(part.hit.allowed for part in parts[1:])
    charged: list[Hit] = []
    try:
        for part in parts:
            charges = hit.id and allowed and any(check.counters for check in part.hit.checks)
            if charges or part is parts[0]:
                part.hit.id = hit.id if charges else 0
                await decide(part.hit, part.with_marks)
                allowed = allowed and part.hit.allowed
                if charges and allowed:
                    charged.append(part.hit)
    except StoreUnavailable:
        await _roll_back(charged, amend)
        raise
    if not allowed:
        await _roll_back(charged, amend)
    _gather(hit, parts)


def _gather(hit: Hit, parts: Sequence[Part]) -> None:
    hit.at, hit.refused = parts[0].hit.at, any(part.hit.refused for part in parts)
    for check in hit.checks:
        check.outcomes, check.ban, check.refused = (), 0, False
    for part in parts:
        for check, answer in zip(part.originals, part.hit.checks, strict=True):
            check.outcomes = [*check.outcomes, *answer.outcomes]
            check.ban, check.pause = max(check.ban, answer.ban), max(check.pause, answer.pause)
            check.refused |= answer.refused


async def _roll_back(parts: list[Hit], amend: Amend) -> None:
    for part in parts:
        with suppress(StoreUnavailable):  # Then the charge stands, which admits no one extra.
            await amend(refunds_of(part), part.now)
