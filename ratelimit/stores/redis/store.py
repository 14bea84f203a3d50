"""The limiter's store on Redis: its keys, and a script call for each operation."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ratelimit.core.counters import BAN, CONSTANT_MEMORY, MANUAL, Check, CountId, Policy
from ratelimit.core.errors import StoreUnavailable
from ratelimit.core.keys import subject_of
from ratelimit.core.logs import Occasional
from ratelimit.core.steps import Steps, sleep
from ratelimit.core.store import Amendment, Hit, Usage, hit_ids
from ratelimit.stores.redis.breaker import Breaker
from ratelimit.stores.redis.courier import tag_of
from ratelimit.stores.redis.inventory import find, survey
from ratelimit.stores.redis.layout import AGAIN, Layout, moment
from ratelimit.stores.redis.runner import NodeDown, Runner, SlotMoving
from ratelimit.stores.redis.scripts import Call, script, texts
from ratelimit.stores.redis.spread import decide_in_parts
from ratelimit.stores.redis.topology import Topology

_PROBE = Policy("probe", "sliding_window").counters("1000/1ms")[-1]


class RedisStore:
    shared = True

    def __init__(self, topology: Topology) -> None:
        self.runner = Runner(topology)
        self.needs_loop = topology.needs_loop
        self.layout = Layout(topology.prefix)
        self._topology = topology
        self._hit_script = script("hit")
        self._breaker = Breaker(self._probe, in_loop=topology.needs_loop)
        self._call_failed = Occasional(logging.ERROR, "%s")

    @property
    def down(self) -> bool:
        return bool(self._breaker.outages)

    def decide(self, hit: Hit) -> Steps[list[int]]:
        if self._topology.by_slot:
            return self._decide_on_cluster(hit)
        return self._run(self._hit_call(hit))

    def _hit_call(self, hit: Hit) -> Call:
        keys, once, name = [], False, self.layout.key
        when, trusted = moment(hit.now)
        args = [str(len(hit.checks)), when, trusted, f"{hit.id:x}" if hit.id else ""]
        for counter, key, cost in hit.checks:
            keys.append(name(key, counter.id))
            args.append(counter.spec)
            if counter.kind == BAN:
                args.append(counter.scope(key))
            else:
                args.append(str(cost))
                once = once or counter.kind in CONSTANT_MEMORY
        return Call(self._hit_script, keys, args, once)

    def _decide_on_cluster(self, hit: Hit) -> Steps[list[int]]:
        deadline = time.monotonic() + self._topology.timeout

        def decide(part: Hit) -> Steps[list[int]]:
            return self._run_splittable(self._hit_call(part), deadline)

        keys = {check[1] for check in hit.checks}
        try:
            if len(keys) == 1:
                reply: list[int] = yield from self._run(self._hit_call(hit), deadline, whole=False)
                return reply
            subjects = [subject_of(key) for _, key, _ in hit.checks]
            return (yield from decide_in_parts(hit, subjects, decide, self.amend))
        except SlotMoving:
            return (yield from decide_in_parts(hit, range(len(hit.checks)), decide, self.amend))

    def amend(self, hit: Hit, amendments: Sequence[Amendment], now: int | None) -> Steps[None]:
        for part in self._parts(amendments):
            keys = [self.layout.key(change.key, change.counter.id) for change in part]
            args = texts(len(part), *moment(now), f"{hit.id:x}", hit.reply[0])
            for counter, _, old, new in part:
                args += texts(counter.spec, old, new)
            once = any(change.counter.kind in CONSTANT_MEMORY for change in part)
            yield from self._run_splittable(Call(script("amend"), keys, args, once), None)

    def renew(self, hit: Hit, slots: Sequence[Check], now: int | None) -> Steps[None]:
        for counter, key, _ in slots:
            args = texts(1, *moment(now), f"{hit.id:x}", counter.spec)
            yield from self._run(Call(script("renew"), [self.layout.key(key, counter.id)], args))

    def ban(self, subject: str, scope: str, length: int, now: int | None) -> Steps[int]:
        args = texts(1, *moment(now), scope, length)
        (left,) = yield from self._run(Call(script("ban"), [self.layout.key(subject, BAN)], args))
        return int(left)

    def unban(self, subject: str, *, manual: bool) -> Steps[bool]:
        call = Call(script("unban"), [self.layout.key(subject, BAN)], ["" if manual else MANUAL])
        return bool((yield from self.runner.run(call)))

    def delete(self, ids: Sequence[CountId]) -> Steps[None]:
        for id in ids:
            key = self.layout.key(id.key, id.counter_id)
            yield from self.runner.run(Call(script("delete"), [key], ()))

    def find(self, subjects: Collection[str] | None) -> Steps[list[CountId]]:
        return find(self.runner, self.layout, subjects)

    def survey(self, ids: Sequence[CountId], now: int | None) -> Steps[list[Usage]]:
        return survey(self.runner, self.layout, ids, now)

    def close(self) -> Steps[None]:
        self._breaker.outages.clear()
        self._topology.close()
        for _ in range(3):  # The loop closes its connections over its next turns.
            yield sleep(0)

    def _parts(self, amendments: Sequence[Amendment]) -> Iterator[Sequence[Amendment]]:
        """On a cluster each goes alone, since its slot may be another, or on the move."""
        if self._topology.by_slot:
            yield from ([amendment] for amendment in amendments)
        else:
            yield amendments

    def _run_splittable(self, call: Call, deadline: float | None) -> Steps[Any]:
        try:
            return (yield from self._run(call, deadline, whole=False))
        except SlotMoving:
            if len(call.keys) > 1:
                raise
        call.once = False  # The note would be a second key, which a moving slot cannot serve.
        return (yield from self._run(call, deadline))

    def _run(self, call: Call, deadline: float | None = None, *, whole: bool = True) -> Steps[Any]:
        if self._breaker.outages and (outage := self._breaker.outage(self._node_of(call))):
            raise StoreUnavailable(str(outage)) from outage.__cause__
        try:
            while (reply := (yield from self.runner.run(call, deadline, whole=whole))) == AGAIN:
                pass  # Redis made progress on a long log, and let others have a turn.
        except NodeDown as error:
            self._breaker.trip(self._node_of(call), call.keys[0], error)
            raise
        except SlotMoving:
            raise
        except StoreUnavailable as error:
            self._call_failed.log(error)
            raise
        return reply

    def _node_of(self, call: Call) -> str:
        node = self._topology.locate(call.keys[0])
        return node.name if node else ""

    def _probe(self, near: str) -> Steps[None]:
        """A real write in the same slot, since a full or read-only Redis still answers PING."""
        hit = Hit([(_PROBE, tag_of(near), 1)], next(hit_ids.numbers), None)
        yield from self.runner.run(self._hit_call(hit))
