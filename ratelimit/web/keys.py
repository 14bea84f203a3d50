"""Whom a rule counts. Each of these is also a function of the request, for use in your own."""

import json
import logging
import unicodedata
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Self, cast
from urllib.parse import parse_qs
from uuid import UUID

from ratelimit.model.keys import Digest, FallbackKey, hashed
from ratelimit.runtime.drivers import Pending, current_loop, resolved, run
from ratelimit.runtime.logs import ThrottledLog
from ratelimit.web.address import Proxies
from ratelimit.web.request import RequestView
from ratelimit.web.state import state_of

_USER_IDS = ("id", "pk", "user_id", "uuid", "sub", "identity", "username", "email")

_late_user = ThrottledLog(
    logging.ERROR,
    "by_user counted a request by its address, because the user was authenticated after the limit "
    "ran. Move that limit to the view with @limiter.limit, or to a rate_limit dependency after the "
    "one that sets the user, or add our middleware inside the one that authenticates.",
)


class KeySource:
    """A key that is read from the request at once. A missing one falls back to the address."""

    def __init__(self, name: str, read: Callable[[RequestView], str | None]) -> None:
        self.__name__ = name
        self.read = read

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickle by name, as a function is."""
        function, _, argument = self.__name__.partition("(")
        return (by_header, (argument[:-1],)) if argument else function

    def __call__(self, request: object) -> str:
        """The key of the framework's own request."""
        view = _view_of(request)
        return self.read(view) or fallback_key(view)

    def __repr__(self) -> str:
        return self.__name__


class FieldSource:
    """A key that is read from the request's body."""

    def __init__(self, field: str) -> None:
        self.__name__ = f"by_field({field})"
        self._field = field

    def __call__(self, request: object) -> str | Awaitable[str]:
        """The key of the framework's own request. In async code, await it."""
        reading: Pending[str] = self.read(_view_of(request))
        return reading if current_loop() else run(reading)

    def __repr__(self) -> str:
        return self.__name__

    async def read(self, request: RequestView) -> str:
        """Try every place that a view may read, whatever the content type says."""
        found: list[object] = []
        with suppress(Exception):  # Each framework has errors of its own for a bad body.
            body = await resolved(request.framework.body(request))
            found.append(json.loads(cast("bytes", body)).get(self._field))
        with suppress(Exception):
            form = await resolved(request.framework.form(request))
            found.append(cast("Mapping[str, object]", form).get(self._field))
        query = request.raw.get("query_string") or request.raw.get("QUERY_STRING", "")
        if query:
            raw = query if isinstance(query, bytes) else query.encode("latin-1")
            in_query = parse_qs(raw.decode(errors="replace")).get(self._field, [])
            found += in_query[:1] + in_query[-1:]  # Frameworks take the first or the last.
        values = [value for value in dict.fromkeys(map(normalized, found)) if value]
        if len(values) > 1:
            return SeveralValues(values)
        return values[0] if values else fallback_key(request)


class SeveralValues(str):
    """A field that a request gives in different ways. It counts under each, as any may be used."""

    values: list[str]

    def __new__(cls, values: list[str]) -> Self:
        field = super().__new__(cls, values[0])
        field.values = values
        return field


def normalized(value: object) -> str:
    """A field's value as `by_field` counts it. Empty unless it is text or a whole number."""
    if not isinstance(value, str | int) or isinstance(value, bool):
        return ""
    # Login forms also take full-width letters for plain ones.
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()


def _view_of(request: object) -> RequestView:
    state = state_of(request)
    view = state.nearest_view and state.nearest_view()
    if view is None:  # The layer that decided has returned.
        view = cast("Any", state.framework).find_request((request,), {})
    if not isinstance(view, RequestView):
        raise RuntimeError("the key of a request must be asked for before its view returns")
    view.proxies = cast("Proxies", state.proxies)
    return view


def fallback_key(request: RequestView) -> str:
    """What stands in for a missing key, so that leaving one out never turns a limit off."""
    return FallbackKey(request.client_key())


def user_id(user: Any) -> str | None:
    """The id of any framework's user, or None for an anonymous one."""
    if user is None or isinstance(user, bool):
        return None
    if isinstance(user, str | int | UUID):
        return user if isinstance(user, Digest) else str(user)
    authenticated = getattr(user, "is_authenticated", True)
    if not (authenticated() if callable(authenticated) else authenticated) or not user:
        return None
    if hasattr(user, "get_id"):
        return user_id(user.get_id())
    for name in _USER_IDS:
        try:
            found = user[name] if hasattr(user, "keys") else getattr(user, name)
        except (AttributeError, LookupError, NotImplementedError):
            continue
        if found is not None and found != "":
            return str(found)
    raise TypeError(
        f"by_user finds none of {', '.join(_USER_IDS)} on a {type(user).__name__}. "
        "Give the rule a key function instead."
    )


def _read_user(request: RequestView) -> str | None:
    found = user_id(request.framework.user(request))
    if found is None and not request.server_user():
        request.state.missed_user = True
    return found


def log_late_user(request: RequestView) -> None:
    """Say so if the user that `by_user` missed has been authenticated since."""
    user = request.server_user()
    if user and getattr(user, "is_authenticated", True):
        _late_user.log()


by_ip = KeySource("by_ip", RequestView.client_key)
"""Count by the client's address. An IPv6 client goes by its /64."""

by_user = KeySource("by_user", _read_user)
"""Count by the authenticated user's id, and anonymous requests by address."""

by_route = KeySource("by_route", lambda request: request.framework.route(request).template)
"""Count by the route's template, such as "/items/{id}". Unknown paths share one key."""


def by_header(name: str) -> KeySource:
    """Count by a header, such as an API key. Its value is hashed, since it may be a secret.

    Args:
        name: The header's name, in any letter case.
    """
    if not isinstance(name, str) or not name.strip() or not name.isascii():
        raise ValueError(f"by_header needs a header's name, such as 'X-API-Key', not {name!r}")
    header = name.strip().lower()
    has_scheme = header == "authorization"

    def read(request: RequestView) -> str | None:
        value = (request.first_header(header) or "").strip()
        if "," in value:
            value = _without_repeats(value, has_scheme)
        if has_scheme and value:
            # Frameworks take the scheme in any letter case, and any spaces after it.
            value = value.split(None, 1)[-1]
        return hashed(value) if value else None

    return KeySource(f"by_header({header})", read)


def _without_repeats(value: str, has_scheme: bool) -> str:
    """A WSGI server joins a header's lines with commas, and a second line must earn nothing."""
    first, *rest = value.split(",")
    start = first.lower().split()[:1] if has_scheme else first.lower().split()
    for index, part in enumerate(rest):
        words = part.lower().split()
        if (words[:1] if has_scheme else words) == start:
            return ",".join([first, *rest[:index]]).strip()
    return value


def by_field(name: str) -> FieldSource:
    """Count by a form, JSON or query field, trimmed and case-folded, such as a login's user name.

    A request with a malformed body or without the field is counted by its address.

    Args:
        name: The field's name.
    """
    if not isinstance(name, str) or not name:
        raise ValueError(f"by_field needs a field's name, such as 'username', not {name!r}")
    return FieldSource(name)
