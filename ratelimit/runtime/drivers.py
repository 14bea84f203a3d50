"""Logic is written once, as `async def`. Async callers await it, and sync callers `run` it.

The few functions that really wait ask `current_loop`. Where it gives None, they block instead of
suspending, so under `run` a coroutine goes from start to end in one step.
"""

import asyncio
import inspect
import time
from asyncio import AbstractEventLoop, _get_running_loop, current_task
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Protocol, TypeAlias, TypeVar

T = TypeVar("T")

Pending: TypeAlias = Coroutine[object, None, T]


class LoopCaller(Protocol):
    """Calls an async function in an event loop from another thread, and waits for its result."""

    def __call__(self, function: Callable[[], Pending[T]], /) -> T: ...


# Set in a thread that works for an event loop, such as the one that runs a sync FastAPI view.
call_in_loop: ContextVar[LoopCaller | None] = ContextVar("call_in_loop", default=None)

_blocked_loops: set[AbstractEventLoop] = set()  # Those whose own thread is inside `run`.
_tasks: set[asyncio.Task[object]] = set()  # A loop holds its tasks only weakly.


def run(coroutine: Pending[T]) -> T:
    """Run one of our coroutines to its end, blocking wherever it waits."""
    loop = _get_running_loop()
    if loop and loop not in _blocked_loops:
        try:
            _blocked_loops.add(loop)
            return run(coroutine)
        finally:
            _blocked_loops.discard(loop)
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a blocking call awaited something that needs an event loop")


def current_loop() -> AbstractEventLoop | None:
    """The event loop that is awaiting the caller, or None if the caller is to block."""
    loop = _get_running_loop()
    # Under gevent, a greenlet may see the loop of another. It is then in none of its tasks.
    return loop if loop and loop not in _blocked_loops and current_task(loop) else None


def serving_loop() -> AbstractEventLoop:
    """The event loop that runs in this thread, or that this thread works for."""

    async def running() -> AbstractEventLoop:
        return asyncio.get_running_loop()

    if _get_running_loop() is None and (call := call_in_loop.get()):
        return call(running)
    return asyncio.get_running_loop()


async def sleep(seconds: float) -> None:
    """Pause the calling task or thread."""
    if current_loop():
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)


async def resolved(value: Awaitable[T] | T) -> T:
    """What a user's function gave, whether it was sync or async."""
    if not inspect.isawaitable(value):
        return value

    async def result() -> T:
        return await value

    if current_loop():
        return await result()
    call = call_in_loop.get()
    return call(result) if call else asyncio.run(result())


class _ShieldedTask(asyncio.Task[T]):
    """`asyncio.run` stops its loop, cancels every task, and waits for them. This one goes on."""

    def cancel(self, msg: object = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


def detach(coroutine: Pending[T]) -> asyncio.Task[T]:
    """Start a task that outlives a cancelled caller."""
    return _kept(asyncio.get_running_loop().create_task(coroutine))


def _kept(task: asyncio.Task[T]) -> asyncio.Task[T]:
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def shielded(coroutine: Pending[T]) -> T:
    """Await a coroutine that goes on to its end even if the caller or the loop ends first."""
    return await (asyncio.shield(_kept(_ShieldedTask(coroutine))) if current_loop() else coroutine)
