"""Every other call's time, and what each algorithm costs Redis."""

import asyncio
import compileall
import subprocess
import sys
import time
from functools import partial

import limits
import redis

import ratelimit
from benchmarks import floors, peers
from benchmarks.harness import interleaved
from benchmarks.timing import in_threads
from ratelimit import Limiter, Quota
from ratelimit.model.counters import KINDS
from ratelimit.testing import FakeClock


def measure(report, server):
    _calls(report, server)
    _features(report, server)
    _redis_time(report, server)
    _redis_time_while_expiring(report, server)
    _imports(report)
    _great_cost(report, server)
    _bytes_per_key(report, server)
    _mass_expiry(report, server)
    _overshoot(report)


def _calls(report, server):
    limiter = peers.ours(server.url)

    def slot(key):
        with limiter.slot(key, 5):
            pass

    calls = {f"hit, {name}": peers.ours(server.url, algorithm=name).hit for name in KINDS}
    calls |= {
        "hit, the user's client": peers.ours(redis.Redis(port=server.port)).hit,
        "peek": limiter.peek,
        "throttle": limiter.throttle(key=lambda key: key)(lambda key: None),
        "hit and settle": lambda key: limiter.settle(limiter.hit(key, 100), 60),
        "hit and refund": lambda key: limiter.refund(limiter.hit(key)),
        "take and free a slot": slot,
    }
    flush, keys = server.client.flushall, peers.keys(2000)
    report.table(
        "Other calls", interleaved({n: in_threads(c, keys, 1, flush) for n, c in calls.items()})
    )


def _features(report, server):
    """What a quota, an override and being ready for an outage add to a hit."""
    plain, keys = peers.ours(server.url), peers.keys(3000)
    ready = Limiter(peers.LIMIT, store=server.url)
    sold = Limiter([peers.LIMIT, Quota(1, "month")], store=server.url, name="api", prefix="sold")

    async def override():
        limit = [peers.LIMIT, Quota(10**9, "month")]
        await asyncio.gather(*(sold.aoverride(key, limit) for key in peers.KEYS))

    def clear_counts():
        server.client.delete("none", *server.client.keys("*:v1:{*"))

    asyncio.run(override())
    assert sold.hit(keys[0], 2)
    hits = {"plain": plain.hit, "ready for an outage": ready.hit, "quota and override": sold.hit}
    results = interleaved({n: in_threads(hit, keys, 1, clear_counts) for n, hit in hits.items()})
    report.table("Features", results)
    for name, most in (("ready for an outage", 1.05), ("quota and override", 1.25)):
        ratio = results[name]["µs a hit"] / results["plain"]["µs a hit"]
        report.target(f"{name}, x a plain hit", ratio, at_most=most)


def _script_time(server):
    return server.client.info("commandstats")["cmdstat_evalsha"]["usec_per_call"]


def _redis_time(report, server):
    def sample(hit):
        hit("warm")
        server.client.flushall()
        server.client.config_resetstat()
        for key in peers.keys(3000):
            hit(key)
        return {"Redis µs": _script_time(server)}

    hits = {
        "ours": peers.ours(server.url).hit,
        "floor": floors.Blocking(server.port).hit,
        "limits moving": peers.sync_peers(server.url)["limits moving"],
    }
    results = interleaved({name: lambda hit=hit: sample(hit) for name, hit in hits.items()})
    report.table("A lone hit", results)
    peer = results["limits moving"]["Redis µs"]
    report.compare(results, "Redis's time, x limits'", lambda r: r["Redis µs"] / peer, at_most=1.5)


def _redis_time_while_expiring(report, server):
    """Under steady traffic, hits leave the window as fast as they come.

    The window is long enough for its older hits to be packed, as those of a minute are.
    """
    rate, window = 2000, 5
    limit, per_window = f"1000/{window} seconds", rate * window

    def sample(hit, hits_a_key):
        server.client.flushall()
        start = time.perf_counter()
        for n in range(per_window * 3 // 2):
            while time.perf_counter() < start + n / rate:
                pass
            if n == per_window:  # The first window is full.
                server.client.config_resetstat()
            assert hit(peers.KEYS[n % (per_window // hits_a_key)])
        return _script_time(server)

    moving = peers.limits_strategy(server.url, "moving")
    hits = {
        "ours": Limiter(limit, store=server.url, on_store_error="raise").hit,
        "limits moving": partial(moving.hit, limits.parse(limit)),
    }
    contenders = {
        name: lambda hit=hit: {f"{size} hits a key": sample(hit, size) for size in (10, 100)}
        for name, hit in hits.items()
    }
    report.table("Redis µs for a lone hit, under steady traffic", interleaved(contenders, 3))


def _imports(report):
    def importing(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        return lambda: {"ms": float(subprocess.check_output([sys.executable, "-c", code])) * 1000}

    compileall.compile_dir(ratelimit.__path__[0], quiet=1)  # As pip has done for the peers.
    modules = ("ratelimit", "asyncio", "limits", "throttled")
    report.table("Import", interleaved({module: importing(module) for module in modules}))


def _stored_bytes(server):
    counts = [key for key in server.client.scan_iter() if b":sent:" not in key]
    return sum(server.client.memory_usage(key, samples=0) for key in counts)


def _great_cost(report, server):
    def sample(hit):
        hit("warm")
        server.client.flushall()
        server.client.config_resetstat()
        assert all(hit("ada") for _ in range(50))
        return {"Redis µs": _script_time(server), "bytes": _stored_bytes(server)}

    ours, moving = peers.ours(server.url), peers.limits_strategy(server.url, "moving")
    hits = {
        "ours": lambda key: ours.hit(key, 10_000),
        "limits moving": lambda key: moving.hit(peers.ITEM, key, cost=10_000),
    }
    results = interleaved({name: lambda hit=hit: sample(hit) for name, hit in hits.items()})
    report.table("50 hits of cost 10,000", results)
    for figure in ("Redis µs", "bytes"):
        share = results["ours"][figure] / results["limits moving"][figure]
        report.target(f"cost 10,000, share of limits' {figure}", share, at_most=0.01)


def _bytes_per_key(report, server):
    """The hits are spread evenly over the window. `limits` stores the same however they come."""
    item, moving = limits.parse("10000/hour"), peers.limits_strategy(server.url, "moving")
    clock = FakeClock()
    hits = {a: Limiter("10000/hour", store=server.url, algorithm=a, clock=clock).hit for a in KINDS}
    hits["limits moving"] = lambda key: moving.hit(item, key)
    results = {name: {} for name in hits}
    for name, hit in hits.items():
        for count in (1, 10, 100, 1000, 10_000):
            server.client.flushall()
            for _ in range(count):
                assert hit("203.0.113.7")
                clock.advance(3599 / count)
            results[name][f"{count} hits"] = _stored_bytes(server)
    report.table("Redis bytes for one key", results)
    for column, most in (("100 hits", 0.5), ("1000 hits", 0.5), ("10000 hits", 1)):
        share = results["sliding_window"][column] / results["limits moving"][column]
        report.target(f"bytes after {column}, share of limits' moving window", share, at_most=most)


def _mass_expiry(report, server):
    async def fill(limiter, cost):
        for _ in range(100):
            await asyncio.gather(*(limiter.ahit("ada", cost) for _ in range(1000)))

    for cost in (1, 3):
        server.client.flushall()
        clock = FakeClock()
        limiter = peers.ours(server.url, clock=clock, timeout=5)
        asyncio.run(fill(limiter, cost))
        clock.advance(60)
        server.client.config_set("slowlog-log-slower-than", 20)
        server.client.config_set("slowlog-max-len", 10_000)
        server.client.slowlog_reset()
        start = time.perf_counter()
        assert limiter.hit("ada").remaining == peers.AMOUNT - 1
        waited = (time.perf_counter() - start) * 1000
        longest = max(entry["duration"] for entry in server.client.slowlog_get(10_000)) / 1000
        server.client.config_set("slowlog-log-slower-than", 10_000)
        what = f"100,000 entries of cost {cost} expire at once (the hit took {waited:.0f} ms)"
        report.target(f"{what}, longest script in ms", longest, at_most=5)


def _overshoot(report):
    """A client who takes all it can, from each of many starting times, at 100/minute."""
    results = {}
    for algorithm in KINDS:
        most = 0
        for start in (0, 15, 30, 45, 59, 59.9):
            clock, times = FakeClock(), []
            limiter = Limiter("100/minute", store="memory://", algorithm=algorithm, clock=clock)
            clock.advance(start)
            for tick in range(1800):
                while limiter.hit("ada"):
                    times.append(tick)
                clock.advance(0.1)
            most = max(most, *(sum(t <= other < t + 600 for other in times) for t in times))
        results[algorithm] = {"most in 60 s": most}
    report.table("Overshoot at 100/minute", results)
