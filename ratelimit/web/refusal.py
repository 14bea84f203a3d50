"""The answer that goes in the view's place."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from http import HTTPStatus

from ratelimit.model.decision import Decision
from ratelimit.model.hits import Hit
from ratelimit.model.summary import Summary
from ratelimit.runtime.drivers import resolved
from ratelimit.web.headers import Headers
from ratelimit.web.request import RequestView

PROBLEM_JSON = "application/problem+json"
UNAVAILABLE_DETAIL = "The rate limiter is unavailable."


@dataclass(frozen=True, eq=False)
class ErrorResponse:
    """A refusal, still without the rate-limit headers.

    Attributes:
        custom: What `on_limited` or the app's own handler returned, which is sent instead.
    """

    status: int
    headers: Headers
    body: bytes
    custom: object = None


async def too_many(request: RequestView, hit: Hit, tightest: Summary) -> ErrorResponse:
    """The 429 from `on_limited`, or else from the app's own handler, or else ours."""
    refusal = problem(429, tightest.explain(), tightest.policy and tightest.policy.given_name)
    framework = request.framework
    handler = request.state.on_limited or framework.error_handler(request)
    if handler is None:
        return refusal
    custom = await resolved(framework.call_handler(handler, request, Decision(hit)))
    return replace(refusal, custom=custom)


@lru_cache(maxsize=256)
def problem(status: int, detail: str, rule: str | None = None) -> ErrorResponse:
    """A response in the format of RFC 9457."""
    title = HTTPStatus(status).phrase
    fields = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    body = json.dumps(fields if rule is None else {**fields, "rule": rule}).encode()
    headers = {"content-type": PROBLEM_JSON, "content-length": str(len(body))}
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers["retry-after"] = "1"
    return ErrorResponse(status, headers, body)


UNAVAILABLE = problem(503, UNAVAILABLE_DETAIL)
