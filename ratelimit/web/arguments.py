"""Check the arguments of rules at start-up, and explain those that belong to other limiters."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from http import HTTPMethod
from typing import NoReturn, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_OUR_WAY = {
    "key_func": "key=, a function of the request",
    "storage_uri": "store=",
    "storage_options": "store=, with the options in its URL",
    "strategy": "algorithm=",
    "key_prefix": "prefix=",
    "default_limits": "Rule(..., default=True) in the middleware's or extension's rules=",
    "application_limits": "Rule(...) in the middleware's or extension's rules=",
    "headers_enabled": "headers=, which are on by default",
    "swallow_errors": "on_store_error=",
    "in_memory_fallback_enabled": "on_store_error=, which is 'local' by default",
    "app": "ratelimit.flask.RateLimit(app, limiter=...)",
    "on_breach": "on_limited=",
    "error_message": "on_limited=",
    "deduct_when": "count_if=",
    "exempt_when": "a limit function that returns None, or the middleware's exempt=",
    "override_defaults": "Rule(..., default=True), which a view's own limit replaces",
    "per_method": "a limit with methods= for each method",
    "scope": "name=",
    "group": "name=",
    "rate": "limit=",
    "method": "methods=",
}
_OUR_KEY = {
    "ip": "by_ip",
    "user": "by_user",
    "user_or_ip": "by_user",
    "header:": "by_header(name)",
    "post:": "by_field(name)",
    "get:": "by_field(name)",
}
_METHODS = {*HTTPMethod.__members__, "COPY", "MOVE", "PROPPATCH", "PURGE", "REPORT", "SEARCH"}


def refuse_foreign(names: Iterable[str]) -> None:
    """Raise for an argument that another limiter takes, and say what takes its place."""
    for name in names:
        if name in _OUR_WAY:
            raise TypeError(f"there is no {name}= here. Use {_OUR_WAY[name]}.")


def explains_foreign(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function answer another limiter's arguments with ours."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        refuse_foreign(kwargs)
        return function(*args, **kwargs)

    return checked


class ForeignMethod:
    """Stands for another limiter's method, so that the `AttributeError` says what to use."""

    def __init__(self, ours: str) -> None:
        self._ours = ours

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"there is no {self._name}() here. Use {self._ours}.")


def refuse_foreign_key(key: object) -> None:
    """Raise for text that names a key elsewhere. Here it would be one count for all clients."""
    if isinstance(key, str):
        kind, colon, _ = key.strip().lower().partition(":")
        if ours := _OUR_KEY.get(kind + colon):
            raise ValueError(f"key={key!r} would give all clients one count. Use key={ours}.")


def check_method(method: str) -> str:
    """Raise for a misspelt method, which would never match. An app may have unusual ones."""
    if method in ("*", "ALL", "ANY", "UNSAFE"):
        raise ValueError(f"methods has no {method!r}: list the methods, or leave it out for all")
    if method not in _METHODS and (meant := get_close_matches(method, HTTPMethod.__members__, 1)):
        raise ValueError(f"methods: {method!r} is no HTTP method. Did you mean {meant[0]!r}?")
    return method


def check_takes(function: object, argument: str, parameters: Sequence[str] = ("request",)) -> None:
    """Raise unless the function can be called with just these. A constant passes."""
    if not callable(function):
        return
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except ValueError:  # A builtin that has no signature.
        return
    except TypeError:
        name, wanted = getattr(function, "__name__", function), " and the ".join(parameters)
        hint = " For the client's address, use by_ip." if argument == "key" else ""
        raise TypeError(f"{argument}: {name} must take the {wanted}, and no more.{hint}") from None
