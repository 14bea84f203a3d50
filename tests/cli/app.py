"""An app for an operator to look into. Its store is $RATELIMIT_STORE."""

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from ratelimit import Limiter, Rule, by_header, by_ip, by_route
from ratelimit.asgi import RateLimitMiddleware

limiter = Limiter(trusted_proxies=["127.0.0.1"], timeout=5, on_store_error="raise")


async def page(request):
    return PlainTextResponse("ok")


@limiter.limit("2/hour", key=(by_ip, by_route))
async def view(request):
    return PlainTextResponse("ok")


pages = [Route(path, page) for path in ("/page", "/login", "/api")]
app = Starlette(routes=[*pages, Route("/view", view)])
app.add_middleware(
    RateLimitMiddleware,
    limiter=limiter,
    rules=[
        Rule("2/hour", path="/page"),
        Rule("2/hour", path="/login", ban="1 hour", name="login"),
        Rule("2/hour", path="/api", key=by_header("Authorization")),
    ],
)
