"""A rule as its author writes it, and the same rule bound to a limiter."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from ratelimit.core.counters import DEFAULT_LEASE, Algorithm, Check, Policy, limit_text
from ratelimit.core.keys import KeyPart, encode_key
from ratelimit.core.rates import Duration, Limit, check_cost
from ratelimit.http.keys import KeySource, by_header, by_ip, by_route, by_user
from ratelimit.http.paths import check_pattern
from ratelimit.http.tally import CountIf

if TYPE_CHECKING:
    from ratelimit.limiter import Limiter


LimitSource: TypeAlias = Limit | Callable[..., Limit | Awaitable[Limit | None] | None] | None
KeyPartSource: TypeAlias = KeyPart | Callable[[Any], Any]
CostSource: TypeAlias = int | Callable[..., int | Awaitable[int]]


class RuleOptions(TypedDict, total=False):
    key: KeyPartSource | tuple[KeyPartSource, ...]
    path: str | Iterable[str] | None
    methods: str | Iterable[str] | None
    cost: CostSource
    count_if: CountIf | None
    concurrent: int | None
    lease: Duration
    ban: Duration | None
    shadow: bool
    algorithm: Algorithm | None
    name: str | None


@dataclass(frozen=True)
class Rule:
    """Which requests are limited, by how much, and who is counted.

    `limit`, `key` and `cost` may be functions of the framework's request, sync or async.
    """

    limit: LimitSource = None
    _: KW_ONLY
    key: KeyPartSource | tuple[KeyPartSource, ...] = by_ip
    path: str | Iterable[str] | None = None
    methods: str | Iterable[str] | None = None
    cost: CostSource = 1
    count_if: CountIf | None = None
    concurrent: int | None = None
    lease: Duration = DEFAULT_LEASE
    ban: Duration | None = None
    shadow: bool = False
    algorithm: Algorithm | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        """Find every mistake here, where the traceback points at the rule."""
        if self.path is not None:
            paths = [self.path] if isinstance(self.path, str) else self.path
            self._set("path", tuple(check_pattern(path, "path") for path in paths))
        if self.methods is not None:
            text = self.methods if isinstance(self.methods, str) else " ".join(self.methods)
            self._set("methods", tuple(sorted(set(text.upper().replace(",", " ").split()))))
        if isinstance(self.key, tuple | list):
            self._set("key", tuple(self.key))
        for part in self.key_parts:
            if part is by_header:
                raise TypeError("by_header needs a name: key=by_header('X-API-Key')")
            if not callable(part):
                encode_key(part)
        if not callable(self.cost):
            check_cost(self.cost)
        if self.count_if is not None and not callable(self.count_if):
            raise TypeError(f"count_if must be a function of the response, not {self.count_if!r}")
        policy = self.policy("rule", self.algorithm or "token_bucket")
        if self.limit is not None and not callable(self.limit):
            policy.counters(self.limit)
        elif self.limit is None and self.concurrent and (self.ban or self.count_if):
            raise ValueError("ban and count_if need a limit, not just concurrent")

    def _set(self, field: str, values: tuple[Any, ...]) -> None:
        if not values:
            raise ValueError(f"{field} must not be empty; leave it out instead")
        object.__setattr__(self, field, values)

    @property
    def key_parts(self) -> tuple[KeyPartSource, ...]:
        return self.key if isinstance(self.key, tuple) else (self.key,)

    def policy(self, default_name: str, default_algorithm: str) -> Policy:
        return Policy(
            default_name if self.name is None else self.name,
            self.algorithm or default_algorithm,
            shadow=self.shadow,
            ban=self.ban,
            metered=self.cost != 1,
            concurrent=self.concurrent,
            lease=self.lease,
        )


class BoundRule:
    def __init__(
        self, limiter: "Limiter", rule: Rule, place: str, unique: Callable[[str], str]
    ) -> None:
        """`place` says where an unnamed rule stands, and `unique` tells two such apart."""
        limit = rule.limit
        if limit is None and rule.concurrent is None:
            limit = limiter.default_limit
            if limit is None:
                raise ValueError("there is no limit: give one to the rule, or to Limiter()")
        self.rule = rule
        self.limit = limit
        self.key_parts = rule.key_parts
        self.methods = rule.methods and {*rule.methods, *(["HEAD"] * ("GET" in rule.methods))}
        name = rule.name or _describe(limiter, rule, limit, place)
        if not rule.name:  # A shadow rule must not change the number of the live one beside it.
            name = unique(f"{name} trial" if rule.shadow else name)
        self.policy = rule.policy(name, limiter.algorithm)
        self.policy.title = rule.name or limiter.name or "default"
        self.counters = None if callable(limit) else self.policy.counters(limit)
        simple_key = len(self.key_parts) == 1
        limiter.catalog.add_rule(self.policy, self.counters if simple_key else None)

        self.needs_request = callable(limit) or callable(rule.cost)
        self.needs_request |= any(_is_users_function(part) for part in self.key_parts)
        self.needs_user = self.needs_request or by_user in self.key_parts
        # The parts of the key that name a client.
        self.client_parts = [
            index
            for index, part in enumerate(self.key_parts)
            if callable(part) and part is not by_route and not rule.shadow
        ]

    def checks(self, key: str, cost: int, limit: Limit | None) -> list[Check]:
        counters = self.policy.counters(limit) if self.counters is None else self.counters
        checks = []
        for counter in counters:
            checks.append((counter, key, cost))
        for counter in self.policy.slots:
            checks.append((counter, key, 1))
        return checks


def module_name(name: str) -> str:
    """The same in every worker, however the server started it."""
    return name.replace("__mp_main__", "__main__")


def name_of(function: object) -> str:
    module = module_name(getattr(function, "__module__", None) or "")
    name = getattr(function, "__qualname__", None) or type(function).__qualname__
    return f"{module}.{name.replace('.<locals>', '')}"


def _is_users_function(part: object) -> bool:
    return callable(part) and not isinstance(part, KeySource)


def _describe(limiter: "Limiter", rule: Rule, limit: LimitSource, place: str) -> str:
    """A name that an operator can read. `Rule()` has the limiter's own, so shares its counts."""

    def short(value: object) -> str:
        return getattr(value, "__name__", type(value).__name__) if callable(value) else f"{value!s}"

    if limit is None:
        rate = "concurrent"
    elif callable(limit):
        rate = short(limit)
    else:
        rate = "" if limiter.name and rule.limit is None else limit_text(limit)
    keys = [short(part) for part in rule.key_parts if rule.key is not by_ip]
    words = [limiter.name, place, *(rule.methods or ()), *(rule.path or ()), rate, *keys]
    return " ".join(word for word in words if word)
