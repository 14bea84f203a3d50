"""Counts in a SQLite file that the processes of one machine share."""

import logging
import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any, TypeVar

from ratelimit.core.counters import BAN, Counter, CountId, Policy
from ratelimit.core.errors import StoreMisconfigured, StoreUnavailable
from ratelimit.core.forks import close_before_forks
from ratelimit.core.keys import subject_of
from ratelimit.core.logs import Occasional
from ratelimit.core.rates import Rate
from ratelimit.core.steps import DONE, Steps, sleep
from ratelimit.core.store import FOREVER, Usage, real_time
from ratelimit.stores.algorithms import NUMBERS, Count, Numbers
from ratelimit.stores.embedded import EmbeddedStore, time_left
from ratelimit.stores.sqlite_table import BANS, COUNT, SCHEMA, SqlLog

A = TypeVar("A")
T = TypeVar("T")

_READ_HEAD = f"SELECT ends, used, stamp, previous FROM {COUNT} AND expiry = 0"
_READ_BANS = f"SELECT substr(counter, 5), ends FROM {BANS}"

SWEEP_EVERY = 64  # Writes between sweeps.
SWEEP = 256  # Counts looked at in one sweep.
MAX_PAUSE = 0.003  # Between tries at the lock.
MIN_TRIES = 8  # A caller that was itself held up still gets a fair try at the lock.


class SQLiteStore(EmbeddedStore):
    shared = True

    def __init__(self, path: str, prefix: str, timeout: float, *, durable: bool = True) -> None:
        self.path = path
        self._prefix = prefix
        self._timeout = timeout
        self._durable = durable
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._has_worked = False
        self._writes = 0
        self._swept_to = ("", "")
        self._failed = Occasional(logging.ERROR, "%s")
        close_before_forks(self)

    def _atomically(self, work: Callable[[A, int], T], argument: A, now: int | None) -> Steps[T]:
        """SQLite never waits for its lock: we sleep between tries, which frees an event loop."""
        deadline = time.monotonic() + self._timeout
        tries = 0
        while True:
            try:
                with self._lock, self._connection or self._connect() as db:
                    self._db = db
                    db.execute("BEGIN IMMEDIATE")
                    at = real_time() if now is None else now
                    if self._writes >= SWEEP_EVERY and at:
                        self._sweep(at)
                    result = work(argument, at)
                    if db.in_transaction:
                        db.execute("COMMIT")  # Quicker than leaving it to `with`.
                    return result
            except (sqlite3.Error, OSError) as error:
                busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                tries += 1
                left = deadline - time.monotonic()
                if not busy or (left <= 0 and tries >= MIN_TRIES):
                    kind = StoreUnavailable if busy or self._has_worked else StoreMisconfigured
                    failure = kind(f"SQLite file {self.path!r} cannot be used: {error}")
                    self._failed.log(failure)
                    raise failure from error
            yield sleep(max(0, min(left, random.uniform(0, min(tries, 10) * MAX_PAUSE / 10))))

    def _connect(self) -> sqlite3.Connection:
        if not os.path.exists(self.path):
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA page_size = 2048")  # Each hit writes a whole page.
            db.execute("PRAGMA wal_autocheckpoint = 4000")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"PRAGMA synchronous = {'NORMAL' if self._durable else 'OFF'}")
            db.execute(SCHEMA)
        except sqlite3.Error:
            db.close()
            raise
        self._connection, self._has_worked = db, True
        return db

    def _load(self, counter: Counter, key: str) -> Count:
        row = (self._prefix, key, counter.id)
        ends, used, stamp, previous = self._db.execute(_READ_HEAD, row).fetchone() or (0, 0, 0, 0)
        if counter.kind in NUMBERS:
            return NUMBERS[counter.kind](stamp, used, previous)
        return SqlLog(self._db, row, ends, used, stamp)

    def _save(self, counter: Counter, key: str, count: Count, now: int) -> None:
        if isinstance(count, Numbers):
            state: tuple[Any, ...] = count.current, count.stamp, count.previous
        else:
            assert isinstance(count, SqlLog)
            state = count.used, count.soonest, 0
        limit = counter.amount, counter.capacity
        self._write(key, counter.id, count.expiry(counter), *state, *limit)

    def _write(self, *values: object) -> None:
        query = "REPLACE INTO ratelimit_v1 VALUES (?, ?, ?, 0, 0, ?, ?, ?, ?, ?, ?)"
        self._db.execute(query, (self._prefix, *values))
        self._writes += 1

    def _note_refusal(self, counter: Counter, key: str) -> None:
        """A file has room for everyone, so it need not know whom to spare."""

    def _sweep(self, now: int) -> None:
        """Remove what has expired among the next few counts, going round the table."""
        heads = self._db.execute(
            "SELECT key, counter, ends FROM ratelimit_v1 WHERE prefix = ?"
            " AND (key, counter, expiry) > (?, ?, ?) ORDER BY key, counter, expiry LIMIT ?",
            (self._prefix, *self._swept_to, FOREVER, SWEEP),
        ).fetchall()
        expired = [
            (self._prefix, *head[:2]) for head in heads if head[2] is not None and head[2] <= now
        ]
        self._db.executemany(f"DELETE FROM {COUNT}", expired)
        self._swept_to = heads[-1][:2] if len(heads) == SWEEP else ("", "")
        self._writes = SWEEP_EVERY if len(expired) >= SWEEP // 4 else 0

    def _bans_of(self, key: str) -> dict[str, int] | None:
        return dict(self._db.execute(_READ_BANS, (self._prefix, subject_of(key))).fetchall())

    def _set_bans(self, subject: str, bans: dict[str, int], now: int) -> None:
        self._db.execute(f"DELETE FROM {BANS}", (self._prefix, subject))
        for scope, end in bans.items():
            self._write(subject, f"ban:{scope}", end, 0, 0, 0, 0, 0)

    def _ids(self, text: str) -> Iterable[CountId]:
        self._db.execute("COMMIT")  # Other processes' hits must not wait for a long read.
        query = "SELECT key, counter FROM ratelimit_v1 WHERE prefix = ? AND expiry = 0"
        rows = self._db.execute(f"{query} AND instr(key, ?)", (self._prefix, text))
        return {
            CountId.parse(key, BAN if counter.startswith("ban:") else counter)
            for key, counter in rows
        }

    def _delete(self, ids: Sequence[CountId], now: int) -> None:
        rows = [(self._prefix, id.key, id.counter_id) for id in ids]
        self._db.executemany(f"DELETE FROM {COUNT}", rows)

    def survey(self, ids: Sequence[CountId], now: int | None) -> Steps[list[Usage]]:
        usages = []
        for start in range(0, len(ids), SWEEP):  # Short turns, so that hits get theirs.
            usages += yield from self._atomically(self._survey, ids[start : start + SWEEP], now)
            yield sleep(MAX_PAUSE)
        return usages

    def _survey(self, ids: Sequence[CountId], now: int) -> list[Usage]:
        usages = []
        for id in ids:
            if id.kind == BAN:
                for scope, end in (self._bans_of(id.key) or {}).items():
                    if end > now:
                        usages.append(Usage(id._replace(name=scope), 0, 0, time_left(end, now)))
                continue
            query = f"SELECT amount, capacity FROM {COUNT} AND expiry = 0"
            if limit := self._db.execute(query, (self._prefix, id.key, id.counter_id)).fetchone():
                counter = Counter(_OBSERVER, id.kind, Rate(limit[0], id.window, limit[1]), id.name)
                count = self._load(counter, id.key)
                count.advance(counter, now)
                if used := ceil(count.used - 1e-9):
                    usages.append(Usage(id, used, limit[1], count.standing(counter, now)[1]))
        return usages

    def close(self) -> Steps[None]:
        with self.closed():
            return DONE

    @contextmanager
    def closed(self) -> Iterator[None]:
        """A child that inherited the connection would take its file locks for its own."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None
            yield


_OBSERVER = Policy("observer", "sliding_window")
