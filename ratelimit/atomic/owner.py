"""Who is asking for a lock: a task, or else a thread."""

import asyncio
import os
import threading
import weakref
from collections.abc import Hashable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ratelimit.atomic.hold import Hold

Worker: TypeAlias = "asyncio.Task[Any] | threading.Thread"


class Owner:
    def __init__(self, worker: Worker) -> None:
        self.holds: dict[Hashable, Hold] = {}
        self.worker = weakref.ref(worker)
        self.pid = os.getpid()

    @property
    def finished(self) -> bool:
        worker = self.worker()
        if isinstance(worker, threading.Thread):
            return not worker.is_alive()
        return worker is None or worker.done()


# Kept in the context, since a web server's pooled thread gets a new one for each request, and must
# not walk into a lock that it took for another. Child tasks inherit it, but only to read from.
context_owner: ContextVar[Owner | None] = ContextVar("ratelimit_lock_owner", default=None)


def current_owner() -> Owner:
    loop = asyncio._get_running_loop()  # Exported, and unlike its namesake does not raise.
    worker = (loop and asyncio.current_task(loop)) or threading.current_thread()
    owner = context_owner.get()
    if owner is None or owner.worker() is not worker or owner.pid != os.getpid():
        owner = Owner(worker)
        context_owner.set(owner)
    return owner
