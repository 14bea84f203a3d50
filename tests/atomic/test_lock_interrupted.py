import asyncio

import pytest

from ratelimit import StoreUnavailable
from ratelimit.atomic import Lock
from tests.atomic.test_lock import is_free
from tests.support.servers import eventually


def test_lost_replies_neither_lock_the_owner_out_nor_report_a_loss(url, proxy, calling):
    lock = calling(Lock("orders", store=proxy.url, timeout=5))
    proxy.lose_next(3)
    assert lock.acquire(0)
    taken_meanwhile = []

    def lose_once(request):
        if not taken_meanwhile:
            taken_meanwhile.append(is_free(url))
            return True
        return False

    proxy.lose = lose_once
    lock.release()
    assert taken_meanwhile == [True]
    assert not lock.lost


def test_an_acquire_that_is_cancelled_in_flight_leaves_the_lock_free(url, proxy):
    proxy.hang_up = False
    proxy.lose_next()

    async def main():
        task = asyncio.create_task(Lock("orders", store=proxy.url, timeout=30).aacquire())
        await asyncio.to_thread(eventually, lambda: proxy.lost)
        assert not is_free(url)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert is_free(url)


def test_an_acquire_that_never_hears_back_frees_what_it_took(url, proxy):
    proxy.lose = lambda request: True
    with pytest.raises(StoreUnavailable):
        Lock("orders", store=proxy.url, lease=100, timeout=0.2).acquire()
    assert proxy.lost
    eventually(lambda: is_free(url))


def test_a_cancelled_holder_releases_and_a_cancelled_waiter_leaves_the_line(url, blocked):
    lock = Lock("orders", store=url)

    async def hold(seconds):
        async with lock:
            await asyncio.sleep(seconds)

    async def main():
        holder, first, second = (asyncio.create_task(hold(s)) for s in (100, 100, 0))
        await asyncio.to_thread(eventually, blocked)
        first.cancel()
        holder.cancel()
        await asyncio.wait_for(second, 10)
        assert holder.cancelled() and first.cancelled()

    asyncio.run(main())
    assert is_free(url)
