"""Decide whether a request may go on, under one rule set."""

from weakref import ref

from ratelimit.engine.leases import Lease
from ratelimit.model.arguments import is_enabled
from ratelimit.model.hits import Check, Hit, by_policy
from ratelimit.model.shared_counts import distinct, less_paid
from ratelimit.model.summary import Summary
from ratelimit.runtime.errors import StoreUnavailable
from ratelimit.web.bound import BoundRule
from ratelimit.web.exemptions import Exemptions
from ratelimit.web.refusal import UNAVAILABLE, ErrorResponse, problem, too_many
from ratelimit.web.request import AmbiguousRequest, RequestView
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.settings import WebSettings
from ratelimit.web.state import Charge, RequestState

_NO_HIT = Hit((), charge=False)


async def admit(request: RequestView, rule_set: RuleSet) -> ErrorResponse | None:
    """Charge the request, or give the refusal to send in the view's place.

    The error of a user's function is raised only once the request has been counted and admitted.
    """
    settings, state, engine = rule_set.settings, request.state, rule_set.settings.engine
    state.nearest_view, state.framework = ref(request), request.framework
    state.proxies = request.proxies = settings.proxies
    if rule_set.on_limited:
        state.on_limited = rule_set.on_limited
    switch = request.framework.config.get("RATELIMIT_ENABLED")
    if not engine.enabled or (switch is not None and not is_enabled(switch)):
        state.disabled = True
        return None

    if rule_set.engine is not engine:
        rule_set.bind()
    rules, exemptions = rule_set.select(request), rule_set.exemptions
    errors: list[Exception] = []
    checks: list[Check] = []
    hit = _NO_HIT
    try:
        if rules and exemptions and (exemptions.beyond_paths or exemptions.marked):
            rules = [] if await _is_exempt(request, exemptions, errors) else rules
        if rules and rule_set.uses_user:
            await request.framework.load_user(request)
        for bound in rules:
            if bound.fixed is None:
                hit, checks = await _decide_with_functions(request, settings, rules, errors), []
                break
            checks += bound.checks(request, bound.fixed)
        if checks:
            hit = Hit(_unpaid(checks, rules, state, settings))
            if not (rule_set.prefetches and engine.decide_at_once(hit)):
                await engine.decide(hit)
    except StoreUnavailable:
        return UNAVAILABLE
    except AmbiguousRequest as error:
        return problem(429, str(error))

    tightest = Summary(hit.checks)
    state.layers += ((hit, tightest, settings.headers),)
    if tightest.wait:
        for charge in state.shared:  # A refused client must not use up what others share.
            await charge.refund()
        return await too_many(request, hit, tightest)
    if rule_set.follows_up:
        _plan_follow_up(state, settings, rules, hit)
    if errors:
        raise errors[0]
    return None


async def _is_exempt(request: RequestView, exemptions: Exemptions, errors: list[Exception]) -> bool:
    try:
        return await exemptions.cover(request)
    except AmbiguousRequest:
        return False
    except Exception as error:
        errors.append(error)
        return False


async def _decide_with_functions(
    request: RequestView, settings: WebSettings, rules: list[BoundRule], errors: list[Exception]
) -> Hit:
    engine, state = settings.engine, request.state
    fixed = [c for bound in rules if bound.fixed for c in bound.checks(request, bound.fixed)]
    if fixed and request.may_have_large_body():
        # A function may read the body, so a client who is refused anyway is refused before that.
        copies = [check.copy() for check in fixed]
        peek = Hit(_unpaid(copies, rules, state, settings), charge=False)
        await engine.decide(peek)
        if not peek.allowed:
            hit = Hit([check.copy() for check in peek.checks])  # Only a hit is reported, or bans.
            await engine.decide(hit)
            if not hit.allowed:
                return hit
            await engine.take_back(hit)  # Some allowance came back in between.
    await request.framework.load_body(request)
    checks = []
    for bound in rules:
        for values in [bound.fixed] if bound.fixed else await bound.resolve(request, errors):
            checks += bound.checks(request, values)
    if not checks:
        return _NO_HIT
    hit = Hit(_unpaid(checks, rules, state, settings))
    await engine.decide(hit)
    return hit


def _unpaid(
    checks: list[Check], rules: list[BoundRule], state: RequestState, settings: WebSettings
) -> list[Check]:
    """Rules and layers that share a name share a count, which a request pays only once."""
    if len(rules) == 1 and not state.layers:
        return checks
    earlier = [hit for hit, _, _ in state.layers if settings.engine.decided(hit)]
    return less_paid(distinct(checks), earlier) if earlier else distinct(checks)


def _plan_follow_up(
    state: RequestState, settings: WebSettings, rules: list[BoundRule], hit: Hit
) -> None:
    """Note what a later layer or the response may give back."""
    checks_of = by_policy(hit.checks)
    for bound in rules:
        if (bound.rule.count_if or bound.is_shared) and bound.policy in checks_of:
            charge = Charge(settings.engine, hit, checks_of[bound.policy])
            if bound.rule.count_if:
                state.conditional += ((charge, bound.rule.count_if),)
                state.unfinished = True
            if bound.is_shared:
                state.shared += (charge,)
    if any(bound.rule.concurrent for bound in rules):
        state.leases += (Lease(settings.engine, hit),)
        state.unfinished = True
