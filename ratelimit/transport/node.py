"""One Redis server, and this process's connections to it."""

import time
from asyncio import AbstractEventLoop
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

import redis

from ratelimit.runtime.drivers import Pending, call_in_loop, current_loop, serving_loop
from ratelimit.transport.client_connection import ASYNC_ONLY
from ratelimit.transport.connections import Connection
from ratelimit.transport.endpoint import Endpoint, Kind, find_shards, on_shard
from ratelimit.transport.failures import calls_for_new_connection, is_worth_resending
from ratelimit.transport.loop_batcher import LoopBatcher
from ratelimit.transport.pipeline import Pipeline
from ratelimit.transport.redis_py import Address
from ratelimit.transport.scripts import Call, Command, Reply, texts
from ratelimit.transport.thread_batcher import ThreadBatcher

T = TypeVar("T")

MAX_SPARE_CONNECTIONS = 8
MIN_RETRY = 0.05  # Seconds that a second try gets, even when time is up.


class Node:
    """Holds a batcher for all threads, one for each event loop, and spare connections.

    Attributes:
        send_blocking: Sends a call for a caller that is in no event loop.
        batchers: Each loop's batcher. Add one with `add_batcher`.
    """

    send_blocking: Callable[[Call], Pending[Reply]]

    def __init__(
        self,
        address: Address,
        connect: Callable[[bool], Connection],
        endpoint: Endpoint,
        *,
        needs_loop: bool,
        may_add_connections: bool,
        max_overdue: float,
    ) -> None:
        """`connect(in_loop)` gives a connection that is not open yet. See `Topology` too."""
        self.address = address
        self.name = f"{address[0]}:{address[1]}" if address[1] else address[0]
        self.batchers: WeakKeyDictionary[AbstractEventLoop, LoopBatcher] = WeakKeyDictionary()
        self._connect = connect
        self._endpoint = endpoint
        self._may_add_connections = may_add_connections
        self._serves_time = False
        self._threads = ThreadBatcher(
            lambda: Pipeline(connect(False), endpoint), may_add_connections, max_overdue
        )
        self._thread_spares: list[Connection] = []
        self._loop_spares: WeakKeyDictionary[AbstractEventLoop, list[Connection]]
        self._loop_spares = WeakKeyDictionary()
        self.send_blocking = self._send_through_loop if needs_loop else self._threads.send

    def add_batcher(self, loop: AbstractEventLoop) -> LoopBatcher:
        """Make the batcher of a loop that has none."""
        for known in self.batchers.keyrefs():
            if (old := known()) and old.is_closed():  # Calls that it left unanswered may hold it.
                self.batchers.pop(old, None)
        connect, endpoint = self._connect, self._endpoint
        batcher = LoopBatcher(lambda: Pipeline(connect(True), endpoint), self._may_add_connections)
        self.batchers[loop] = batcher
        return batcher

    async def send_dedicated(self, commands: Sequence[Command], timeout: float) -> list[Reply]:
        """Send on a connection that no one else uses, for commands that block or are slow."""
        commands = [texts(*command) for command in commands]
        deadline = time.monotonic() + timeout

        async def send(connection: Connection) -> list[Reply]:
            replies = await connection.send(commands, max(deadline - time.monotonic(), MIN_RETRY))
            if any(isinstance(r, Exception) and calls_for_new_connection(r) for r in replies):
                await connection.reset()
            return replies

        return await self._with_spare(send)

    async def is_proxy(self, near: str) -> bool:
        """Whether it serves only commands that have a key and do not block. `near` is any key."""
        endpoint = self._endpoint
        timeout = endpoint.timeout
        if endpoint.needs_probe:
            await self._with_spare(lambda connection: endpoint.probe(connection, near, timeout))
        if endpoint.kind is Kind.PLAIN and not self._serves_time:
            # A proxy over a single shard has passed for a Redis. It hangs up on such a command.
            try:
                await self.send_dedicated([("TIME",)], timeout)
                self._serves_time = True
            except redis.ConnectionError:
                await self.send_dedicated([on_shard(near, ("TIME",))], timeout)
                endpoint.found(Kind.PROXY)
        return endpoint.kind is Kind.PROXY

    async def shard_keys(self, near: str, timeout: float) -> list[str]:
        """For a proxy: one key for each of its shards."""
        return await self._with_spare(lambda connection: find_shards(connection, near, timeout))

    def close(self) -> None:
        """Close every connection that is not in use."""
        self._threads.close()
        _close_all(self._thread_spares)
        for known in self.batchers.keyrefs() + self._loop_spares.keyrefs():
            if loop := known():
                _close_all(self._loop_spares.get(loop, []))
                if batcher := self.batchers.get(loop):
                    batcher.close()

    async def _with_spare(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        try:
            with self._spare() as connection:
                return await work(connection)
        except redis.ConnectionError as error:  # It may have died while it lay idle.
            if not is_worth_resending(error):
                raise
        with self._spare() as connection:
            return await work(connection)

    @contextmanager
    def _spare(self) -> Iterator[Connection]:
        loop = current_loop()
        spares = self._loop_spares.setdefault(loop, []) if loop else self._thread_spares
        try:
            connection = spares.pop()
        except IndexError:
            connection = self._connect(loop is not None)
        try:
            yield connection
        except BaseException:
            connection.close()
            _close_all(spares)  # They have lain idle for longer still.
            raise
        if len(spares) < MAX_SPARE_CONNECTIONS:
            spares.append(connection)
        else:
            connection.close()

    async def _send_through_loop(self, call: Call) -> Reply:
        """An async client can serve a thread that works for its loop, such as a sync view's."""
        through_loop = call_in_loop.get()
        if through_loop is None:
            raise TypeError(ASYNC_ONLY)

        async def send() -> Reply:
            loop = serving_loop()
            return await (self.batchers.get(loop) or self.add_batcher(loop)).send(call, loop)

        return through_loop(send)


def _close_all(connections: list[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()
