"""What every subcommand shares: its options, its two forms of output and its exit codes."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import click
from rich.console import RenderableType

from ratelimit.cli.terminal import console
from ratelimit.runtime.wrapping import F


class Exit(IntEnum):
    """The command's exit codes."""

    OK = 0
    NEGATIVE = 1  # Nothing matched, or a check failed.
    BAD_INPUT = 2
    NO_STORE = 3
    INTERRUPTED = 130


@dataclass
class Invocation:
    """The options that every subcommand takes."""

    store: str | None = None
    prefix: str = "ratelimit"
    timeout: float = 2.0
    as_json: bool = False

    def show(self, data: Mapping[str, object], *for_people: RenderableType) -> None:
        """Print the data under `--json`, and otherwise the text and tables."""
        if self.as_json:
            click.echo(json.dumps(data))
            return
        screen = console()
        for part in for_people:
            screen.print(part, soft_wrap=isinstance(part, str))


pass_invocation = click.make_pass_decorator(Invocation, ensure=True)


def _store_option(context: click.Context, option: click.Parameter, value: object) -> None:
    if context.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE:
        setattr(context.ensure_object(Invocation), str(option.name), value)


def shared_options(command: F) -> F:
    """Add the options of `Invocation`. They may come before or after the subcommand's name."""
    option = partial(click.option, expose_value=False, callback=_store_option)
    for decorate in (
        option("--json", "as_json", is_flag=True, help="Print JSON."),
        option(
            "--timeout",
            type=float,
            metavar="SECONDS",
            help=f"How long to wait for the store.  [default: {Invocation.timeout:g}]",
        ),
        option("--prefix", help=f"The limiter's prefix.  [default: {Invocation.prefix}]"),
        option("--store", metavar="URL", help="The store.  [default: $RATELIMIT_STORE]"),
    ):
        command = decorate(command)
    return command


def rows_option(default: int, help: str) -> Callable[[F], F]:
    """The `-n` option, which says how many rows a table has."""
    return click.option(
        "-n", "--rows", type=click.IntRange(min=1), default=default, show_default=True, help=help
    )


@contextmanager
def users_input() -> Iterator[None]:
    """Report a `ValueError` from the block as a usage error, with its message."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from error
