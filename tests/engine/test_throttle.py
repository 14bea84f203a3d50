"""Limits and concurrency slots for plain code."""

import asyncio
import functools
import inspect
import time
from contextlib import asynccontextmanager, contextmanager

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


def test_an_async_generator_left_open_cleans_up_before_its_slot_is_freed(caplog):
    limiter, seen = Limiter(store="memory://"), []

    @limiter.throttle(concurrent=1)
    async def rows():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            with pytest.raises(RateLimitExceeded):
                await anext(rows())
            seen.append("cleaned up")

    async def main():
        left_open.append(rows())
        await anext(left_open[-1])

    left_open = []
    for _ in range(8):  # A loop closes its generators in no fixed order.
        asyncio.run(main())
    assert seen == ["cleaned up"] * 8
    assert not caplog.records


def passed_through(function):
    return functools.wraps(function)(lambda: function())


def steps():
    yield 1


async def async_steps():
    yield 1


@pytest.mark.parametrize(
    "function",
    [contextmanager(steps), asynccontextmanager(async_steps), passed_through(steps)],
    ids=["contextmanager", "asynccontextmanager", "generator"],
)
def test_a_slot_that_would_be_freed_before_the_work_began_is_an_error(function):
    limiter = Limiter(store="memory://")
    with pytest.raises(TypeError, match="directly above"):
        limiter.throttle(concurrent=1)(function)()
    assert limiter.throttle("5/second", name="rate alone")(function)()


def test_a_wrapper_that_does_all_of_a_generators_work_may_be_throttled():
    listed = functools.wraps(steps)(lambda: list(steps()))
    assert Limiter(store="memory://").throttle(concurrent=1)(listed)() == [1]
