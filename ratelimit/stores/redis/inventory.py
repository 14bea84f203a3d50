"""List and describe what is stored, on every node, without holding any of them up."""

from collections.abc import Collection, Sequence

from ratelimit.model.stored import BAN, CountId, StoredCount
from ratelimit.stores.redis.layout import Layout
from ratelimit.transport.node import Node
from ratelimit.transport.runner import Runner
from ratelimit.transport.scripts import Call, Command, Reply, read_only_batch, script

SCAN_PAGE = 1000
KEYS_PER_SCRIPT = 100
KEYS_PER_TRIP = 1000
SLOW = 5.0  # Seconds allowed for a round trip, on top of the timeout.

_SHAPE = ("",)  # One key a call, and nothing that calls share.


async def find(runner: Runner, layout: Layout, subjects: Collection[str] | None) -> list[CountId]:
    """The counts and bans of those subjects, or of all, found by SCAN."""
    # An encoded subject holds none of the characters that a pattern treats specially.
    pattern = f"*{next(iter(subjects))}*" if subjects and len(subjects) == 1 else "*"
    found: set[CountId | None] = set()
    for shard in await runner.primaries():
        cursor = None
        while cursor != 0:
            scan = "SCAN", cursor or 0, "MATCH", layout.start + pattern, "COUNT", SCAN_PAGE
            (reply,) = await runner.dedicated(shard, [scan], SLOW)
            if isinstance(reply, Exception):
                raise runner.failure(shard, reply) from reply
            # A user's cluster client gives a cursor for each node that it asked.
            cursor = int(sum(reply[0].values()) if isinstance(reply[0], dict) else reply[0])
            found.update(map(layout.parse, reply[1]))
    return [id for id in found if id and id.belongs_to(subjects)]


async def survey(
    runner: Runner, layout: Layout, ids: Sequence[CountId], now: int | None
) -> list[StoredCount]:
    """What those counts and bans hold now, leaving out the empty ones."""
    by_node: dict[Node | None, list[tuple[CountId, str]]] = {}
    for id in ids:
        key = layout.key(id.key, id.counter_id)
        by_node.setdefault(runner.topology.last_known(key), []).append((id, key))

    usages: list[StoredCount] = []
    for held in by_node.values():
        for start in range(0, len(held), KEYS_PER_TRIP):
            page = held[start : start + KEYS_PER_TRIP]
            replies = await _describe(runner, page, now)
            for (id, key), reply in zip(page, replies, strict=True):
                while not isinstance(reply, list):  # It moved, or needs another turn.
                    call = Call(script("survey"), [key], (id.kind, str(id.window)), _SHAPE, now)
                    (reply,) = await runner.run(call)
                if id.kind == BAN:
                    bans = zip(reply[::2], reply[1::2], strict=True)
                    usages += [
                        StoredCount(id._replace(name=s.decode()), 0, 0, left) for s, left in bans
                    ]
                elif reply[0]:
                    usages.append(StoredCount(id, *reply))
    return usages


async def _describe(
    runner: Runner, page: list[tuple[CountId, str]], now: int | None
) -> list[Reply]:
    size = 1 if runner.topology.endpoint.sharded else KEYS_PER_SCRIPT
    groups = [page[start : start + size] for start in range(0, len(page), size)]
    lua = script("survey")
    commands: list[Command] = []
    for group in groups:
        args = [value for id, _ in group for value in (id.kind, id.window)]
        head = ("EVALSHA", lua.sha) if commands else ("EVAL", lua.source)
        keys = [key for _, key in group]
        commands.append((*head, len(keys), *keys, *read_only_batch(now, _SHAPE, args)))
    replies = await runner.dedicated(page[0][1], commands, SLOW)
    return [
        each
        for group, reply in zip(groups, replies, strict=True)
        for each in (reply if isinstance(reply, list) else [None] * len(group))
    ]
