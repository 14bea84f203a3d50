"""Redis fails in each way that it can, and callers are still answered."""

import asyncio
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import redis
import redis.asyncio
import trustme

from ratelimit import Limiter, StoreMisconfigured, StoreUnavailable
from ratelimit.transport import loop_batcher
from tests.support.limiters import admitted
from tests.support.proxy import FaultProxy
from tests.support.servers import ROOT, RedisServer, eventually, free_port

TIMEOUT = 0.3
SLACK = 2  # For a busy machine. A call with no deadline would never return.


@contextmanager
def killed(server):
    server.kill()
    yield
    server.start()


@contextmanager
def out_of_memory(server):
    server.client.config_set("maxmemory", 1)
    yield
    server.client.config_set("maxmemory", 0)


@contextmanager
def read_only(server):
    server.client.execute_command("REPLICAOF", "127.0.0.1", free_port())
    yield
    server.client.execute_command("REPLICAOF", "NO", "ONE")


@contextmanager
def busy(server):
    server.client.config_set("lua-time-limit", 10)
    with socket.create_connection(("127.0.0.1", server.port)) as hog:
        hog.sendall(b'EVAL "while true do end" 0\r\n')
        time.sleep(0.1)
        yield
        server.client.script_kill()


@contextmanager
def loading(server):
    server.client.mset({f"filler:{n}": "x" * 40_000 for n in range(1000)})
    server.client.config_set("rdbcompression", "no")  # It answers only after each 2 MB.
    server.client.save()
    server.options += ["--key-load-delay", "1000"]
    server.restart()
    yield
    eventually(server.client.ping)


FAULTS = [killed, RedisServer.frozen, out_of_memory, read_only, busy, loading]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_hits_go_on_through_a_fault_and_redis_decides_again_after(
    own_redis, calling, caplog, fault
):
    limiter = calling(Limiter("3/minute", store=own_redis.url, timeout=TIMEOUT))
    assert admitted(limiter, 3, "spent") == 3
    limiter.ban("banned", 60)
    with fault(own_redis):
        start = time.monotonic()
        decisions = [limiter.hit("ada") for _ in range(50)]
        assert time.monotonic() - start < TIMEOUT + SLACK
        assert all(decision.degraded for decision in decisions)
        assert sum(map(bool, decisions)) == 3
        assert not limiter.hit("spent") and limiter.hit("banned").banned
    eventually(lambda: not limiter.hit("bob").degraded, 2)
    lines = [r.levelno for r in caplog.records if f":{own_redis.port}" in r.message]
    assert lines == [logging.ERROR, logging.WARNING]


def test_everyone_who_waits_on_a_frozen_redis_is_answered_and_the_loop_runs(own_redis):
    async def main():
        limiter = Limiter("9/minute", store=own_redis.url, timeout=TIMEOUT)
        hits = asyncio.gather(*(limiter.ahit(n) for n in range(500)))
        ticks = 0
        while not hits.done():
            ticks += 1
            await asyncio.sleep(0.01)
        return hits.result(), ticks

    with own_redis.frozen():
        start = time.monotonic()
        decisions, ticks = asyncio.run(main())
        with ThreadPoolExecutor(20) as pool:
            limiter = Limiter("9/minute", store=own_redis.url, timeout=TIMEOUT)
            decisions += pool.map(limiter.hit, range(20))
        assert time.monotonic() - start < 2 * (TIMEOUT + SLACK)
    assert ticks > 3 and all(d.allowed and d.degraded for d in decisions)


def test_the_deadline_holds_for_a_users_async_client(own_redis):
    async def main():
        async with redis.asyncio.Redis(port=own_redis.port) as client:
            limiter = Limiter("9/minute", store=client, timeout=TIMEOUT)
            with own_redis.frozen():
                async with asyncio.timeout(TIMEOUT + SLACK):
                    assert (await limiter.ahit("ada")).degraded
            async with asyncio.timeout(2):
                while (await limiter.ahit("ada")).degraded:
                    await asyncio.sleep(0.02)

    asyncio.run(main())


@pytest.mark.parametrize("turns", [1, 2, 4])
def test_a_blocked_loop_is_not_an_outage(redis_server, turns):
    async def main():
        limiter = Limiter("9/minute", store=redis_server.url, timeout=0.2)
        hits = asyncio.gather(*(limiter.ahit("ada") for _ in range(3)))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(0.5)
        return await hits

    assert [(d.remaining, d.degraded) for d in asyncio.run(main())] == [
        (n, False) for n in (8, 7, 6)
    ]


def test_allow_admits_all_and_raise_gives_the_cause(calling):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    with Limiter("1/minute", store=url, on_store_error="allow") as lenient:
        assert admitted(calling(lenient), 3) == 3
    with Limiter("1/minute", store=url, on_store_error="raise") as strict:
        for _ in range(2):
            with pytest.raises(StoreUnavailable) as error:
                calling(strict).hit("ada")
            assert isinstance(error.value.__cause__, redis.ConnectionError)
            assert "hunter2" not in str(error.value)


def test_a_hit_decided_in_an_outage_is_refunded_there():
    with Limiter("1/minute", store=f"redis://127.0.0.1:{free_port()}") as limiter:
        limiter.refund(limiter.hit("ada"))
        assert admitted(limiter, 2) == 1
        with pytest.raises(StoreUnavailable):
            limiter.ban("ada")


def test_calls_past_the_bound_on_waiting_go_to_the_fallback(redis_server, monkeypatch, caplog):
    async def main():
        limiter = Limiter("99/minute", store=redis_server.url)
        return await asyncio.gather(*(limiter.ahit("ada") for _ in range(20)))

    monkeypatch.setattr(loop_batcher, "MAX_WAITING", 9)
    assert [d.degraded for d in asyncio.run(main())] == [False] * 10 + [True] * 10
    assert caplog.messages == ["9 calls are already waiting for Redis"]


def test_new_keys_do_not_grow_redis_past_maxmemory(own_redis, clock):
    limiter = Limiter("9/second", store=own_redis.url, clock=clock, on_store_error="allow")
    limiter.hit("old")
    most = own_redis.client.info()["used_memory"] + 300_000
    own_redis.client.config_set("maxmemory", most)

    async def main():
        decisions = []
        for batch in range(300):
            clock.advance(2)  # So that each batch begins with a log to trim.
            keys = ["first", "old", *((batch, n) for n in range(60))]
            decisions += await asyncio.gather(*map(limiter.ahit, keys))
        return decisions

    assert any(decision.degraded for decision in asyncio.run(main()))
    assert own_redis.client.info()["used_memory"] < most + 150_000


@pytest.mark.parametrize(
    "login", ["", ":wrong@", "reader:secret@", "no-writes:secret@", "other-keys:secret@"]
)
def test_a_login_that_redis_never_accepted_is_an_error(has_redis, calling, login):
    users = "user reader on >secret ~* +get\nuser other-keys on >secret ~other:* +@all\n"
    users += "user no-writes on >secret ~* +@all -zadd\n"
    with RedisServer("--requirepass", "right", config=users, password="right") as server:
        limiter = calling(Limiter("9/minute", store=f"redis://{login}127.0.0.1:{server.port}"))
        for _ in range(2):
            with pytest.raises(StoreMisconfigured, match="refuses"):
                limiter.hit("ada")


def test_a_password_that_stops_working_is_an_outage(has_redis):
    with RedisServer("--requirepass", "old", password="old") as server:
        limiter = Limiter("9/minute", store=f"redis://:old@127.0.0.1:{server.port}")
        limiter.hit("ada")
        server.client.config_set("requirepass", "new")
        server.client.client_kill_filter(_type="normal")
        assert limiter.hit("ada").degraded
        limiter.close()


def test_the_documented_acl_is_enough(own_redis, calling):
    page = (ROOT / "docs" / "deployment.md").read_text()
    rules = page[page.index("ACL SETUSER") :].partition("```")[0].split()
    own_redis.client.execute_command(*rules)
    url = f"redis://ratelimit:PASSWORD@127.0.0.1:{own_redis.port}/2"
    for algorithm in ("sliding_window", "token_bucket"):
        own = Limiter(store=url, algorithm=algorithm, on_store_error="raise")
        limiter = calling(own)
        limiter.settle(limiter.hit("ada", 2, "3/50ms"), 3)
        assert limiter.wait("ada", limit="3/50ms")
        limiter.ban("ada"), limiter.ban("ada", 5), limiter.unban("ada"), limiter.reset("ada")
    assert own_redis.client.acl_log() == []


def test_awkward_passwords_databases_and_unix_sockets(has_redis, calling):
    password = "p@ss:w/rd#?%"
    options = ("--requirepass", password, "--unixsocket", "redis.sock")
    with RedisServer(*options, password=password) as server:
        login = "default:p%40ss%3Aw%2Frd%23%3F%25@"
        urls = [
            f"redis://{login}127.0.0.1:{server.port}/3",
            f"valkey://:p@ss:w/rd#?%25@127.0.0.1:{server.port}?db=3&decode_responses=true",
            f"unix://{login}{server.folder}/redis.sock?db=3",
        ]
        limiters = [calling(Limiter("9/minute", store=url, on_store_error="raise")) for url in urls]
        assert [limiter.hit("ada").remaining for limiter in limiters] == [8, 7, 6]
        assert list(server.client.info("keyspace")) == ["db3"]
        with pytest.raises(StoreMisconfigured, match="DB index"):
            calling(Limiter("1/s", store=urls[0] + "9")).hit("ada")


def test_tls_is_verified(has_redis, calling, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "s.pem"
    )
    options = ["--tls-port", port, "--tls-auth-clients", "no"]
    options += ["--tls-cert-file", tmp_path / "s.pem", "--tls-key-file", tmp_path / "s.pem"]
    with RedisServer(*options):
        url, trusting = f"rediss://127.0.0.1:{port}", f"?ssl_ca_certs={tmp_path}/ca.pem"
        assert not calling(Limiter("1/s", store=url + trusting, timeout=5)).hit("ada").degraded
        for unverifiable in (url, url.replace("127.0.0.1", "localhost") + trusting):
            with pytest.raises(StoreMisconfigured, match="CERTIFICATE_VERIFY_FAILED"):
                calling(Limiter("1/s", store=unverifiable, timeout=5)).hit("ada")


def test_an_outage_goes_by_the_latest_that_redis_said(own_redis):
    limiter, operator = (Limiter("3/day", store=own_redis.url) for _ in range(2))
    operator.ban("unbanned")
    assert not limiter.hit("unbanned") and admitted(limiter, 4, "reset") == 3
    operator.unban("unbanned"), operator.reset("reset")
    assert limiter.hit("unbanned") and limiter.hit("reset")
    limiter.settle(limiter.hit("overdrawn"), 50)
    own_redis.kill()
    keys = ("unbanned", "reset", "overdrawn")
    assert [limiter.hit(key).allowed for key in keys] == [True, True, False]
    limiter.close()


@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window"])
def test_a_settlement_that_failed_can_be_repeated(own_redis, clock, algorithm):
    options = {"algorithm": algorithm, "clock": clock, "on_store_error": "raise"}
    limiter = Limiter("2000/hour", store=own_redis.url, **options)
    limiter.hit("ada", 500)
    decision = limiter.hit("ada", 100)
    with out_of_memory(own_redis), pytest.raises(StoreUnavailable):
        limiter.settle(decision, 600)
    eventually(lambda: not limiter.engine.backend.store.down)
    limiter.settle(decision, 600)
    assert limiter.peek("ada").remaining == 900
    limiter.refund(decision)
    assert limiter.peek("ada").remaining == 1500


@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window"])
def test_a_long_queue_to_a_distant_redis_is_not_an_outage(redis_server, clock, algorithm):
    async def main():
        return await asyncio.gather(*(limiter.ahit(n % 50) for n in range(5000)))

    with FaultProxy(redis_server.port, latency=0.06) as proxy:
        limiter = Limiter("80/hour", store=proxy.url, algorithm=algorithm, clock=clock)
        decisions = asyncio.run(main())
    assert (sum(map(bool, decisions)), any(d.degraded for d in decisions)) == (4000, False)


def test_an_outage_met_in_a_loop_that_has_ended_does_not_last(own_redis):
    client = redis.asyncio.Redis.from_url(own_redis.url)
    limiter = Limiter("9/minute", store=client, timeout=TIMEOUT)
    with killed(own_redis):
        assert asyncio.run(limiter.ahit("ada")).degraded
    assert [asyncio.run(limiter.ahit("ada")).degraded for _ in range(2)] == [False, False]
