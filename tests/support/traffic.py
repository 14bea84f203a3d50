"""Send many requests at once, each on a connection of its own."""

import asyncio
import collections
from urllib.parse import urlsplit


def burst(url, count, at_once=500, headers=None):
    """Gives each response's status and body."""
    parts = urlsplit(url)
    fields = {"Host": "localhost", "Connection": "close", **(headers or {})}
    lines = [f"GET {parts.path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]

    async def get(room):
        async with room:
            reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
            writer.write("\r\n".join([*lines, "", ""]).encode())
            response = await reader.read()
            writer.close()
        return int(response[9:12]), response.partition(b"\r\n\r\n")[2]

    async def main():
        room = asyncio.Semaphore(at_once)
        return await asyncio.gather(*(get(room) for _ in range(count)))

    return asyncio.run(main())


def statuses(responses):
    return collections.Counter(status for status, _ in responses)
