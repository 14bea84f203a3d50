import asyncio
import runpy
from collections import Counter

import httpx

from tests.support.servers import ROOT


def test_a_rush_buys_exactly_the_stock_and_one_buyer_cannot_flood(url, monkeypatch):
    monkeypatch.setenv("RATELIMIT_STORE", url)
    sale = runpy.run_path(str(ROOT / "examples" / "flash_sale.py"))
    app = sale["app"]

    async def buy(buyer, order, cart):
        transport = httpx.ASGITransport(app, client=(f"192.0.2.{buyer}", 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            return (await client.put(f"/orders/{order}", json=cart)).status_code

    async def main():
        async with sale["open_the_sale"](app), sale["open_the_sale"](app):
            clicks = [await buy(200, "same", {"sneakers": 2}) for _ in range(12)]
            assert clicks == [200] * 10 + [429] * 2
            for bad in ({"sneakers": 1}, {}, {"sneakers": 3}, {"boots": 1}):
                assert await buy(201, "same", bad) == 422
            rush = (buy(buyer, buyer, {"sneakers": 2, "socks": 1}) for buyer in range(60))
            assert Counter(await asyncio.gather(*rush)) == {200: 49, 409: 11}
            assert await sale["levels"]() == {"sneakers": 0, "socks": 451}

    asyncio.run(main())
