"""Parallel requests to real servers with several workers."""

import os
import resource
import signal
import stat
import time

import httpx
import pytest

from tests.support.servers import eventually, web_server
from tests.support.traffic import burst, statuses

UVICORN = ("uvicorn", "tests.apps.asgi:app")
GUNICORN = ("gunicorn", "tests.apps.wsgi:app", "--threads", "8")
WRAPPED = ("gunicorn", "tests.apps.wsgi:wrapped", "--threads", "8")


def await_workers(url, count):
    seen = set()
    eventually(
        lambda: seen.update(burst(f"{url}/pid", 40)) or len(seen) >= count, 30, "the workers"
    )


@pytest.mark.parametrize("server", [UVICORN, GUNICORN], ids=lambda server: server[0])
def test_two_workers_on_redis_admit_exactly_the_limit(redis_server, server):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with web_server(*server, workers=2, env={"RATELIMIT_STORE": redis_server.url}) as url:
        await_workers(url, 2)
        assert statuses(burst(f"{url}/", 2000, at_once=2000)) == {200: 100, 429: 1900}
        assert statuses(burst(f"{url}/login", 50)) == {401: 5, 429: 45}


@pytest.mark.parametrize(
    "server",
    [UVICORN, GUNICORN, (*GUNICORN, "--preload"), ("hypercorn", "tests.apps.asgi:app")],
    ids=["uvicorn", "gunicorn", "preload", "hypercorn"],
)
def test_workers_share_their_counts_with_no_store_given(server, tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    with web_server(*server, workers=4, env=env) as url:
        await_workers(url, 3)
        assert statuses(burst(f"{url}/", 600)) == {200: 100, 429: 500}
        assert statuses(burst(f"{url}/login", 50)) == {401: 5, 429: 45}
        with web_server(*server, workers=2, env=env) as unrelated:
            assert statuses(burst(f"{unrelated}/", 10)) == {200: 10}
    files = list(tmp_path.glob("ratelimit-*/*.sqlite*"))
    assert files
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [files[0].parent, *files])


def status_of(url):
    with httpx.stream("GET", url, timeout=30) as response:
        return response.status_code


@pytest.mark.parametrize("server", [UVICORN, GUNICORN, WRAPPED], ids=["asgi", "flask", "wsgi"])
def test_a_slot_stays_with_a_live_request_and_no_other(redis_server, server):
    with web_server(*server, workers=2, env={"RATELIMIT_STORE": redis_server.url}) as url:
        with httpx.stream("GET", f"{url}/download", timeout=30) as response:
            assert response.headers["x-ratelimit-remaining"] == "0"
            assert status_of(f"{url}/download") == 429
        eventually(lambda: status_of(f"{url}/download") == 200, 5, "release on a disconnect")

        await_workers(url, 2)
        with httpx.stream("GET", f"{url}/stream") as response:
            lines = response.iter_lines()
            worker = int(next(lines))
            time.sleep(1.3)
            assert status_of(f"{url}/stream") == 429
            os.kill(worker, signal.SIGKILL)
            time.sleep(1)
            assert status_of(f"{url}/stream") == 200


@pytest.mark.parametrize(
    "server",
    [("uvicorn", "tests.apps.asgi:bare"), ("gunicorn", "tests.apps.wsgi:bare", "--threads", "4")],
    ids=lambda server: server[0],
)
def test_a_decorated_stream_holds_its_slot_until_the_client_leaves(server):
    with web_server(*server) as url:
        with httpx.stream("GET", f"{url}/view", timeout=30) as response:
            assert (response.status_code, status_of(f"{url}/view")) == (200, 429)
        eventually(lambda: status_of(f"{url}/view") == 200, 5, "release on a disconnect")
