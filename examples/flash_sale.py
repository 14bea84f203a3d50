"""A flash sale behind a rate limit. However many workers run, no sneaker is sold twice.

export RATELIMIT_STORE=redis://localhost:6379
uvicorn examples.flash_sale:app --workers 4
curl -X PUT localhost:8000/orders/o-1 --json '{"sneakers": 1, "socks": 2}'
"""

from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import Body, FastAPI, HTTPException
from pydantic import Field

from ratelimit import Limiter, StoreUnavailable
from ratelimit.asgi import RateLimitMiddleware
from ratelimit.atomic import OrderConflict, Stock

OPENING_STOCK = {"sneakers": 100, "socks": 500}

Cart = dict[Literal["sneakers", "socks"], Annotated[int, Field(ge=1, le=2)]]

stock = Stock("flash-sale", remember="30 days")


@asynccontextmanager
async def open_the_sale(app):
    for item, units in OPENING_STOCK.items():
        # Every worker runs this. The id makes all but the first add nothing.
        await stock.aadd(item, units, order_id=("opening", item))
    yield


app = FastAPI(lifespan=open_the_sale)
app.add_middleware(RateLimitMiddleware, limiter=Limiter("10/minute"))


@app.put("/orders/{order_id}")
async def buy(order_id: str, cart: Annotated[Cart, Body(min_length=1)]):
    """The buyer names the order, so a double click or a retry buys once."""
    try:
        sale = await stock.atake(cart, order_id=order_id)
    except OrderConflict as error:
        raise HTTPException(422, str(error)) from None
    except StoreUnavailable:
        raise HTTPException(503, "Send the same order again.") from None
    if not sale:
        raise HTTPException(409, {"short": sale.short})
    return {"order": order_id, "bought": cart}


@app.get("/stock")
async def levels():
    return {item: await stock.aget(item) for item in OPENING_STOCK}
