"""Deliver a batch of calls over one wire: merge them, reload a lost script, resend a lost reply."""

import os
import time
from collections.abc import Sequence
from typing import Any

import redis
from redis.crc import key_slot
from redis.exceptions import AuthenticationError, NoScriptError

from ratelimit.core.steps import Steps, sleep
from ratelimit.stores.redis.scripts import Call, Command, Value
from ratelimit.stores.redis.wires import Unreachable, Wire

FIRST_TRY = 2 / 3  # Of the timeout. The rest is kept for a second try on a new connection.
LAST_CHANCE = 0.1  # Of the timeout, for calls that spent it in this process and not on Redis.

LOST = (redis.ConnectionError, redis.TimeoutError, OSError)


def slot_of(key: str) -> int:
    return key_slot(key.encode())


class Courier:
    """Used by one caller at a time."""

    def __init__(self, wire: Wire, prefix: str, timeout: float, *, by_slot: bool) -> None:
        self.wire = wire
        self._by_slot = by_slot
        self._timeout = timeout
        self._prefix = prefix
        self._name = os.urandom(8).hex()
        self._batches = 0

    def deliver(self, calls: Sequence[Call]) -> Steps[None]:
        """Set each call's result to its reply or to Redis's error. Raise if there is no answer."""
        parcels = self._parcels(calls) if len(calls) > 1 else [calls]
        commands = [self._command(parcel) for parcel in parcels]
        deadline = calls[0].deadline
        replies = yield from self._exchange(parcels, commands, deadline)
        for index, parcel in enumerate(parcels):
            reply = replies[index]
            if isinstance(reply, NoScriptError):
                # EVAL also loads the script, on just the node that lacks it.
                script = parcel[0].script
                unsent = [
                    i
                    for i, other in enumerate(replies)
                    if isinstance(other, NoScriptError) and parcels[i][0].script is script
                ]
                again = [commands[i] for i in unsent]
                again[0] = ("EVAL", script.source, *again[0][2:])
                answers = yield from self._exchange([parcels[i] for i in unsent], again, deadline)
                for i, answer in zip(unsent, answers, strict=True):
                    replies[i] = answer
                reply = replies[index]
            if parcel[0].script.batches and type(reply) is list:
                for call, result in zip(parcel, reply, strict=True):
                    call.result = result
            else:
                for call in parcel:
                    call.result = reply

    def _parcels(self, calls: Sequence[Call]) -> list[Sequence[Call]]:
        """Calls that one run of a script can serve."""
        parcels: dict[object, list[Call]] = {}
        for call in calls:
            group: object = call.script
            if not call.script.batches or call.asking:
                group = call
            elif self._by_slot:
                group = call.script, slot_of(call.keys[0])
            parcels.setdefault(group, []).append(call)
        return list(parcels.values())

    def _command(self, parcel: Sequence[Call]) -> Command:
        first = parcel[0]
        if not first.script.batches:
            return "EVALSHA", first.script.sha, len(first.keys), *first.keys, *first.args
        keys: list[str] = []
        args: list[Value] = []
        batch = 0
        for call in parcel:
            keys += call.keys
            args += call.args
            if call.once:
                batch = self._batches + 1
        if batch:
            self._batches += 1
            tag = keys[0][keys[0].index("{") : keys[0].index("}") + 1] if self._by_slot else ""
            # A call that was sent on travels apart from its slot's batch, and needs its own note.
            topic = batch if first.asking else first.script.name
            keys.append(f"{self._prefix}:v1:sent:{tag}{self._name}:{topic}")
        return "EVALSHA", first.script.sha, len(keys), *keys, batch or "", *args

    def _exchange(
        self, parcels: Sequence[Sequence[Call]], commands: list[Command], deadline: float
    ) -> Steps[list[Any]]:
        asking: list[int] = []
        if self._by_slot and any(parcel[0].asking for parcel in parcels):
            commands = commands.copy()
            for index, parcel in enumerate(parcels):
                if parcel[0].asking:
                    asking.append(index + len(asking))
                    commands.insert(asking[-1], ("ASKING",))
        most, least = self._timeout * FIRST_TRY, self._timeout * LAST_CHANCE
        tries = 0
        while True:
            left = deadline - time.monotonic()
            try:
                replies: list[Any] = yield self.wire.step(
                    (commands, most if left > most else max(left, least))
                )
            except (Unreachable, AuthenticationError, redis.BusyLoadingError):
                raise
            except LOST:
                tries += 1
                pause = 0.001 * (tries - 1)
                if tries > 1 and time.monotonic() + pause + least > deadline:
                    raise
                if pause:
                    yield sleep(pause)
            else:
                for index in reversed(asking):
                    del replies[index]
                return replies
