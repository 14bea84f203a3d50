"""Outgoing HTTP requests: wait for a turn, send, and pause every worker when the server says so.

This is written once, for sync and async clients. Each HTTP library supplies an `Exchange`.
"""

import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Generic, Protocol, TypeAlias, TypedDict, TypeVar

from ratelimit.engine.limiter import BaseLimiter
from ratelimit.model.counters import MAX_MARGIN
from ratelimit.model.decision import Decision, RateLimitExceeded
from ratelimit.model.hits import Check
from ratelimit.model.keys import Key, encode_key
from ratelimit.model.rates import SECOND, Duration, check_cost, parse_duration, whole_number
from ratelimit.runtime.drivers import Pending, resolved

Request = TypeVar("Request")
Response = TypeVar("Response")

Release: TypeAlias = Callable[[], Pending[None]]

# Requests take unequal times to arrive, so the server may see two of them closer together than
# they were sent. Each therefore counts for a little longer than its window.
MARGIN_SHARE = 0.035
MIN_MARGIN = 0.025
FIRST_BACKOFF = 1.0
MAX_DRAIN = 1 << 16  # The most bytes of a 429's body to read, to keep its connection.

# Retry-After as a number. A header that was sent twice arrives as "5, 5".
_SECONDS = re.compile(r"(\d+(?:\.\d+)?)\s*(?:,.*)?", re.ASCII).fullmatch


class Exchange(Protocol[Response]):
    """One request of an HTTP library, which may be sent more than once."""

    host: str

    async def send(self) -> tuple[Response, int, Mapping[str, str]]:
        """The response with its body unread, its status, and its case-insensitive headers."""

    def rewind(self) -> bool:
        """Prepare to send the body again. False if it was a stream that is now used up."""

    async def drain(self, response: Response) -> None:
        """Read and drop up to about `MAX_DRAIN` bytes of the body."""

    async def close(self, response: Response) -> None:
        """Discard a response that the caller will never see."""

    async def on_close(self, response: Response, release: Release) -> None:
        """See that `release` is called once the response is closed, read to its end, or fails."""


class Options(TypedDict, Generic[Request], total=False):
    """The keyword arguments that all adapters share. `Sender` gives their defaults."""

    key: Key | Callable[[Request], Key | Awaitable[Key]] | None
    cost: int | Callable[[Request], int | Awaitable[int]]
    timeout: float | None
    concurrent: int | None
    retries: int
    max_pause: Duration
    margin: float | None


class Sender(Generic[Request]):
    """Sends requests under a limiter's limit. The adapters document its arguments."""

    def __init__(
        self,
        limiter: BaseLimiter,
        *,
        key: Key | Callable[[Request], Key | Awaitable[Key]] | None = None,
        cost: int | Callable[[Request], int | Awaitable[int]] = 1,
        timeout: float | None = None,
        concurrent: int | None = None,
        retries: int = 3,
        max_pause: Duration = 3600,
        margin: float | None = None,
    ) -> None:
        for argument, seconds in (("timeout", timeout), ("margin", margin)):
            if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
                raise ValueError(f"{argument} must be 0 or more seconds, or None, not {seconds!r}")
        if margin is not None and margin > MAX_MARGIN / SECOND:
            raise ValueError(f"margin must be at most {MAX_MARGIN / SECOND:g} s, not {margin!r}")
        if key is not None and not callable(key):
            encode_key(key)
        if concurrent is not None:
            whole_number(concurrent, "concurrent", least=1)
        check = limiter.check_for("any", 1, None)  # Raises if the limiter has no limit.
        self._limiter = limiter
        self._key = key
        self._cost = cost if callable(cost) else check_cost(cost)
        self._timeout = math.inf if timeout is None else timeout
        self._concurrent = concurrent
        self._retries = whole_number(retries, "retries")
        self._max_pause = parse_duration(max_pause, "max_pause") / SECOND
        self._margin = _default_margin(check) if margin is None else margin

    async def send(self, request: Request, exchange: Exchange[Response]) -> Response:
        """Wait and send, and do so again after a 429.

        Raises:
            RateLimitExceeded: The request could not be admitted within the timeout.
        """
        key = await self._key_of(request, exchange.host)
        cost = await resolved(self._cost(request)) if callable(self._cost) else self._cost
        clock = self._limiter.engine.clock or time.monotonic
        deadline = clock() + self._timeout

        def time_left() -> float:
            return max(0.0, deadline - clock())

        attempt = 0
        while True:
            async with AsyncExitStack() as slot, AsyncExitStack() as discard:
                await self._admit(key, cost, slot, time_left)
                response, status, headers = await exchange.send()
                discard.push_async_callback(exchange.close, response)
                pause = requested_pause(status, headers, attempt)
                if pause:
                    await self._limiter.apause(key, min(pause, self._max_pause))
                worth_retrying = status == 429 and pause <= min(self._max_pause, time_left())
                if not (worth_retrying and attempt < self._retries and exchange.rewind()):
                    if self._concurrent:
                        await exchange.on_close(response, slot.pop_all().aclose)
                    discard.pop_all()
                    return response
                # This keeps the connection. A new one would delay the retry past its margin.
                await exchange.drain(response)
            attempt += 1

    async def _key_of(self, request: Request, host: str) -> Key:
        if callable(self._key):
            return await resolved(self._key(request))
        return host if self._key is None else self._key

    async def _admit(
        self, key: Key, cost: int, slot: AsyncExitStack, time_left: Callable[[], float]
    ) -> None:
        limiter = self._limiter
        check = limiter.check_for(key, cost, None)
        # The slot comes first, so that nothing delays a request once the rate has counted it.
        if self._concurrent:
            await slot.enter_async_context(
                limiter.slot(key, self._concurrent, wait=True, timeout=time_left())
            )
        hit = await limiter.engine.wait(check, time_left(), margin=self._margin)
        if not hit.allowed:
            raise RateLimitExceeded(Decision(hit))


def requested_pause(status: int, headers: Mapping[str, str], attempt: int) -> float:
    """The seconds for which a response asks all workers to stop. `attempt` counts from 0."""
    if status not in (429, 503):
        return 0.0
    seconds = _retry_after(headers)
    if seconds is not None:
        return seconds
    return FIRST_BACKOFF * 2.0 ** min(attempt, 10) if status == 429 else 0.0


def _retry_after(headers: Mapping[str, str]) -> float | None:
    text = headers.get("retry-after", "").strip()
    if match := _SECONDS(text):
        return math.ceil(min(float(match[1]), 1e12) * 1000) / 1000
    if (until := _parse_date(text)) is None:
        return None
    # Measure from the server's own Date, since its clock may differ from ours.
    seconds = until - (_parse_date(headers.get("date", "")) or time.time())
    return seconds if seconds >= 0.001 else None


def _parse_date(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _default_margin(check: Check) -> float:
    window = min((counter.window for counter in check.counters), default=0) / SECOND
    return min(max(window * MARGIN_SHARE, MIN_MARGIN), MAX_MARGIN / SECOND)
