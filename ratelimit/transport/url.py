"""Read a Redis URL. Messages never quote it, since it may hold a password."""

import os
import re
import ssl
from typing import Literal, NamedTuple, cast
from urllib.parse import unquote

from redis.connection import parse_url, to_bool

from ratelimit.transport.redis_py import TLS_OPTIONS, Address, Options

Mode = Literal["single", "unix", "sentinel", "cluster"]

_URL = re.compile(
    r"(?:async\+)?"  # As the `limits` package writes it.
    r"(?:(?P<family>redis|valkey)(?P<tls>s)?(?:\+(?P<mode>sentinel|cluster|unix))?|(?P<unix>unix))"
    r"://(?:(?P<login>(?!/).*)@)?(?P<hosts>[^/?@]*)(?P<path>/[^?]*)?(?:\?(?P<query>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.%\w]+)\]|(?P<name>[\w.-]*))(?::(?P<port>\d{1,5}))?")

_OPTIONS = {"db", "username", "password", "client_name", "socket_keepalive"}
_SENTINEL_OPTIONS = {"sentinel_username", "sentinel_password"}
# Often in a URL that other code shares. The limiter's own deadline and protocol apply instead.
_OVERRIDDEN = {
    "socket_timeout",
    "socket_connect_timeout",
    "retry_on_timeout",
    "health_check_interval",
    "max_connections",
    "decode_responses",
    "protocol",
    "timeout",
    "retry_on_error",
    "socket_read_size",
    "encoding",
    "encoding_errors",
    "legacy_responses",
    "lib_name",
    "lib_version",
}


class RedisUrl(NamedTuple):
    """What a URL says. The options are redis-py's, for Redis and for the Sentinels."""

    mode: Mode
    addresses: list[Address]  # For a Unix socket, its path and 0.
    service: str
    tls: bool
    options: Options
    sentinel_options: Options


def read_url(url: str) -> RedisUrl:
    """Parse a URL, or raise a `ValueError` that says what is wrong with it."""
    match = _URL.fullmatch(url)
    if not match:
        raise ValueError(
            "store must be a URL that starts with redis://, rediss://, unix://, redis+sentinel://, "
            "redis+cluster://, valkey://, sqlite:/// or memory://"
        )
    if re.search(r"\?\w+=", match["login"] or ""):
        raise ValueError(
            "the store's URL is ambiguous: write an @ or ? within a value as %40 or %3F"
        )
    mode = cast(Mode, (match["mode"] or match["unix"] or "single").lower())
    tls = bool(match["tls"])
    options = _options(match["query"] or "", mode, tls)
    if match["login"]:
        username, _, password = map(unquote, match["login"].partition(":"))
        options |= {k: v for k, v in (("username", username), ("password", password)) if v}
    sentinel_options = {
        name.removeprefix("sentinel_"): options.pop(name) for name in _SENTINEL_OPTIONS & {*options}
    }

    path = unquote(match["path"] or "")
    if mode == "unix":
        if match["hosts"] or len(path) < 2:
            raise ValueError("a Unix socket's URL needs its full path: unix:///run/redis.sock")
        return RedisUrl(mode, [(path, 0)], "", False, options, {})

    service, database = "", path.strip("/")
    if mode == "sentinel":
        service, _, database = database.partition("/")
        if not service:
            raise ValueError("a Sentinel URL needs its service: redis+sentinel://host:26379/name")
    if database:
        if not database.isdecimal():
            raise ValueError("the path of a Redis URL must be a database number, such as /0")
        options.setdefault("db", int(database))
    if mode == "cluster" and options.get("db"):
        raise ValueError("a Redis Cluster has only database 0")

    port = 26379 if mode == "sentinel" else 6379
    addresses = [_address(host.strip(), port) for host in match["hosts"].split(",")]
    if mode == "single" and len(addresses) > 1:
        raise ValueError("several hosts need redis+sentinel:// or redis+cluster://")
    return RedisUrl(mode, addresses, service, tls, options, sentinel_options)


def _options(query: str, mode: str, tls: bool) -> Options:
    parsed = parse_url("redis://?" + query.replace("#", "%23"))  # type: ignore[no-untyped-call, unused-ignore]
    options = {name: value for name, value in parsed.items() if name not in _OVERRIDDEN}
    known = _OPTIONS | (TLS_OPTIONS if tls else set())
    known |= _SENTINEL_OPTIONS if mode == "sentinel" else set()
    if unknown := sorted(options.keys() - known):
        if unknown[0] in {"ssl", *TLS_OPTIONS} and not tls:
            raise ValueError(
                f"the store's URL has {unknown[0]!r}: for TLS, start it with rediss://"
            )
        raise ValueError(f"the store's URL cannot take {unknown[0]!r}; it can take {sorted(known)}")
    if mode == "unix":
        options.pop("socket_keepalive", None)
    if tls:
        _check_tls_options(options)
    return options


def _check_tls_options(options: Options) -> None:
    for name in ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.path.exists(options[name]):
            raise ValueError(f"the store's {name}, {options[name]!r}, does not exist")
    # Celery's URLs say CERT_REQUIRED.
    required = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if required not in ("none", "optional", "required"):
        raise ValueError("the store's ssl_cert_reqs must be none, optional or required")
    options["ssl_cert_reqs"] = required
    options.setdefault("ssl_check_hostname", required != "none")
    for name in ("ssl_validate_ocsp", "ssl_validate_ocsp_stapled"):
        if name in options and not to_bool(options[name]):  # type: ignore[no-untyped-call, unused-ignore]
            del options[name]  # redis-py's async connections do not know them.
    for name, value in options.items():
        try:
            if name == "ssl_min_version":
                options[name] = ssl.TLSVersion(int(value))
            elif name == "ssl_ca_data":
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=value)
            elif name == "ssl_ciphers":
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers(value)
        except (ValueError, TypeError, ssl.SSLError) as error:
            raise ValueError(f"the store's {name} is not valid: {error}") from None


def _address(text: str, default_port: int) -> Address:
    match = _HOST.fullmatch(text)
    if not match or not 0 < int(match["port"] or default_port) < 65536:
        raise ValueError("the store's URL needs host:port, with a port from 1 to 65535")
    return match["v6"] or match["name"] or "localhost", int(match["port"] or default_port)
