"""Give a forked child its own locks, threads and connections."""

import os
import weakref
from typing import Protocol


class PerProcess(Protocol):
    def start_afresh(self) -> None: ...


_registered: weakref.WeakSet[PerProcess] = weakref.WeakSet()

# What a child must neither use nor close, since closing would disturb its parent.
inherited: list[object] = []


def per_process(owner: PerProcess) -> None:
    """Call `owner.start_afresh()` now, and in every forked child."""
    owner.start_afresh()
    _registered.add(owner)


def _in_child() -> None:
    for owner in list(_registered):
        owner.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
