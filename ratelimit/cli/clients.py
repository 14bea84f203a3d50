"""The subcommands about one client: inspect, reset, ban and unban."""

import click

from ratelimit.cli.connect import connected
from ratelimit.cli.invocation import Exit, Invocation, pass_invocation, shared_options, users_input
from ratelimit.cli.overrides import (
    overrides_as_json,
    overrides_table,
    read_overrides,
    settings_in_force,
)
from ratelimit.cli.terminal import counted, duration
from ratelimit.cli.typed_key import TypedKey, secret_option
from ratelimit.cli.usage_report import UsageReport, key_text, rule_of, seconds, time_text
from ratelimit.engine.settings import BANS, ban_by_hand, lift_bans
from ratelimit.model.counters import MANUAL, SLOTS
from ratelimit.model.hits import FOREVER
from ratelimit.model.keys import readable
from ratelimit.model.rates import SECOND, parse_duration
from ratelimit.model.stored import BAN, CountId, StoredCount
from ratelimit.runtime.clock import real_time
from ratelimit.runtime.drivers import run
from ratelimit.stores.base import Store
from ratelimit.stores.marks import time_left

key_argument = click.argument("words", metavar="KEY...", nargs=-1, required=True)


def _nothing_matched(invocation: Invocation, what: str = "count or ban") -> str:
    """The key is not repeated, since it may be a secret."""
    return f"Nothing matched: that key has no {what} under the prefix {invocation.prefix!r}."


@click.command()
@key_argument
@shared_options
@pass_invocation
def inspect(invocation: Invocation, words: tuple[str, ...]) -> Exit:
    """Show every count, ban, pause and override of a key.

    KEY is an address, a user id, an API key, or several words for a compound key.
    """
    key = TypedKey(words)
    with connected(invocation) as store:
        found = UsageReport.read(store, key.find(store))
        overrides = [each for each in read_overrides(store) if key.is_covered_by(each.subject)]
    summary = found.summary() if found or overrides else _nothing_matched(invocation)
    data = found.as_json(pauses=True) | {"overrides": overrides_as_json(overrides)}
    invocation.show(data, *found.tables(), *overrides_table(overrides), summary)
    return Exit.OK if found or overrides else Exit.NEGATIVE


@click.command()
@key_argument
@shared_options
@pass_invocation
def reset(invocation: Invocation, words: tuple[str, ...]) -> Exit:
    """Clear a key's counts, and the bans that rules gave it.

    A ban given by hand, a pause, an override and the slot of running work all stay.
    """
    key = TypedKey(words)
    with connected(invocation) as store:
        ids = key.find(store)
        found = UsageReport.read(store, ids)
        run(store.delete([id for id in ids if id.kind not in (BAN, SLOTS)]))
        for subject in {ban.id.key for ban in found.bans}:
            run(store.unban(subject, manual=False))
    cleared = UsageReport(
        [count for count in found.counts if count.id.kind != SLOTS],
        [ban for ban in found.bans if rule_of(ban.id)],
    )
    kept = UsageReport(
        [count for count in found.counts if count.id.kind == SLOTS],
        [ban for ban in found.bans if not rule_of(ban.id)],
    )
    notes = [
        f"Cleared {counted(len(cleared.counts), 'count')} and {counted(len(cleared.bans), 'ban')}."
        if found
        else _nothing_matched(invocation)
    ]
    if kept.bans:
        notes.append("A manual ban remains: `ratelimit unban` lifts it.")
    if found.pauses:
        notes.append(f"A pause remains for {time_text(found.pauses[0].reset)}.")
    if slots := sum(count.used for count in kept.counts):
        notes.append(f"Work that is still running keeps {counted(slots, 'slot')}.")
    data = {"cleared": cleared.as_json(), "kept": kept.as_json()}
    invocation.show(data, *cleared.tables(), *notes)
    return Exit.OK if found else Exit.NEGATIVE


@click.command()
@key_argument
@click.option("--for", "span", metavar="TIME", help="Such as '15 minutes'.  [default: for good]")
@secret_option
@shared_options
@pass_invocation
def ban(
    invocation: Invocation, words: tuple[str, ...], span: str | None, secret: bool | None
) -> Exit:
    """Refuse a key under every rule that counts it."""
    key = TypedKey(words, secret)
    with connected(invocation) as store, users_input():
        length = FOREVER if span is None else parse_duration(span, "--for")
        ids = key.find(store)
        subjects = key.subjects_to_write(id.key for id in ids)
        for subject in subjects:
            run(ban_by_hand(store, subject, length, None))
    how_long = "until it is unbanned" if length == FOREVER else f"for {duration(length / SECOND)}"
    notes = [f"Banned {key_text(subject)} {how_long}." for subject in subjects]
    if not subjects:
        notes.append(_nothing_matched(invocation))
        notes.append("Several words are one compound key. A ban's length goes after --for.")
    elif not ids:
        notes.append(f"It had no counts under the prefix {invocation.prefix!r}.")
    data = {"banned": [readable(subject) for subject in subjects], "ends_after": seconds(length)}
    invocation.show(data, *notes)
    return Exit.OK if subjects else Exit.NEGATIVE


@click.command()
@key_argument
@shared_options
@pass_invocation
def unban(invocation: Invocation, words: tuple[str, ...]) -> Exit:
    """Lift a key's bans, whether given by hand or by a rule."""
    key = TypedKey(words)
    with connected(invocation) as store:
        found = UsageReport.read(store, key.find(store))
        lifted = UsageReport([], [*found.bans, *_bans_only_in_settings(store, key, found)])
        for subject in {ban.id.key for ban in lifted.bans}:
            run(lift_bans(store, subject, None))
    notes = [
        f"Lifted {counted(len(lifted.bans), 'ban')}."
        if lifted
        else _nothing_matched(invocation, "ban")
    ]
    if found.full:
        notes.append(f"It still has {counted(found.full, 'full count')}: see `ratelimit reset`.")
    invocation.show({"lifted": lifted.as_json()["bans"]}, *lifted.tables(), *notes)
    return Exit.OK if lifted else Exit.NEGATIVE


def _bans_only_in_settings(store: Store, key: TypedKey, found: UsageReport) -> list[StoredCount]:
    """Bans that a 0.1.0 worker lifted without clearing the copy that workers obey in an outage."""
    marked = {ban.id.key for ban in found.bans if ban.id.name == MANUAL}
    return [
        StoredCount(CountId(each.subject, BAN, 0, MANUAL), 0, 0, time_left(each.ends, real_time()))
        for each in run(settings_in_force(store))
        if each.rule == BANS and each.subject not in marked and key.match(each.subject)
    ]
