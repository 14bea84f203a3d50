"""Finish work with the store when the process ends normally."""

import threading
import weakref
from typing import Protocol

from ratelimit.runtime.drivers import Pending, run
from ratelimit.runtime.forks import per_process


class Closable(Protocol):
    """Something that may still owe the store a call."""

    def close(self) -> Pending[None]:
        """Make those calls."""


class _AtExit:
    def reset_after_fork(self) -> None:
        self._owners: weakref.WeakSet[Closable] | None = None
        self.has_run = False

    def add(self, owner: Closable) -> None:
        if self._owners is None:
            from multiprocessing.util import Finalize

            self._owners = weakref.WeakSet()
            # Unlike `atexit`, this also runs in a pool's worker, and never in a forked child.
            Finalize(None, self._exit, exitpriority=0)
        self._owners.add(owner)

    async def close(self) -> None:
        for owner in list(self._owners or ()):
            await owner.close()

    def _exit(self) -> None:
        self.has_run = True
        run(self.close())


_at_exit = _AtExit()
per_process(_at_exit)


def close_at_exit(owner: Closable) -> None:
    """Call its `close` at exit, blocking, if it is still alive then."""
    _at_exit.add(owner)


async def close_all() -> None:
    """Make those calls now, for a server that is shutting down.

    uvicorn ends by raising the SIGTERM that it caught, and then nothing runs at exit.
    """
    await _at_exit.close()


def is_exiting() -> bool:
    """Whether it may be too late for `close_at_exit`."""
    main = threading.main_thread()
    return _at_exit.has_run or (threading.get_ident() == main.ident and not main.is_alive())
