"""Time a function of a key from one thread, many threads or many tasks."""

import asyncio
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from benchmarks.harness import p99


def _now():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return perf_counter(), time.process_time(), usage.ru_nvcsw + usage.ru_nivcsw


def _figures(times, start):
    wall, cpu, switches = (
        (end - began) / len(times) for began, end in zip(start, _now(), strict=True)
    )
    return {
        "µs a hit": wall * 1e6,
        "CPU µs": cpu * 1e6,
        "p99 µs": p99(times) * 1e6,
        "switches": switches,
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
            start = _now()
            shares = pool.map(_each, [hit] * threads, [keys[n::threads] for n in range(threads)])
            return _figures([seconds for share in shares for seconds in share], start)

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
        times, start = [], _now()
        await asyncio.gather(*(work(keys[n::tasks], times) for n in range(tasks)))
        return _figures(times, start)

    return lambda: runner.run(sample())
