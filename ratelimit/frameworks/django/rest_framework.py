"""Limits in Django REST Framework's views. DRF is used only if the project has imported it."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ratelimit.frameworks.django.classes import overridable
from ratelimit.frameworks.django.requests import DjangoRequest, request_view
from ratelimit.web.admission import admit
from ratelimit.web.decorator import run_for
from ratelimit.web.framework import Framework
from ratelimit.web.layers import layers
from ratelimit.web.lifecycle import serve
from ratelimit.web.refusal import UNAVAILABLE_DETAIL, ErrorResponse
from ratelimit.web.ruleset import RuleSet, without_rules

OWN_RETRY_AFTER = "ratelimit.own_retry_after"  # In the scope or environ: a throttle has set it.
_WAITING = "ratelimit.waiting"  # In the scope or environ: the rule sets that wait for the user.


def http_request_in(value: Any) -> Any:
    """If this is DRF's `Request`, the `HttpRequest` that it wraps."""
    module = sys.modules.get("rest_framework.request")
    return value._request if module and isinstance(value, module.Request) else None


def class_ahead(function: object, instance: object) -> type | None:
    """The class of the DRF view that a limited function, or method of `instance`, belongs to."""
    module = sys.modules.get("rest_framework.views")
    if module is None:
        return None
    for layer in layers(function):
        if isinstance(instance := instance or getattr(layer, "__self__", None), module.APIView):
            return type(instance)
        if isinstance(found := getattr(layer, "cls", None), type):
            return found if issubclass(found, module.APIView) else None
    return None


async def serve_after_authentication(
    framework: Framework,
    request: DjangoRequest,
    view_class: Any,
    rules: RuleSet,
    call: Callable[[], Awaitable[Any]],
) -> Any:
    """Serve a request from outside a DRF view, but decide inside it, where the user is known."""
    if not getattr(view_class.initial, "ratelimit_admits", False):
        view_class.initial = _admitting(overridable(view_class, "initial"))
    waiting = request.raw.setdefault(_WAITING, [])
    waiting.append((framework, rules))

    async def call_view() -> Any:
        try:
            response = await call()
        finally:
            if skipped := (framework, rules) in waiting:
                waiting.remove((framework, rules))
        # A decorator in between, such as `cache_page`, may answer before DRF does.
        refusal = await admit(request, rules) if skipped else None
        return await framework.refuse(request, refusal) if refusal else response

    return await serve(framework, request, without_rules(rules.settings), call_view)


def _admitting(inherited: Callable[..., None]) -> Callable[..., None]:
    """Wrap `APIView.initial`, which authenticates, so that the waiting rules decide after it."""

    def initial(view: Any, native: Any, *args: Any, **kwargs: Any) -> None:
        try:
            inherited(view, native, *args, **kwargs)
        finally:  # A request that fails to authenticate counts too, or passwords could be guessed.
            _admit_waiting(view, native)

    vars(initial)["ratelimit_admits"] = True
    return initial


def _admit_waiting(view: Any, native: Any) -> None:
    http = http_request_in(native)
    waiting = vars(http).get("scope", http.META).get(_WAITING)
    while waiting:
        framework, rules = waiting.pop(0)
        request = request_view(http, framework, native)
        if refusal := run_for(request, admit(request, rules)):
            waiting.clear()
            if refusal.custom is not None:  # DRF can be stopped here only by an exception.
                view.handle_exception = lambda error, response=refusal.custom: response
            raise_refusal(request, refusal)


def raise_refusal(request: DjangoRequest, refusal: ErrorResponse) -> None:
    """Raise the error that DRF's exception handler makes a response of."""
    exceptions = sys.modules["rest_framework.exceptions"]
    if refusal.status != 429:
        error = exceptions.APIException(UNAVAILABLE_DETAIL, "unavailable")
        error.status_code, error.wait = refusal.status, 1
        raise error
    wait = request.retry_after()
    request.api_view.throttled(request.native, wait)
    raise exceptions.Throttled(wait)  # `throttled` was overridden, and did not raise.


def status_of(error: Exception, request: DjangoRequest | None = None) -> int | None:
    """The status that DRF gives one of its own errors. None for any other error."""
    exceptions = sys.modules.get("rest_framework.exceptions")
    if exceptions is None or not isinstance(error, exceptions.APIException):
        return None
    unauthenticated = exceptions.NotAuthenticated, exceptions.AuthenticationFailed
    if request and request.api_view and isinstance(error, unauthenticated):
        return 401 if request.api_view.get_authenticate_header(request.native) else 403
    return int(error.status_code)


def parsed_body(request: DjangoRequest) -> object:
    """The view's `request.data`.

    DRF raises a parse error only once, and that must be left for the view. So while the body can
    still be read again, a second request does the parsing.
    """
    native = request.native
    with suppress(Exception):  # The body has been streamed, or is too large to hold.
        _ = request.http.body
        native = request.api_view.initialize_request(request.http)
    return native.data
