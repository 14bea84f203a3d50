"""A request that Django has made, as the rules see it."""

from typing import Any

from django.conf import settings

from ratelimit.web.asgi import AsgiRequest
from ratelimit.web.headers import headers_for
from ratelimit.web.request import RequestSource, RequestView
from ratelimit.web.state import STATE_KEY, RequestState
from ratelimit.web.wsgi import WsgiRequest


class DjangoRequest(RequestView):
    """`native` is an `HttpRequest`, or DRF's `Request` around one.

    Attributes:
        http: The `HttpRequest`.
        instance: The object whose method was called, if the layer is a method's decorator.
    """

    http: Any
    instance: object = None

    @property
    def api_view(self) -> Any:
        """The DRF view that is serving the request, if DRF has taken over yet."""
        return None if self.native is self.http else self.native.parser_context.get("view")

    def location(self) -> tuple[str, str]:
        """The script name, and the path that Django resolves."""
        root = settings.FORCE_SCRIPT_NAME or self.http.META.get("SCRIPT_NAME", "")
        return root.rstrip("/"), self.http.path_info

    def server_user(self) -> object:
        """Whom DRF or Ninja has authenticated by a token, which no middleware can wait for."""
        return bool(vars(self.http).get("auth"))

    def retry_after(self) -> int | None:
        """The seconds that a refused client is told to wait, or None if waiting will not help."""
        text = self.state.layers and headers_for(self.state.layers).get("retry-after")
        return int(text) if text else None

    def forget_earlier_calls(self) -> None:
        """Tests often pass one request to a view again and again, and each call must count."""
        if self.state.owner is None and not vars(self.native).get("ratelimit_throttled"):
            self.state = self.raw[STATE_KEY] = RequestState()


class _Wsgi(DjangoRequest, WsgiRequest):
    pass


class _Asgi(DjangoRequest, AsgiRequest):
    """Django's own way to correct the client's address is to write it in `META`, as under WSGI."""

    def direct_peer(self) -> str | None:
        return None if super().direct_peer() is None else self.http.META.get("REMOTE_ADDR") or ""

    def peer(self) -> tuple[str, bool | None]:
        address = self.http.META.get("REMOTE_ADDR") or ""
        unchanged = address == ((self.raw.get("client") or ("",))[0] or "")
        return super().peer() if unchanged else (address, False)


def request_view(http: Any, framework: RequestSource, native: Any = None) -> DjangoRequest:
    """The view of an `HttpRequest`. `native` is DRF's request, if there is one."""
    scope = vars(http).get("scope")
    request = (
        _Wsgi(http.META, framework, native or http)
        if scope is None
        else _Asgi(scope, framework, native or http)
    )
    request.http, request.method = http, http.method or request.method
    return request
