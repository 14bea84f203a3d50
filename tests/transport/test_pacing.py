"""A batch's answers reach its tasks a few at a time."""

import asyncio
import gc

import pytest

from tests.support.limiters import strict


@pytest.fixture
def collections():
    """Counts the collector's runs, at the threshold that is the default up to Python 3.12."""
    saved = gc.get_threshold()
    gc.set_threshold(700)
    yield lambda: gc.get_stats()[0]["collections"]
    gc.set_threshold(*saved)


def serve(limiter, requests_each, objects):
    """64 clients, each of which sends its next request a little after its last was answered."""

    async def request(key):
        alive = [[] for _ in range(objects)]
        return bool(await limiter.ahit(key)) and len(alive) == objects

    async def client(key):
        total = 0
        for _ in range(requests_each):
            total += await request(key)
            await asyncio.sleep(0)
        return total

    async def main():
        async with limiter:
            return await asyncio.gather(*map(client, range(64)))

    return asyncio.run(main())


def test_waiting_requests_seldom_set_off_the_garbage_collector(redis_server, collections):
    before = collections()
    assert serve(strict("90/hour", redis_server.url, timeout=5), 100, objects=80) == [90] * 64
    assert collections() - before < 6400 / 40  # Whole batches set it off every tenth request.


def test_every_task_is_answered_though_the_collector_runs_in_each_turn(redis_server, collections):
    assert serve(strict("15/hour", redis_server.url, timeout=5), 20, objects=2000) == [15] * 64


def test_a_task_that_is_cancelled_with_its_answer_waiting_holds_up_no_other(redis_server):
    async def hit(key):
        decision = await limiter.ahit(key)
        tasks[-2].cancel()
        return decision

    async def main():
        async with limiter:
            await limiter.ahit("warm")
            tasks.extend(asyncio.create_task(limiter.ahit("first")) for _ in range(2))
            tasks.extend(asyncio.create_task(hit(key)) for key in range(200))
            return await asyncio.gather(*tasks, return_exceptions=True)

    limiter, tasks = strict("5/hour", redis_server.url, timeout=5), []
    *before, cancelled, last = asyncio.run(main())
    assert isinstance(cancelled, asyncio.CancelledError)
    assert all(each.allowed for each in (*before, last))
