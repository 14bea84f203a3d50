"""The connections of threads and event loops to one Redis."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import redis

from tests.support.limiters import strict
from tests.support.proxy import FaultProxy, delay
from tests.support.servers import eventually


def test_freeing_a_cancelled_callers_slot_never_overtakes_its_hit(own_redis):
    async def hold():
        async with limiter.slot("ada", 1000):
            pass

    async def main():
        await hold()
        proxy.inject(delay(0.3), when=lambda request: len(request.data) > 1000)
        tasks = [asyncio.create_task(hold()) for _ in range(100)]
        while not proxy.faults:
            await asyncio.sleep(0.005)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    with FaultProxy(own_redis.port) as proxy:
        limiter = strict(None, proxy.url)
        asyncio.run(main())
    assert own_redis.client.keys("*slots*") == []


def test_no_script_call_gets_more_than_a_hundred_hits(own_redis):
    async def main():
        await asyncio.gather(*map(limiter.ahit, range(251)))

    limiter = strict("9/minute", own_redis.url)
    limiter.hit("warm")
    calls = own_redis.calls("evalsha")
    asyncio.run(main())
    assert own_redis.calls("evalsha") - calls >= 4


def test_closing_straight_after_a_shared_trip_leaves_no_connection(own_redis):
    async def main():
        async with strict("1000/minute", own_redis.url) as limiter:
            await asyncio.gather(*(limiter.ahit("ada") for _ in range(5)))
            await limiter.ahit("ada")
        await asyncio.to_thread(eventually, lambda: len(own_redis.client.client_list()) == 1, 5)

    asyncio.run(main())


def test_threads_far_from_redis_take_extra_connections_and_count_exactly(own_redis):
    def connections():
        return len(own_redis.client.client_list()) - 1

    with FaultProxy(own_redis.port) as proxy, ThreadPoolExecutor(40) as pool:
        proxy.plan = lambda request: delay(0.002)
        limiter = strict("300/minute", proxy.url)
        assert all(limiter.hit("ada") for _ in range(30))
        assert connections() == 1
        assert sum(map(bool, pool.map(limiter.hit, ["ada"] * 400))) == 270
        assert 1 < connections() <= 16
        limiter.close()
        eventually(lambda: connections() == 0)


def test_threads_far_from_redis_need_one_connection_of_the_users_pool(own_redis):
    with FaultProxy(own_redis.port, latency=0.002) as proxy, ThreadPoolExecutor(8) as pool:
        client = redis.Redis(port=proxy.port, max_connections=2)
        limiter = strict("300/minute", client)
        assert all(limiter.hit("ada") for _ in range(30))
        before = own_redis.client.info("stats")["total_connections_received"]
        assert sum(map(bool, pool.map(limiter.hit, ["ada"] * 400))) == 270
        assert own_redis.client.info("stats")["total_connections_received"] == before


def test_tasks_far_from_redis_take_extra_connections_and_count_exactly(own_redis):
    def connections():
        return len(own_redis.client.client_list()) - 1

    async def client(number):
        await asyncio.sleep(number * 0.001)
        return sum([bool(await limiter.ahit("ada")) for _ in range(20)])

    async def main():
        assert await client(0) + await client(0) == 40
        assert sum(await asyncio.gather(*map(client, range(20)))) == 260
        assert 2 < connections() <= 5  # One may be that of the thread that looks for new bans.
        await limiter.aclose()

    with FaultProxy(own_redis.port, latency=0.002) as proxy:
        limiter = strict("300/minute", proxy.url)
        asyncio.run(main())
        eventually(lambda: connections() == 0)


def test_far_from_redis_too_a_cancelled_callers_slot_is_freed_after_its_hit(own_redis):
    async def hold():
        async with limiter.slot("ada", 1):
            pass

    async def main():
        for _ in range(20):
            await hold()
        proxy.inject(delay(0.05))
        proxy.inject(delay(0.3))
        other = asyncio.create_task(limiter.ahit("bob"))
        await asyncio.sleep(0.01)
        cancelled = asyncio.create_task(hold())
        while proxy.faults < 2:
            await asyncio.sleep(0.001)
        cancelled.cancel()
        await asyncio.wait([other, cancelled])
        await asyncio.sleep(0.35)  # Its hit has arrived by now, whichever way it went.
        await hold()

    with FaultProxy(own_redis.port, latency=0.002) as proxy:
        limiter = strict("300/minute", proxy.url, timeout=5)
        asyncio.run(main())
