"""A TCP proxy in front of Redis that loses replies, after Redis has done the work."""

import socket
import threading
import time
from contextlib import suppress


class LossyProxy:
    """`lose(request)` is asked about the reply to each script call, and may be replaced."""

    def __init__(self, port, lose=lambda request: False, hang_up=True, delay=0):
        self.lose = lose
        self.hang_up = hang_up  # Otherwise the client is left waiting.
        self.delay = delay  # Seconds added to each round trip.
        self.stall = lambda request: 0  # Seconds before Redis gets this request.
        self.lost = 0
        self._upstream = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"

    def lose_next(self, count=1):
        target = self.lost + count
        self.lose = lambda request: self.lost < target

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        _close(*self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._upstream))
                self._sockets += client, server
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                latest = [b"", 0]
                for pump in (self._requests, self._replies):
                    threading.Thread(
                        target=pump, args=(client, server, latest), daemon=True
                    ).start()

    def _requests(self, client, server, latest):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                latest[:] = data, time.monotonic()
                time.sleep(self.stall(data))
                server.sendall(data)
        _close(client, server)

    def _replies(self, client, server, latest):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                if b"EVAL" in latest[0] and not data.startswith(b"-") and self.lose(latest[0]):
                    self.lost += 1
                    if self.hang_up:
                        break
                    return
                time.sleep(max(0, latest[1] + self.delay - time.monotonic()))
                client.sendall(data)
        _close(client, server)


def _close(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
