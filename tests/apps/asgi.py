import asyncio
import os

from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from ratelimit.asgi import RateLimitMiddleware
from tests.apps.limits import limiter, rules


async def pid(request):
    return Response(str(os.getpid()))


async def login(request):
    await asyncio.sleep(0.05)
    return Response(status_code=401)


async def stream(request):
    async def lines():
        while True:
            yield f"{os.getpid()}\n"
            await asyncio.sleep(0.02)

    return StreamingResponse(lines())


routes = [Route("/login", login), Route("/stream", stream), Route("/download", stream)]
routes += [Route("/view", limiter.limit(concurrent=1)(stream)), Route("/{rest:path}", pid)]
bare = Starlette(routes=routes)
app = RateLimitMiddleware(bare, limiter, rules=rules)
