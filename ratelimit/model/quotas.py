"""Allowances that renew on calendar boundaries."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal, Self, TypeAlias

Period: TypeAlias = Literal["day", "week", "month", "year"]

_DAY = 86_400_000_000
_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_MONTHS = {"month": 1, "year": 12}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MIDNIGHT = datetime(2001, 1, 1)  # A Monday that began a month and a year.
_TEXT = re.compile(r"calendar (\w+)(?: in (\S+))?(?: from (.+))?", re.IGNORECASE)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Quota:
    """An amount that renews each calendar day, week, month or year. It goes wherever a limit does.

    Args:
        amount: How much may be used in one period.
        period: "day", "week", "month" or "year". Without `start`, each begins at midnight: a week
            on Monday, a month on the 1st.
        tz: A time zone, or its name. By default that of `start`, or else UTC.
        start: When any one period began, such as when a customer subscribed. A month that lacks
            that day renews on its last day.
    """

    amount: int
    period: Period
    tz: tzinfo | None
    start: datetime | None  # Local time in `tz`, with no tzinfo of its own.

    def __init__(
        self,
        amount: int,
        period: Period,
        *,
        tz: str | tzinfo | None = None,
        start: datetime | date | None = None,
    ) -> None:
        if not isinstance(amount, int) or isinstance(amount, bool) or amount < 0:
            raise ValueError(f"a quota's amount must be a whole number from 0 up, not {amount!r}")
        unit = str(period).strip().lower()
        if unit not in _DAYS:
            raise ValueError(f"a quota's period must be one of {', '.join(_DAYS)}, not {period!r}")
        if start is not None and not isinstance(start, date):
            raise TypeError(f"a quota's start must be a datetime or a date, not {start!r}")
        if start is not None and not isinstance(start, datetime):
            start = datetime(start.year, start.month, start.day)
        zone = _zone(start.tzinfo if start and tz is None else tz, start)
        if start and start.tzinfo:
            start = start.astimezone(zone).replace(tzinfo=None)
        for name, value in zip(self.__slots__, (int(amount), unit, zone, start), strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def parse(cls, amount: int, text: str) -> Self:
        """Read what follows the slash, as in "calendar month in Europe/Paris from 2026-01-31"."""
        match = _TEXT.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not 'calendar month', or a calendar day, week or year")
        start = datetime.fromisoformat(match[3]) if match[3] else None
        return cls(amount, match[1], tz=match[2], start=start)  # type: ignore[arg-type]

    @property
    def window(self) -> int:
        """The usual length of a period in microseconds, which names its counts."""
        return _DAYS[self.period] * _DAY

    def bounds(self, now: int) -> tuple[int, int, int, int]:
        """When the previous period began, when this one began and ends, and when the next ends."""
        first = self._boundary(0)
        index = (now - first) // self.window
        index += (now - self._boundary(index)) // self.window
        while self._boundary(index) > now:
            index -= 1
        while (end := self._boundary(index + 1)) <= now:
            index += 1
        return self._boundary(index - 1), self._boundary(index), end, self._boundary(index + 2)

    def _boundary(self, index: int) -> int:
        """Always counted from the start, so that the 31st comes back after a short month."""
        # Imported here, because few apps need it and it is slow to load.
        from dateutil.relativedelta import relativedelta

        local = self.start or _FIRST_MIDNIGHT
        if self.period in _MONTHS:
            local += relativedelta(months=index * _MONTHS[self.period])
        else:
            local += timedelta(days=index * _DAYS[self.period])
        return (local.replace(tzinfo=self.tz or UTC) - _EPOCH) // timedelta(microseconds=1)

    def __str__(self) -> str:
        zone = f" in {self.tz}" if self.tz else ""
        start = f" from {self.start.isoformat()}" if self.start else ""
        return f"{self.amount}/calendar {self.period}{zone}{start}"

    def __repr__(self) -> str:
        return f"<Quota {self}>"


def _zone(tz: str | tzinfo | None, start: datetime | None) -> tzinfo | None:
    """The zone, in a form whose `str` can be parsed again, since a limit is stored as text."""
    if tz is None or tz is UTC:
        return tz
    if not isinstance(tz, str | tzinfo):
        raise TypeError(f"tz must be a time zone or its name, such as 'Europe/Paris', not {tz!r}")
    if zone := _zone_named(str(tz).strip()):
        return zone
    if isinstance(tz, tzinfo) and (offset := tz.utcoffset(start)) is not None:
        return timezone(offset)
    raise ValueError(f"tz must name a time zone, such as 'Europe/Paris', not {tz!r}")


@lru_cache(maxsize=1024)
def _zone_named(name: str) -> tzinfo | None:
    import zoneinfo

    with suppress(ValueError):
        return datetime.strptime(name.upper().removeprefix("UTC") or "Z", "%z").tzinfo
    with suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name)
    known = {each.lower(): each for each in zoneinfo.available_timezones()}
    return zoneinfo.ZoneInfo(known[name.lower()]) if name.lower() in known else None
