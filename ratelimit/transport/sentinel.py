"""Follow the primary that the Sentinels name."""

import math
import time

import redis

from ratelimit.runtime.threads import NoThread
from ratelimit.transport.client_connection import SENTINEL_MAX_AGE
from ratelimit.transport.endpoint import Endpoint
from ratelimit.transport.failures import FAILURES, BadSetting
from ratelimit.transport.node import Node
from ratelimit.transport.redis_py import Address
from ratelimit.transport.topology import UrlTopology
from ratelimit.transport.url import RedisUrl


class SentinelTopology(UrlTopology):
    """One primary, found through the Sentinels.

    After a planned failover the old primary takes writes for many seconds, and then loses them.
    So we keep asking the Sentinels. A busy process asks in the background. One that has been idle
    waits for their answer before it sends anything.
    """

    can_move = True

    def __init__(self, url: RedisUrl, prefix: str, timeout: float) -> None:
        super().__init__(url, prefix, Endpoint(timeout))
        self._sentinels = list(url.addresses)
        self._primary: Node | None = None
        self._asked_at = -math.inf  # When the Sentinels last answered, or failed to.
        self._asking = False  # In the background.

    def locate(self, key: str) -> Node | None:
        """See `Topology`."""
        age = time.monotonic() - self._asked_at
        if age > SENTINEL_MAX_AGE / 2 and not self._asking:
            if age > SENTINEL_MAX_AGE:
                return None
            self._asking = True
            try:
                self.refresh(None).add_done_callback(self._stop_asking)
            except NoThread:
                self._asking = False
        return self._primary

    def last_known(self, key: str) -> Node | None:
        """See `Topology`."""
        return self._primary

    def primaries(self) -> list[Node]:
        """See `Topology`."""
        return [self._primary] if self._primary else []

    def _stop_asking(self, _: object) -> None:
        self._asking = False

    def _discover(self, suspect: Node | None) -> None:
        try:
            former, self._primary = self._primary, self.node_at(self._find_primary())
        finally:
            self._asked_at = time.monotonic()
        if former and former is not self._primary:
            former.close()

    def _find_primary(self) -> Address:
        errors = []
        for sentinel in self._sentinels:
            try:
                primary = self._primary_named_by(sentinel)
            except FAILURES as error:
                errors.append(error)
            else:
                self._sentinels = list(dict.fromkeys([sentinel, *self._sentinels]))
                return primary
        for refusal in errors:
            if isinstance(refusal, redis.AuthenticationError):
                raise BadSetting("the Sentinels refuse the login: see ?sentinel_password=")
            if isinstance(refusal, redis.ResponseError):
                raise refusal
        raise redis.ConnectionError(
            f"no Sentinel knows a live primary of {self._url.service!r}: {errors[0]}"
        )

    def _primary_named_by(self, sentinel: Address) -> Address:
        service = self._url.service
        listed, named = self._ask(
            sentinel,
            self._url.sentinel_options,
            ("SENTINEL", "MASTERS"),
            ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service),
        )
        if isinstance(listed, Exception):
            unknown = "unknown command" in str(listed)
            raise BadSetting(f"{sentinel[0]}:{sentinel[1]} is no Sentinel") if unknown else listed
        states = [dict(zip(fields[::2], fields[1::2], strict=True)) for fields in listed]
        services = {state[b"name"].decode(): state for state in states}
        if service not in services:
            raise BadSetting(f"the Sentinels know no service {service!r}, only {sorted(services)}")
        state = services[service]
        # During a failover, the second reply names the new primary before the first does.
        if isinstance(named, list) and named != [state[b"ip"], state[b"port"]]:
            return named[0].decode(), int(named[1])
        if b"_down" in state[b"flags"]:
            raise redis.ConnectionError("it is down")
        return state[b"ip"].decode(), int(state[b"port"])
