"""Try for a lock or a message until it comes, asleep on a bell (lua/lib/bell.lua) between tries."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeAlias, TypeVar
from weakref import WeakValueDictionary

from ratelimit.atomic.link import Link
from ratelimit.core.errors import StoreUnavailable
from ratelimit.core.forks import per_process
from ratelimit.core.logs import Occasional
from ratelimit.core.steps import Step, Steps, detach, in_thread, result_of, run, sleep
from ratelimit.core.wrapping import to_the_end

T = TypeVar("T")

# Gives what it got, or else None and the seconds after which trying again may help.
Attempt: TypeAlias = Callable[[], Steps[tuple[T | None, float]]]

MAX_NAP = 1.0  # A waiter that was woken may die, and leave the others asleep.
MIN_NAP = 0.005  # Redis would round less down to 0, which means for ever.
NAP_WITHOUT_BELL = 0.1

_no_bell = Occasional(logging.WARNING, "Polling, since Redis would not let a waiter block: %s")


def keep_trying(
    link: Link, bell: str, attempt: Attempt[T], undo: Callable[[], Steps[object]], seconds: float
) -> Steps[T | None]:
    """`undo` gives up whatever a try may have got, when its reply will never be read."""
    deadline = time.monotonic() + seconds
    try:
        got, _ = yield from attempt()
        if got is None and seconds:
            got = yield from _wait_in_line(link, bell, attempt, deadline)
    except StoreUnavailable:
        yield _in_background, _in_task, _if_possible(undo)  # The caller's time is spent.
        raise
    except (asyncio.CancelledError, KeyboardInterrupt, SystemExit):
        yield run, to_the_end, _if_possible(undo)
        raise
    return got


def _wait_in_line(link: Link, bell: str, attempt: Attempt[T], deadline: float) -> Steps[T | None]:
    line = yield _lines.of_threads, _lines.of_loop, (link, bell)
    if not (yield line.reach_front(deadline)):
        return (yield from attempt())[0]
    try:
        if line.failure:
            raise StoreUnavailable(str(line.failure)) from line.failure.__cause__
        while True:
            got, pause = yield from attempt()
            left = deadline - time.monotonic()
            if got is not None or left <= 0:
                return got
            if pause:
                yield from _nap(link, bell, min(pause, left, MAX_NAP))
    except StoreUnavailable as error:
        line.failure = error
        raise
    finally:
        line.front.release()


def _nap(link: Link, bell: str, seconds: float) -> Steps[None]:
    """A failure is left for the next try to meet, since that follows redirects and failovers."""
    if link.client is not None:
        seconds = min(seconds, _longest_block(link))
    seconds = max(seconds, MIN_NAP)
    listen = link.runner.aside(bell, [("BLPOP", bell, f"{seconds:.3f}")], seconds)
    try:
        if link.client is None or link.runner.topology.needs_loop:
            (reply,) = yield from listen
        else:  # Blocked in a loop's few worker threads, waiters would keep the holder from Redis.
            (reply,) = yield result_of(in_thread(lambda: run(listen)), 2 * MAX_NAP)
    except (StoreUnavailable, TimeoutError) as error:
        reply = error
    if isinstance(reply, Exception):
        _no_bell.log(reply)
        yield sleep(min(seconds, NAP_WITHOUT_BELL))


def _longest_block(link: Link) -> float:
    """The user's client takes a reply that comes after its own timeout for a failure."""
    return (link.client.get_connection_kwargs().get("socket_timeout") or 2 * MAX_NAP) / 2


def _if_possible(undo: Callable[[], Steps[object]]) -> Steps[None]:
    with suppress(StoreUnavailable):  # The lease or the visibility time will run out instead.
        yield from undo()


def _in_background(steps: Steps[None]) -> None:
    in_thread(lambda: run(steps))


async def _in_task(steps: Steps[None]) -> None:
    detach(steps)


class _Line:
    """The threads, or one loop's tasks, that wait on a bell. Only the first uses a connection."""

    def __init__(self, *, in_loop: bool) -> None:
        self.front = asyncio.Lock() if in_loop else threading.Lock()
        self.failure: StoreUnavailable | None = None  # Spares the rest a timeout each, in turn.

    def reach_front(self, deadline: float) -> Step:
        seconds = min(max(0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
        return self._block, self._await, seconds

    def _block(self, seconds: float) -> bool:
        assert not isinstance(self.front, asyncio.Lock)
        return self.front.acquire(timeout=seconds)

    async def _await(self, seconds: float) -> bool:
        assert isinstance(self.front, asyncio.Lock)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.front.acquire()
        return False


class _Lines:
    def start_afresh(self) -> None:
        self._lines: WeakValueDictionary[Hashable, _Line] = WeakValueDictionary()

    def of_threads(self, bell: Hashable) -> _Line:
        return self._join(bell, None)

    async def of_loop(self, bell: Hashable) -> _Line:
        return self._join(bell, asyncio.get_running_loop())

    def _join(self, bell: Hashable, loop: asyncio.AbstractEventLoop | None) -> _Line:
        line = self._lines.get((bell, loop))
        if line is None or line.failure:
            line = self._lines[bell, loop] = _Line(in_loop=loop is not None)
        return line


_lines = _Lines()
per_process(_lines)
