"""Do work in a thread of its own, and wait for it from a task or another thread."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ratelimit.runtime.drivers import current_loop
from ratelimit.runtime.timeouts import wait_for

T = TypeVar("T")


class NoThread(RuntimeError):
    """The process cannot start another thread."""


def in_thread(
    work: Callable[[], T], future: Future[T] | None = None, name: str = "ratelimit"
) -> Future[T]:
    """Start work that has no timeout of its own. Unlike a pool, this never delays exit.

    The outcome goes to a new future, or to `future`, which must be marked as running.
    Raises `NoThread`, which the future gets too.
    """
    outcome = future or Future()
    if future is None:
        outcome.set_running_or_notify_cancel()

    def main() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=main, name=name, daemon=True).start()
    except RuntimeError as error:
        if "new thread" not in str(error):  # A signal has interrupted the threading module.
            raise
        outcome.set_exception(NoThread(str(error)))
        raise NoThread(str(error)) from error
    return outcome


async def result_of(future: Future[T], seconds: float) -> T:
    """Wait for the result of a future that is running, or raise `TimeoutError`."""
    await wait_for(future, seconds)
    return future.result()


async def until_done(future: Future[None], seconds: float) -> None:
    """Wait for a future, or for that long. Unlike `result_of` it does not poll, so a crowd may."""
    if current_loop():
        await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)
    else:
        wait([future], seconds)
