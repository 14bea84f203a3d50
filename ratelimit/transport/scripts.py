"""The Lua files, and the calls that run them."""

import asyncio
import hashlib
import re
from _thread import LockType
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

from ratelimit.runtime.clock import real_time

Text: TypeAlias = str | bytes
Value: TypeAlias = Text | int | float
Command: TypeAlias = tuple[Value, ...]
Reply: TypeAlias = Any  # As hiredis gives it: an integer, bytes, None, an error or a list of them.

AGAIN = b"again"  # How the answer starts to a call that must be made again.

_CONSTANT = re.compile(r"^local ([A-Z_]+) = (\d+|'\w+') *(?:--.*)?$", re.MULTILINE)


def texts(*values: Value) -> tuple[Text, ...]:
    """The values as text. hiredis crashes if a signal handler raises while it packs a number."""
    return tuple([value if isinstance(value, str | bytes) else str(value) for value in values])


class Script:
    """A file of lua/, behind the prelude and the files of lua/lib/ that its `uses:` line names."""

    def __init__(self, name: str) -> None:
        sources = {"lib/prelude": _read("lib/prelude")}
        _add_source(name, sources)
        self.source = _with_constants_inlined("\n".join(sources.values()))
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        self.takes_idempotency_key = "lib/idempotency" in sources


script = cache(Script)


def _read(name: str) -> str:
    return (files("ratelimit") / "lua" / f"{name}.lua").read_text("utf-8")


def _add_source(name: str, sources: dict[str, str]) -> None:
    source = _read(name)
    uses = re.search(r"^-- uses: (.*)$", source, re.MULTILINE)
    for library in uses[1].split() if uses else ():
        _add_source(f"lib/{library}", sources)
    sources.setdefault(name, source)


def _with_constants_inlined(source: str) -> str:
    """Lua 5.1 has no constants, and a local that a function uses costs time on every run."""
    constants = dict(_CONSTANT.findall(source))
    return re.sub(
        r"\b[A-Z_]+\b", lambda name: constants.get(name[0], name[0]), _CONSTANT.sub("", source)
    )


class SentCommand(NamedTuple):
    """A command whose reply was lost, and which of the calls that it served is this one."""

    command: Command
    position: int
    calls: int


@dataclass(slots=True, eq=False)
class Call:
    """One run of a script, or one plain command that reads a key.

    Attributes:
        script: The script, or the command's name.
        keys: The keys, each with a hash tag in braces.
        args: The other arguments.
        shape: Given if the script uses lua/lib/batch.lua. Calls with the same script, shape and
            `now` share one run.
        now: The time in microseconds, if the caller has a clock of its own.
        once: False if running the call twice in a row does no harm. Its first copy then records
            nothing under its idempotency key, which is quicker.
        undone_if_cancelled: If its caller is cancelled, another call follows to undo it.
        kilobytes: The size of the arguments, where they may be large.
    """

    script: Script | str
    keys: Sequence[str]
    args: Sequence[Text]
    shape: tuple[str, ...] = ()
    now: int | None = None
    once: bool = True
    undone_if_cancelled: bool = False
    kilobytes: int = 0

    # The rest is the transport's own.
    deadline: float = 0.0
    result: Reply = None
    lock: LockType | None = None  # A thread waits on it. None once the thread has left.
    future: asyncio.Future[Reply] = field(init=False, repr=False)  # A task waits on it.
    asking: bool = False  # Its slot is moving, and the old node has sent it on.
    bare: bool = False  # It goes without an idempotency key, which a moving slot cannot serve.
    sent: SentCommand | None = None  # It may have run, so only this very command may be sent.


def read_only_batch(now: int | None, shape: tuple[str, ...], args: Sequence[Value]) -> Command:
    """The arguments of a batch that needs no idempotency key. See lua/lib/batch.lua."""
    time = f"{real_time()}" if now is None else f"+{now}"
    return time, f"{len(shape)}", *shape, *args, "", ""
