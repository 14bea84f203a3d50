"""Open a SQLite file: one that the user named, or the default one, which a cleaner may delete."""

import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ratelimit.stores.sqlite.private_folder import make_private
from ratelimit.stores.sqlite.table import SCHEMA

CHECK_SECONDS = 0.01  # Between looks at whether the default file is still there.
TOUCH_SECONDS = 60

# A count that both files hold has the log entries of both, so its head is worked out again.
_RECOUNT_LOGS = """
UPDATE ratelimit_v1 AS head SET (used, stamp, ends) = (
    SELECT sum(used), min(expiry), max(expiry) FROM ratelimit_v1 WHERE {entries_of_head}
) WHERE expiry = 0 AND EXISTS (SELECT 1 FROM ratelimit_v1 WHERE {entries_of_head})""".format(
    entries_of_head="(prefix, key, counter) = (head.prefix, head.key, head.counter) AND expiry > 0"
)


class NamedFile:
    """A file that the user chose. It outlives the server, and we never replace or delete it."""

    synchronous = "NORMAL"

    def __init__(self, path: str) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None

    def connection(self) -> sqlite3.Connection:
        """This process's connection, opened at first use."""
        self._db = self._db or self._connect()
        return self._db

    def close(self) -> None:
        """Close the connection, until it is next needed."""
        if self._db:
            self._db.close()
            self._db = None

    def _connect(self) -> sqlite3.Connection:
        if not os.path.exists(self.path):
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA page_size = 2048")  # Each hit writes a whole page.
            db.execute("PRAGMA wal_autocheckpoint = 4000")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"PRAGMA synchronous = {self.synchronous}")
            db.executescript(SCHEMA)
        except sqlite3.Error:
            db.close()
            raise
        return db


class TemporaryFile(NamedFile):
    """The file of a server's workers, in the temporary directory.

    If it is deleted, an open connection still reads it. Each worker notices, moves to the file
    that now has the name, and brings the old counts along unless another worker already has.
    """

    synchronous = "OFF"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._parts = [Path(path + suffix) for suffix in ("", "-wal", "-shm")]
        self._inodes: list[int | None] = []  # Of the parts that the connection has open.
        self._deleted: list[tuple[sqlite3.Connection, str]] = []  # Each with its inodes as an id.
        self._check_at = self._touch_at = 0.0

    def connection(self) -> sqlite3.Connection:
        """This process's connection to the file that has the name now."""
        if self._db and (now := time.monotonic()) >= self._check_at:
            self._check_at = now + CHECK_SECONDS
            if self._inodes_now() != self._inodes:
                self._abandon(self._db)
            elif now >= self._touch_at:
                self._touch_at = now + TOUCH_SECONDS
                self._touch()
        db = self._db or super().connection()
        while self._deleted:
            _copy_counts(*self._deleted[-1], db)
            self._deleted.pop()[0].close()
        return db

    def _connect(self) -> sqlite3.Connection:
        with self._changing_files():
            if not self._parts[0].exists():
                for part in self._parts[1:]:  # They would corrupt the new file.
                    part.unlink(missing_ok=True)
            db = super()._connect()
            self._inodes = self._inodes_now()
            return db

    def _abandon(self, db: sqlite3.Connection) -> None:
        with self._changing_files():
            if self._inodes_now()[0] == self._inodes[0]:  # It is no use without its other parts.
                self._parts[0].unlink(missing_ok=True)
        self._deleted.append((db, str(self._inodes)))
        self._db = None

    def _inodes_now(self) -> list[int | None]:
        return [_inode(part) for part in self._parts]

    def _touch(self) -> None:
        """Cleaners go by a file's times, and SQLite seldom writes to two of the parts."""
        for part in self._parts:
            with suppress(OSError):
                os.utime(part)

    @contextmanager
    def _changing_files(self) -> Iterator[None]:
        """One worker at a time creates or removes the parts. The others try again."""
        make_private(self._parts[0].parent)
        if sys.platform == "win32":  # There, a file that is open cannot be deleted.
            yield
            return
        import fcntl

        folder = os.open(self._parts[0].parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(folder)


def _inode(file: Path) -> int | None:
    try:
        return file.stat().st_ino
    except FileNotFoundError:
        return None


def _copy_counts(old: sqlite3.Connection, old_id: str, new: sqlite3.Connection) -> None:
    with new:
        new.execute("BEGIN IMMEDIATE")
        new.execute("CREATE TABLE IF NOT EXISTS copied_files (id TEXT PRIMARY KEY)")
        if new.execute("INSERT OR IGNORE INTO copied_files VALUES (?)", (old_id,)).rowcount:
            for table in ("ratelimit_v1", "ratelimit_v1_settings"):
                try:
                    rows = old.execute(f"SELECT * FROM {table}").fetchall()
                except sqlite3.DatabaseError:  # Too much of it is gone.
                    continue
                if rows:
                    values = ", ".join("?" * len(rows[0]))
                    new.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({values})", rows)
            new.execute(_RECOUNT_LOGS)
