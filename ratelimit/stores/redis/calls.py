"""The arguments and replies of lua/hit.lua and lua/amend.lua. No other code knows their layout."""

from collections.abc import Sequence
from functools import lru_cache

from ratelimit.model.counters import Counter
from ratelimit.model.hits import Check, Hit, Outcome
from ratelimit.runtime.clock import real_time
from ratelimit.stores.base import Amendment, Guard
from ratelimit.stores.redis.layout import Layout
from ratelimit.transport.scripts import Call, Reply, script


def hit_call(layout: Layout, hit: Hit, with_marks: bool = True) -> Call:
    """The call that decides a hit. Without marks, its one check has one key."""
    id = "" if not hit.id else f"{hit.id:x}" if hit.is_block else f"p{hit.id:x}"
    # Tuples, since the garbage collector soon stops visiting one of text, and never a list.
    keys: tuple[str, ...] = ()
    shape: tuple[str, ...] = ()
    args: tuple[str, ...] = (id,)
    once = undone = False
    for check in hit.checks:
        subject, _, kinds = check.key.partition("~")
        keys += (f"{layout.start}{subject}}}:ban",)
        shape += (check.policy.spec,)
        args += (_with_ticket(kinds, hit, check) if check.ticket or hit.margin else kinds,)
        if check.ticket:
            undone = True
        for counter in check.counters:
            keys += (f"{layout.start}{subject}}}{kinds}:{counter.id}",)
            shape += (_quota_spec(counter, hit.now) if counter.quota else counter.spec,)
            args += ("1" if counter.is_slots else f"{check.cost}",)
            if not counter.is_log:
                once = hit.id != 0
            elif counter.is_slots:
                undone = True
    if not with_marks:
        keys, shape = (keys[1], *keys[1:]), ("?", *shape[1:])
    return Call(script("hit"), keys, args, shape, hit.now, once, undone)


def _with_ticket(kinds: str, hit: Hit, check: Check) -> str:
    return " ".join(map(str, (kinds, hit.margin, *(check.ticket or ()))))


def read_answer(hit: Hit, reply: Reply) -> None:
    """Fill in a hit from the reply to its call."""
    read = iter(reply).__next__
    hit.at, hit.refused = read(), False
    since = hit.at + hit.margin
    for check in hit.checks:
        refused = 0
        if marks := read():
            check.ban, check.pause, check.ahead, check.tail = marks
            refused = check.ban or check.pause
        check.outcomes = outcomes = []
        for counter in check.counters:
            outcome = Outcome(counter, read(), read(), read(), since if counter.is_log else read())
            outcomes.append(outcome)
            refused = refused or outcome.wait
        check.refused = refused != 0
        if refused:
            hit.refused = True


def amend_call(
    layout: Layout, amendments: Sequence[Amendment], now: int | None, guard: Guard | None
) -> Call:
    """The call that makes these amendments."""
    keys, shape, args = [], [], []
    here = real_time() if now is None else now
    for counter, key, id, at, old, new, generation in amendments:
        keys.append(layout.key(key, counter.id))
        shape.append(_quota_spec(counter, now) if counter.quota else counter.spec)
        args.append(f"{id:x} {at if old else max(0, here - at)} {old} {new} {generation}")
    if guard:
        keys.append(layout.key(guard.subject, f"receipt:{guard.id}"))
        shape.append("")
        args.append(f"{guard.lifetime}|{guard.expected}|{guard.replacement}")
    return Call(script("amend"), keys, args, tuple(shape), now)


def _quota_spec(counter: Counter, now: int | None) -> str:
    """With three periods to choose from, Redis can go by its own clock."""
    return _with_bounds(counter.spec, counter.bounds(real_time() if now is None else now))


@lru_cache(maxsize=4096)
def _with_bounds(spec: str, bounds: tuple[int, ...]) -> str:
    return " ".join(map(str, (spec, *bounds)))
