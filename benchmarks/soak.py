"""Five minutes of mixed load while Redis restarts. Fails if memory, threads or descriptors grow."""

import asyncio
import collections
import itertools
import logging
import statistics
import sys
import threading
import time

import psutil

from ratelimit import Limiter
from tests.support.servers import RedisServer

SECONDS = int(sys.argv[1]) if len(sys.argv) > 1 else 300
PERIODS = 10

logging.getLogger("ratelimit").setLevel(logging.CRITICAL)
stop, keys, outcomes = threading.Event(), itertools.count(), collections.Counter()


def from_a_thread(limiter):
    while not stop.wait(0.001):
        with limiter.slot(next(keys), 5):
            outcomes[limiter.hit(next(keys)).degraded] += 1


def from_new_loops(limiter):
    async def task():
        for _ in range(200):
            outcomes[(await limiter.ahit(next(keys) % 5000)).degraded] += 1
            await asyncio.sleep(0.005)

    async def tasks():
        await asyncio.gather(*(task() for _ in range(32)))

    while not stop.is_set():
        asyncio.run(tasks())


def footprint(seconds):
    process, samples = psutil.Process(), []
    for _ in range(20):
        time.sleep(seconds / 20)
        samples.append((process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


with RedisServer() as server:
    limiter = Limiter("2/second", store=server.url)
    work = [from_a_thread] * 4 + [from_new_loops]
    threads = [threading.Thread(target=each, args=(limiter,), daemon=True) for each in work]
    for thread in threads:
        thread.start()
    rows = []
    print("restarts      MB  threads  descriptors        hits  degraded")
    for period in range(1, PERIODS + 1):
        server.kill()
        time.sleep(2)
        server.start()
        rows.append(footprint(SECONDS / PERIODS - 2))
        counts = period, *rows[-1], outcomes.total(), outcomes[True]
        print("{:8} {:7.1f} {:8.0f} {:12.0f} {:11,} {:9,}".format(*counts), flush=True)
    alive = all(thread.is_alive() for thread in threads)
    stop.set()

(memory, *handles), (last_memory, *last_handles) = rows[2], rows[-1]
grew = last_memory > memory * 1.1 or any(
    b > a + 1 for a, b in zip(handles, last_handles, strict=True)
)
sys.exit("A caller failed." if not alive else "The footprint grew." if grew else 0)
