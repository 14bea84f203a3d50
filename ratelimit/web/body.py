"""Keep a request's body, so that the rules can read it before the view does."""

import io
import sys
from collections.abc import Awaitable, Callable, Mapping
from tempfile import SpooledTemporaryFile
from typing import Any

IN_MEMORY = 1024 * 1024  # What is kept of a body beyond this goes to a temporary file.
CHUNK = 64 * 1024


class _KeptFile(SpooledTemporaryFile[bytes]):
    def close(self) -> None:
        """A framework's request closes its body once it has read it, but the app still needs it."""


class RecordedMessages:
    """Lets the rules read an ASGI request's body, and the app read it again.

    Attributes:
        file: What has been read so far.
        ended: The body is complete, or the client has left.
    """

    def __init__(self, receive: Callable[[], Awaitable[Any]]) -> None:
        self._receive = receive
        self._size = 0
        self._replayed = 0
        self._last: Any = None  # The message that ended the body, until it is replayed.
        self.file = _KeptFile(IN_MEMORY)
        self.ended = False

    async def record(self) -> Any:
        """The `receive` of the rules."""
        message = await self._receive()
        self.file.seek(self._size)
        self._size += self.file.write(message.get("body", b""))
        if not message.get("more_body"):
            self.ended, self._last = True, message
        return message

    async def replay(self) -> Any:
        """The `receive` of the app."""
        last = self._last
        if self._replayed < self._size:
            self.file.seek(self._replayed)
            chunk = self.file.read(CHUNK)
            self._replayed += len(chunk)
            if self._replayed < self._size or not last or last["type"] != "http.request":
                return {"type": "http.request", "body": chunk, "more_body": True}
            last = {**last, "body": chunk}
        self._last = None
        return last or await self._receive()

    def close(self) -> None:
        """Discard what was kept."""
        SpooledTemporaryFile.close(self.file)


class Rewindable(io.RawIOBase):
    """Lets the rules read a WSGI request's body, and the app read it again."""

    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._stream = environ["wsgi.input"]
        self._kept = io.BytesIO()
        self._keeping = True
        # Reading past the stated length would block, unless the server ends the stream itself.
        length = environ.get("CONTENT_LENGTH") or "0"
        stated = int(length) if length.isdecimal() else 0
        self._left = sys.maxsize if environ.get("wsgi.input_terminated") else stated

    def readable(self) -> bool:
        """Always."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Read what was kept, and then from the server."""
        data = self._kept.read(len(buffer))
        if not data and self._left:
            data = self._stream.read(min(len(buffer), self._left))
            self._left -= len(data)
            if self._keeping:
                self._kept.write(data)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        """The rules' reader closes this when it is dropped, but the app still needs it."""

    def rewound(self) -> object:
        """The `wsgi.input` of the app."""
        if not self._kept.tell():
            return self._stream
        self._keeping = False
        self._kept.seek(0)
        return io.BufferedReader(self)
