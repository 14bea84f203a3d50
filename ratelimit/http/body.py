"""Let a rule read a WSGI request's body, and the app read it again."""

import io
import sys
from typing import Any
from wsgiref.types import WSGIEnvironment


class Rewindable(io.RawIOBase):
    def __init__(self, environ: WSGIEnvironment) -> None:
        self._stream = environ["wsgi.input"]
        self._kept = io.BytesIO()
        self._keeping = True
        # Reading past the stated length would block, unless the server ends the stream itself.
        length = environ.get("CONTENT_LENGTH") or "0"
        stated = int(length) if length.isdecimal() else 0
        self._left = sys.maxsize if environ.get("wsgi.input_terminated") else stated

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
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

    def rewound(self) -> Any:
        if not self._kept.tell():
            return self._stream
        self._keeping = False
        self._kept.seek(0)
        return io.BufferedReader(self)
