"""What `manage.py check` reports."""

import sys
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ratelimit.django.conf import limiter
from ratelimit.frameworks.django.framework import PROJECT
from ratelimit.frameworks.django.options import project_options
from ratelimit.frameworks.django.urls import is_routed
from ratelimit.web.ruleset import RuleSet

OURS = "ratelimit.django.RateLimitMiddleware"
_AUTHENTICATING = (
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.RemoteUserMiddleware",
)
_CORS = "corsheaders.middleware.CorsMiddleware"


def check_project(**options: object) -> list[CheckMessage]:
    """Django's messages about the settings, the middleware's place, the throttles and the views."""
    problems: list[CheckMessage] = []
    if hasattr(settings, "RATELIMIT") or _positions(OURS):
        try:
            problems += _settings_problems(limiter.site_rules())
        except ImproperlyConfigured as error:
            return [Error(str(error), id="ratelimit.E001")]
    problems += [*_throttle_problems(), *_unused_settings()]
    PROJECT.check_app()
    return problems + [Error(problem, id="ratelimit.E005") for problem in PROJECT.problems]


def middleware_problems(rules: RuleSet) -> Iterator[CheckMessage]:
    """What is wrong with the middleware's place in `MIDDLEWARE`."""
    listed = _positions(OURS)
    if not listed:
        return
    authenticating = _positions(*_AUTHENTICATING)
    if rules.uses_user and any(position > listed[0] for position in authenticating):
        yield Error(
            f"{OURS} runs before the user is known, so by_user would count by address.",
            hint=f"In MIDDLEWARE, move it below {settings.MIDDLEWARE[authenticating[-1]]}.",
            id="ratelimit.E003",
        )
    elif rules.uses_user and not authenticating:
        yield Warning(
            "A rule counts by_user, but MIDDLEWARE lacks Django's AuthenticationMiddleware.",
            hint="For users whom DRF or Ninja authenticates, put the limit on the view.",
            id="ratelimit.W002",
        )
    if any(position > listed[0] for position in _positions(_CORS)):
        yield Warning(
            "A 429 will have no CORS headers, so a browser's script cannot read it.",
            hint=f"In MIDDLEWARE, move {OURS} below {_CORS}.",
            id="ratelimit.W003",
        )


def _settings_problems(rules: RuleSet) -> Iterator[CheckMessage]:
    listed = _positions(OURS)
    if project_options().get("rules") and not listed:
        yield Error(
            "settings.RATELIMIT has rules, but nothing applies them.",
            hint=f"Add {OURS} to MIDDLEWARE.",
            id="ratelimit.E002",
        )
    if listed and not rules.rules and "rules" not in project_options():
        yield Warning(
            f"{OURS} has nothing to apply.",
            hint="Give settings.RATELIMIT a 'limit' or 'rules'. 'rules': [] says that you mean it.",
            id="ratelimit.W001",
        )
    yield from middleware_problems(rules)
    yield from _unrouted_paths(rules)


def _unrouted_paths(rules: RuleSet) -> Iterator[CheckMessage]:
    """A path with a wildcard or a parameter is not looked up."""
    for path in dict.fromkeys(path for bound in rules.rules for path in bound.rule.path or ()):
        if {"*", "{", "<"}.isdisjoint(path) and PROJECT.routes_version() and not is_routed(path):
            yield Warning(
                f"A rule's path {path!r} leads to no view.",
                hint="Check its spelling. To cover the paths below it, end it with /*.",
                id="ratelimit.W005",
            )


def _unused_settings() -> Iterator[CheckMessage]:
    # The project's views have been imported by now, so this tells if they use that package.
    if "django_ratelimit" not in sys.modules:
        for name in dir(settings):
            if name.startswith("RATELIMIT_"):
                yield Warning(
                    f"Nothing reads settings.{name}.",
                    hint="Our settings are keys of RATELIMIT, such as 'store' and 'enabled'.",
                    id="ratelimit.W004",
                )


def _throttle_problems() -> Iterator[CheckMessage]:
    """The rates of the default throttles, and of those on each view."""
    defaults = getattr(settings, "REST_FRAMEWORK", {}).get("DEFAULT_THROTTLE_CLASSES", ())
    uses: list[tuple[Any, Any]] = [(_imported(entry), None) for entry in defaults]
    for route in PROJECT.routes():
        view_class: Any = getattr(route.view, "cls", None)
        if isinstance(getattr(view_class, "throttle_classes", None), list | tuple):  # No property.
            view = view_class(**getattr(route.view, "initkwargs", {}))
            uses += [(kind, view) for kind in view.throttle_classes]
    messages = {}
    for throttle_class, view in uses:
        if "ratelimit.drf.SimpleRateThrottle" in _ancestry(throttle_class):
            try:
                throttle = throttle_class()
                throttle.check_rate(view)
                for rate in throttle.THROTTLE_RATES.values():
                    throttle.parse_rate(rate)
            except ImproperlyConfigured as error:
                messages[str(error)] = f"{throttle_class.__qualname__}: {error}"
    return (Error(message, id="ratelimit.E004") for message in messages.values())


def _positions(*names: str) -> list[int]:
    """Where these classes or their subclasses stand in `MIDDLEWARE`."""
    entries = enumerate(settings.MIDDLEWARE)
    return [index for index, entry in entries if not _ancestry(_imported(entry)).isdisjoint(names)]


def _imported(entry: object) -> Any:
    try:
        return import_string(entry) if isinstance(entry, str) else entry
    except ImportError:  # Django or DRF reports that.
        return None


def _ancestry(found: object) -> set[str]:
    return {f"{base.__module__}.{base.__qualname__}" for base in getattr(found, "__mro__", ())}
