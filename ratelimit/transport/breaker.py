"""Stop calling a node that has failed, and probe it in the background until it answers."""

import asyncio
import copy
import logging
import threading
import weakref
from collections.abc import Callable

from ratelimit.runtime.drivers import Pending, detach, run, serving_loop, sleep
from ratelimit.runtime.errors import NotApplied, StoreMisconfigured, StoreUnavailable
from ratelimit.runtime.logs import ThrottledLog, logger
from ratelimit.runtime.threads import NoThread, in_thread

PROBE_INTERVAL = 0.2


class Breaker:
    """A circuit breaker for each node.

    Attributes:
        outages: The failure of each node that is down, by name.
    """

    def __init__(self, probe: Callable[[str], Pending[None]], *, in_loop: bool) -> None:
        """`probe` is a method that tries a write on the node that holds a given key.

        With `in_loop` it runs in the event loop that met the failure, as an async client needs.
        """
        self.outages: dict[str, StoreUnavailable] = {}
        self._probe = weakref.WeakMethod(probe)  # A dropped limiter takes its probes with it.
        self._in_loop = in_loop
        self._loops: dict[str, asyncio.AbstractEventLoop] = {}
        self._lock = threading.Lock()
        self._call_failed = ThrottledLog(logging.ERROR, "%s")

    def check(self, name: str) -> None:
        """Raise `StoreUnavailable` if the node is down."""
        loop = self._loops.get(name)
        if loop and not loop.is_running():  # The probe has stopped with it, so a caller must try.
            self._loops.pop(name, None)
            self.outages.pop(name, None)
        if outage := self.outages.get(name):
            raise NotApplied(str(outage)) from outage.__cause__

    def note(self, failure: StoreUnavailable) -> None:
        """Log a failure that is no reason to stop calling."""
        self._call_failed.log(failure)

    def trip(self, name: str, key: str, failure: StoreUnavailable) -> None:
        """Mark a node as down. `key` is one of its keys, which the probe follows to a successor."""
        # A copy has no traceback, which would keep the failed call's frames alive.
        outage = StoreUnavailable(str(failure))
        outage.__cause__ = copy.copy(failure.__cause__)
        with self._lock:
            if name in self.outages:
                return
            self.outages[name] = outage

        def close(_: object) -> None:
            if self.outages.get(name) is outage:
                self._loops.pop(name, None)
                self.outages.pop(name, None)

        def probing() -> Pending[None]:
            return self._keep_probing(name, key, outage)

        try:
            if self._in_loop:
                self._loops[name] = loop = serving_loop()
                loop.call_soon_threadsafe(lambda: detach(probing()).add_done_callback(close))
            else:
                in_thread(lambda: run(probing())).add_done_callback(close)
        except BaseException as error:  # Nothing would end the outage, so each caller must try.
            close(None)
            if not isinstance(error, NoThread):
                raise
            self.note(failure)
            return
        logger.error("%s. Hits go by on_store_error until it is back.", str(failure).rstrip("."))

    async def _keep_probing(self, name: str, key: str, outage: StoreUnavailable) -> None:
        while True:
            await sleep(PROBE_INTERVAL)
            probe = self._probe()
            if probe is None or self.outages.get(name) is not outage:
                return
            try:
                await probe(key)
            except StoreMisconfigured:
                return  # Callers must see this one.
            except StoreUnavailable:
                del probe  # It would keep the limiter alive while we sleep.
                continue
            logger.warning("Redis is back%s.", f" after the failure of {name}" if name else "")
            return
