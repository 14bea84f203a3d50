"""The atomic tools against redis-py's own Lock and a WATCH/MULTI loop, each as it comes."""

import multiprocessing
import random
import statistics
import time
from functools import partial

import redis

from benchmarks.harness import interleaved
from ratelimit.atomic import Lock, Stock

LOCKINGS = 2000
HAND_OVERS = 10
BUYERS = 8
UNITS = 2000

_fork = multiprocessing.get_context("fork")


def measure(report, server):
    locks = {
        "ratelimit": lambda: partial(Lock, "bench", store=server.url, lease=30),
        "redis-py": lambda: partial(redis.Redis.from_url(server.url).lock, "bench", timeout=30),
    }

    results = interleaved({name: partial(_uncontended, open()) for name, open in locks.items()})
    report.table("Lock and release, uncontended, a new object each time", results)
    ratio = results["ratelimit"]["per second"] / results["redis-py"]["per second"]
    report.target("uncontended lock, times redis-py's", ratio, at_least=1.5)

    results = interleaved({name: partial(_hand_over, open()) for name, open in locks.items()})
    report.table("From a release until a waiting process holds the lock", results)
    ratio = results["redis-py"]["median ms"] / results["ratelimit"]["median ms"]
    report.target("lock hand-over, times as fast as redis-py's", ratio, at_least=10)

    shops = {"ratelimit": _scripted_shop, "WATCH/MULTI": _watching_shop}
    results = interleaved({name: partial(_sale, shop, server.url) for name, shop in shops.items()})
    report.table(f"{BUYERS} processes buy one item until it is sold out", results)
    ratio = results["ratelimit"]["sold a second"] / results["WATCH/MULTI"]["sold a second"]
    report.target("stock on one hot item, times a WATCH/MULTI loop", ratio, at_least=3)


def _uncontended(new_lock):
    with new_lock():
        pass
    started, cpu = time.perf_counter(), time.process_time()
    for _ in range(LOCKINGS):
        with new_lock():
            pass
    return {
        "per second": LOCKINGS / (time.perf_counter() - started),
        "CPU µs": (time.process_time() - cpu) / LOCKINGS * 1e6,
    }


def _hand_over(new_lock):
    ours, theirs = _fork.Pipe()

    def wait_for_it():
        while theirs.recv():
            with new_lock():
                held_at = time.monotonic()
            theirs.send(held_at)

    waiter = _fork.Process(target=wait_for_it, daemon=True)
    waiter.start()
    delays = []
    for _ in range(HAND_OVERS):
        with new_lock():
            ours.send(True)
            time.sleep(random.uniform(0.02, 0.12))  # Any point of redis-py's 0.1 s between polls.
            released_at = time.monotonic()
        delays.append(ours.recv() - released_at)
    ours.send(False)
    waiter.join()
    return {"median ms": statistics.median(delays) * 1000, "worst ms": max(delays) * 1000}


def _scripted_shop(url):
    stock = Stock("bench", store=url, timeout=5)
    return partial(stock.add, "hot"), partial(stock.take, "hot")


def _watching_shop(url):
    client = redis.Redis.from_url(url)

    def take(pipeline):
        if int(pipeline.get("hot")) < 1:
            return False
        pipeline.multi()
        pipeline.decr("hot")
        return True

    buy = partial(client.transaction, take, "hot", value_from_callable=True)
    return partial(client.incrby, "hot"), buy


def _sale(open_shop, url):
    start, sales = _fork.Barrier(BUYERS + 1), _fork.SimpleQueue()

    def buy_all():
        add, take = open_shop(url)
        add(UNITS // BUYERS)
        start.wait()
        sold = 0
        while take():
            sold += 1
        sales.put(sold)

    buyers = [_fork.Process(target=buy_all, daemon=True) for _ in range(BUYERS)]
    for buyer in buyers:
        buyer.start()
    start.wait()
    started = time.perf_counter()
    sold = sum(sales.get() for _ in buyers)
    seconds = time.perf_counter() - started
    for buyer in buyers:
        buyer.join()
    assert sold == UNITS, f"sold {sold} of {UNITS}"
    return {"sold a second": sold / seconds}
