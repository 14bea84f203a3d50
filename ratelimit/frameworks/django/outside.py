"""A Django project as the ASGI or WSGI middleware sees it, from in front of Django's handler."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIRequest
from django.urls import get_resolver

from ratelimit.frameworks.django import urls, views
from ratelimit.frameworks.django.options import project_option
from ratelimit.runtime.logs import logger
from ratelimit.web import asgi, wsgi
from ratelimit.web.framework import Framework
from ratelimit.web.request import RequestView, Route
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.state import OnLimited


class OutsideDjango(Framework):
    """The project's routes, and a request that Django has not yet made."""

    @classmethod
    def for_app(cls, app: Any, scope: Mapping[str, Any]) -> Any:
        """The framework of Django's ASGI or WSGI handler."""
        return OutsideDjango(app) if isinstance(app, BaseHandler) else None

    def mounted(self, rules: RuleSet) -> None:
        """Say that Django's users cannot be seen from here."""
        if rules.uses_user:
            logger.error(
                "by_user cannot see Django's users from a middleware that wraps the whole "
                "application, and will count them by address. List "
                "ratelimit.django.RateLimitMiddleware in settings.MIDDLEWARE instead."
            )

    def routes(self) -> Iterable[Route]:
        """All of the project's routes."""
        resolver = self.routes_version()
        return urls.all_routes(resolver) if resolver else ()

    def routes_version(self) -> object:
        """The root resolver, which is replaced when a test overrides ROOT_URLCONF."""
        return getattr(settings, "ROOT_URLCONF", None) and get_resolver()

    def route(self, request: RequestView) -> Route:
        """The route that the request goes to."""
        return self._resolved(request).route

    def handlers(self, view: Any, method: str | None) -> Iterator[object]:
        """The usual handlers, DRF's actions, and the functions that decorators hold in closures."""
        view_class = getattr(view, "view_class", None) or getattr(view, "cls", None)
        for found in (super().handlers(view, method), views.rest_framework_handlers(view, method)):
            for handler in found:
                yield handler
                if view_class and handler is not view:
                    yield from filter(None, views.hidden_in(handler, view_class))

    def views_in(self, group: Any) -> Iterable[object] | None:
        """The views of a DRF or Ninja router."""
        return views.views_in(group)

    def paths(self, request: RequestView) -> tuple[str, ...]:
        """The path with and without the script name, a format suffix and a language prefix."""
        root, path = self.location(request)
        paths: tuple[str, ...] = (path,)
        if urls.may_have_spellings(path, _urlconf(request)):
            paths += self._resolved(request).spellings
        return paths + tuple(root + each for each in paths) if root else paths

    def location(self, request: RequestView) -> tuple[str, str]:
        """The script name, and the path that Django will resolve."""
        root, path = request.location()
        if not settings.FORCE_SCRIPT_NAME:
            return root, path
        path = request.native_request().path_info if request.is_asgi else path
        return settings.FORCE_SCRIPT_NAME.rstrip("/"), path

    def _resolved(self, request: RequestView) -> urls.Resolved:
        found: urls.Resolved | None = vars(request).get("resolved")
        if found is None:
            path = self.location(request)[1] or "/"
            found = urls.resolve(path, request.method, _urlconf(request))
            vars(request)["resolved"] = found
        return found

    def make_request(self, request: Any) -> object:
        """Django's request. Under ASGI, it has a body only after `load_body`."""
        if not request.is_asgi:
            return WSGIRequest(request.read_environ())
        body = request.recorded.file if request.recorded else io.BytesIO()
        return ASGIRequest({"method": "GET", **request.raw}, body)

    async def load_body(self, request: Any) -> None:
        """Read the whole body first, as Django's ASGI handler does."""
        if request.raw.get("type") == "http" and not request.recorded:
            recording = request.recording()
            while not recording.ended:
                await recording.record()
            recording.file.seek(0)
            request.native = None

    def body(self, request: RequestView) -> object:
        """The body."""
        return request.native_request().body

    def form(self, request: RequestView) -> object:
        """The form, or JSON in a charset that it names, which DRF would decode."""
        native = request.native_request()
        if native.encoding and native.content_type.endswith("json"):
            return json.loads(native.body.decode(native.encoding))
        return native.POST

    def error_handler(self, request: RequestView) -> OnLimited | None:
        """The `on_limited` of `settings.RATELIMIT`."""
        handler: OnLimited | None = project_option("on_limited")
        return handler

    def as_app(self, request: Any, response: Any) -> Any:
        """An ASGI or WSGI app that sends Django's response."""
        whole_response = asgi.whole_response if request.is_asgi else wsgi.whole_response
        return whole_response(response.status_code, response.items(), response.content)


def _urlconf(request: RequestView) -> object:
    """An earlier middleware may have given the request a URL configuration of its own."""
    return getattr(request.native, "urlconf", None)
