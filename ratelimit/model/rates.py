"""Read limits and durations as people write them. Time is whole microseconds from here on."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, TypeAlias

from ratelimit.model.quotas import Quota

Limit: TypeAlias = str | Quota | Sequence[str | Quota]
Duration: TypeAlias = float | str | timedelta

SECOND = 1_000_000
DAY = 86_400 * SECOND

MAX_AMOUNT = 10**13
MAX_WINDOW = 3650 * DAY
MAX_RATES = 16
MAX_TEXT = 1000

# The first spelling of each unit is the one that we print.
_SPELLINGS = {
    365 * DAY: "y yr yrs year years",
    30 * DAY: "mo month months",
    7 * DAY: "w wk week weeks",
    DAY: "d day days",
    3600 * SECOND: "h hr hrs hour hours",
    60 * SECOND: "m min mins minute minutes",
    SECOND: "s sec secs second seconds",
    1000: "ms msec millisecond milliseconds",
}
_UNITS = {word: size for size, words in _SPELLINGS.items() for word in words.split()}

_NUMBER = r"\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*"
_DURATION = re.compile(r"(\d+(?:\.\d+)?)? ?([a-z]+)")
_RATE = re.compile(
    rf"({_NUMBER}) ?(?:r|req|requests?)? ?(?:/|per) ?([\d.]* ?[a-z]+?)(?: burst[ =]({_NUMBER}))?"
)
_QUOTA = re.compile(rf"({_NUMBER}) ?(?:r|req|requests?)? ?(?:/|per) ?(calendar.*)", re.IGNORECASE)
# A comma separates rates, unless it stands between a digit and a group of three.
_SEPARATOR = re.compile(r"[;\n]|(?<!\d),|,(?!\d{3}(?!\d))")


class Rate(NamedTuple):
    """An amount for each window. A token bucket may hold another amount, its burst."""

    amount: int
    window: int
    burst: int | None = None

    def __str__(self) -> str:
        burst = "" if self.burst is None else f" burst {self.burst}"
        return f"{self.amount}/{format_window(self.window)}{burst}"


def format_window(window: int) -> str:
    """In the largest unit that fits it exactly, as in `90s` or `1h`."""
    size = next(size for size in _SPELLINGS if window % size == 0)
    return f"{window // size}{_SPELLINGS[size].split()[0]}"


def parse_limit(limit: Limit) -> tuple[Rate | Quota, ...]:
    """The rates, shortest window first, then the quotas. Of two with one window, the smaller."""
    texts = [limit] if isinstance(limit, str | Quota) else limit
    if not isinstance(texts, list | tuple) or not all(isinstance(t, str | Quota) for t in texts):
        raise TypeError(
            f"limit must be text such as '100/minute', a Quota, or a list of these, not {limit!r}"
        )
    text = ";".join(map(str, texts))
    if len(text) > MAX_TEXT:
        raise ValueError(f"limit is longer than {MAX_TEXT} characters: {text[:40]!r}...")
    parts = _SEPARATOR.split(text)
    rates = [_parse_rate(" ".join(part.split()), text) for part in parts if part.strip()]
    if not 0 < len(rates) <= MAX_RATES:
        raise ValueError(f"limit {text!r} must hold 1 to {MAX_RATES} rates, such as '100/minute'")
    rates.sort(key=lambda rate: -rate.amount)
    smallest = {(isinstance(rate, Quota), rate.window): rate for rate in rates}
    return tuple(smallest[window] for window in sorted(smallest))


def limit_text(limit: Limit) -> str:
    """One spelling for all the ways to write a limit."""
    return ";".join(map(str, parse_limit(limit)))


def _parse_rate(part: str, text: str) -> Rate | Quota:
    def fault(reason: str) -> ValueError:
        return ValueError(f"bad limit {text!r}: {reason}. A good one is '100/minute'.")

    if match := _QUOTA.fullmatch(part):
        try:
            quota = Quota.parse(int(match[1].replace(",", "")), match[2])
        except ValueError as error:
            raise fault(str(error)) from None
        if quota.amount > MAX_AMOUNT:
            raise fault(f"the amount must be at most {MAX_AMOUNT:,}")
        return quota
    match = _RATE.fullmatch(part.lower())
    if not match:
        raise fault(f"{part!r} is not a whole amount, '/' and a time")
    window = _read_duration(match[2])
    if window is None:
        raise fault(f"{match[2]!r} is not a time in ms, seconds, minutes, hours, days or months")
    if not 0 < window <= MAX_WINDOW or window % 1000:
        raise fault("the window must be whole milliseconds, from 1 ms to 10 years")
    amount = int(match[1].replace(",", ""))
    burst = int(match[3].replace(",", "")) if match[3] else None
    if max(amount, burst or 0) > MAX_AMOUNT:
        raise fault(f"the amount must be at most {MAX_AMOUNT:,}")
    if burst is not None and not (burst and amount):
        raise fault("a burst and its rate must both be above 0")
    return Rate(amount, window, burst)


def _read_duration(text: str) -> int | None:
    match = _DURATION.fullmatch(text)
    if not match or match[2] not in _UNITS:
        return None
    return round(min(float(match[1] or 1) * _UNITS[match[2]], MAX_WINDOW + 1))


def parse_duration(duration: Duration, argument: str, least: int = 1000) -> int:
    """Microseconds in `900`, `"900"`, `"15 minutes"` or a timedelta."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    length = None
    if isinstance(value, str):
        text = " ".join(value.lower().split())
        length = _read_duration(f"{text}s" if text[-1:].isdigit() else text)
    elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        length = round(value * SECOND)
    if length is None or not least <= length <= MAX_WINDOW:
        raise ValueError(
            f"{argument} must be seconds or text such as '15 minutes', "
            f"from {least // 1000} ms to 10 years, not {duration!r}"
        )
    return length


def whole_number(value: int, argument: str, least: int = 0) -> int:
    """The value, once it is known to be an integer of at least `least`."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{argument} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{argument} must be {least} or more, not {value}")
    return int(value)


def check_cost(cost: int) -> int:
    """Check a cost. A huge one is capped at `MAX_AMOUNT + 1`, which no limit admits."""
    if type(cost) is int and 0 <= cost <= MAX_AMOUNT:
        return cost
    return min(whole_number(cost, "cost"), MAX_AMOUNT + 1)
