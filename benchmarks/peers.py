"""Each library's hit, in every algorithm that it has, as a function of the key."""

import itertools

import limits
import limits.aio.strategies
import throttled
import throttled.asyncio

from ratelimit import Limiter

AMOUNT = 1_000_000  # A minute. Nothing is refused.
LIMIT = f"{AMOUNT}/minute"
ITEM = limits.parse(LIMIT)
STRATEGIES = {
    "fixed": "FixedWindowRateLimiter",
    "moving": "MovingWindowRateLimiter",
    "counter": "SlidingWindowCounterRateLimiter",
}
THROTTLED = ["fixed_window", "sliding_window", "token_bucket", "gcra"]
KEYS = [f"10.0.{n // 250}.{n % 250}" for n in range(1000)]


def keys(count):
    return list(itertools.islice(itertools.cycle(KEYS), count))


def ours(url, **options):
    """Default settings, but a hit that Redis did not decide must not pass for a quick one."""
    return Limiter(LIMIT, store=url, on_store_error="raise", **options)


def limits_strategy(url, name, module=limits.strategies, **options):
    return getattr(module, STRATEGIES[name])(limits.storage.storage_from_string(url, **options))


def _limits_hit(strategy):
    hit = strategy.hit
    return lambda key: hit(ITEM, key)


def _throttled_hit(module, url, algorithm):
    if url == "memory://":
        store = module.store.MemoryStore(options={"MAX_SIZE": 1_000_000})
    else:
        store = module.store.RedisStore(server=url)
    return module.Throttled(using=algorithm, quota=module.per_min(AMOUNT), store=store).limit


def sync_peers(url):
    peers = {f"limits {name}": _limits_hit(limits_strategy(url, name)) for name in STRATEGIES}
    return peers | {f"throttled {a}": _throttled_hit(throttled, url, a) for a in THROTTLED}


def async_peers(url):
    peers = {
        f"limits {name} {client}": _limits_hit(
            limits_strategy(f"async+{url}", name, limits.aio.strategies, implementation=client)
        )
        for name in STRATEGIES
        for client in ("coredis", "redispy")
    }
    # Its sliding window uses keys of different slots, which a cluster refuses.
    working = [a for a in THROTTLED if a != "sliding_window" or "cluster" not in url]
    return peers | {f"throttled {a}": _throttled_hit(throttled.asyncio, url, a) for a in working}


def fastest(results, figure="µs a hit"):
    return min(row[figure] for name, row in results.items() if name.startswith(("limits", "throt")))
