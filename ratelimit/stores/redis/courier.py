"""Deliver a batch of calls over one wire: merge them, reload a lost script, resend a lost reply."""

import os
import time
from binascii import crc_hqx
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import redis
from redis.exceptions import AuthenticationError, NoScriptError, RedisClusterException

from ratelimit.core.steps import Steps, sleep
from ratelimit.stores.redis.scripts import Call, Command, Text
from ratelimit.stores.redis.wires import Unreachable, Wire

FIRST_TRY = 2 / 3  # Of the timeout. The rest is kept for a second try on a new connection.
MAX_PARCEL_KEYS = 200  # About 100 hits, which hold Redis for about 1 ms.

SLOTS = 16384

FAILURES = (redis.RedisError, RedisClusterException, OSError)
LOST = (redis.ConnectionError, redis.TimeoutError, OSError)


def tag_of(key: str) -> str:
    """The text in braces that each of our keys has, and by which a cluster places it."""
    return key[key.index("{") + 1 : key.index("}")]


def slot_of(key: str) -> int:
    return crc_hqx(tag_of(key).encode(), 0) % SLOTS


def _chunks(calls: list[Call], size: int) -> list[list[Call]]:
    return [calls[start : start + size] for start in range(0, len(calls), size)]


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
        commands = [self._command(parcel, place) for place, parcel in enumerate(parcels)]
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

    def _parcels(self, calls: Sequence[Call]) -> Sequence[Sequence[Call]]:
        """Calls that one run of a script can serve."""
        groups: defaultdict[object, list[Call]] = defaultdict(list)
        for call in calls:
            if call.asking or not call.script.batches:
                groups[call].append(call)
            elif self._by_slot:
                groups[call.script, slot_of(call.keys[0])].append(call)
            else:
                groups[call.script].append(call)
        parcels: list[list[Call]] = []
        for group in groups.values():
            size = max(1, MAX_PARCEL_KEYS // len(group[0].keys))
            parcels += [group] if len(group) <= size else _chunks(group, size)
        return parcels

    def _command(self, parcel: Sequence[Call], place: int) -> Command:
        first = parcel[0]
        if not first.script.batches:
            return "EVALSHA", first.script.sha, str(len(first.keys)), *first.keys, *first.args
        keys: list[str] = []
        args: list[Text] = []
        batch = 0
        for call in parcel:
            keys += call.keys
            args += call.args
            if call.once:
                batch = self._batches + 1
        if batch:
            self._batches += 1
            tag = "{" + tag_of(keys[0]) + "}" if self._by_slot else ""
            keys.append(f"{self._prefix}:v1:sent:{tag}{self._name}:{place}")
        return "EVALSHA", first.script.sha, str(len(keys)), *keys, str(batch or ""), *args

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
        # However long the calls have queued here, Redis is not to blame before it has had this.
        patience = first = self._timeout * FIRST_TRY
        tries = 0
        while True:
            try:
                replies: list[Any] = yield self.wire.step((commands, patience))
            except (Unreachable, AuthenticationError, redis.BusyLoadingError):
                raise
            except LOST as error:
                pause, tries = 0.001 * tries, tries + 1
                patience = min(first, deadline - time.monotonic() - pause)
                if tries == 1 and not isinstance(error, TimeoutError | redis.TimeoutError):
                    patience = max(patience, self._timeout - first)  # It may have died while idle.
                if patience < self._timeout / 10:
                    raise
                if pause:
                    yield sleep(pause)
            else:
                for index in reversed(asking):
                    del replies[index]
                return replies
