"""Who is nearest to a limit, or over it."""

import time
from collections.abc import Iterator
from contextlib import suppress

import click
from rich.console import Group, RenderableType
from rich.live import Live

from ratelimit.cli.connect import connected
from ratelimit.cli.invocation import (
    Invocation,
    pass_invocation,
    rows_option,
    shared_options,
    users_input,
)
from ratelimit.cli.terminal import console
from ratelimit.cli.usage_report import UsageReport, rule_of
from ratelimit.model.rates import SECOND, parse_duration
from ratelimit.runtime.drivers import run
from ratelimit.stores.base import SharedStore

Frame = tuple[dict[str, object], list[RenderableType]]  # One listing, as JSON and for people.


@click.command()
@rows_option(20, "How many counts to show, and how many bans and pauses.")
@click.option("--rule", default="", metavar="TEXT", help="Only rules with this in their name.")
@click.option("--live", is_flag=True, help="Keep looking, until Ctrl-C.")
@click.option("--every", default="2s", show_default=True, metavar="TIME", help="Pause for --live.")
@shared_options
@pass_invocation
def top(invocation: Invocation, rows: int, rule: str, live: bool, every: str) -> None:
    """List who is nearest to a limit, and who is banned."""
    with users_input():
        interval = parse_duration(every, "--every") / SECOND
    with connected(invocation) as store:
        frames = _frames(store, invocation.prefix, rule.strip().casefold(), rows, interval)
        if live:
            with suppress(KeyboardInterrupt):
                _follow(invocation, frames)
        else:
            data, parts = next(frames)
            invocation.show(data, *parts)


def _follow(invocation: Invocation, frames: Iterator[Frame]) -> None:
    screen = console()
    if invocation.as_json or not screen.is_terminal:
        for data, parts in frames:
            invocation.show(data, *parts, "")
        return
    with Live(console=screen, auto_refresh=False) as display:
        for _, parts in frames:
            display.update(Group(*parts), refresh=True)


def _frames(
    store: SharedStore, prefix: str, rule: str, rows: int, interval: float
) -> Iterator[Frame]:
    while True:
        yield _frame(_read_rule(store, rule), prefix, rows)
        time.sleep(interval)


def _read_rule(store: SharedStore, rule: str) -> UsageReport:
    report = UsageReport.read(store, run(store.find(None)))
    if not rule:
        return report
    counts, bans, pauses = (
        [each for each in section if rule in (rule_of(each.id) or "").casefold()]
        for section in report
    )
    return UsageReport(counts, bans, pauses)


def _frame(report: UsageReport, prefix: str, rows: int) -> Frame:
    shown = UsageReport(*(each[:rows] for each in report))
    totals = {"counts": len(report.counts), "full": report.full, "bans": len(report.bans)}
    summary = f"Under the prefix {prefix!r}: {report.summary()}"
    return shown.as_json(pauses=True) | {"totals": totals}, [*shown.tables(), summary]
