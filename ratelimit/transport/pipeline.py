"""Send a batch of calls in one round trip: merge them, reload a lost script, resend a lost reply.

lua/lib/idempotency.lua explains how a command that is sent twice takes effect once.
"""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from time import time_ns
from typing import TypeAlias

from redis.exceptions import NoScriptError

from ratelimit.runtime.drivers import sleep
from ratelimit.transport.connections import Connection
from ratelimit.transport.endpoint import Endpoint
from ratelimit.transport.failures import (
    FAILURES,
    ReplyLost,
    calls_for_new_connection,
    is_timeout,
    is_worth_resending,
)
from ratelimit.transport.scripts import Call, Command, Reply, Script, SentCommand

FIRST_TRY = 2 / 3  # Of the timeout. The rest is kept for a second try on a new connection.
MAX_MERGED_KEYS = 200  # About 100 hits, which hold Redis for about 1 ms.

# How long Redis keeps an idempotency key, beyond the time in which its call may be resent. A batch
# gets less at first, since on a cluster there is such a key for every client.
KEY_SECONDS = 120
BATCH_KEY_SECONDS = 9

Group: TypeAlias = Sequence[Call]  # The calls that one command serves.


class Pipeline:
    """Sends calls over one connection, for one caller at a time."""

    def __init__(self, connection: Connection, endpoint: Endpoint) -> None:
        self.connection = connection
        self._endpoint = endpoint
        self._first_timeout = endpoint.timeout * FIRST_TRY
        self._sender = os.urandom(8).hex()
        self._trip = 0
        self._untagged_key = ""  # The first idempotency key, where hash tags may be mixed.
        self._lost_until: dict[str, float] = {}  # By first key: when a late copy stops mattering.

        resending = 2 * (endpoint.timeout + endpoint.resend_seconds)
        self._key_seconds = KEY_SECONDS + resending
        self._lifetime = str(math.ceil(self._key_seconds * 1000))
        self._batch_lifetime = str(math.ceil((BATCH_KEY_SECONDS + resending) * 1000))
        # A client that resends by itself does not tell us, so then every copy leaves a record.
        self._harmless_lifetime = self._batch_lifetime if endpoint.resend_seconds else "0"

    async def deliver(self, calls: Sequence[Call]) -> Exception | None:
        """Set each call's result to its answer or an error. Return the failure, if none answers."""
        groups: list[Group] = [calls]
        commands: list[Command] = []
        # However long the calls have queued here, Redis is not to blame before it has had this.
        timeout, tries = self._first_timeout, 0
        while groups:
            try:
                if not commands:
                    if self._endpoint.needs_probe and any(call.shape for call in calls):
                        await self._endpoint.probe(self.connection, calls[0].keys[0], timeout)
                    groups, commands = self._merge(calls)
                replies = await self.connection.send(commands, timeout)
            except BaseException as error:
                if commands:
                    groups, commands = self._prepare_resend(groups, commands)
                if not isinstance(error, FAILURES):
                    raise
                self._endpoint.connection_lost()
                pause, tries = 0.001 * tries, tries + 1
                timeout = self._next_timeout(error, tries, calls[0].deadline - pause)
                if timeout < self._endpoint.timeout / 10:
                    _hand_out(groups, [error] * len(groups))
                    return error
                if pause:
                    await sleep(pause)
                continue
            if not (errors := _hand_out(groups, replies)):
                break
            if any(map(calls_for_new_connection, errors)):
                await self.connection.reset()
            groups, commands = _with_scripts(groups, commands, replies)
            timeout, tries = self._first_timeout, 0
        return None

    def _merge(self, calls: Sequence[Call]) -> tuple[list[Group], list[Command]]:
        self._trip += 1
        groups: list[Group] = []
        commands: list[Command] = []
        counts: dict[str, int] = {}  # How many commands of this round trip have each first key.
        for group in _groups(calls, self._endpoint.sharded) if len(calls) > 1 else (calls,):
            first = group[0]
            if first.asking:
                groups.append(())
                commands.append(("ASKING",))
            groups.append(group)
            commands.append(first.sent.command if first.sent else self._command(group, counts))
        return groups, commands

    def _command(self, group: Group, counts: dict[str, int]) -> Command:
        first = group[0]
        script, keys, args, shape = first.script, first.keys, first.args, first.shape
        if isinstance(script, str):
            return script, *keys, *args
        if not script.takes_idempotency_key:
            return "EVALSHA", script.sha, f"{len(keys)}", *keys, *args
        if len(group) > 1:
            keys = [*chain.from_iterable([call.keys for call in group])]
            args = [*chain.from_iterable([call.args for call in group])]

        # See lua/lib/idempotency.lua. Only a sender of batches ever mixes hash tags.
        if shape and not self._untagged_key:
            self._untagged_key = f"{keys[0].partition('{')[0]}sent:{self._sender}:0"
        key = self._untagged_key
        if self._endpoint.sharded or not key:
            key = f"{keys[0].partition('}')[0].replace('{', 'sent:{')}}}{self._sender}:0"
        if self._lost_until and self._has_lost(key):
            lifetime = self._lifetime  # The record stops the lost command for good.
        elif first.once:
            lifetime = self._batch_lifetime if shape else self._lifetime
        else:
            lifetime = self._harmless_lifetime
        position = counts[key] = counts[key] + 1 if key in counts else 0
        if first.bare:
            terms = ""
        elif position:
            terms, keys = f"2 {lifetime}", (*keys, key, f"{key[:-1]}{position}")
        else:
            terms, keys = f"1 {lifetime}", (*keys, key)

        if not shape:
            return "EVALSHA", script.sha, f"{len(keys)}", *keys, *args, f"{self._trip}", terms
        # See lua/lib/batch.lua.
        now = f"{time_ns() // 1000}" if first.now is None else f"+{first.now}"
        return (
            "EVALSHA", script.sha, f"{len(keys)}", *keys,
            now, f"{len(shape)}", *shape, *args, f"{self._trip}", terms,
        )  # fmt: skip

    def _prepare_resend(
        self, groups: list[Group], commands: list[Command]
    ) -> tuple[list[Group], list[Command]]:
        """The commands may have run, or may yet. Returns those that can safely go again."""
        unsafe = set()
        for index, (group, command) in enumerate(zip(groups, commands, strict=True)):
            first = group[0] if group else None
            if not (first and isinstance(first.script, Script)):
                continue
            if first.bare and first.once:
                first.result = ReplyLost("the reply was lost while the slot was moving")
                unsafe |= {index - first.asking, index}
            elif first.script.takes_idempotency_key and not first.bare:
                commands[index] = command = self._note_loss(command)
                for position, call in enumerate(group):
                    if call.once and not call.sent:  # It keeps its key if another node gets it.
                        call.sent = SentCommand(command, position, len(group))
        kept = [index for index in range(len(groups)) if index not in unsafe]
        return [groups[index] for index in kept], [commands[index] for index in kept]

    def _note_loss(self, command: Command) -> Command:
        """Returns the command as it must be sent again: with a record that outlasts the first."""
        key_count = str(command[-1])[0]
        first_key = str(command[3 + int(command[2]) - int(key_count)])
        self._lost_until.pop(first_key, None)  # So that the oldest stays first.
        self._lost_until[first_key] = time.monotonic() + self._key_seconds
        return *command[:-1], f"{key_count} {self._lifetime}"

    def _has_lost(self, first_key: str) -> bool:
        oldest = next(iter(self._lost_until))
        if self._lost_until[oldest] < time.monotonic():
            del self._lost_until[oldest]
        return first_key in self._lost_until

    def _next_timeout(self, error: Exception, tries: int, deadline: float) -> float:
        if not is_worth_resending(error):
            return 0
        timeout = min(self._first_timeout, deadline - time.monotonic())
        if tries == 1 and not is_timeout(error):  # The connection may have died while idle.
            return max(timeout, self._endpoint.timeout - self._first_timeout)
        return timeout


def _groups(calls: Sequence[Call], sharded: bool) -> Iterator[Group]:
    """The calls that can share a command. Resent ones come first, or the rest make them stale."""
    alike: defaultdict[object, list[Call]] = defaultdict(list)
    for call in calls:
        if call.sent:
            yield (call,)
        elif call.shape and not (call.asking or call.bare):
            tag = sharded and call.keys[0].partition("}")[0]
            alike[call.script, call.shape, call.now, call.once, tag].append(call)
        else:
            alike[call].append(call)
    for group in alike.values():
        most = max(1, MAX_MERGED_KEYS // len(group[0].keys))
        if len(group) <= most:
            yield group
        else:
            yield from (group[start : start + most] for start in range(0, len(group), most))


def _hand_out(groups: list[Group], replies: list[Reply]) -> list[Exception]:
    """Give each call its part of a reply, unless Redis lacks its script. Returns the errors."""
    errors = []
    for index, reply in enumerate(replies):
        group = groups[index]
        if type(reply) is list and group[0].shape:
            start, length = 0, len(reply) // len(group)
            if len(group) == 1 and (sent := group[0].sent):
                length = len(reply) // sent.calls
                start = sent.position * length
            for call in group:
                if isinstance(reply[start], Exception):
                    errors.append(reply[start])
                    call.result = reply[start]
                else:
                    call.result = reply[start : start + length]
                start += length
            continue
        if isinstance(reply, Exception):
            errors.append(reply)
        if not isinstance(reply, NoScriptError):
            for call in group:
                call.result = reply
    return errors


def _with_scripts(
    groups: list[Group], commands: list[Command], replies: list[Reply]
) -> tuple[list[Group], list[Command]]:
    """What to send again where a script was lacking. EVAL loads it, on just that node."""
    again: list[int] = []
    loaded = set()
    for index, reply in enumerate(replies):
        if isinstance(reply, NoScriptError):
            first = groups[index][0]
            if isinstance(first.script, Script) and first.script not in loaded:
                loaded.add(first.script)
                commands[index] = ("EVAL", first.script.source, *commands[index][2:])
            again += range(index - first.asking, index + 1)
    return [groups[index] for index in again], [commands[index] for index in again]
