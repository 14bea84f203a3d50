"""The rate-limit headers. Times are rounded up, so that a client who waits as told is admitted."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import quote

from ratelimit.model.counters import Counter
from ratelimit.model.hits import FOREVER, Hit
from ratelimit.model.rates import SECOND
from ratelimit.model.summary import Summary

HeaderStyle: TypeAlias = Literal["x-ratelimit", "draft-10"] | None
Headers: TypeAlias = dict[str, str]  # Names are in lower case.
# What one middleware, decorator or dependency decided, and its tightest limit.
Layer: TypeAlias = tuple[Hit, Summary, HeaderStyle]

# For the OpenAPI schema: each header's type and meaning.
DESCRIPTIONS: dict[HeaderStyle, dict[str, tuple[str, str]]] = {
    "x-ratelimit": {
        "X-RateLimit-Limit": ("integer", "The amount of the tightest limit."),
        "X-RateLimit-Remaining": ("integer", "How much of it is left."),
        "X-RateLimit-Reset": ("integer", "When more is left, in seconds since the epoch."),
    },
    "draft-10": {
        "RateLimit-Policy": ("string", "Each limit's name, amount and window."),
        "RateLimit": ("string", "How much of each is left, and the seconds until more is."),
    },
    None: {},
}
NAMES = ("retry-after", *(name.lower() for names in DESCRIPTIONS.values() for name in names))


def headers_for(layers: Sequence[Layer]) -> Headers:
    """One set of headers for all the layers, in the style of the one with the tightest limit."""
    hit, tightest, style = layers[0] if len(layers) == 1 else min(layers, key=_slack)
    headers = {}
    if style == "x-ratelimit" and tightest.counter:
        reset = hit.at if tightest.reset == FOREVER else hit.at + tightest.reset
        headers = {
            "x-ratelimit-limit": f"{tightest.counter.capacity}",
            "x-ratelimit-remaining": f"{tightest.remaining}",
            "x-ratelimit-reset": f"{-(-reset // SECOND)}",
        }
    elif style == "draft-10":
        headers = _draft_10(hit for hit, _, style in layers if style)
    if 0 < tightest.wait < FOREVER:
        headers["retry-after"] = f"{_seconds(tightest.wait)}"
    return headers


def _slack(layer: Layer) -> tuple[int, bool, int, int]:
    _, tightest, style = layer
    says_little = style is None or tightest.counter is None or tightest.counter.is_slots
    return -tightest.wait, says_little, tightest.remaining, -tightest.reset


class _Item(NamedTuple):
    """One limit that applied to a request."""

    title: str
    counter: Counter
    summary: Summary
    at: int


def _draft_10(hits: Iterable[Hit]) -> Headers:
    """An item for each limit that applied, tightest first, under a name that no other has."""
    named = sorted(
        _named(_items(hits)).items(),
        key=lambda pair: (
            -pair[1].summary.wait,
            pair[1].counter.is_slots,
            pair[1].summary.remaining,
        ),
    )
    policies = ", ".join(f'"{name}";{_amount_and_window(item)}' for name, item in named)
    usages = ", ".join(f'"{name}";{_remaining_and_reset(item)}' for name, item in named)
    return {"ratelimit-policy": policies, "ratelimit": usages} if named else {}


def _items(hits: Iterable[Hit]) -> list[_Item]:
    items = {}
    for hit in hits:
        live = [check for check in hit.checks if not check.policy.shadow]
        for check in live:
            alone = check.copy()
            alone.ban, alone.pause = max(c.ban for c in live), check.pause
            for outcome in check.outcomes:
                alone.outcomes, counter = [outcome], outcome.counter
                # Layers may share a count, and a rule may count under two stored names.
                count = check.policy.name, check.key, counter.kind, counter.window
                items[count] = _Item(check.policy.title, counter, Summary([alone]), hit.at)
    return list(items.values())


def _named(items: list[_Item]) -> dict[str, _Item]:
    titles = [item.title for item in items]
    named: dict[str, _Item] = {}
    for item in items:
        name, counter = quote(item.title, safe=" /:;,.=()", errors="replace"), item.counter
        if titles.count(item.title) > 1:
            span = counter.quota.period if counter.quota else f"{counter.window / SECOND:.12g}s"
            name += "-concurrent" if counter.is_slots else f"-{span}"
        unique, number = name, 1
        while unique in named:
            unique = f"{name}-{(number := number + 1)}"
        named[unique] = item
    return named


def _amount_and_window(item: _Item) -> str:
    counter = item.counter
    if counter.is_slots:
        return f'q={counter.amount};qu="concurrent-requests"'
    _, start, end, _ = counter.bounds(item.at)
    # A window must be whole seconds, so 5/100ms is told as 50 a second.
    window = Fraction(end - start if counter.quota else counter.window, SECOND)
    return f"q={counter.amount * window.denominator};w={window.numerator}"


def _remaining_and_reset(item: _Item) -> str:
    summary = item.summary
    unknown = summary.reset == FOREVER or (item.counter.is_slots and not summary.wait)
    return f"r={summary.remaining}" + ("" if unknown else f";t={_seconds(summary.reset)}")


def _seconds(microseconds: int) -> int:
    return -(-microseconds // SECOND)
