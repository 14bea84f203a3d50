"""The `ratelimit` command on large input: `replay` of a long log, and `top` over many keys."""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import ROUNDS, interleaved
from ratelimit import Limiter

LINES = 1_000_000
CLIENTS = 50_000
KEYS = 100_000
TURNS = min(ROUNDS, 3)  # Each takes seconds.
BROWSER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0"

# A child's peak memory starts at its parent's, so a small parent stands in between.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, "-m", "ratelimit", "--json", *sys.argv[1:]], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(*arguments):
    """Its JSON, its seconds from start to exit, and its peak memory in MB."""
    output = subprocess.check_output([sys.executable, "-c", _METER, *arguments], text=True)
    answer, figures = output.splitlines()
    seconds, peak = map(float, figures.split())
    return json.loads(answer), seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def combined_line(address, at):
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(at))
    return f'{address} - - [{stamp}] "GET /products/1234 HTTP/1.1" 200 5120 "-" "{BROWSER}"\n'


def json_line(address, at):
    return (
        f'{{"msec":"{at:.3f}","remote_addr":"{address}","request":"GET /products/1234 HTTP/1.1",'
        f'"status":200,"body_bytes_sent":5120,"http_user_agent":"{BROWSER}"}}\n'
    )


def write_log(path, line, client_of, ipv6_one_in=10):
    """A day of requests, each up to a minute out of order."""
    chance = random.Random(0)
    with path.open("w") as log:
        for number in range(LINES):
            client = client_of(chance, number)
            address = f"10.{client >> 16}.{client >> 8 & 255}.{client & 255}"
            if client % ipv6_one_in == ipv6_one_in - 1:
                address = f"2001:db8:{client >> 16:x}:{client & 65535:x}::1"
            log.write(line(address, 1.7e9 + number * 86_400 / LINES + chance.uniform(0, 60)))
    return path


def few_are_busy(chance, number):
    return int(CLIENTS * chance.random() ** 6)


def each_comes_once(chance, number):
    return number


def replay(log, *options):
    answer, seconds, megabytes = command("replay", str(log), *options)
    assert answer["requests"] == LINES
    return {"lines/s": LINES / seconds, "peak MB": megabytes}


def measure_replay(report):
    limit = "--limit", "100/minute"
    with tempfile.TemporaryDirectory() as folder:
        combined = write_log(Path(folder, "combined"), combined_line, few_are_busy)
        as_json = write_log(Path(folder, "json"), json_line, few_are_busy)
        crowd = write_log(Path(folder, "crowd"), combined_line, each_comes_once)
        ipv6 = write_log(Path(folder, "ipv6"), combined_line, each_comes_once, 1)
        runs = {
            "combined": partial(replay, combined, *limit),
            "JSON lines": partial(replay, as_json, *limit),
            "a new client on each line": partial(replay, crowd, *limit),
            "a new IPv6 /64 on each line": partial(replay, ipv6, *limit),
            "combined, suggesting limits": partial(replay, combined),
        }
        results = interleaved(runs, TURNS)
    report.table(f"replay of {LINES:,} lines", results)
    for name, figures in results.items():
        report.target(f"replay, {name}, lines a second", figures["lines/s"], at_least=100_000)
    peak = max(figures["peak MB"] for figures in results.values())
    report.target("replay, most memory in MB", peak, at_most=300)


async def fill(url):
    async with Limiter("100/hour", store=url, timeout=30, on_store_error="raise") as limiter:
        for start in range(0, KEYS, 500):
            users = range(start, start + 500)
            await asyncio.gather(*[limiter.ahit(f"user:{user}", 1 + user % 100) for user in users])


def top(url):
    answer, seconds, megabytes = command("top", "--store", url)
    assert answer["totals"]["counts"] == KEYS
    return {"seconds": seconds, "peak MB": megabytes}


def measure_top(report, server):
    server.client.flushall()
    asyncio.run(fill(server.url))
    results = interleaved({"Redis": partial(top, server.url)}, TURNS)
    server.client.flushall()
    report.table(f"top over {KEYS:,} keys", results)
    report.target("top, seconds", results["Redis"]["seconds"], at_most=5)


def measure(report, server):
    measure_replay(report)
    measure_top(report, server)
