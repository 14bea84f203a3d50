"""The errors that callers catch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ratelimit.core.decision import Decision


class RateLimitExceeded(Exception):
    """A throttled call was refused. `decision` says for how long."""

    def __init__(self, decision: "Decision") -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.explain()


class StoreUnavailable(Exception):
    """The store gave no answer in time. `__cause__` holds the reason."""


class StoreMisconfigured(StoreUnavailable):
    """The store has never accepted these settings, so `on_store_error` does not hide it."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. Install it with: pip install 'ratelimit-middleware[{extra}]'",
            name=error.name,
        ) from None
