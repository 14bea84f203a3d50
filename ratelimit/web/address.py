"""Who the client is: the nearest address that is not one of the app's own proxies."""

import ipaddress
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import NamedTuple, TypeAlias

from ratelimit.model.keys import Key, encode_key
from ratelimit.runtime.logs import logger

Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network

UNIX = "unix"  # The peer of a Unix socket, which has no address.
MAX_HOPS = 32
MAX_TEXT = 100
FORWARDED_FOR = "x-forwarded-for"

# Headers in which proxies commonly name the client, so that the log can suggest the right one.
_KNOWN_HEADERS = {
    name.lower(): name
    for name in ("X-Forwarded-For", "Forwarded", "CF-Connecting-IP", "True-Client-IP", "X-Real-IP")
}
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_NAT64 = inet_pton(AF_INET6, "64:ff9b::")[:12]
_WITH_PORT = re.compile(r"\[(.*)\](?::[\w.-]+)?|([\d.]+):[\w.-]+")
_FOR = re.compile(r"(?:^|;)\s*for=([^;]*)", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")


class Client(NamedTuple):
    """An address, and the key that it is counted under."""

    key: str
    ip: int | None  # As a 128-bit number, with IPv4 mapped into IPv6. None if it is no address.
    text: str


def client_at(text: str) -> Client:
    """Read an address as proxies write it: perhaps in brackets or quotes, or with a port."""
    return parse_address(text[:MAX_TEXT])


@lru_cache(maxsize=16384)
def parse_address(text: str) -> Client:
    """`client_at`, for text that is known to be short enough to cache."""
    host = text.strip().strip('"')
    if match := _WITH_PORT.fullmatch(host):
        host = match[1] or match[2] or ""
    host = host.partition("%")[0]
    try:  # Several times as quick as `ipaddress` at reading and writing text.
        packed = inet_pton(AF_INET6 if ":" in host else AF_INET, host)
    except (OSError, ValueError):
        return Client(text or UNIX, None, text or UNIX)
    if len(packed) == 4 or packed.startswith((_IPV4_MAPPED, _NAT64)):
        key = inet_ntop(AF_INET, packed[-4:])
        return Client(key, int.from_bytes(_IPV4_MAPPED + packed[-4:]), key)
    # One subscriber gets a whole /64, and could take a new address for each request.
    subscriber = inet_ntop(AF_INET6, packed[:8] + bytes(8))
    return Client(f"{subscriber}/64", int.from_bytes(packed), host)


def spellings(key: Key) -> list[str]:
    """The key encoded, and if it is an address, also what `by_ip` would make of it."""
    forms = [encode_key(key)]
    if isinstance(key, str) and (client := client_at(key)).ip and client.key != key:
        forms.append(encode_key(client.key))
    return forms


def is_listed(address: str, header: str) -> bool:
    """Whether a server could have copied the address from an entry of X-Forwarded-For."""
    with_port = f"{address}:", f"[{address}]"
    entries = map(str.strip, header.split(",")) if address in header else ()
    return any(entry == address or entry.startswith(with_port) for entry in entries)


@lru_cache(maxsize=256)
def environ_name(header: str) -> str:
    """Where a WSGI environ keeps a header."""
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_LENGTH", "CONTENT_TYPE") else f"HTTP_{name}"


class Networks:
    """Some networks, which a client may be `in`."""

    def __init__(self, networks: Iterable[object], argument: str) -> None:
        self._ranges: list[tuple[int, int]] = []
        for text in networks:
            try:
                network = ipaddress.ip_network(str(text).strip(), strict=False)
            except ValueError:
                message = f"{argument}: {text!r} is not a network such as '10.0.0.0/8'"
                raise ValueError(message) from None
            offset = int.from_bytes(_IPV4_MAPPED + bytes(4)) if network.version == 4 else 0
            self._ranges.append((offset + int(network[0]), offset + int(network[-1])))

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def __contains__(self, client: Client) -> bool:
        if (ip := client.ip) is not None:
            for first, last in self._ranges:
                if first <= ip <= last:
                    return True
        return False


class Proxies:
    """The app's own proxies, and the header in which they name the client.

    Args:
        trusted: Networks and "unix", or how many proxies every request passes.
        header: The header's name.
    """

    def __init__(self, trusted: Iterable[str] | str | int, header: str = FORWARDED_FOR) -> None:
        if not isinstance(header, str) or not _HEADER_NAME.fullmatch(header.strip()):
            raise ValueError(f"client_ip_header must be a name such as 'X-Real-IP', not {header!r}")
        self._hops = 0
        entries: list[str] = []
        if isinstance(trusted, str):
            trusted = int(trusted) if trusted.strip().isdecimal() else re.split(r"[\s,;]+", trusted)
        if isinstance(trusted, int):
            if isinstance(trusted, bool) or not 0 <= trusted <= MAX_HOPS:
                raise ValueError(f"trusted_proxies must be networks, or 0 to {MAX_HOPS} hops")
            self._hops = trusted
        else:
            entries = [text for entry in trusted if (text := str(entry).strip().lower())]
        self._unix = UNIX in entries
        self._networks = Networks((entry for entry in entries if entry != UNIX), "trusted_proxies")
        self._logged: set[str] = set()
        self.header = header.strip().lower()
        self.any_trusted = bool(self._hops or entries)
        self.watched = tuple(dict.fromkeys([self.header, *_KNOWN_HEADERS]))
        self.watched_bytes = frozenset(name.encode() for name in self.watched)
        self.watched_in_environ = frozenset(map(environ_name, self.watched))

    def client(self, peer: str, value: str | None, *, trusted: bool = False) -> Client:
        """The client of a request.

        Args:
            peer: The address that the request came from, or "" on a Unix socket.
            value: The header's value, with several lines joined by commas.
            trusted: The request is known to have come from a trusted proxy, whatever `peer` is.
        """
        client = parse_address(peer[:MAX_TEXT])
        if value is None or not (trusted or self.trusts(client)):
            return client
        # Each proxy adds to the right. What stands further left, the client may have made up.
        entries = [entry for entry in value.rsplit(",", MAX_HOPS)[::-1] if entry.strip()]
        if self.header == "forwarded":
            entries = [found[1] if (found := _FOR.search(entry)) else "?" for entry in entries]
        if self._hops:
            # Any other header holds one address, which the outermost proxy wrote.
            hops = self._hops if self.header in (FORWARDED_FOR, "forwarded") else 1
            named = client_at(entries[hops - 1]) if len(entries) >= hops else client
            return client if named.ip is None else named
        for entry in entries:
            earlier = client_at(entry)
            if earlier.ip is None and entry.strip() != "unix:":  # nginx's name for such a peer.
                break
            client = client_at("") if earlier.ip is None else earlier
            if not self.trusts(client):
                break
        return client

    def trusts(self, peer: Client) -> bool:
        """Whether this is one of the app's own proxies."""
        return bool(self._hops) or peer in self._networks or (self._unix and peer.key == UNIX)

    def log_unused_headers(self, peer: Client, present: Collection[str]) -> None:
        """Say once why a request that was counted under its peer names no client that we use.

        `present` holds those of the `watched` headers that do not simply repeat the peer.
        """
        other = next((name for name in _KNOWN_HEADERS if name in present), None)
        trusted = self.trusts(peer)
        if self.header in present:
            if not trusted:
                self._log_once(
                    "Ignoring %s from %r. If that is your proxy, all its clients share one count "
                    "until you name it in Limiter(trusted_proxies=[...]).",
                    _KNOWN_HEADERS.get(self.header, self.header),
                    peer.text,
                )
        elif other:
            self._log_once(
                "Ignoring %s from %r. If that is your proxy, all its clients share one count "
                "until you set Limiter(client_ip_header=%r, trusted_proxies=[...]).",
                _KNOWN_HEADERS[other],
                peer.text,
                _KNOWN_HEADERS[other],
            )
        elif trusted:
            self._log_once(
                "A request from the trusted proxy %r names no client in %s, so it counts as the "
                "proxy's own. Unless it was a health check, make the proxy send that header and "
                "the server pass it on, or name another in Limiter(client_ip_header=...).",
                peer.text,
                _KNOWN_HEADERS.get(self.header, self.header),
            )

    def _log_once(self, message: str, *values: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logger.warning(message, *values)
