"""Find the client of a log entry, with the code that `by_ip` uses."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ratelimit.cli.replay.entry import MISSING, Fields
from ratelimit.web.address import UNIX, Proxies, client_at

MAX_ADDRESS_TEXT = 50
MAX_CLIENT_TEXT = 255
MAX_FORWARDED_TEXT = 2000  # Proxies append to the right, so a longer list is cut on the left.
CACHE_SIZE = 1 << 17

# Not `ipaddress`'s `is_private`, which also covers the ranges for documentation and benchmarks.
PRIVATE_NETWORKS = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
    *("127.0.0.0/8", "::1", "169.254.0.0/16", "fe80::/10", UNIX),
)


class FieldUse(NamedTuple):
    """How many requests had their client read from one field."""

    format: str
    field: str
    requests: int


class ClientResolver:
    """Gives each entry's client, and records which field it came from.

    Args:
        trusted_proxies: Networks to trust besides the private ones, or one number of proxies.
    """

    def __init__(self, trusted_proxies: Sequence[str]) -> None:
        given = " ".join(trusted_proxies).strip()
        self._proxies = Proxies(
            given if given.isdecimal() else " ".join([given, *PRIVATE_NETWORKS])
        )
        self._resolve = lru_cache(CACHE_SIZE)(self._resolve_uncached)
        self._from_peer: dict[Fields, int] = defaultdict(int)
        self._from_forwarded: dict[Fields, int] = defaultdict(int)
        self.untrusted_requests = 0  # Those that were forwarded by a peer that is not trusted.
        self.first_untrusted: str | None = None

    def client(self, peer: str, forwarded: str, fields: Fields) -> str:
        """The key that `by_ip` would count. Raises `ValueError` if the entry has no client."""
        # The entry's only host, or "" if it has both a peer and a forwarded address.
        host = peer if forwarded in MISSING else "" if peer else forwarded
        if host not in MISSING and "," not in host and len(host) < MAX_ADDRESS_TEXT:
            (self._from_peer if peer else self._from_forwarded)[fields] += 1
            # Plain IPv4 has one spelling, so it needs no parsing.
            return client_at(host).key if host.strip("0123456789.") else host
        if len(peer) > MAX_FORWARDED_TEXT or len(forwarded) > MAX_FORWARDED_TEXT:
            peer, forwarded = peer[-MAX_FORWARDED_TEXT:], forwarded[-MAX_FORWARDED_TEXT:]
        key, was_forwarded, untrusted = self._resolve(peer, forwarded)
        (self._from_forwarded if was_forwarded else self._from_peer)[fields] += 1
        if untrusted:
            self.untrusted_requests += 1
            self.first_untrusted = self.first_untrusted or untrusted
        return key

    def fields_used(self) -> list[FieldUse]:
        """The most used comes first."""
        uses: Counter[tuple[str, str]] = Counter()
        for fields, requests in self._from_peer.items():
            uses[fields.format, fields.peer] += requests
        for fields, requests in self._from_forwarded.items():
            uses[fields.format, fields.forwarded] += requests
        return [FieldUse(*field, requests) for field, requests in uses.most_common()]

    def _resolve_uncached(self, peer: str, forwarded: str) -> tuple[str, bool, str | None]:
        """The key, whether the forwarded field gave it, and the proxy that was not believed."""
        peer = peer.strip('"')
        has_peer = peer not in MISSING
        only_header = "," in peer or not has_peer
        if only_header:  # The header's last address is then the nearest one that is known.
            forwarded = peer if has_peer else forwarded
            peer = forwarded.rpartition(",")[2].strip()
            if peer in MISSING:
                raise ValueError("it names no client")
        if len(peer) > MAX_CLIENT_TEXT:
            raise ValueError("its client is too long for an address or a host name")
        if peer in ("unix", "unix:"):  # How HAProxy and nginx write the peer of a Unix socket.
            peer = ""
        if forwarded in MISSING or forwarded == peer:
            return client_at(peer).key, not has_peer, None
        client = self._proxies.client(peer, forwarded)
        was_forwarded = not has_peer if only_header else client != client_at(peer)
        if was_forwarded and "," not in forwarded:
            return client.key, True, None
        earliest = client_at(forwarded.partition(",")[0])
        stopped_short = earliest.ip is not None and earliest.key != client.key
        return client.key, was_forwarded, client.text if stopped_short else None
