"""uvicorn examples.fastapi_app:app"""

from fastapi import FastAPI

from ratelimit import Limiter
from ratelimit.asgi import RateLimitMiddleware

limiter = Limiter("5/2 seconds")  # On Redis if $RATELIMIT_STORE names it, else embedded.

app = FastAPI()
app.add_middleware(RateLimitMiddleware, limiter=limiter, exempt=["/health"])


@app.get("/")
async def index():
    return {"hello": "world"}


@app.get("/search")
@limiter.limit("2/minute")
async def search(q: str = ""):
    return {"results": [q]}


@app.get("/health")
async def health():
    return "ok"
