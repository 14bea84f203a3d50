"""Time a function of a key from one thread, many threads or many tasks."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from benchmarks.harness import p99


def _figures(times, start, cpu_start):
    return {
        "µs a hit": (perf_counter() - start) / len(times) * 1e6,
        "CPU µs": (time.process_time() - cpu_start) / len(times) * 1e6,
        "p99 µs": p99(times) * 1e6,
    }


def _each(hit, keys):
    times = []
    for key in keys:
        before = perf_counter()
        hit(key)
        times.append(perf_counter() - before)
    return times


def in_threads(hit, keys, threads=1, prepare=lambda: None):
    def sample():
        prepare()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(hit, keys[: 4 * threads]))  # Connect, and load the scripts.
            start, cpu = perf_counter(), time.process_time()
            shares = pool.map(_each, [hit] * threads, [keys[n::threads] for n in range(threads)])
            return _figures([seconds for share in shares for seconds in share], start, cpu)

    return sample


def in_tasks(runner, hit, keys, tasks=1, prepare=lambda: None):
    async def work(share, times):
        for key in share:
            before = perf_counter()
            await hit(key)
            times.append(perf_counter() - before)

    async def sample():
        prepare()
        await hit(keys[0])
        await asyncio.gather(*map(hit, keys[:tasks]))
        times, start, cpu = [], perf_counter(), time.process_time()
        await asyncio.gather(*(work(keys[n::tasks], times) for n in range(tasks)))
        return _figures(times, start, cpu)

    return lambda: runner.run(sample())
