"""Waiting for a lock or a message: for how long, and through what."""

import time
from datetime import timedelta

import pytest

from ratelimit import StoreUnavailable
from ratelimit.atomic import Lock, LockTimeout, Queue
from ratelimit.runtime.threads import NoThread, in_thread
from tests.support.proxy import FaultProxy
from tests.support.servers import RedisServer, eventually


def blocked_on(server, count):
    eventually(lambda: server.client.info("clients")["blocked_clients"] == count)


@pytest.mark.parametrize("wait", [0.05, "50 ms", " 0.05 Seconds ", timedelta(milliseconds=50)])
def test_a_wait_is_any_duration(url, wait):
    lock = Lock("orders", store=url, wait=wait, timeout="5 seconds")
    started = time.monotonic()
    with lock, pytest.raises(LockTimeout, match=r"within 0\.05 s"):
        assert not in_thread(lambda: lock.acquire(wait)).result(5)
        in_thread(lock.__enter__).result(5)
    assert Queue("mail", store=url).get(wait) is None
    assert time.monotonic() - started >= 0.15


@pytest.mark.parametrize("zero", [0, "0", "0 seconds", timedelta(0)])
def test_a_wait_or_a_delay_may_be_zero(url, zero):
    queue = Queue("mail", store=url)
    assert queue.get(zero) is None
    queue.put("x")
    assert queue.get(zero).nack(zero)
    assert queue.get(zero)


def test_waiters_outlast_a_restart(own_redis):
    own_redis.client.hset("ratelimit:v1:lock:{orders}", mapping={"owner": "x", "ends": 2**52})
    options = {"store": own_redis.url, "timeout": 0.2}
    queue, lock = Queue("mail", **options), Lock("orders", **options)
    consumers, acquirer = [in_thread(queue.get) for _ in range(2)], in_thread(lock.acquire)
    blocked_on(own_redis, 2)
    own_redis.kill()
    consumers.append(in_thread(lambda: queue.get(30)))  # This one begins during the outage.
    time.sleep(0.4)
    own_redis.start()
    for _ in consumers:
        Queue("mail", store=own_redis.url, timeout=5).put("x")
    assert [consumer.result(10).tries for consumer in consumers] == [1, 1, 1]
    assert acquirer.result(10)


def test_a_consumer_outlasts_a_failover(own_redis):
    with RedisServer() as successor, FaultProxy(own_redis.port) as address:
        consumer = in_thread(Queue("mail", store=address.url, timeout=0.2).get)
        blocked_on(own_redis, 1)
        own_redis.client.replicaof("127.0.0.1", successor.port)
        eventually(lambda: own_redis.calls("evalsha") > 4)
        address.upstream = successor.port
        Queue("mail", store=successor.url).put("x")
        assert consumer.result(15).body == b"x"


def test_a_wait_that_ends_during_an_outage_raises(own_redis, calling):
    own_redis.kill()
    started = time.monotonic()
    with pytest.raises(StoreUnavailable):
        calling(Queue("mail", store=own_redis.url)).get(0.3)
    assert time.monotonic() - started >= 0.3


def test_a_consumer_does_not_wait_out_an_error_that_will_not_pass(redis_server, url):
    redis_server.client.set("ratelimit:v1:queue:{mail}", "not a stream")
    with pytest.raises(StoreUnavailable, match="WRONGTYPE"):
        in_thread(Queue("mail", store=url).get).result(10)


def test_a_waiter_polls_if_it_can_have_no_thread_to_block_in(redis_server, monkeypatch):
    def no_thread(work):
        raise NoThread("can't start new thread")

    monkeypatch.setattr("ratelimit.atomic.waiting.in_thread", no_thread)
    assert Queue("mail", store=redis_server.client).get(0.2) is None
