"""How counts are named in Redis, and what the batching scripts expect of every call."""

from ratelimit.core.counters import BAN, CountId
from ratelimit.core.store import real_time

AGAIN = 0  # The reply to a call that must be made again. See lua/lib/batch.lua.


def moment(now: int | None) -> tuple[str, str]:
    """A call's time, and whether the script must take it on trust."""
    return (str(real_time()), "") if now is None else (str(now), "clock")


class Layout:
    """`prefix:v1:{subject}kinds:kind:window:name`. The braces keep a subject in one slot."""

    def __init__(self, prefix: str) -> None:
        self.start = f"{prefix}:v1:{{"

    def key(self, key: str, counter_id: str) -> str:
        if "~" not in key:
            return f"{self.start}{key}}}:{counter_id}"
        subject, _, kinds = key.partition("~")
        return f"{self.start}{subject}}}{'' if counter_id == BAN else kinds}:{counter_id}"

    def parse(self, stored: bytes) -> CountId | None:
        """None for a key that is under our prefix and yet not a count."""
        try:
            subject, _, rest = stored.decode()[len(self.start) :].partition("}")
            kinds, _, counter_id = rest.partition(":")
            return CountId.parse(f"{subject}~{kinds}" if kinds else subject, counter_id)
        except ValueError:
            return None
