"""Which node holds a key, for one server and for the user's own client."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import redis
import redis.asyncio

from ratelimit.runtime.drivers import run
from ratelimit.runtime.threads import in_thread, result_of
from ratelimit.transport.async_connection import AsyncDirectConnection
from ratelimit.transport.client_connection import ClientConnection
from ratelimit.transport.connections import Connection, DirectConnection
from ratelimit.transport.endpoint import Endpoint
from ratelimit.transport.failures import is_timeout
from ratelimit.transport.node import Node
from ratelimit.transport.redis_py import (
    PLAIN_HANDSHAKE,
    Address,
    Client,
    Options,
    is_async,
    is_cluster,
    resend_seconds,
    slot_owner,
)
from ratelimit.transport.scripts import Command, Reply
from ratelimit.transport.slots import slot_of
from ratelimit.transport.tls_check import wrong_scheme
from ratelimit.transport.url import RedisUrl

SCHEME_CHECK_SECONDS = 5.0  # For how long the result of a check on TLS is used again.


class Topology:
    """The nodes of one store, in one process.

    Attributes:
        prefix: What the store's keys start with.
        timeout: Seconds allowed for a call.
        endpoint: What is known of the address.
        only_node: The node that gets every call, if that never changes.
        accepted: Whether Redis has served these settings at least once.
        needs_loop: Whether only an event loop can make calls.
        can_move: Whether a failure may mean that the keys are on another node now.
        may_add_connections: Whether hits may take extra connections where Redis is far.
        max_overdue: For how long after its deadline a thread waits for another that is sending.
    """

    needs_loop = False
    can_move = False
    may_add_connections = True
    max_overdue = math.inf

    def __init__(self, prefix: str, endpoint: Endpoint) -> None:
        self.prefix = prefix
        self.timeout = endpoint.timeout
        self.endpoint = endpoint
        self.only_node: Node | None = None
        self.accepted = False
        self._nodes: dict[Address, Node] = {}
        self._lock = threading.Lock()
        self._refreshing: Future[None] | None = None

    def locate(self, key: str) -> Node | None:
        """The key's node, or None if `refresh` must find out first."""
        return self.only_node

    def last_known(self, key: str) -> Node | None:
        """The key's node, however long ago that was confirmed."""
        return self.locate(key)

    def primaries(self) -> list[Node]:
        """The nodes that take writes."""
        return [self.only_node] if self.only_node else []

    def node_at(self, address: Address) -> Node:
        """The node at that address, made on first use."""
        if address not in self._nodes:
            node = Node(
                address,
                self._connector(address),
                self.endpoint,
                needs_loop=self.needs_loop,
                may_add_connections=self.may_add_connections,
                max_overdue=self.max_overdue,
            )
            self._nodes.setdefault(address, node)
        return self._nodes[address]

    def moved(self, slot: int, node: Node) -> None:
        """Note that a slot is on another node now."""

    def refresh(self, suspect: Node | None) -> Future[None]:
        """Ask again where the keys are, in a thread that all who ask meanwhile share.

        `suspect` is a node that has just failed.
        """
        with self._lock:
            if self._refreshing and not self._refreshing.done():
                return self._refreshing
            refreshing = self._refreshing = Future()
            refreshing.set_running_or_notify_cancel()
        try:  # Outside the lock, since under gevent starting a thread lets others run.
            return in_thread(partial(self._discover, suspect), refreshing)
        except BaseException:
            self._refreshing = None
            raise

    async def check_scheme(self, node: Node | None, error: Exception) -> Exception:
        """The error, or a better one if the URL turns out to be wrong about TLS."""
        return error

    def close(self) -> None:
        """Close every connection that is not in use."""
        for node in list(self._nodes.values()):
            node.close()

    def _discover(self, suspect: Node | None) -> None:
        raise NotImplementedError

    def _connector(self, address: Address) -> Callable[[bool], Connection]:
        raise NotImplementedError


class UrlTopology(Topology):
    """Servers that we connect to ourselves, with the URL's options."""

    def __init__(self, url: RedisUrl, prefix: str, endpoint: Endpoint) -> None:
        super().__init__(prefix, endpoint)
        self._url = url
        self._scheme_check: Future[Exception | None] | None = None
        self._check_scheme_after = 0.0

    async def check_scheme(self, node: Node | None, error: Exception) -> Exception:
        """See `Topology`."""
        # A TLS port hangs up on plain text. A plain port waits for the rest of a TLS greeting.
        suspect = self._url.tls if is_timeout(error) else isinstance(error, redis.ConnectionError)
        if self._url.mode == "unix" or not suspect:
            return error
        if not self._scheme_check or time.monotonic() > self._check_scheme_after:
            address = node.address if node else self._url.addresses[0]
            check = partial(wrong_scheme, address, self._url.tls, self.timeout / 3)
            self._scheme_check = in_thread(check)
            self._check_scheme_after = time.monotonic() + SCHEME_CHECK_SECONDS
        return await result_of(self._scheme_check, self.timeout / 3) or error

    def _connector(self, address: Address) -> Callable[[bool], Connection]:
        return partial(_direct_connection, self._url, address, self._url.options)

    def _ask(self, address: Address, login: Options, *commands: Command) -> list[Reply]:
        """Ask a server where things are, and soon give up on one that is frozen."""
        tls = {name: value for name, value in self._url.options.items() if name.startswith("ssl_")}
        connection = _direct_connection(self._url, address, login | tls, False)

        async def ask() -> list[Reply]:
            return await connection.send(commands, self.timeout / 2)

        try:
            return run(ask())
        finally:
            connection.close()


def _direct_connection(
    url: RedisUrl, address: Address, options: Options, in_loop: bool
) -> Connection:
    options = options | PLAIN_HANDSHAKE
    if url.mode == "unix":
        kind, options["path"] = "UnixDomainSocketConnection", address[0]
    else:
        kind = "SSLConnection" if url.tls else "Connection"
        options["host"], options["port"] = address
    if in_loop:
        return AsyncDirectConnection(getattr(redis.asyncio, kind), options)
    return DirectConnection(getattr(redis, kind), options)


class SingleTopology(UrlTopology):
    """One address: a Redis, or a front for several."""

    def __init__(self, url: RedisUrl, prefix: str, timeout: float) -> None:
        super().__init__(url, prefix, Endpoint(timeout))
        self.only_node = self.node_at(url.addresses[0])


class ClientTopology(Topology):
    """The user's client finds its own way. A cluster's nodes still get a batcher each."""

    may_add_connections = False  # The client's pool may have a bound, and the app needs it too.
    max_overdue = 5.0  # The client may have no timeouts.

    def __init__(self, client: Client, prefix: str, timeout: float) -> None:
        self._is_cluster = is_cluster(client)
        endpoint = Endpoint(timeout, resend_seconds(client), cluster=self._is_cluster)
        super().__init__(prefix, endpoint)
        self.client = client
        self.needs_loop = is_async(client)
        self._any_node = self.node_at(("the given client", 0))
        self.only_node = None if self._is_cluster else self._any_node

    def locate(self, key: str) -> Node:
        """See `Topology`."""
        address = slot_owner(self.client, slot_of(key)) if self._is_cluster else None
        return self.node_at(address) if address else self._any_node

    def primaries(self) -> list[Node]:
        """See `Topology`."""
        servers = self.client.get_primaries() if self._is_cluster else ()
        return [self.node_at((each.host, each.port)) for each in servers] or [self._any_node]

    def _connector(self, address: Address) -> Callable[[bool], Connection]:
        connection = ClientConnection(self.client, address if address[1] else None)
        return lambda in_loop: connection
