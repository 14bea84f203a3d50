"""Start the FastAPI example under uvicorn, send it a burst, and show the limit at work."""

import http.client
import os
import socket
import subprocess
import sys
import time
from pathlib import Path


def get(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/")
    response = connection.getresponse()
    shown = [f"{n}: {v}" for n, v in response.getheaders() if n.startswith(("x-rate", "retry"))]
    print(response.status, *shown, sep="  ")
    connection.close()
    return response


def main():
    # The socket is open before uvicorn starts, so the first request simply waits for it.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "examples.fastapi_app:app"]
        command += ["--fd", str(descriptor), "--log-level", "warning"]
        server = subprocess.Popen(command, pass_fds=[descriptor], cwd=Path(__file__).parents[1])
    try:
        store = "$RATELIMIT_STORE" if os.environ.get("RATELIMIT_STORE") else "the embedded store"
        print(f"Eight requests, against a limit of 5 in 2 seconds, on {store}:")
        last = [get(port) for _ in range(8)][-1]
        if last.status != 429:
            sys.exit("The limit did not hold.")
        wait = int(last.getheader("retry-after"))
        print(f"After waiting {wait} s, as Retry-After says:", flush=True)
        time.sleep(wait)
        if get(port).status != 200:
            sys.exit("The client was not let back in.")
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main()
