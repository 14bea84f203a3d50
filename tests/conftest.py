import asyncio
import collections
import functools
import gzip
import re
from contextlib import ExitStack
from datetime import datetime

import fakeredis
import pytest
from hypothesis import HealthCheck, settings

from ratelimit import Limiter
from ratelimit.engine import write_back
from ratelimit.testing import FakeClock
from tests.support import servers
from tests.support.servers.programs import require
from tests.support.twins import AsyncTwin

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ACCESS_LOG = servers.ROOT.parent / "shared" / "data" / "access.log.gz"


def pytest_terminal_summary(terminalreporter):
    reasons = collections.Counter(r.longrepr[2] for r in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.items():
        terminalreporter.line(f"{count} tests: {reason}", yellow=True)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    monkeypatch.delenv("RATELIMIT_STORE", raising=False)
    monkeypatch.delenv("RATELIMIT_ENABLED", raising=False)


@pytest.fixture(autouse=True)
def no_write_back_left_over():
    """The servers that tests stop never come back, so limiters would go on probing them."""
    yield
    for each in list(write_back._kept):
        each._stop()


@pytest.fixture(scope="session")
def has_redis():
    require("redis-server")


@pytest.fixture(scope="session")
def has_nginx():
    require("nginx")


@pytest.fixture(scope="session")
def _shared():
    """Gives the session's one server of a kind, emptied. Do not stop or configure it."""
    with ExitStack() as stack:
        start = functools.cache(lambda kind: stack.enter_context(kind()))

        def emptied(kind, holders=lambda server: [server]):
            for node in holders(start(kind)):
                node.client.flushall()
            return start(kind)

        yield emptied


@pytest.fixture
def redis_server(_shared):
    return _shared(servers.RedisServer)


@pytest.fixture
def cluster(_shared):
    return _shared(servers.Cluster, lambda cluster: cluster.primaries)


@pytest.fixture
def sentinels(_shared):
    return _shared(servers.Sentinels, lambda sentinels: [sentinels.primary])


@pytest.fixture
def one_endpoint_cluster(_shared):
    return _shared(servers.OneEndpointCluster)


@pytest.fixture
def twemproxy(_shared):
    return _shared(servers.Twemproxy, lambda proxy: proxy.shards)


@pytest.fixture
def own_redis():
    """The test's own, to kill, freeze or configure."""
    with servers.RedisServer() as server:
        yield server


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(params=["sync", "async"])
def calling(request):
    """Wraps an object so that the test's plain calls go to its sync or its async methods."""
    with asyncio.Runner() as runner:

        def wrap(target):
            return target if request.param == "sync" else AsyncTwin(target, runner)

        wrap.is_async = request.param == "async"
        yield wrap


@pytest.fixture
def store_named(request, tmp_path):
    def store(name, in_loop=False):
        if name == "memory":
            return "memory://"
        if name == "sqlite":
            return f"sqlite:///{tmp_path}/limits.db"
        if name == "fakeredis":
            kind = fakeredis.FakeAsyncRedis if in_loop else fakeredis.FakeRedis
            return kind(server=fakeredis.FakeServer())
        return request.getfixturevalue({"redis": "redis_server"}.get(name, name)).url

    return store


@pytest.fixture(params=["memory", "sqlite", "fakeredis", "redis", "cluster"])
def make(request, store_named, calling, clock):
    """Builds limiters on a fake clock, for each store, sync and async."""
    store = store_named(request.param, calling.is_async)
    made = []

    def make(limit=None, **options):
        options = {
            "store": store,
            "clock": clock,
            "on_store_error": "raise",
            "timeout": 5,
        } | options
        made.append(calling(Limiter(limit, **options)))
        return made[-1]

    make.store_name = request.param
    yield make
    for limiter in made:
        limiter.close()


@pytest.fixture(scope="session")
def access_log():
    if not ACCESS_LOG.exists():
        pytest.skip("the sample access log is not beside this checkout")
    return ACCESS_LOG


@pytest.fixture(scope="session")
def traffic(access_log):
    """The log's requests as (time, address), in order of time."""
    lines = gzip.decompress(access_log.read_bytes()).decode().splitlines()
    fields = [re.match(r"(\S+) .*?\[(.*?)\]", line).groups() for line in lines]
    requests = [(datetime.strptime(t, "%d/%b/%Y:%H:%M:%S %z").timestamp(), ip) for ip, t in fields]
    return sorted(requests, key=lambda request: request[0])
