"""From what the caller gave as `store` to the stores themselves."""

import os
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from ratelimit.stores.base import Store
from ratelimit.stores.default import open_default, open_fallback
from ratelimit.stores.memory import MAX_KEYS, MemoryStore
from ratelimit.transport.settings import RedisClient, StoreSource, check_settings, named_store


def choose(
    store: StoreSource, prefix: str, timeout: float, *, with_fallback: bool
) -> Callable[[], list[Store]]:
    """Check the settings now. The result opens the store, followed by its fallbacks."""
    check_settings(prefix, timeout)
    return _Choice(named_store(store), prefix, timeout, with_fallback)


class _Choice:
    """Opens the stores in each process. It pickles as its settings."""

    def __init__(self, source: StoreSource, prefix: str, timeout: float, fallback: bool) -> None:
        self._source = source
        self._prefix = prefix
        self._timeout = timeout
        self._fallback = fallback
        self._open_store = None if source is None else _opener(source, prefix, timeout)

    def __call__(self) -> list[Store]:
        if self._open_store is None:
            return open_default(self._prefix, self._timeout)
        store = self._open_store()
        if store.shared and self._fallback:
            return [store, *open_fallback(self._prefix, self._timeout)]
        return [store]

    def __reduce__(self) -> tuple[object, ...]:
        source = self._source
        if not isinstance(source, str | None) or (source and _split(source)[0] == "memory"):
            raise TypeError(
                "a Limiter on memory:// or on a Redis client cannot be pickled, since another "
                "process could not reach its counts. Give the store as a URL."
            )
        return _Choice, (source, self._prefix, self._timeout, self._fallback)


def _split(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    return scheme.lower().removeprefix("async+"), rest  # As `limits` spells its async stores.


def _opener(source: "str | RedisClient", prefix: str, timeout: float) -> Callable[[], Store]:
    scheme, rest = _split(source) if isinstance(source, str) else ("", "")
    if scheme == "memory":
        options = re.fullmatch(r"/?(?:\?max_keys=([1-9]\d*))?", rest)
        if not options:
            raise ValueError(f"store must be memory:// or memory://?max_keys=N, not {source!r}")
        return partial(MemoryStore, int(options[1] or MAX_KEYS))
    if scheme == "sqlite":
        from ratelimit.stores.sqlite.store import SQLiteStore

        return partial(SQLiteStore, _sqlite_path(rest), prefix, timeout)

    from ratelimit.stores.redis.store import RedisStore
    from ratelimit.transport.choose import plan_topology

    open_topology = plan_topology(source, prefix, timeout)
    return lambda: RedisStore(open_topology())


def _sqlite_path(rest: str) -> str:
    """As in SQLAlchemy, three slashes begin a relative path and four an absolute one."""
    if not rest.startswith("/") or rest.strip("/") in ("", ":memory:"):
        raise ValueError("store must be sqlite:///relative/file or sqlite:////absolute/file")
    if "?" in rest:
        raise ValueError(
            f"a SQLite URL takes no options, but has ?{rest.partition('?')[2]}. "
            "Give a timeout as Limiter(timeout=), and write a ? in a file's name as %3F"
        )
    path = os.path.abspath(os.path.expanduser(unquote(rest[1:])))
    if not os.path.isdir(os.path.dirname(path)):
        raise ValueError(
            f"the folder of the SQLite file {path!r} does not exist. "
            "An absolute path takes four slashes: sqlite:////var/lib/app/limits.db"
        )
    return path
