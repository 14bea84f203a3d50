"""Hold a request's slots while its response is streamed."""

from collections.abc import Iterable, Iterator

from ratelimit.runtime.drivers import run
from ratelimit.web.state import RequestState


class ReleasingBody:
    """A WSGI response's body that gives its slots back just before its last byte, or when closed.

    `headers` is read only after the first chunk, since a generator sets them late.
    """

    def __init__(
        self, body: Iterable[bytes], headers: Iterable[tuple[str, str]], state: RequestState
    ) -> None:
        self._body, self._headers, self._state = body, headers, state

    def __iter__(self) -> Iterator[bytes]:
        left = None
        for chunk in self._body:
            if left is None:
                left = next((int(v) for n, v in self._headers if n.lower() == "content-length"), -1)
            left -= len(chunk)
            if left == 0:
                run(self._state.release())
            yield chunk
        run(self._state.release())

    def close(self) -> None:
        """Close the body, as WSGI requires, and release the slots."""
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            run(self._state.release())
