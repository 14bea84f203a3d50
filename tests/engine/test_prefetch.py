"""Hot keys are decided in the process, and the limit still holds."""

import asyncio
import bisect
import gc
import os
import random
import subprocess
import sys
import time

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from ratelimit import Limiter, Quota, Rule
from ratelimit.asgi import RateLimitMiddleware
from ratelimit.engine import prefetch
from ratelimit.model.decision import charge_of
from ratelimit.runtime.drivers import run
from tests.support.limiters import admitted, strict
from tests.support.processes import in_forks
from tests.support.proxy import FaultProxy, cut, delay
from tests.support.servers import eventually

QUOTA = Quota(99999, "year")


def prefetching(limit, store, **options):
    return strict(limit, store, prefetch=True, **options)


def used(limit, store, **options):
    return strict(limit, store, **options).usage("ada")[0].used


def sweep(limiter):
    run(limiter.engine.backend.prefetcher.renew())


@pytest.mark.parametrize("store", ["redis", "sqlite"])
@pytest.mark.parametrize("seed", range(2))
def test_no_window_holds_more_than_the_limit_through_kills_and_refunds(
    store_named, clock, store, seed, monkeypatch
):
    def worker():
        return prefetching("1000/5s", store_named(store), clock=clock)

    # The fake clock would leap ahead of a sweep in the background, whose call would turn it back.
    monkeypatch.setattr(prefetch, "SWEEP_SECONDS", 3600)
    chance, workers, kept, local = random.Random(seed), [worker() for _ in range(3)], [], 0
    for _ in range(150):
        index = chance.randrange(3)
        clock.advance(chance.choice([0, 0.001, 0.03, 0.099, 0.3]))
        if chance.random() < 0.4:
            sweep(chance.choice(workers))
        if chance.random() < 0.03:  # As if killed: it gives nothing back.
            workers[index].engine.backend.prefetcher.blocks.clear()
            workers[index] = worker()
        for _ in range(chance.choice([1, 12, 90])):
            decision = workers[index].hit("ada")
            local += charge_of(decision)[0].block is not None
            if decision and chance.random() < 0.02:
                workers[index].refund(decision)
            elif decision:
                kept.append(round(clock() * 1e6))
    most = max(bisect.bisect_left(kept, at + 5_000_000) - index for index, at in enumerate(kept))
    assert most <= 1000
    assert most >= 990 and local > len(kept) / 10


@pytest.mark.parametrize("limit", ["5000/hour", Quota(5000, "year")], ids=str)
def test_processes_that_keep_trying_get_the_whole_limit_and_no_more(redis_server, limit):
    def work():
        total = admitted(limiter, 3000)
        time.sleep(0.25)
        return total + admitted(limiter, 300)

    limiter = prefetching(limit, redis_server.url)
    before = admitted(limiter, 50)  # The children must not spend their parent's block.
    total = before + sum(in_forks(3, work))
    assert total + admitted(limiter, 300) == 5000


def test_a_hot_key_makes_few_calls_and_a_cold_one_no_more_than_without(redis_server, clock):
    limiter = prefetching("1,000,000/minute", redis_server.url, clock=clock)
    limiter.hit("warm up")
    redis_server.client.config_resetstat()
    assert all(limiter.hit(n % 100) for n in range(500))
    assert redis_server.calls("evalsha") == 500
    assert [limiter.hit("ada").remaining for _ in range(5000)] == list(range(999_999, 994_999, -1))
    assert redis_server.calls("evalsha") < 500 + 5000 / 50


def test_a_process_holds_a_hundredth_at_most_and_gives_it_back(redis_server):
    limiter = prefetching("10,000/hour", redis_server.url)
    for total in range(70, 1500, 70):
        assert admitted(limiter, 70) == 70
        assert total <= used("10,000/hour", redis_server.url) <= total + 100
    eventually(lambda: used("10,000/hour", redis_server.url) == total, 2)


def test_what_is_unused_comes_back_at_exit(redis_server):
    code = "import ratelimit; limiter = ratelimit.Limiter('99999/h', prefetch=True)\n"
    code += "for _ in range(200): limiter.hit('ada')"
    subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "RATELIMIT_STORE": redis_server.url},
        check=True,
    )
    assert redis_server.calls("evalsha") and used("99999/h", redis_server.url) == 200


@pytest.mark.parametrize("store", ["redis", "sqlite", "cluster"])
@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window"])
def test_hits_from_a_block_are_refunded_and_settled(store_named, clock, store, algorithm):
    options = {"clock": clock, "algorithm": algorithm}
    limiter = prefetching("99999/hour", store_named(store), **options)
    decisions = [limiter.hit("ada", 10) for _ in range(20)]
    assert all(charge_of(decision)[0].block for decision in decisions[-4:])
    limiter.refund(decisions[-1]), limiter.refund(decisions[-1])
    limiter.settle(decisions[-2], 25)
    clock.advance(3)
    sweep(limiter)
    admitted(limiter, 6)
    limiter.settle(decisions[-3].receipt, 4), limiter.refund(decisions[-4].receipt)
    limiter.close()
    assert used("99999/hour", store_named(store), **options) == 200 - 10 + 15 + 6 - 6 - 10


def test_a_block_is_not_used_in_the_next_fixed_window(redis_server, clock):
    limiter = prefetching("9999/minute", redis_server.url, clock=clock, algorithm="fixed_window")
    clock.advance(59.99)
    admitted(limiter, 10)
    clock.advance(0.01)
    assert limiter.hit("ada").remaining == 9998


def test_a_ban_a_reset_and_an_override_apply_at_once_here_and_soon_elsewhere(redis_server, clock):
    limiter, other = (prefetching("9999/hour", redis_server.url, clock=clock) for _ in range(2))
    admitted(limiter, 10), admitted(other, 10)
    limiter.ban("ada")
    assert limiter.hit("ada").banned
    clock.advance(0.1)
    assert other.hit("ada").banned
    limiter.unban("ada"), admitted(limiter, 30), limiter.reset("ada")
    assert limiter.hit("ada").remaining == 9998
    admitted(limiter, 30), limiter.override("ada", "1/hour")
    assert not limiter.hit("ada")


@pytest.mark.parametrize("algorithm", ["token_bucket", "sliding_counter"])
def test_counts_that_fade_are_never_prefetched(redis_server, clock, algorithm):
    limiter = prefetching("9999/hour", redis_server.url, clock=clock, algorithm=algorithm)
    admitted(limiter, 50)
    assert limiter.usage("ada")[0].used == 50


def test_an_outage_gives_no_more_than_the_limit(own_redis, clock):
    with Limiter("2000/hour", store=own_redis.url, clock=clock, prefetch=True) as limiter:
        before = admitted(limiter, 505)
        own_redis.kill()
        assert before + admitted(limiter, 2000) == 2000


def test_many_tasks_share_the_blocks(redis_server):
    async def work():
        return sum([bool(await limiter.ahit("ada")) for _ in range(100)])

    async def main():
        async with limiter:
            return sum(await asyncio.gather(*(work() for _ in range(40))))

    limiter = prefetching("500,000/hour", redis_server.url)
    assert asyncio.run(main()) == used("500,000/hour", redis_server.url) == 4000


def test_the_next_block_is_there_before_the_last_ends(redis_server, clock):
    limiter, local = prefetching("1,000,000/minute", redis_server.url, clock=clock), []
    for _ in range(3000):
        clock.advance(0.001)
        local.append(charge_of(limiter.hit("ada"))[0].block is not None)
    assert all(local[8:])
    limiter.close()
    assert used("1,000,000/minute", redis_server.url, clock=clock) == 3000


def test_a_block_comes_back_though_the_caller_who_fetched_it_was_cancelled(own_redis, clock):
    async def main():
        for _ in range(8 + 11):  # The key turns hot, and its first block is nearly due.
            await limiter.ahit("ada")
        proxy.inject(delay(0.1))
        fetching = asyncio.create_task(limiter.ahit("ada"))
        while not proxy.faults:
            await asyncio.sleep(0.001)
        fetching.cancel()
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
        await limiter.ahit("bob")  # Its reply comes after the block's.
        await limiter.aclose()

    with FaultProxy(own_redis.port) as proxy:
        limiter = prefetching("99999/hour", proxy.url, clock=clock, timeout=5)
        asyncio.run(main())
    assert used("99999/hour", own_redis.url, clock=clock) == 20


def test_a_block_comes_back_though_the_loop_ends_while_it_is_fetched(own_redis, clock):
    async def main():
        for _ in range(8 + 11):
            await limiter.ahit("ada")
        proxy.inject(delay(0.1))
        fetching = asyncio.create_task(limiter.ahit("ada"))
        while not (proxy.faults or fetching.done()):
            await asyncio.sleep(0.001)

    with FaultProxy(own_redis.port) as proxy:
        limiter = prefetching(QUOTA, proxy.url, clock=clock, timeout=5)
        asyncio.run(main())
        time.sleep(0.15)  # Redis has the fetch by now, whether or not anyone waited for it.
        limiter.close()
    assert used(QUOTA, own_redis.url, clock=clock) == 20


def test_the_blocks_of_a_limiter_that_is_dropped_come_back(redis_server):
    assert admitted(prefetching(QUOTA, redis_server.url), 200) == 200
    gc.collect()
    eventually(lambda: used(QUOTA, redis_server.url) == 200, 2)


def test_closing_waits_for_a_return_that_is_under_way(own_redis, clock):
    with FaultProxy(own_redis.port) as proxy:
        limiter = prefetching("99999/hour", proxy.url, clock=clock, timeout=5)
        limiter.refund(limiter.hit("bob"))
        admitted(limiter, 10)
        proxy.inject(delay(0.2))
        clock.advance(0.1)
        eventually(lambda: proxy.faults)
        limiter.close()
        assert used("99999/hour", own_redis.url, clock=clock) == 10


def test_hits_made_while_the_process_exits_hold_no_block(redis_server):
    code = "import atexit, ratelimit; limiter = ratelimit.Limiter('99999/h', prefetch=True)\n"
    code += "atexit.register(lambda: [limiter.hit('ada') for _ in range(200)])"
    environment = {**os.environ, "RATELIMIT_STORE": redis_server.url}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert used("99999/h", redis_server.url) == 200


@pytest.mark.parametrize("decorated", [False, True])
def test_blocks_are_back_when_an_app_has_shut_down(redis_server, clock, decorated):
    """uvicorn then raises the SIGTERM again, so nothing runs at exit."""

    async def view(request):
        return Response()

    limiter = prefetching(QUOTA, redis_server.url, clock=clock, name="api")
    options = {"key": lambda request: "ada", "name": "api"}
    if decorated:
        app = Starlette(routes=[Route("/", limiter.limit(QUOTA, **options)(view))])
    else:
        app = Starlette(routes=[Route("/", view)])
        app = RateLimitMiddleware(app, limiter=limiter, rules=[Rule(QUOTA, **options)])
    with TestClient(app) as client:
        assert all(client.get("/").is_success for _ in range(10))
        assert used(QUOTA, redis_server.url, clock=clock, name="api") > 10
    assert used(QUOTA, redis_server.url, clock=clock, name="api") == 10


def test_the_rest_of_a_quotas_block_comes_back_after_an_outage(own_redis, clock):
    with FaultProxy(own_redis.port) as proxy:
        limiter = Limiter(QUOTA, store=proxy.url, clock=clock, prefetch=True)
        admitted(limiter, 10)
        proxy.plan = lambda request: cut
        clock.advance(0.1)
        eventually(lambda: limiter.engine.backend.store.down)
        proxy.plan = lambda request: None
        eventually(lambda: used(QUOTA, own_redis.url, clock=clock) == 10, 3)
        limiter.close()


@pytest.mark.parametrize("limit", ["99999/hour", QUOTA], ids=str)
@pytest.mark.parametrize("call", ["hit", "peek", "wait"])
def test_a_process_own_block_does_not_refuse_it(redis_server, clock, limit, call):
    limiter = prefetching(limit, redis_server.url, clock=clock)
    admitted(limiter, 10)
    assert not limiter.hit("ada", 99999 - 9)
    admitted(limiter, 10)
    assert getattr(limiter, call)("ada", 99999 - 20, **({"timeout": 1} if call == "wait" else {}))


def test_a_block_earns_no_one_a_ban(redis_server, clock):
    def worker():
        limiter = prefetching(None, redis_server.url, clock=clock)
        rules = [Rule("2000/minute", key=lambda request: "ada", ban="1 hour")]
        return TestClient(RateLimitMiddleware(Response(), limiter=limiter, rules=rules))

    with_block, other = worker(), worker()
    assert all(with_block.get("/").is_success for _ in range(10))
    assert other.get("/").headers["x-ratelimit-remaining"] == "1989"
