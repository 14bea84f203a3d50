"""Limits on Django Ninja's operations. Ninja is used only if the project has imported it.

Ninja calls a view after it has authenticated the request, and makes the response afterwards. So
the view's wrapper decides, and a second wrapper around the whole operation completes the response.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import markcoroutinefunction

from ratelimit.frameworks.django.requests import DjangoRequest
from ratelimit.frameworks.django.views import runs_ninja_operations
from ratelimit.model.keys import hashed
from ratelimit.web.decorator import limit_function
from ratelimit.web.limited import LimitedView
from ratelimit.web.refusal import UNAVAILABLE_DETAIL
from ratelimit.web.ruleset import without_rules

_IN_OPERATION = "ratelimit.ninja"  # In the scope or environ.


def prepare(view: LimitedView) -> bool:
    """Make a limited function fit to be an operation. False if it cannot be meant as one."""
    if "ninja" not in sys.modules or not _takes_request_first(view.function):
        return False
    from ninja.decorators import decorate_view

    def around_operation(run: Callable[..., Any]) -> Callable[..., Any]:
        return limit_function(run, without_rules(view.rules.settings), announce=False)

    decorate_view(around_operation)(view.wrapper)
    operation = getattr(view.target, "_ninja_operation", None)
    if operation and operation.view_func is view.target:  # The limit stands above `@api.get`.
        operation.view_func = view.wrapper
    if inspect.isasyncgenfunction(view.function):  # An async stream needs an async operation.
        markcoroutinefunction(view.wrapper)
    with suppress(NameError):  # Ninja would look for annotations' names in our module.
        view.wrapper.__signature__ = inspect.signature(view.function, eval_str=True)
    return True


def note_operation(request: DjangoRequest, function: object) -> None:
    """Remember it if this function runs one of Ninja's operations."""
    if runs_ninja_operations(function):
        request.raw[_IN_OPERATION] = True


def in_operation(request: DjangoRequest) -> bool:
    """Whether Ninja is serving the request."""
    return _IN_OPERATION in request.raw


def user_of(request: DjangoRequest) -> object:
    """What the operation's `auth` gave. Text is hashed, since it is often the token itself."""
    auth = vars(request.http).get("auth")
    if auth is None or auth is True or not (in_operation(request) or _routed_to_ninja(request)):
        return None
    return hashed(auth) if isinstance(auth, str) else auth


def refusal_error(status: int, wait: int | None) -> Exception:
    """The error that the API's exception handlers make a response of."""
    from ninja.errors import HttpError, Throttled

    if status == 429:
        return Throttled(wait)
    return HttpError(status, UNAVAILABLE_DETAIL)


def _routed_to_ninja(request: DjangoRequest) -> bool:
    """For a function that was limited before Ninja was imported, and so was not prepared."""
    match = request.http.resolver_match
    return bool(match and runs_ninja_operations(match.func))


def _takes_request_first(function: Callable[..., Any]) -> bool:
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.name != "request":
        return False
    # A FastAPI view must annotate its request, and with a class of its own.
    annotation = first.annotation
    bases = getattr(annotation, "__mro__", ())
    django_type = "HttpRequest" in str(annotation) or any("django." in str(base) for base in bases)
    return annotation is first.empty or django_type or "fastapi" not in sys.modules
