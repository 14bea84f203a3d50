"""Exact, fast rate limiting for ASGI, WSGI and plain Python."""

from ratelimit.core.decision import Decision
from ratelimit.core.errors import RateLimitExceeded, StoreMisconfigured, StoreUnavailable
from ratelimit.core.events import DecisionEvent
from ratelimit.core.keys import hashed
from ratelimit.http.keys import by_header, by_ip, by_route, by_user
from ratelimit.http.rules import Rule
from ratelimit.http.tally import decision_of
from ratelimit.limiter import Limiter

__all__ = [
    "Decision",
    "DecisionEvent",
    "Limiter",
    "RateLimitExceeded",
    "Rule",
    "StoreMisconfigured",
    "StoreUnavailable",
    "by_header",
    "by_ip",
    "by_route",
    "by_user",
    "decision_of",
    "hashed",
]
