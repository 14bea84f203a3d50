"""The rules of one middleware or one view, and which of them apply to a request."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Self

from ratelimit.engine.naming import Owner
from ratelimit.web.arguments import check_takes
from ratelimit.web.bound import BoundRule
from ratelimit.web.exemptions import Exemption, Exemptions
from ratelimit.web.layers import layers
from ratelimit.web.paths import PathPatterns
from ratelimit.web.qualifiers import tell_apart_by_options
from ratelimit.web.request import UNKNOWN_ROUTE, RequestSource, RequestView, Route
from ratelimit.web.rules import Rule
from ratelimit.web.settings import WebSettings
from ratelimit.web.state import OnLimited

MAX_REMEMBERED = 4096
_EXEMPT = -1
_MARK = "ratelimit_rules"


class RuleSet:
    """Rules that are decided together, all or none, in one round trip.

    Args:
        settings: Their limiter's.
        rules: The rules.
        on_limited: Makes the response to a refused request.
        exemptions: A middleware's. A view's own limit has none.
        before_routing: It runs where a CORS preflight may yet be answered without a view.
    """

    def __init__(
        self,
        settings: WebSettings,
        rules: Sequence[BoundRule],
        on_limited: OnLimited | None = None,
        exemptions: Exemptions | None = None,
        *,
        before_routing: bool = False,
    ) -> None:
        if on_limited is not None and not callable(on_limited):
            raise TypeError("on_limited must be a function of the request and the decision")
        check_takes(on_limited, "on_limited", ["request", "decision"])
        tell_apart_by_options(rules)
        self.settings = settings
        self.rules = rules
        self.on_limited = on_limited
        self.exemptions = exemptions
        self.before_routing = before_routing
        self.has_defaults = any(bound.rule.default for bound in rules)
        self.bind()

        exempt_paths = exemptions.paths if exemptions else []
        self._everywhere = [index for index, bound in enumerate(rules) if not bound.rule.path]
        self._by_path = len(self._everywhere) < len(rules) or bool(exempt_paths)
        self._patterns: PathPatterns[int] = PathPatterns()
        for path in exempt_paths:
            self._patterns.add(path, _EXEMPT)
        for index, bound in enumerate(rules):
            for path in bound.rule.path or ():
                self._patterns.add(path, index)
        self._remembered: dict[object, list[BoundRule]] = {}

    def bind(self) -> None:
        """Take the limiter's defaults. They change if a framework's settings are overridden."""
        rules, exemptions = self.rules, self.exemptions
        self.engine = self.settings.engine
        for bound in rules:
            if bound.engine is not self.engine:
                bound.bind()
        self.prefetches = any(bound.policy.prefetch for bound in rules)
        self.uses_user = any(bound.uses_user for bound in rules)
        self.may_need_user = bool(exemptions and exemptions.objects) or any(
            bound.uses_user or bound.calls_functions for bound in rules
        )
        self.follows_up = any(b.is_shared or b.rule.count_if or b.rule.concurrent for b in rules)

    @classmethod
    def for_app(
        cls,
        settings: WebSettings,
        rules: Iterable[Rule] | None,
        exempt: Iterable[Exemption] = (),
        on_limited: OnLimited | None = None,
    ) -> Self:
        """The rule set of a middleware or an extension, from the arguments that it was given."""
        listed = [Rule()] if rules is None else [rules] if isinstance(rules, Rule) else list(rules)
        if not all(isinstance(rule, Rule) for rule in listed):
            raise TypeError(f"rules must be a list such as [Rule('100/minute')], not {rules!r}")
        bound = [BoundRule(settings, rule, Owner()) for rule in listed]
        exemptions = Exemptions(exempt, settings.exempted)
        return cls(settings, bound, on_limited, exemptions, before_routing=True)

    def select(self, request: RequestView) -> list[BoundRule]:
        """The rules that cover the request, whether or not it is exempt by more than its path."""
        method, framework = request.method, request.framework
        paths = framework.paths(request) if self._by_path else ()
        rules = self._remembered.get((method, paths) if paths else method)
        if rules is None:
            rules = self._match(method, paths)
        if self.has_defaults and not takes_defaults(framework, framework.route(request), method):
            rules = [bound for bound in rules if not bound.rule.default]
        preflight = method == "OPTIONS" and self.before_routing and request.is_preflight()
        if preflight and not framework.runs_view(request):
            return [bound if bound.methods else bound.preflights for bound in rules]
        return rules

    def may_refuse(self, framework: RequestSource, route: Route, method: str) -> bool:
        """Whether a request to this route can be refused."""
        if self.exemptions and self.exemptions.cover_route(framework, route, method):
            return False
        return any(
            not bound.rule.default or takes_defaults(framework, route, method)
            for bound in self._match(method, (route.template,))
            if not bound.rule.shadow
        )

    def _match(self, method: str, paths: tuple[str, ...]) -> list[BoundRule]:
        found = {*self._everywhere}
        for path in paths:
            found.update(self._patterns.matching(path))
        matched = [] if _EXEMPT in found else [self.rules[index] for index in sorted(found)]
        rules = [bound for bound in matched if not bound.methods or method in bound.methods]
        if len(self._remembered) >= MAX_REMEMBERED:
            self._remembered.clear()
        if len(method) + sum(map(len, paths)) < 512:
            self._remembered[(method, paths) if paths else method] = rules
        return rules


@lru_cache(maxsize=64)
def without_rules(settings: WebSettings) -> RuleSet:
    """For a layer that only completes the response, around one that decides."""
    return RuleSet(settings, [])


def attach(holder: object, rules: RuleSet) -> None:
    """Record that a wrapper, a dependency or a blueprint applies these rules."""
    # The mark names its holder, because `functools.wraps` copies it to other functions.
    vars(holder)[_MARK] = holder, (*attached(holder), rules)


def attached(holder: object) -> tuple[RuleSet, ...]:
    """The rule sets that were attached to this very object."""
    mark = getattr(holder, _MARK, None)
    return mark[1] if isinstance(mark, tuple) and mark[0] is holder else ()


def rule_sets_on(framework: RequestSource, route: Route, method: str | None) -> Iterator[RuleSet]:
    """Those of the route's own decorators, dependencies and blueprints. None is any method."""
    for holder in (*framework.handlers(route.view, method), *route.parts):
        for layer in layers(holder):
            yield from attached(layer)


def takes_defaults(framework: RequestSource, route: Route, method: str) -> bool:
    """Whether default rules apply: the route exists, is not static, and has no live limit."""
    if route is UNKNOWN_ROUTE or route.static:
        return False
    own = rule_sets_on(framework, route, method)
    return not any(rules.may_refuse(framework, route, method) for rules in own)
