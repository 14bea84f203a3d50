"""What is particular to Redis: many callers, clocks, lost scripts and lost replies."""

import asyncio
import gc
import random
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
import redis.asyncio

from ratelimit import Limiter
from ratelimit.transport import pipeline
from tests.support.limiters import admitted, every_algorithm, strict
from tests.support.processes import in_forks
from tests.support.proxy import FaultProxy, delay, lose_reply
from tests.support.servers import eventually


@pytest.mark.parametrize("store", ["redis", "sqlite", "cluster"])
def test_eight_forked_processes_admit_exactly_the_limit(store_named, store):
    limiter = strict("100/minute", store_named(store))
    limiter.hit("other"), asyncio.run(limiter.ahit("other"))
    assert sum(in_forks(8, lambda: admitted(limiter, 500))) == 100
    assert limiter.hit("other").remaining == 97


@pytest.mark.parametrize("store", ["redis", "sqlite", "memory", "cluster"])
def test_each_of_many_threads_gets_its_own_answer(store_named, store):
    limiter = strict("1000/minute", store_named(store))

    def work(n):
        return [limiter.hit(n, n).remaining for _ in range(30)], admitted(limiter, 100)

    with ThreadPoolExecutor(16) as pool:
        own, shared = zip(*pool.map(work, range(1, 17)), strict=True)
    assert list(own) == [[1000 - n * i for i in range(1, 31)] for n in range(1, 17)]
    assert sum(shared) == 1000


@pytest.mark.parametrize("count", [300, 5000])
@pytest.mark.parametrize("own_client", [False, True])
def test_thousands_of_tasks_are_all_decided_by_redis_in_few_calls(redis_server, count, own_client):
    async def main():
        client = redis.asyncio.Redis(port=redis_server.port, decode_responses=True)
        limiter = Limiter("100/minute", store=client if own_client else redis_server.url)
        async with client:
            return await asyncio.gather(*(limiter.ahit(n % 2) for n in range(count)))

    before = redis_server.calls("evalsha")
    decisions = asyncio.run(main())
    assert (sum(map(bool, decisions)), any(d.degraded for d in decisions)) == (200, False)
    assert redis_server.calls("evalsha") - before < count / 20


def test_a_cancelled_task_leaves_the_others_their_own_answers(redis_server):
    limiter = strict("1000/minute", redis_server.url)

    async def main():
        for turns in range(1, 8):
            tasks = [asyncio.create_task(limiter.ahit((turns, n), n)) for n in range(40)]
            for _ in range(turns):
                await asyncio.sleep(0)
            for task in tasks[::3]:
                task.cancel()
            for n, task in enumerate(tasks):
                assert n % 3 == 0 or (await task).remaining == 1000 - n

    asyncio.run(main())


def test_one_limiter_serves_many_loops_and_leaves_no_connection_behind(own_redis):
    limiter = strict("9/minute", own_redis.url)
    with warnings.catch_warnings(record=True) as caught:
        gc.collect()
        warnings.simplefilter("always")
        assert [asyncio.run(limiter.ahit("ada")).remaining for _ in range(3)] == [8, 7, 6]
        with limiter:
            limiter.hit("ada")
        gc.collect()
    assert not caught
    eventually(lambda: len(own_redis.client.client_list()) == 1, 5)


def test_building_a_limiter_opens_no_connection(own_redis):
    before = own_redis.client.info()["total_connections_received"]
    strict("9/minute", own_redis.url)
    assert own_redis.client.info()["total_connections_received"] == before


def test_a_sync_client_serves_async_code_and_an_async_one_explains(redis_server):
    assert asyncio.run(strict("1/s", redis.Redis(port=redis_server.port)).ahit("ada"))
    with pytest.raises(TypeError, match="async Redis client"):
        strict("1/s", redis.asyncio.Redis(port=redis_server.port)).hit("ada")


@pytest.mark.parametrize("skew", [5, -5])
def test_the_limit_holds_between_hosts_whose_clocks_differ(redis_server, monkeypatch, skew):
    def skewed():
        return time.time_ns() + skew * 10**9

    limiter = strict("10/3 seconds", redis_server.url)
    for first, second in [(skewed, time.time_ns), (time.time_ns, skewed)]:
        limiter.reset("ada")
        monkeypatch.setattr(pipeline, "time_ns", first)
        assert admitted(limiter, 10) == 10
        monkeypatch.setattr(pipeline, "time_ns", second)
        assert 0 < limiter.hit("ada").retry_after <= 3.002


def test_a_flushed_script_or_a_restart_goes_unnoticed(own_redis, calling):
    limiter = calling(strict("9/minute", own_redis.url))
    limiter.hit("ada")
    own_redis.client.script_flush()
    assert limiter.hit("ada").remaining == 7
    own_redis.restart()
    assert limiter.hit("ada").remaining == 8


@every_algorithm
@pytest.mark.parametrize("hang_up", [True, False])
def test_a_hit_whose_reply_is_lost_is_charged_once(
    redis_server, calling, clock, algorithm, hang_up
):
    with FaultProxy(redis_server.port) as proxy:
        limiter = calling(
            strict("3/minute", proxy.url, algorithm=algorithm, clock=clock, timeout=0.45)
        )
        limiter.hit("ada")
        proxy.inject(lose_reply(hang_up), times=3 if hang_up else 1)
        last = limiter.hit("ada", 2)
        assert (last.allowed, last.remaining) == (True, 0)
        if hang_up:
            limiter.settle(limiter.hit("warm"), 2)
            proxy.inject(lose_reply(), times=2)
            limiter.settle(last, 1)
            assert (limiter.peek("ada").remaining, proxy.faults) == (1, 5)


@every_algorithm
def test_a_batch_whose_reply_is_lost_is_charged_once(redis_server, clock, algorithm):
    async def main():
        await limiter.ahit("warm")
        proxy.inject(lose_reply(), when=lambda request: len(request.data) > 2000)
        return await asyncio.gather(*(limiter.ahit("ada") for _ in range(50)))

    with FaultProxy(redis_server.port) as proxy:
        limiter = strict("30/minute", proxy.url, algorithm=algorithm, clock=clock)
        assert (sum(map(bool, asyncio.run(main()))), proxy.faults) == (30, 1)
        assert limiter.peek("ada", limit="100/minute").remaining == 70


def test_a_great_cost_is_one_entry_and_a_long_key_a_short_hash(redis_server):
    strict("10,000,000/hour", redis_server.url).hit("k" * 2**20, 10_000)
    (key,) = redis_server.client.keys()
    assert len(key) < 100
    assert redis_server.client.zcount(key, 0, "+inf") == 1


@every_algorithm
def test_every_key_expires(redis_server, algorithm):
    limiter = strict("5/2 seconds", redis_server.url, algorithm=algorithm)
    limiter.settle(limiter.hit("ada", 0), 3)
    limiter.hit("bob")
    limiter.ban("eve", 1)
    lives = [redis_server.client.pttl(key) for key in redis_server.client.scan_iter()]
    assert len(lives) >= 3
    assert all(0 < life <= 20_000 for life in lives)


@pytest.mark.parametrize("cost", [1, 2])
def test_a_long_log_that_expires_at_once_is_trimmed_in_pieces(own_redis, clock, cost):
    limiter = strict("1,000,000/minute", own_redis.url, clock=clock)

    async def fill():
        for _ in range(10):
            await asyncio.gather(*(limiter.ahit("ada", cost) for _ in range(2000)))

    asyncio.run(fill())
    clock.advance(60)
    before = own_redis.calls("evalsha")
    assert limiter.hit("ada").remaining == 999_999
    left = own_redis.client.zcard(own_redis.client.keys()[0])
    assert (20_000 - left) / (own_redis.calls("evalsha") - before) <= 1000


def test_a_flood_is_refused_locally_and_sees_another_process_reset_it(redis_server):
    limiter = strict("1/minute", redis_server.url)
    before, start = redis_server.calls("evalsha"), time.monotonic()
    assert admitted(limiter, 5000) == 1
    assert redis_server.calls("evalsha") - before < 20 + (time.monotonic() - start) * 25
    strict("1/minute", redis_server.url).reset("ada")
    time.sleep(0.1)
    assert limiter.hit("ada")


def test_a_foreign_key_spoils_only_its_own_hit(redis_server):
    limiter = Limiter("9/minute", store=redis_server.url)
    limiter.hit("ada")
    redis_server.client.set(redis_server.client.keys()[0], "not a log")

    async def main():
        return await asyncio.gather(*map(limiter.ahit, ["bob", "bob", "ada", "bob"]))

    assert [d.degraded for d in asyncio.run(main())] == [False, False, True, False]
    assert not limiter.hit("bob").degraded


def test_a_dropped_limiter_stops_probing():
    before = set(threading.enumerate())
    assert Limiter("1/s", store="unix:///nonexistent/redis.sock").hit("ada").degraded
    gc.collect()
    eventually(lambda: not gc.collect() and set(threading.enumerate()) <= before, 5)


def test_cancelling_every_task_leaves_the_connection_usable(redis_server):
    limiter = strict("1000/minute", redis_server.url)

    async def main():
        others = [asyncio.create_task(limiter.ahit("ada")) for _ in range(5)]
        await limiter.ahit("ada")
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.wait(others)
        return await asyncio.wait_for(limiter.ahit("ada"), 5)

    assert asyncio.run(main())


def test_a_slot_granted_to_a_cancelled_caller_comes_back(redis_server):
    async def enter():
        async with limiter.slot("ada", 1):
            pass

    async def main():
        await enter()
        proxy.inject(lose_reply(hang_up=False))
        entering = asyncio.create_task(enter())
        while not redis_server.client.keys("*slots*"):
            await asyncio.sleep(0.005)
        entering.cancel()
        await asyncio.wait([entering])
        await enter()

    with FaultProxy(redis_server.port) as proxy:
        limiter = strict(None, proxy.url)
        asyncio.run(main())


@pytest.mark.timeout(60, method="thread")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_interrupts_in_one_thread_never_disturb_another(redis_server):
    class Interrupt(Exception):
        pass

    def interrupt(*_):
        raise Interrupt

    def steady():
        seen = []
        while not stop.is_set():
            seen.append(limiter.hit("bob").remaining)
        return seen

    limiter, stop, chance = (
        strict("1000000/hour", redis_server.url),
        threading.Event(),
        random.Random(1),
    )
    limiter.hit("ada")
    former = signal.signal(signal.SIGALRM, interrupt)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(steady)
        try:
            for _ in range(300):
                # Interrupted while it connects, the threading module may raise its own error.
                with suppress(Interrupt, RuntimeError, KeyError):
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.001))
                    for _ in range(100):
                        limiter.hit("ada")
                    signal.setitimer(signal.ITIMER_REAL, 0)
        finally:
            stop.set()
            signal.signal(signal.SIGALRM, former)
    assert other.result() == [999_999 - n for n in range(len(other.result()))]
    assert limiter.hit("ada")


def test_tasks_that_wait_for_a_slow_first_call_leave_the_loop_idle(own_redis):
    """Thousands that polled would starve that call, and so pass a busy start off as an outage."""

    class Loop(asyncio.SelectorEventLoop):
        def call_at(self, *args, **options):
            timers.append(args)
            return super().call_at(*args, **options)

    async def main():
        async with limiter:
            return await asyncio.gather(*(limiter.ahit(n) for n in range(200)))

    with FaultProxy(own_redis.port) as proxy, asyncio.Runner(loop_factory=Loop) as runner:
        proxy.inject(delay(0.3), when=lambda request: b"ZRANGEBYSCORE" in request.data)
        limiter, timers = Limiter("1/minute", store=proxy.url, timeout=5), []
        assert all(runner.run(main()))
    assert len(timers) < 2 * 200
