"""Logic is written once, as a generator that yields each wait; `run` and `arun` drive it."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent import futures
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

# How to do it blocking, how to do it in an event loop, and the argument to either.
Step: TypeAlias = tuple[Callable[[Any], Any], Callable[[Any], Awaitable[Any]], Any]
Steps: TypeAlias = Generator[Step, Any, T]

# Set in a thread that works for an event loop: calls an async function there, and waits for it.
blocking_await: ContextVar[Callable[..., Any] | None] = ContextVar("blocking_await", default=None)

_tasks: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.


def finished(value: T) -> Steps[T]:
    """For an operation that had no need to wait."""
    yield from ()
    return value


DONE = finished(None)  # It has run its course, so any number of callers can share it.
next(DONE, None)


def run(steps: Steps[T], step: Step | None = None) -> T:
    try:
        step = step or next(steps)
        while True:
            try:
                result = step[0](step[2])
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def perform(steps: Steps[None]) -> None:
    """`run`, for steps with no value. If they never wait, this is three times as quick."""
    for first in steps:
        run(steps, first)


async def arun(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = await step[1](step[2])
            except GeneratorExit:
                raise
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def current_loop() -> asyncio.AbstractEventLoop:
    """The one that is running, or that this thread works for."""

    async def running() -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        if through_loop := blocking_await.get():
            return through_loop(running)  # type: ignore[no-any-return]
        raise


def detach(steps: Steps[T]) -> asyncio.Task[T]:
    """Run as a task of its own, which outlives a cancelled caller."""
    task = asyncio.get_running_loop().create_task(arun(steps))
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def resolved(value: Any) -> Steps[Any]:
    """What a user's function gave, whether it was sync or async."""
    if inspect.isawaitable(value):
        return (yield _block_on, _awaited, value)
    return value


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _block_on(value: Awaitable[Any]) -> Any:
    through_loop = blocking_await.get()
    return through_loop(_awaited, value) if through_loop else asyncio.run(_awaited(value))


def sleep(seconds: float) -> Step:
    return time.sleep, asyncio.sleep, seconds


def in_thread(work: Callable[[], T]) -> futures.Future[T]:
    """Start work that has no timeout of its own. Unlike a pool, this never delays exit."""
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def main() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=main, name="ratelimit", daemon=True).start()
    return future


def result_of(future: futures.Future[Any], seconds: float) -> Step:
    """Wait for a thread's result, or raise `TimeoutError`."""

    async def in_loop(seconds: float) -> Any:
        wrapped = asyncio.wrap_future(future)
        try:
            await asyncio.wait([wrapped], timeout=seconds)
        finally:
            if not wrapped.cancel():
                wrapped.exception()
        return future.result(0)

    return future.result, in_loop, seconds
