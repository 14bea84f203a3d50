"""A paid API: plans, a protected login, a token budget, a concurrency limit and a WebSocket.

uvicorn examples.saas_api:app
curl -H 'X-API-Key: free-key' 'localhost:8000/api/chat?words=40'
"""

import asyncio
from secrets import compare_digest

from fastapi import Depends, FastAPI, HTTPException, Request, WebSocket
from fastapi.requests import HTTPConnection
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from ratelimit import Decision, Limiter, Rule, by_user
from ratelimit.asgi import RateLimitMiddleware
from ratelimit.fastapi import rate_limit

ACCOUNTS = {
    "free-key": {"id": "ada", "plan": "free", "password": "analytical"},
    "pro-key": {"id": "grace", "plan": "pro", "password": "compiler"},
}

app = FastAPI()


async def account(connection: HTTPConnection):
    if (found := ACCOUNTS.get(connection.headers.get("x-api-key"))) is None:
        raise HTTPException(401)
    connection.state.user = found  # Where by_user looks.


# Limits
limiter = Limiter()
REQUESTS = {"free": "10/minute", "pro": "1000/minute"}
TOKENS = {"free": "1000/day", "pro": "1,000,000/day"}


def by_plan(limits):
    return lambda request: limits[request.state.user["plan"]]


def failed(response):
    return response.status_code == 401


app.add_middleware(
    RateLimitMiddleware,
    limiter=limiter,
    rules=[
        Rule("2000/minute"),
        Rule("5/minute", path="/login", methods=["POST"], count_if=failed, ban="15 minutes"),
    ],
)
requests = rate_limit(limiter, by_plan(REQUESTS), key=by_user, name="requests")
tokens = rate_limit(limiter, by_plan(TOKENS), key=by_user, cost=100, name="tokens")
one_at_a_time = limiter.limit(concurrent=1, key=by_user)
api = [Depends(account), Depends(requests)]
# End of limits


class Login(BaseModel):
    user: str
    password: str


@app.post("/login")
async def login(form: Login):
    for key, found in ACCOUNTS.items():
        if found["id"] == form.user and compare_digest(
            found["password"].encode(), form.password.encode()
        ):
            return {"api_key": key}
    raise HTTPException(401)


@app.get("/api/me", dependencies=api)
async def me(request: Request):
    return {"plan": request.state.user["plan"]}


@app.get("/api/chat", dependencies=api)
async def chat(words: int = 20, reserved: Decision = Depends(tokens)):
    async def reply():
        sent = 0
        try:
            while sent < min(words, 5000):
                sent += 1
                yield "word "
                await asyncio.sleep(0)
        finally:  # Also when the client leaves early.
            await limiter.asettle(reserved, sent)

    return StreamingResponse(reply())


@app.get("/api/report", dependencies=api)
@one_at_a_time
async def report():
    await asyncio.sleep(0.5)
    return {"rows": 42}


@app.websocket("/api/live", dependencies=api)
async def live(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        decision = await limiter.ahit(socket.state.user["id"], limit="3/minute")
        await socket.send_text(text if decision else decision.explain())
