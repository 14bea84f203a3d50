"""What `doctor` asks of each Redis primary, and what it makes of the answers."""

import statistics
import time
from collections.abc import Iterator
from itertools import islice

from redis.exceptions import MovedError
from rich.filesize import decimal

from ratelimit.cli.smoke_test import Finding, smoke_test, spare_subjects
from ratelimit.cli.terminal import counted
from ratelimit.model.stored import BAN
from ratelimit.runtime.drivers import run
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.stores.redis.store import RedisStore
from ratelimit.transport.endpoint import Kind
from ratelimit.transport.runner import Shard
from ratelimit.transport.scripts import Reply, Value
from ratelimit.transport.slots import SLOTS, tag_of

OLDEST_VERSION = (6, 2)
ROUND_TRIPS = 15
SLOW_ROUND_TRIP = 0.01
LARGE_SKEW = 1.0
NEARLY_FULL = 0.9
SLOWLOG_ENTRIES = 128
REDIRECT_KEYS = 64


def examine_redis(store: RedisStore) -> dict[str, list[Finding]]:
    """Each primary's findings. Raises `StoreUnavailable` if none of them answers."""
    shards = run(store.runner.primaries())
    findings: dict[str, list[Finding]] = {shard.name: [] for shard in shards}
    errors = []
    for shard in shards:
        try:
            findings[shard.name].extend(_Examination(store, shard).findings())
        except StoreUnavailable as error:
            findings[shard.name] = [Finding("reachable", "fail", str(error))]
            errors.append(error)
    if len(errors) == len(shards):
        raise errors[0] if errors else StoreUnavailable("no node of the cluster serves any slot")
    return findings


class _Examination:
    def __init__(self, store: RedisStore, shard: Shard) -> None:
        self._store = store
        self._shard = shard
        self._topology = store.runner.topology

    def findings(self) -> Iterator[Finding]:
        self._ask("PING")  # Connects, which must not count as part of a round trip.
        yield Finding("reachable", "ok", "it answers")
        info = self._info()
        yield _version(info)
        yield from self._timing()
        yield self._endpoint()
        if self._topology.endpoint.follows_slots:
            yield self._slots()
        elif self._redirects():
            yield Finding("cluster", "fail", "it is part of a cluster: use redis+cluster://")
        script_time = _script_time(self._info("commandstats"))  # Before we add to it.
        yield self._scripts()
        yield self._listing()
        yield _eviction(info)
        yield script_time
        yield self._slow_log()

    def _ask(self, *command: Value) -> Reply:
        """The reply, or the error with which Redis refused."""
        return run(self._store.runner.dedicated(self._shard, [command]))[0]

    def _info(self, *section: str) -> dict[str, str]:
        return _fields(self._ask("INFO", *section))

    def _timing(self) -> Iterator[Finding]:
        trips = []
        for _ in range(ROUND_TRIPS):
            began = time.perf_counter()
            reply = self._ask("TIME")
            trips.append((time.perf_counter() - began, time.time(), reply))
        typical = statistics.median(length for length, _, _ in trips)
        detail = f"{typical * 1000:.2f} ms from here, which a hit waits for"
        yield Finding("round trip", "warn" if typical > SLOW_ROUND_TRIP else "ok", detail)

        length, ended, reply = min(trips, key=lambda trip: trip[0])
        if isinstance(reply, Exception):
            yield Finding("clock", "unknown", str(reply))
            return
        skew = ended - length / 2 - (int(reply[0]) + int(reply[1]) / 1e6)
        detail = f"this host is {abs(skew) * 1000:,.1f} ms {'ahead' if skew > 0 else 'behind'}"
        if abs(skew) > LARGE_SKEW:
            yield Finding("clock", "warn", f"{detail}. Counts go by Redis's clock; check both.")
        else:
            yield Finding("clock", "ok", detail)

    def _endpoint(self) -> Finding:
        kind = self._topology.endpoint.kind
        if kind is None:
            detail = "it refused the probe's write, so clients are kept apart as on a cluster"
            return Finding("endpoint", "unknown", detail)
        together = "share script calls" if kind is Kind.PLAIN else "get a script call each"
        return Finding("endpoint", "ok", f"{kind.value}. Different clients {together}.")

    def _redirects(self) -> bool:
        """Whether it answers MOVED for some keys, as a node of a cluster does."""
        subjects = islice(spare_subjects(), REDIRECT_KEYS)
        reads = [("ZCARD", self._store.layout.key(subject, BAN)) for subject in subjects]
        shard = self._shard._replace(key=None)
        replies = run(self._store.runner.dedicated(shard, reads))
        return any(isinstance(reply, MovedError) for reply in replies)

    def _slots(self) -> Finding:
        served = _fields(self._ask("CLUSTER", "INFO")).get("cluster_slots_ok")
        if served is None:
            return Finding("cluster", "unknown", "CLUSTER INFO is not allowed")
        detail = f"{int(served):,} of {SLOTS:,} slots are served"
        return Finding("cluster", "ok" if int(served) == SLOTS else "fail", detail)

    def _scripts(self) -> Finding:
        if self._shard.key:
            return smoke_test(self._store, tag_of(self._shard.key), "scripts")
        for subject in islice(spare_subjects(), 20 * SLOTS):  # Enough for a node with one slot.
            if self._topology.last_known(self._store.layout.key(subject, BAN)) is self._shard.node:
                return smoke_test(self._store, subject, "scripts")
        return Finding("scripts", "unknown", "it no longer serves any slot")

    def _listing(self) -> Finding:
        reply = self._ask("SCAN", 0, "COUNT", 1)
        if isinstance(reply, Exception):
            return Finding("listing", "warn", f"the other subcommands need SCAN: {reply}")
        return Finding("listing", "ok", "SCAN is allowed")

    def _slow_log(self) -> Finding:
        entries = self._ask("SLOWLOG", "GET", SLOWLOG_ENTRIES)
        if isinstance(entries, Exception):
            return Finding("slow log", "unknown", str(entries))
        start = self._store.layout.start.encode()
        ours = [
            microseconds
            for _, _, microseconds, words, *_ in entries
            if words[0].upper().startswith(b"EVAL") and any(w.startswith(start) for w in words)
        ]
        if not ours:
            return Finding("slow log", "ok", "none of the limiter's scripts is in it")
        calls = counted(len(ours), "script call")
        detail = f"it holds {calls} of the limiter's; the slowest took {max(ours) / 1000:,.1f} ms"
        return Finding("slow log", "warn", detail)


def _fields(reply: bytes | Exception) -> dict[str, str]:
    lines = [] if isinstance(reply, Exception) else reply.decode(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines) if value}


def _version(info: dict[str, str]) -> Finding:
    if "valkey_version" in info:
        return Finding("version", "ok", f"Valkey {info['valkey_version']}")
    version = info.get("redis_version")
    if version is None:
        return Finding("version", "unknown", "INFO is not allowed")
    if tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        return Finding("version", "warn", f"Redis {version}; the oldest supported is {oldest}")
    return Finding("version", "ok", f"Redis {version}")


def _eviction(info: dict[str, str]) -> Finding:
    if not {"maxmemory", "maxmemory_policy", "used_memory"} <= info.keys():
        return Finding("eviction", "unknown", "INFO does not give the memory settings")
    most, used, policy = int(info["maxmemory"]), int(info["used_memory"]), info["maxmemory_policy"]
    if not most:
        return Finding("eviction", "ok", f"{decimal(used)} used, with no maxmemory")
    state = f"{decimal(used)} of {decimal(most)} used, under {policy}"
    if policy != "noeviction":  # Counts expire, so the volatile policies take them too.
        evicted = int(info.get("evicted_keys", 0))
        detail = (
            f"{state}, which drops counts when memory is full ({counted(evicted, 'key')} evicted "
            "so far). Set maxmemory-policy to noeviction."
        )
        return Finding("eviction", "fail" if evicted else "warn", detail)
    if used > NEARLY_FULL * most:
        return Finding("eviction", "warn", f"{state}. A full Redis refuses hits.")
    return Finding("eviction", "ok", state)


def _script_time(stats: dict[str, str]) -> Finding:
    if not stats:
        return Finding("script time", "unknown", "INFO commandstats gives nothing")
    calls = microseconds = 0
    for command in stats.keys() & {"cmdstat_eval", "cmdstat_evalsha"}:
        figures = dict(pair.split("=") for pair in stats[command].split(","))
        calls += int(figures["calls"])
        microseconds += int(figures["usec"])
    if not calls:
        return Finding("script time", "ok", "no script has run yet")
    detail = f"{microseconds / calls:,.0f} µs a call, over {counted(calls, 'call')} of any script"
    return Finding("script time", "ok", detail)
