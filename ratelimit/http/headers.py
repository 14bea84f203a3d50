"""What a client is told: the rate-limit headers, and the body of a refusal."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import Any, AnyStr, Literal, TypeAlias
from urllib.parse import quote

from ratelimit.core.counters import SLOTS
from ratelimit.core.decision import Decision
from ratelimit.core.rates import SECOND
from ratelimit.core.store import FOREVER

HeaderStyle: TypeAlias = Literal["x-ratelimit", "draft-10"] | None
Headers: TypeAlias = list[tuple[str, str]]

PROBLEM_JSON = "application/problem+json"

# For the OpenAPI schema: each header's type and meaning.
DESCRIPTIONS: dict[HeaderStyle, dict[str, tuple[str, str]]] = {
    "x-ratelimit": {
        "X-RateLimit-Limit": ("integer", "The amount of the tightest limit."),
        "X-RateLimit-Remaining": ("integer", "How much of it is left."),
        "X-RateLimit-Reset": ("integer", "When more is left, in seconds since the epoch."),
    },
    "draft-10": {
        "RateLimit-Policy": ("string", "The tightest limit's name, amount and window."),
        "RateLimit": ("string", "How much of it is left, and the seconds until more is."),
    },
    None: {},
}


def headers_for(decision: Decision, style: HeaderStyle) -> Headers:
    """Times are rounded up, so that a client who waits as told is admitted."""
    headers: Headers = []
    counter, remaining, retry, reset = decision._shown()
    reset = 0 if reset == FOREVER else reset
    if counter and style == "x-ratelimit":
        headers = [
            ("x-ratelimit-limit", str(counter.capacity)),
            ("x-ratelimit-remaining", str(remaining)),
            ("x-ratelimit-reset", str(_up(decision._hit.reply[0] + reset))),
        ]
    elif counter and style:
        name = quote(counter.policy.title, safe=" /:;,.=()", errors="replace")
        span = 'qu="concurrent-requests"' if counter.kind == SLOTS else f"w={_up(counter.window)}"
        headers = [
            ("ratelimit-policy", f'"{name}";q={counter.amount};{span}'),
            ("ratelimit", f'"{name}";r={remaining};t={_up(reset)}'),
        ]
    if 0 < retry < FOREVER:
        headers.append(("retry-after", str(_up(retry))))
    return headers


def merged(theirs: Iterable[Sequence[AnyStr]], ours: list[tuple[AnyStr, AnyStr]]) -> list[Any]:
    """Ours replace any of the same name, as `on_limited` or an inner app may have set."""
    names: dict[Any, Any] = dict(ours)
    return [*[header for header in theirs if header[0].lower() not in names], *ours]


@lru_cache(maxsize=256)
def problem(status: int, detail: str) -> bytes:
    title = HTTPStatus(status).phrase
    fields = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return json.dumps(fields).encode()


def _up(microseconds: int) -> int:
    return -(-microseconds // SECOND)
