"""Wait for a lock or a message. Between tries, block on a wake-up list (lua/lib/wake_up.lua)."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeVar
from weakref import WeakValueDictionary

from ratelimit.atomic.connection import SharedConnection
from ratelimit.runtime.drivers import Pending, current_loop, run, sleep
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.runtime.forks import per_process
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.runtime.threads import NoThread, in_thread, result_of
from ratelimit.transport.failures import is_permanent

T = TypeVar("T")

# Returns its result, or else None and the seconds after which another try may succeed.
Attempt: TypeAlias = Callable[[], Pending[tuple[T | None, float]]]

MAX_BLOCK = 1.0  # A waiter that was woken may die, and leave the others blocked.
MIN_BLOCK = 0.005  # Redis would round less down to 0, which means for ever.
POLL_SECONDS = 0.1

_cannot_block = ThrottledLog(logging.WARNING, "Polling, since a waiter could not block: %s")
_outage = ThrottledLog(logging.WARNING, "Still waiting for a lock or a message, although %s")


async def keep_trying(
    connection: SharedConnection, wake_up_key: str, attempt: Attempt[T], deadline: float
) -> T | None:
    """Repeat an attempt until it has a result, even through an outage.

    Args:
        connection: The connection that the attempt uses.
        wake_up_key: The list that gets an element when another try may succeed.
        attempt: One try.
        deadline: When to give up and return None, by `time.monotonic`.

    Raises:
        StoreUnavailable: Redis is still away at the deadline, or will never accept the call.
    """
    waiters = _waiter_queues.get((connection, wake_up_key))
    if not await waiters.become_first(deadline):
        return (await attempt())[0]
    try:
        while True:
            try:
                result, pause = await attempt()
            except StoreUnavailable as error:
                left = deadline - time.monotonic()
                if left <= 0 or is_permanent(error):
                    raise
                _outage.log(error)
                await sleep(min(left, POLL_SECONDS))
                continue
            left = deadline - time.monotonic()
            if result is not None or left <= 0:
                return result
            if pause:
                await _block(connection, wake_up_key, min(pause, left, MAX_BLOCK))
    finally:
        waiters.leave()


async def _block(connection: SharedConnection, key: str, seconds: float) -> None:
    """Block until woken. Never raises: the next attempt follows redirects and failovers."""
    client, runner = connection.client, connection.runner
    if client is not None:
        # The user's client fails any command that takes longer than its own socket timeout.
        socket_timeout = client.get_connection_kwargs().get("socket_timeout")
        seconds = min(seconds, socket_timeout / 2 if socket_timeout else MAX_BLOCK)
    seconds = max(seconds, MIN_BLOCK)
    blpop = partial(runner.dedicated, key, [("BLPOP", key, f"{seconds:.3f}")], seconds)
    try:
        if client is None or runner.topology.needs_loop:
            (reply,) = await blpop()
        else:  # A sync client gets its own thread, so that waiters cannot fill a loop's executor.
            (reply,) = await result_of(in_thread(lambda: run(blpop())), 2 * MAX_BLOCK)
    except (StoreUnavailable, TimeoutError, NoThread) as error:
        reply = error
    if isinstance(reply, Exception):
        _cannot_block.log(reply)
        await sleep(min(seconds, POLL_SECONDS))


class _WaiterQueue:
    """The threads, or one loop's tasks, that wait for one thing. Only the first calls Redis."""

    def __init__(self, *, in_loop: bool) -> None:
        self._first = asyncio.Lock() if in_loop else threading.Lock()

    async def become_first(self, deadline: float) -> bool:
        seconds = min(max(0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
        if not isinstance(self._first, asyncio.Lock):
            return self._first.acquire(timeout=seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._first.acquire()
        return False

    def leave(self) -> None:
        self._first.release()


class _WaiterQueues:
    def reset_after_fork(self) -> None:
        self._queues: WeakValueDictionary[Hashable, _WaiterQueue] = WeakValueDictionary()

    def get(self, awaited: Hashable) -> _WaiterQueue:
        loop = current_loop()
        return self._queues.setdefault((awaited, loop), _WaiterQueue(in_loop=loop is not None))


_waiter_queues = _WaiterQueues()
per_process(_waiter_queues)
