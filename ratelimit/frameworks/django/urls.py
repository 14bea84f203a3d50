"""Django's routes: listing them, and resolving a path."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import Resolver404, get_resolver
from django.utils.translation import get_language_from_path, override

from ratelimit.frameworks.django.views import ninja_operations
from ratelimit.web.request import UNKNOWN_ROUTE, Route

_STATIC_MODULES = ("django.views.static", "django.contrib.staticfiles.views")


class Resolved(NamedTuple):
    """Where a path leads, and the other spellings of it that lead there too."""

    route: Route
    spellings: tuple[str, ...] = ()


def all_routes(resolver: Any, prefix: str = "/") -> Iterator[Route]:
    """The routes of a URL configuration. Each Ninja operation is a route."""
    for pattern in resolver.url_patterns:
        template = prefix + str(pattern.pattern).removeprefix("^")
        if hasattr(pattern, "url_patterns"):
            yield from all_routes(pattern, template)
        elif operations := ninja_operations(pattern.callback):
            yield from (Route(template, each.view_func, each.methods) for each in operations)
        else:
            yield Route(template, pattern.callback)


def may_have_spellings(path: str, urlconf: object) -> bool:
    """Whether the path may have a format suffix or a language prefix. Quicker than resolving."""
    return "." in path or _has_language_prefixes(urlconf)


def resolve(path: str, method: str, urlconf: object) -> Resolved:
    """Resolve a path. Its route is the one without a format suffix or a language prefix."""
    language = get_language_from_path(path) if _has_language_prefixes(urlconf) else None
    # Django may not yet have chosen this request's language, which i18n_patterns go by.
    with override(language) if language else nullcontext():
        match = _match(path, urlconf)
        if match is None:
            return Resolved(UNKNOWN_ROUTE)
        plain = _without_suffix(path, match, urlconf)
    template = f"/{next(iter(plain.values()), match).route}"
    spellings = [*plain]
    if language and template.startswith(prefix := path[: path.find("/", 1) + 1]) and prefix:
        template = template[len(prefix) - 1 :]
        spellings += [spelling[len(prefix) - 1 :] for spelling in (path, *plain)]
    operations = (each for each in ninja_operations(match.func) if method in each.methods)
    view = next((operation.view_func for operation in operations), match.func)
    static = getattr(view, "__module__", None) in _STATIC_MODULES
    return Resolved(Route(template, view, static=static), tuple(spellings))


def is_routed(path: str) -> bool:
    """Whether a rule's path leads to a view, in any of the spellings that the rule covers."""
    path = path.removeprefix((settings.FORCE_SCRIPT_NAME or "").rstrip("/")).rstrip("/")
    prefixes = [""] + [f"/{code}" for code, _ in settings.LANGUAGES if _has_language_prefixes(None)]
    spellings = (f"{prefix}{path}{end}" for prefix in prefixes for end in ("", "/"))
    return any(resolve(each, "GET", None).route is not UNKNOWN_ROUTE for each in spellings)


def _has_language_prefixes(urlconf: object) -> bool:
    return bool(is_language_prefix_patterns_used(urlconf or settings.ROOT_URLCONF)[0])


def _match(path: str, urlconf: object) -> Any:
    try:
        return get_resolver(urlconf).resolve(path)
    except Resolver404:
        return None


def _without_suffix(path: str, match: Any, urlconf: object) -> dict[str, Any]:
    """For "/login.json", those of "/login/" and "/login" that differ from it only in the format."""
    stem, _, suffix = path.removesuffix("/").rpartition(".")
    found = {}
    for plain in (f"{stem}/", stem) if stem and "/" not in suffix else ():
        other = _match(plain, urlconf)
        same_view = other and (other.func, other.args) == (match.func, match.args)
        if same_view and all(match.kwargs.get(k) == v for k, v in other.kwargs.items()):
            found[plain] = other
    return found
