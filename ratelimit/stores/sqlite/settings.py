"""An operator's settings in SQLite. For Redis, see lua/put_setting.lua."""

import sqlite3

from ratelimit.model.hits import FOREVER
from ratelimit.runtime.clock import real_time
from ratelimit.stores.base import SETTING_CHANGE_LIFETIME, SETTINGS_PAGE, Setting

_OF_PREFIX = "ratelimit_v1_settings WHERE prefix = ?"


def put_setting(
    db: sqlite3.Connection, prefix: str, new: Setting, length: int, now: int
) -> Setting:
    """Store `new` for that long, and return it with its end and version."""
    query = f"SELECT epoch, version FROM {_OF_PREFIX} ORDER BY version DESC LIMIT 1"
    epoch, latest = db.execute(query, (prefix,)).fetchone() or (0, 0)
    query = f"DELETE FROM {_OF_PREFIX} AND rule = ? AND subject = ?"
    replaces = db.execute(query, (prefix, new.rule, new.subject)).rowcount
    if not (new.value or replaces):
        return new
    version, ends = max(latest + 1, real_time()), min(now + length, FOREVER)
    stored = new._replace(ends=ends, version=version, epoch=epoch or version)
    kept_until = max(ends, now + SETTING_CHANGE_LIFETIME) if replaces else ends
    db.execute(f"DELETE FROM {_OF_PREFIX} AND kept_until <= ?", (prefix, now))
    query = "INSERT INTO ratelimit_v1_settings VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, (prefix, *stored, kept_until))
    return stored


def settings_from(db: sqlite3.Connection, prefix: str, version: int) -> list[Setting]:
    """A page of the settings of this version and later."""
    query = f"SELECT {', '.join(Setting._fields)} FROM {_OF_PREFIX} AND version >= ?"
    rows = db.execute(f"{query} ORDER BY version LIMIT ?", (prefix, version, SETTINGS_PAGE))
    return [Setting(*row) for row in rows]
