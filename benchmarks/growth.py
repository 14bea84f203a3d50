"""How a decision's time grows with routes, rules, keys and a log's length."""

import asyncio
import itertools

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks import peers
from benchmarks.harness import interleaved
from benchmarks.timing import in_tasks, in_threads
from ratelimit import Limiter, Rule, by_route
from ratelimit.asgi import RateLimitMiddleware

HOURLY = "100,000,000/hour"


def measure(report, server):
    def compare(what, small, large):
        results = interleaved({"small": small, "large": large})
        report.table(what, results)
        report.target(what, results["large"]["µs a hit"] / results["small"]["µs a hit"], at_most=2)

    with asyncio.Runner() as runner:
        ids = list(range(5000))
        compare("10 to 1,000 routes", *(in_tasks(runner, _routes(n), ids) for n in (10, 1000)))
        compare("1 to 100 rules", *(in_tasks(runner, _rules(n), ids) for n in (1, 100)))

        sqlite = f"sqlite:///{server.folder}/growth"
        stores = {
            "Redis": lambda n: f"{server.url}/{n}",
            "memory": lambda n: "memory://?max_keys=1000000",
            "SQLite": lambda n: f"{sqlite}{n}.db",
        }
        for name, url in stores.items():
            samples = []
            for index, size in enumerate((1000, 1_000_000)):
                limiter = Limiter(HOURLY, store=url(index), timeout=10, on_store_error="raise")
                runner.run(_fill(limiter, map(str, range(size))))
                samples.append(_spread_over(limiter, size))
            compare(f"{name}, 1,000 to 1,000,000 keys", *samples)
            server.client.flushall()

            samples = []
            for index, size in enumerate((10, 100_000), 2):
                ticks = itertools.count(1)  # Each hit outlives `size` later ones, and no more.
                limiter = Limiter(
                    f"1000000/{size}s", store=url(index), timeout=10, clock=ticks.__next__
                )
                runner.run(_fill(limiter, ["ada"] * size))
                samples.append(in_threads(limiter.hit, ["ada"] * 2000))
            compare(f"{name}, 10 to 100,000 entries in a log", *samples)
            server.client.flushall()


def _spread_over(limiter, size):
    scattered = (str(n * 7919 % size) for n in itertools.count())
    return lambda: in_threads(limiter.hit, list(itertools.islice(scattered, 3000)))()


async def _fill(limiter, keys):
    async def work():
        for key in keys:
            await limiter.ahit(key)

    keys = iter(keys)
    await asyncio.gather(*(work() for _ in range(200)))


def _request(rules, path, app=None):
    """The middleware alone, on the memory store, so that nothing hides its growth."""
    middleware = RateLimitMiddleware(Response(), peers.ours("memory://"), rules=rules)

    async def send(message):
        assert message["type"] != "http.response.start" or len(message["headers"]) == 4

    def request(id):
        scope = {"type": "http", "method": "GET", "headers": [], "client": ("10.0.0.1", 1)}
        return middleware({**scope, "path": f"{path}/{id}", "app": app}, None, send)

    return request


def _routes(count):
    app = Starlette(routes=[Route(f"/{{shop}}/r{n}/{{id}}", Response()) for n in range(count)])
    return _request([Rule(key=by_route)], f"/a/r{count - 1}", app)


def _rules(count):
    return _request([Rule(path=f"/{{shop}}/r{n}/*") for n in range(count)], f"/a/r{count - 1}")
