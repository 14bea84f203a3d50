"""An operator's settings, bans by hand and overrides: writing them, and this process's copy."""

import math
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future

from ratelimit.model.counters import MANUAL
from ratelimit.model.hits import Check, Hit
from ratelimit.model.keys import parts_of, subject_of
from ratelimit.model.rates import SECOND, Limit, limit_text
from ratelimit.runtime.clock import real_time
from ratelimit.runtime.drivers import current_loop
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.runtime.renewal import watchdog
from ratelimit.runtime.threads import until_done
from ratelimit.stores.base import SETTING_CHANGE_LIFETIME, SETTINGS_PAGE, Setting, Store
from ratelimit.stores.marks import time_left

BANS = ""  # In place of a rule's name.
UNLIMITED = "unlimited"

FRESH_SECONDS = 0.9  # A hit reads the changes for itself if the copy is older than this.
POLL_SECONDS = 0.4
BUSY_SECONDS = 60.0  # After this long the polls slow down, until a hit needs the copy again.
IDLE_POLL_SECONDS = 10.0
LONGEST_LOAD = 5.0

Table = dict[str, dict[str, Setting]]  # By rule, then by subject.


def override_text(limit: Limit) -> str:
    """An override as it is stored. Raises if it is not a limit, or "unlimited"."""
    unlimited = isinstance(limit, str) and limit.strip().lower() == UNLIMITED
    return UNLIMITED if unlimited else limit_text(limit)


async def ban_by_hand(store: Store, subject: str, length: int, now: int | None) -> Setting:
    """Refuse a subject under every rule, and tell every worker, in case of an outage."""
    await store.ban(subject, MANUAL, length, now)
    return await store.put_setting(BANS, subject, "ban", length, now)


async def lift_bans(store: Store, subject: str, now: int | None) -> Setting:
    """Lift all of a subject's bans, and tell every worker."""
    await store.unban(subject, manual=True)
    return await store.put_setting(BANS, subject, "", 0, now)


async def settings_since(store: Store, version: int = 0) -> AsyncIterator[Setting]:
    """The stored settings of this version and later, with those that are cleared or have ended."""
    while True:
        page = await store.settings_from(version)
        for setting in page:
            yield setting
        if len(page) < SETTINGS_PAGE:
            return
        version = page[-1].version + 1


class SettingsCopy:
    """Follows the store's settings in the background, so that hits need not ask for them."""

    def __init__(self, store: Store) -> None:
        self.fresh_until = 0.0 if store.shared else math.inf
        self.overrides: Table = {}
        self.bans: dict[str, Setting] = {}
        self.on_outage: Callable[[], Awaitable[None]] | None = None  # Called after each poll.
        self._store = store
        self._latest = Setting(BANS, "", "", 0)
        self._read_at = self._loaded_at = self._busy_until = -math.inf
        self._reader: tuple[int, Future[None]] | None = None
        self._lock = threading.Lock()

    async def refresh(self) -> None:
        """Bring a stale copy up to date for a hit. If the store is down, the copy stands."""
        if self._store.remote:
            self._busy_until = time.monotonic() + BUSY_SECONDS
            in_loop = self._store.needs_loop and bool(current_loop())
            watchdog.repeat(self, POLL_SECONDS, in_loop=in_loop)
        await self._read_once()

    async def renew(self) -> None:
        """Poll. The renewal thread calls this."""
        now = time.monotonic()
        if now < self._busy_until or now - self._read_at > IDLE_POLL_SECONDS:
            await self._read_once()
        if self.on_outage and self._store.down:
            await self.on_outage()

    def close(self) -> None:
        """Stop polling, until a hit needs the copy again."""
        watchdog.drop(self)

    def note(self, setting: Setting) -> None:
        """Take in a setting that this process has just stored."""
        _put(self.overrides, self.bans, setting, replace=True)

    def ban_on(self, key: str, now: int) -> int:
        """How long the key's ban by hand has left."""
        ban = self.bans.get(subject_of(key))
        return time_left(ban.ends, now) if ban and ban.value else 0

    def drop_lifted_bans(self, hit: Hit) -> None:
        """The store's answer is newer than the copy, and older releases unban without telling."""
        for check in hit.checks:
            if not (check.ban or check.policy.shadow):
                self.bans.pop(subject_of(check.key), None)

    def has_override(self, key: str) -> bool:
        """Whether any rule has, or lately had, an override for the key."""
        return any(subject_of(key) in table for table in list(self.overrides.values()))

    def apply(self, hit: Hit) -> None:
        """Give each of the hit's checks its key's override, if it has one."""
        done = []
        for check in hit.checks:
            policy = check.policy
            table = self.overrides.get(policy.name)
            # A check with neither counters nor cost only looks at a client's ban.
            if (
                not table
                or check.overridden
                or policy.slots_only
                or not (check.counters or check.cost)
            ):
                continue
            if limit := _override_of(table, check, hit.now):
                repeated = (policy.name, check.key) in done  # Rules may share a name.
                done.append((policy.name, check.key))
                limit = "" if repeated or limit == UNLIMITED else limit
                try:
                    check.counters = policy.overridden(check.counters, limit)
                except ValueError:  # A later release may store what this one cannot read.
                    continue
                check.overridden = True

    async def _read_once(self) -> None:
        """One caller reads, and any others wait for it."""
        with self._lock:
            reader = self._reader
            if reader is None:
                done: Future[None] = Future()
                done.set_running_or_notify_cancel()
                self._reader = threading.get_ident(), done
        if reader:
            # A blocking caller must not wait for a task of the event loop that it is blocking.
            if current_loop() or reader[0] != threading.get_ident():
                await until_done(reader[1], LONGEST_LOAD)
            return
        try:
            started = time.monotonic()
            try:
                await self._read(started)
            except StoreUnavailable:
                self.fresh_until = time.monotonic() + POLL_SECONDS
            else:
                self._read_at, self.fresh_until = started, started + FRESH_SECONDS
        finally:
            self._reader = None
            done.set_result(None)

    async def _read(self, started: float) -> None:
        # Reading all anew now and then also drops the settings that have ended.
        in_time = started - self._read_at < SETTING_CHANGE_LIFETIME / SECOND / 2
        if in_time and started - self._loaded_at < 3600:
            known, intact = self._latest, not self._latest.version
            async for setting in settings_since(self._store, known.version):
                if intact := setting.epoch == known.epoch or not known.version:
                    _put(self.overrides, self.bans, setting, replace=False)
                    self._latest = setting
            if intact:
                return
        overrides: Table = {}
        bans: dict[str, Setting] = {}
        latest = Setting(BANS, "", "", 0)
        async for latest in settings_since(self._store):
            _put(overrides, bans, latest, replace=True)
        self.overrides, self.bans, self._latest, self._loaded_at = overrides, bans, latest, started


def _put(overrides: Table, bans: dict[str, Setting], setting: Setting, *, replace: bool) -> None:
    table = overrides.setdefault(setting.rule, {}) if setting.rule else bans
    if replace or table.get(setting.subject, setting).version <= setting.version:
        table[setting.subject] = setting


def _override_of(table: dict[str, Setting], check: Check, now: int | None) -> str | None:
    """That of the whole key, or else that of a part of a compound key."""
    subject = subject_of(check.key)
    for each in (subject, *parts_of(subject)) if "|" in subject else (subject,):
        setting = table.get(each)
        if setting and setting.value and setting.ends > (real_time() if now is None else now):
            return setting.value
    return None
