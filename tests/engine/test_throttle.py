"""Limits and concurrency slots for plain code."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager

import pytest

from ratelimit import Limiter, RateLimitExceeded


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, store_named):
    return store_named(request.param)


def test_a_refused_call_raises_with_its_decision(clock):
    @Limiter(clock=clock).throttle(
        "2/second", key=lambda sku, units=1: sku, cost=lambda sku, units=1: units
    )
    def order(sku: str, units: int = 1) -> str:
        return sku

    assert [order("a", units=2), order("b")] == ["a", "b"]
    with pytest.raises(RateLimitExceeded, match="Try again in 1 s") as error:
        order("a")
    assert error.value.decision.retry_after == 1
    assert list(inspect.signature(order).parameters) == ["sku", "units"]


def test_waiting_calls_are_paced(clock):
    async def plan():
        return "2/second"

    @Limiter(clock=clock).throttle(plan, wait=True)
    async def now():
        return clock()

    async def main():
        return [await now() - start for _ in range(5)]

    start = clock()
    assert asyncio.run(main()) == [0, 0, 1, 1, 2]


def test_two_functions_count_apart_unless_they_share_a_name():
    limiter = Limiter("1/minute")

    def order():
        return True

    def cancel():
        return True

    assert limiter.throttle()(order)() and limiter.throttle()(cancel)()
    first, second = map(limiter.throttle(name="supplier"), (order, cancel))
    assert first()
    with pytest.raises(RateLimitExceeded):
        second()


def test_a_generator_holds_its_slot_until_it_ends(store):
    @Limiter(store=store).throttle(concurrent=1)
    def rows():
        yield from (1, 2)

    reading = rows()
    next(reading)
    with pytest.raises(RateLimitExceeded):
        next(rows())
    reading.close()
    assert list(rows()) == [1, 2]


def test_an_async_generator_is_given_what_its_caller_sends_and_throws():
    limiter, seen = Limiter(store="memory://"), []

    @limiter.throttle(concurrent=1)
    async def transaction():
        try:
            seen.append((yield "open"))
            yield "still open"
        except KeyError as error:
            seen.append(error.args)

    async def main():
        async with asynccontextmanager(transaction)():
            raise KeyError("rolled back")
        steps = transaction()  # It gets the slot, so the first has given that back.
        seen.extend([await anext(steps), await steps.asend("sent")])
        await steps.aclose()

    asyncio.run(main())
    assert seen == [("rolled back",), "sent", "open", "still open"]


def test_waiting_tasks_never_exceed_the_slots(store):
    running = []

    @Limiter(store=store).throttle(concurrent=3, wait=True)
    async def work():
        running.append(1)
        await asyncio.sleep(0.01)
        yield len(running)
        running.pop()

    async def consume():
        return [seen async for seen in work()]

    async def main():
        return await asyncio.gather(*(consume() for _ in range(9)))

    assert max(asyncio.run(main())) == [3]


def test_a_slot_comes_back_after_an_error_or_a_cancellation(store):
    limiter = Limiter(store=store)
    with pytest.raises(KeyError), limiter.slot("ada", 1):
        raise KeyError

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1), limiter.slot("ada", 1):
                await asyncio.sleep(60)
        async with limiter.slot("ada", 1) as decision:
            return decision

    assert asyncio.run(main())


def test_slow_work_keeps_its_slot_past_the_lease(store):
    limiter = Limiter(store=store)
    with limiter.slot("ada", 1, lease=0.45):
        time.sleep(0.8)
        with pytest.raises(RateLimitExceeded), limiter.slot("ada", 1, lease=0.45):
            pass
    with limiter.slot("ada", 1, lease=0.45) as decision:
        assert decision.remaining == 0


def test_a_function_that_is_defined_at_each_call_has_one_count():
    limiter = Limiter()

    def job():
        @limiter.throttle("2/minute")
        def call():
            return True

        return call()

    assert job() and job()
    with pytest.raises(RateLimitExceeded):
        job()


def test_throttles_that_cannot_be_told_apart_ask_for_a_name():
    throttle = Limiter().throttle("1/minute")
    throttle(lambda: "one")
    with pytest.raises(ValueError, match="name="):
        throttle(lambda: "another")
    with pytest.raises(ValueError, match="name="):
        throttle(throttle(time.time))


def test_the_number_of_slots_can_depend_on_the_call():
    @Limiter().throttle(concurrent=lambda plan, depth: {"free": 1, "staff": None}[plan])
    def nest(plan, depth):
        return depth == 1 or nest(plan, depth - 1)

    assert nest("staff", 3) and nest("free", 1)
    with pytest.raises(RateLimitExceeded):
        nest("free", 2)
