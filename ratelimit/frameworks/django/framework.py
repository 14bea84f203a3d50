"""Django from inside: for the entry in MIDDLEWARE, the decorator and DRF's throttles."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.conf import settings
from django.core import exceptions
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.utils.module_loading import import_string
from django.views import View

from ratelimit.frameworks.django import classes, ninja, rest_framework
from ratelimit.frameworks.django.outside import OutsideDjango
from ratelimit.frameworks.django.requests import DjangoRequest, request_view
from ratelimit.model.decision import Decision
from ratelimit.runtime.drivers import Pending, current_loop, resolved
from ratelimit.runtime.wrapping import is_async
from ratelimit.web.decorator import limit_function, run_for
from ratelimit.web.headers import Headers
from ratelimit.web.lifecycle import serve
from ratelimit.web.limited import LimitedView
from ratelimit.web.refusal import ErrorResponse
from ratelimit.web.request import RequestView
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.state import OnLimited, ResponseInfo

_STATUSES = {
    Http404: 404,
    exceptions.PermissionDenied: 403,
    exceptions.BadRequest: 400,
    exceptions.SuspiciousOperation: 400,
}


class DjangoFramework(OutsideDjango):
    """The project, where Django has made the request. `Any` is a `DjangoRequest` here."""

    def __init__(self) -> None:
        super().__init__(None)
        self.call_in_loop = _call_in_loop

    def location(self, request: RequestView) -> tuple[str, str]:
        """The script name and the path, as Django has worked them out."""
        return request.location()

    def runs_view(self, request: RequestView) -> bool:
        """A function view runs on any method, unless a middleware after ours answers first."""
        view = self.route(request).view
        is_function = view is not None and not any(hasattr(view, n) for n in ("view_class", "cls"))
        last = settings.MIDDLEWARE[-1] if settings.MIDDLEWARE else ""
        return is_function and last == "ratelimit.django.RateLimitMiddleware"

    def user(self, request: Any) -> object:
        """Whom Ninja or DRF has authenticated, or else the session's user."""
        return ninja.user_of(request) or getattr(request.native, "user", None)

    async def load_user(self, request: Any) -> None:
        """A session's user comes from the database, which the event loop must not wait for."""
        if not current_loop():
            return
        if settings.SESSION_COOKIE_NAME not in request.http.COOKIES:
            with suppress(exceptions.SynchronousOnlyOperation):
                bool(self.user(request))
                return
        await sync_to_async(lambda: bool(self.user(request)))()

    def call(self, function: Callable[[Any], object], request: RequestView) -> object:
        """Call a user's function where it may use the ORM."""
        return _call_safely(function, request.native)

    def call_handler(self, handler: OnLimited, request: RequestView, decision: Decision) -> object:
        """Call `on_limited` where it may use the ORM."""
        return _call_safely(handler, request.native, decision)

    async def load_body(self, request: Any) -> None:
        """Do nothing: Django's handler has already read the body."""

    def form(self, request: Any) -> object:
        """The form, or in a DRF view, whatever its parsers read."""
        return rest_framework.parsed_body(request) if request.api_view else super().form(request)

    @classmethod
    def limit_group(cls, target: Any, rules: RuleSet) -> bool:
        """Limit a view class in `dispatch`, which every method and every subclass passes."""
        if not (isinstance(target, type) and issubclass(target, View)):
            return False
        dispatch = limit_function(classes.overridable(target, "dispatch"), rules, announce=False)
        target.dispatch = dispatch  # type: ignore[attr-defined]
        return True

    @classmethod
    def class_of(cls, function: Any) -> type | None:
        """The class of a method under `method_decorator`."""
        instance = classes.instance_under_method_decorator(function)
        return instance if instance is None or isinstance(instance, type) else type(instance)

    @classmethod
    def decorated(cls, view: LimitedView) -> bool:
        """The function may be one of Ninja's operations."""
        return ninja.prepare(view)

    @classmethod
    def find_request(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RequestView | None:
        """Django's or DRF's request among the arguments, or on the view that is the first."""
        instance = args[0] if args else None
        for value in (*args, *kwargs.values(), getattr(instance, "request", None)):
            http = (
                value if isinstance(value, HttpRequest) else rest_framework.http_request_in(value)
            )
            if http is not None:
                request = request_view(http, PROJECT, value)
                request.instance = None if instance is value else instance
                return request
        return None

    def serve_view(
        self, request: Any, view: LimitedView, call: Callable[[], Awaitable[Any]]
    ) -> Pending[Any]:
        """A limit that stands outside a DRF view waits until DRF has authenticated."""
        if request.state.layers:
            request.forget_earlier_calls()
        if not view.rules.rules:
            ninja.note_operation(request, view.function)
        elif request.native is request.http and (api_class := _kind(request, view).api_class):
            return rest_framework.serve_after_authentication(
                self, request, api_class, view.rules, call
            )
        return serve(self, request, view.rules, call)

    def awaits(self, request: Any, view: LimitedView) -> bool:
        """An async class's `dispatch` and `as_view()` are plain functions."""
        return _kind(request, view).awaited

    def to_thread(self, work: Callable[[], Any]) -> Awaitable[Any]:
        """Work in the thread that holds the request's database connection."""
        return sync_to_async(work)()

    async def refuse(self, request: DjangoRequest, refusal: ErrorResponse) -> object:
        """In DRF and Ninja, raise an error for their exception handlers."""
        response = refusal.custom
        if response is None and request.api_view:
            rest_framework.raise_refusal(request, refusal)
        if response is None and ninja.in_operation(request):
            raise ninja.refusal_error(refusal.status, request.retry_after())
        if response is None:
            return HttpResponse(refusal.body, status=refusal.status, headers=refusal.headers)
        if not isinstance(response, HttpResponseBase):
            raise TypeError(f"on_limited must return a response, not a {type(response).__name__}")
        if isinstance(response, SimpleTemplateResponse) and not request.api_view:
            await resolved(_call_safely(response.render))  # Django renders only a view's.
        return response

    def describe(self, request: DjangoRequest, response: Any) -> ResponseInfo | None:
        """The status and headers of a response, or the status that an error will get."""
        if isinstance(response, HttpResponseBase):
            return ResponseInfo(response.status_code, {n.lower(): v for n, v in response.items()})
        status = _status_of(response, request) if isinstance(response, Exception) else None
        return None if status is None else ResponseInfo(status, {})

    def add_headers(self, request: DjangoRequest, response: Any, headers: Headers) -> Any:
        """DRF sets a view's `headers` on its response, and on that of an error too."""
        if rest_framework.OWN_RETRY_AFTER in request.raw:
            headers.pop("retry-after", None)
        if request.native is not request.http and hasattr(request.api_view, "headers"):
            request.api_view.headers.update(headers)
        elif isinstance(response, HttpResponseBase):
            for name, value in headers.items():
                response.headers[name] = value
        return response

    def defer_release(self, request: DjangoRequest, response: Any) -> object:
        """Release in a stream's `close`, which Django calls at its end or if the client leaves."""
        if not getattr(response, "streaming", False):
            return None
        close = response.close

        def release_and_close() -> None:
            try:
                run_for(request, request.state.release())
            finally:
                close()

        response.close = release_and_close
        return response

    def may_handle(self, request: Any, error: Exception) -> bool:
        """DRF's exception handler, or a middleware's `process_exception`, may answer it."""
        listed = map(import_string, settings.MIDDLEWARE)
        return bool(request.api_view) or any(hasattr(each, "process_exception") for each in listed)

    def is_response(self, error: Exception) -> bool:
        """Whether Django or DRF answers this error with a status other than 500."""
        return _status_of(error, None) is not None


class _ViewKind(NamedTuple):
    awaited: bool  # Django awaits what the function returns.
    api_class: type | None  # The DRF view that the function leads to.


def _kind(request: DjangoRequest, view: LimitedView) -> _ViewKind:
    """Worked out once for a function, and for a method, once for each class that has it."""
    function, instance = view.function, request.instance
    kinds: dict[type, _ViewKind] = vars(view).setdefault("django_kinds", {})
    if type(instance) not in kinds:
        owner = instance or classes.instance_under_method_decorator(function)
        dispatches = isinstance(owner, View) and getattr(function, "__name__", "") == "dispatch"
        awaited = (
            getattr(owner, "view_is_async", False) if dispatches else iscoroutinefunction(function)
        )
        kinds[type(instance)] = _ViewKind(awaited, rest_framework.class_ahead(function, instance))
    return kinds[type(instance)]


def _status_of(error: Exception, request: DjangoRequest | None) -> int | None:
    known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return next(known, None) or rest_framework.status_of(error, request)


def _call_safely(function: Callable[..., object], *args: object) -> object:
    """In an event loop, a plain function goes to a thread. The result may be an awaitable."""
    if is_async(function) or not current_loop():
        return function(*args)

    async def in_thread() -> object:
        return await resolved(await sync_to_async(function)(*args))

    return in_thread()


def _call_in_loop(function: Callable[[], Pending[Any]]) -> Any:
    async def call() -> Any:
        return await function()

    return async_to_sync(call)()


PROJECT = DjangoFramework()
