"""The subcommands `override` and `overrides`."""

import difflib
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import click
from rich.console import RenderableType

from ratelimit.cli.connect import connected
from ratelimit.cli.invocation import Exit, Invocation, pass_invocation, shared_options, users_input
from ratelimit.cli.terminal import counted, duration, printable, table
from ratelimit.cli.typed_key import TypedKey, secret_option
from ratelimit.cli.usage_report import ALGORITHMS, key_text, seconds, time_text
from ratelimit.engine.settings import BANS, UNLIMITED, override_text, settings_since
from ratelimit.model.counters import Policy, stored_name
from ratelimit.model.hits import FOREVER
from ratelimit.model.keys import readable
from ratelimit.model.rates import SECOND, parse_duration
from ratelimit.model.stored import BAN, CountId
from ratelimit.runtime.clock import real_time
from ratelimit.runtime.drivers import run
from ratelimit.stores.base import Setting, Store
from ratelimit.stores.marks import time_left


@click.command()
@click.argument("words", metavar="KEY... [LIMIT]", nargs=-1, required=True)
@click.option("--rule", required=True, metavar="NAME", help="The name of the rule or limiter.")
@click.option("--for", "span", metavar="TIME", help="Such as '7 days'.  [default: until cleared]")
@click.option("--clear", is_flag=True, help="Give the key its ordinary limit again.")
@secret_option
@shared_options
@pass_invocation
def override(
    invocation: Invocation,
    words: tuple[str, ...],
    rule: str,
    span: str | None,
    clear: bool,
    secret: bool | None,
) -> Exit:
    """Replace one rule's limit for one key.

    LIMIT is such as '5000/day', or 'unlimited'. Every worker follows within a second.
    """
    if not (rule := rule.strip()):
        raise click.UsageError("--rule must be the name of a rule")
    if clear and span is not None:
        raise click.UsageError("--clear takes no --for")
    if clear:
        return _clear(invocation, TypedKey(words, secret), rule)
    if len(words) < 2:
        raise click.UsageError("give a key and a limit, such as acme '5000/day', or else --clear")
    with users_input():
        limit = override_text(words[-1])
        length = FOREVER if span is None else parse_duration(span, "--for")
    return _set(invocation, TypedKey(words[:-1], secret), rule, limit, length)


def _set(invocation: Invocation, key: TypedKey, rule: str, limit: str, length: int) -> Exit:
    name = stored_name(rule)
    with connected(invocation) as store, users_input():
        ids = run(store.find(None))
        kinds = {id.kind for id in ids if id.name == name}
        if limit != UNLIMITED:  # Raise if the rule's algorithm cannot take the limit.
            for kind in kinds & ALGORITHMS.keys():
                Policy(rule, ALGORITHMS[kind]).counters(limit)
        # One rule may hash a key that another does not, so look at this rule's counts first.
        keys = [id.key for id in ids if id.name == name and key.match(id.key)]
        keys = keys or [*(id.key for id in ids), *(each.subject for each in read_overrides(store))]
        stored = [
            run(store.put_setting(name, subject, limit, length, None))
            for subject in key.subjects_to_write(keys)
        ]
    how_long = "until it is cleared" if length == FOREVER else f"for {duration(length / SECOND)}"
    notes = [
        printable(f"The limit of {key_text(each.subject)} under {rule!r} is {limit} {how_long}.")
        for each in stored
    ]
    if not stored:
        notes.append("Nothing matched: several words are one compound key, which must have counts.")
        notes.append("Put quotes around a limit that has spaces.")
    elif not kinds:
        notes.append(_unknown_rule(rule, ids))
    invocation.show({"overrides": overrides_as_json(stored), "rule_in_use": bool(kinds)}, *notes)
    return Exit.OK if stored else Exit.NEGATIVE


def _unknown_rule(rule: str, ids: Sequence[CountId]) -> str:
    """The store does not know the app's rules, so an idle rule looks like a misspelt one."""
    names = {unquote(id.name).casefold(): unquote(id.name) for id in ids if id.kind != BAN}
    close = difflib.get_close_matches(rule.casefold(), names, 1)
    advice = f"Did you mean {names[close[0]]!r}?" if close else "Check its name."
    return printable(f"No key has a count under the rule {rule!r} just now. {advice}")


def _clear(invocation: Invocation, key: TypedKey, rule: str) -> Exit:
    with connected(invocation) as store:
        cleared = [
            each
            for each in read_overrides(store)
            if each.rule == stored_name(rule) and key.match(each.subject) == each.subject
        ]
        for each in cleared:
            run(store.put_setting(each.rule, each.subject, "", 0, None))
    note = (
        f"Cleared {counted(len(cleared), 'override')}."
        if cleared
        else printable(f"Nothing matched: that key has no override under the rule {rule!r}.")
    )
    invocation.show({"cleared": overrides_as_json(cleared)}, *overrides_table(cleared), note)
    return Exit.OK if cleared else Exit.NEGATIVE


@click.command()
@click.option("--rule", default="", metavar="TEXT", help="Only rules with this in their name.")
@shared_options
@pass_invocation
def overrides(invocation: Invocation, rule: str) -> None:
    """List the overrides that are in force."""
    wanted = rule.strip().casefold()
    with connected(invocation) as store:
        found = [each for each in read_overrides(store) if wanted in unquote(each.rule).casefold()]
    summary = f"{counted(len(found), 'override')} under the prefix {invocation.prefix!r}."
    invocation.show({"overrides": overrides_as_json(found)}, *overrides_table(found), summary)


async def settings_in_force(store: Store) -> list[Setting]:
    """The overrides and bans by hand that have neither ended nor been cleared."""
    latest = {(each.rule, each.subject): each async for each in settings_since(store)}
    now = real_time()
    return sorted(each for each in latest.values() if each.value and each.ends > now)


def read_overrides(store: Store) -> list[Setting]:
    """The overrides that are in force, by rule and then by key."""
    return [each for each in run(settings_in_force(store)) if each.rule != BANS]


def overrides_as_json(found: Sequence[Setting]) -> list[dict[str, object]]:
    """The list for `--json`."""
    now = real_time()
    return [
        {
            "key": readable(each.subject),
            "rule": unquote(each.rule),
            "limit": each.value,
            "ends_after": seconds(time_left(each.ends, now)),
        }
        for each in found
    ]


def overrides_table(found: Sequence[Setting]) -> Iterator[RenderableType]:
    """A table followed by a blank line, or nothing if there are no overrides."""
    if found:
        now = real_time()
        rows = table("Overridden", "Rule", "Limit", "Ends in", numbers=("Ends in",))
        for each in found:
            texts = key_text(each.subject), printable(unquote(each.rule)), printable(each.value)
            rows.add_row(*texts, time_text(time_left(each.ends, now)))
        yield from (rows, "")
