"""Decide the throttles of one DRF request together, as one rule set."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ratelimit.engine.naming import Owner
from ratelimit.frameworks.django import rest_framework
from ratelimit.frameworks.django.framework import DjangoFramework
from ratelimit.frameworks.django.requests import DjangoRequest, request_view
from ratelimit.model.decision import Decision
from ratelimit.model.hits import Hit
from ratelimit.web.address import Proxies
from ratelimit.web.admission import admit
from ratelimit.web.bound import BoundRule
from ratelimit.web.decorator import run_for
from ratelimit.web.headers import headers_for
from ratelimit.web.keys import KeySource
from ratelimit.web.request import AmbiguousRequest, RequestView
from ratelimit.web.rules import Rule
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.settings import WebSettings
from ratelimit.web.state import Charge


class Verdict(NamedTuple):
    """What was decided for one throttle."""

    allowed: bool
    wait: float | None  # For a refusal. None if waiting will not help.
    key: str


class ThrottleCheck(NamedTuple):
    """What one throttle counts for this request."""

    name: str
    limit: str
    key: str


class _Throttling(DjangoFramework):
    """DRF makes a throttle's refusal itself, so no `on_limited` is called."""

    def call_handler(self, handler: object, request: RequestView, decision: Decision) -> None:
        return None


_THROTTLING = _Throttling()


def decide(
    native: Any, view: Any, settings: WebSettings, throttles: Sequence[ThrottleCheck | None]
) -> list[Verdict | None]:
    """Charge all the throttles or none, and set the headers.

    None stands for a throttle that does not apply, both in `throttles` and in the result.
    """
    applied = [each for each in throttles if each]
    if not applied or not settings.engine.enabled:
        return [None] * len(throttles)
    request = _view_of(native)
    if request.state.layers:
        request.forget_earlier_calls()
    native.ratelimit_throttled = True
    # Without DRF's prefix, the key is the user or the address, which is what a ban names.
    native.ratelimit_keys = [each.key.removeprefix(f"{each.name}_") for each in applied]
    rules = _rule_set(settings, tuple([each[:2] for each in applied]))
    refusal = run_for(request, admit(request, rules))
    _set_headers(request, view)
    if refusal is None:
        return [each and Verdict(True, None, each.key) for each in throttles]
    if refusal.status != 429:
        rest_framework.raise_refusal(request, refusal)
    hit = request.state.layers[-1][0]
    waits = {each.name: _wait(hit, each.name) for each in applied}
    if not any(waits.values()):  # Never admit what the store has refused.
        waits = dict.fromkeys(waits, math.inf)
    return [each and _verdict(waits[each.name], each.key) for each in throttles]


def withdraw(native: Any, view: Any, settings: WebSettings) -> None:
    """Undo the last `decide`, for a throttle that lets the request by without counting it."""
    request = _view_of(native)
    state = request.state
    for name in headers_for(state.layers):
        getattr(view, "headers", {}).pop(name, None)
    hit, state.layers = state.layers[-1][0], state.layers[:-1]
    run_for(request, Charge(settings.engine, hit, list(hit.checks)).refund())
    _set_headers(request, view)


def leave_retry_after(native: Any, view: Any) -> None:
    """Leave that header to DRF, which takes it from a throttle's own `wait`."""
    getattr(view, "headers", {}).pop("retry-after", None)
    _view_of(native).raw[rest_framework.OWN_RETRY_AFTER] = True


def _set_headers(request: DjangoRequest, view: Any) -> None:
    """An outer layer sets them if there is one."""
    state = request.state
    if state.owner is None and state.layers and hasattr(view, "headers"):
        view.headers.update(headers_for(state.layers))


def _wait(hit: Hit, name: str) -> float:
    checks = [check for check in hit.checks if check.policy.title == name]
    return Decision(hit, checks).retry_after if checks else 0


def _verdict(wait: float, key: str) -> Verdict:
    return Verdict(not wait, wait if 0 < wait < math.inf else None, key)


def client_key(native: Any, settings: WebSettings, num_proxies: int | None) -> str:
    """The client's address. `num_proxies` is used if the limiter trusts no proxy itself."""
    request = _view_of(native)
    request.proxies = settings.proxies
    if num_proxies and not settings.proxies.any_trusted:
        request.proxies = _hops(num_proxies)
    try:
        return request.client().key
    except AmbiguousRequest as error:
        from rest_framework import exceptions

        raise exceptions.Throttled(detail=str(error)) from error


def _view_of(native: Any) -> DjangoRequest:
    http = rest_framework.http_request_in(native)
    return request_view(native if http is None else http, _THROTTLING, native)


_hops = lru_cache(maxsize=8)(Proxies)


@lru_cache(maxsize=1024)
def _rule_set(settings: WebSettings, limits: tuple[tuple[str, str], ...]) -> RuleSet:
    rules = [
        Rule(limit, key=KeySource("get_cache_key", partial(_key, index)), name=name)
        for index, (name, limit) in enumerate(limits)
    ]
    return RuleSet(settings, [BoundRule(settings, rule, Owner()) for rule in rules])


def _key(index: int, request: RequestView) -> str:
    key: str = request.native.ratelimit_keys[index]
    return key
