"""What the transport does when things go wrong half-way."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.crc import key_slot

from ratelimit import Rule, StoreMisconfigured, StoreUnavailable
from ratelimit.atomic import Stock
from ratelimit.runtime.drivers import run
from ratelimit.transport import breaker as breaker_module
from ratelimit.transport.breaker import Breaker
from ratelimit.transport.choose import plan_topology
from ratelimit.transport.failures import is_permanent
from ratelimit.transport.runner import Runner
from ratelimit.transport.scripts import Call
from ratelimit.transport.thread_batcher import ThreadBatcher
from tests.support.limiters import strict
from tests.support.proxy import FaultProxy, Hold
from tests.support.servers import RedisServer, eventually, free_port
from tests.support.sites import MIDDLEWARE, Browser


class Store:
    def __init__(self, *errors):
        self.errors = list(errors)

    async def probe(self, key):
        if self.errors:
            raise self.errors.pop(0)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "stopped"])
def test_an_outage_ends_with_the_loop_that_was_probing(closed):
    async def fail():
        breaker.trip("node", "key", StoreUnavailable("down"))
        await asyncio.sleep(0)
        with pytest.raises(StoreUnavailable, match="down"):
            breaker.check("node")
        breaker.check("another node")

    store = Store()
    breaker, loop = Breaker(store.probe, in_loop=True), asyncio.new_event_loop()
    loop.run_until_complete(fail())
    if closed:
        loop.close()  # Unlike asyncio.run, this does not cancel the probe first.
    breaker.check("node")
    assert not breaker.outages
    loop.close()


@pytest.mark.parametrize("last", [[], [StoreMisconfigured("wrong")]], ids=["back", "misconfigured"])
def test_the_probe_goes_on_until_redis_answers(monkeypatch, last):
    monkeypatch.setattr(breaker_module, "PROBE_INTERVAL", 0.001)
    store = Store(StoreUnavailable("down"), StoreUnavailable("down"), *last)
    breaker = Breaker(store.probe, in_loop=False)
    for _ in range(2):
        breaker.trip("node", "key", StoreUnavailable("down"))
    eventually(lambda: not breaker.outages)
    assert not store.errors


def test_a_part_that_fails_gives_back_what_earlier_parts_took(cluster):
    full = cluster.owner(key_slot(b"site"))
    other = next(key for key in "abcdefgh" if cluster.owner(key_slot(key.encode())) is not full)
    rules = [Rule("5/hour", key=other), Rule("50/hour", key="site")]
    with strict(None, cluster.url) as limiter, asyncio.Runner() as runner:
        get = Browser(MIDDLEWARE["starlette"](limiter=limiter, rules=rules), runner)
        assert get.statuses(1) == [200]
        full.client.config_set("maxmemory", 1)  # It still answers the look beforehand.
        try:
            assert get.statuses(1) == [503]
        finally:
            full.client.config_set("maxmemory", 0)
    clients = [node.client for node in cluster.primaries]
    assert [each.zcard(key) for each in clients for key in each.keys("*:3600000:*")] == [1, 1]


def test_an_error_that_waiting_cannot_mend_is_told_from_an_outage(own_redis):
    def failure():
        with pytest.raises(StoreUnavailable) as caught:
            run(runner.run(Call("ZCARD", ["{text}"], [])))
        return caught.value

    runner = Runner(plan_topology(own_redis.url, "ratelimit", 5)())
    own_redis.client.set("{text}", "x")
    assert is_permanent(failure())
    own_redis.kill()
    assert not is_permanent(failure())


def test_a_server_that_is_no_redis_is_named_as_the_failure(calling):
    def answer():
        with listener.accept()[0] as client:
            client.recv(65536)
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            listener.close()
            client.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        port = listener.getsockname()[1]
        pool.submit(answer)
        with pytest.raises(StoreUnavailable, match=str(port)):
            calling(Stock("shop", store=f"redis://127.0.0.1:{port}", timeout=5)).get("hat")


def test_a_redis_with_too_many_clients_says_so(own_redis, calling):
    def says_so():
        with pytest.raises(StoreUnavailable) as error:
            calling(Stock("shop", store=own_redis.url, timeout=0.2)).get("hat")
        return "max number of clients" in str(error.value)

    own_redis.client.config_set("maxclients", 1)
    eventually(says_so)  # Redis hangs up at once, and its reset may overtake its message.


def test_a_call_of_several_keys_waits_for_its_slot_to_finish_moving(cluster):
    patient, hasty = (Stock("waits", store=cluster.url, timeout=each) for each in (10, 0.1))
    patient.add("hat", 2)
    with ThreadPoolExecutor(1) as pool:
        with cluster.moving(key_slot(b"waits")):
            sale = pool.submit(patient.take, "hat", order_id=1)
            with pytest.raises(StoreUnavailable):
                hasty.take("hat", order_id=2)
        assert sale.result()
    assert patient.get("hat") == 1


def test_a_slot_that_has_moved_is_remembered(cluster):
    stock, slot = Stock("remembered", store=cluster.url, timeout=5), key_slot(b"remembered")
    stock.get("hat")
    former = cluster.owner(slot)
    with cluster.moving(slot):
        pass
    former.client.config_resetstat()
    assert [stock.get("hat") for _ in range(3)] == [0] * 3
    assert former.client.info("errorstats")["errorstat_MOVED"]["count"] == 1


def test_a_cluster_is_found_through_the_first_node_that_answers(cluster):
    url = cluster.url.replace("//", f"//127.0.0.1:{free_port()},")
    assert strict("9/minute", url).hit("ada")


def test_a_call_follows_the_sentinels_when_its_primary_has_died(redis_server, own_redis):
    config = f"sentinel monitor main 127.0.0.1 {own_redis.port} 1\nrequirepass secret\n"
    with RedisServer("--sentinel", config=config, password="secret") as sentinel:
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/main"
        with pytest.raises(StoreMisconfigured, match="sentinel_password"):
            strict("9/minute", url).hit("ada")
        stock = Stock("shop", store=f"{url}?sentinel_password=secret", timeout=5)
        stock.add("hat", 1)
        own_redis.kill()
        sentinel.client.sentinel_remove("main")
        sentinel.client.sentinel_monitor("main", "127.0.0.1", redis_server.port, 1)
        assert stock.add("hat", 5) == 5


class Interrupt(BaseException):
    pass


class StuckPipeline:
    """Its first round trip waits for `go`, and is then interrupted."""

    def __init__(self):
        self.entered, self.go = threading.Event(), threading.Event()

    async def deliver(self, calls):
        if not self.entered.is_set():
            self.entered.set()
            self.go.wait(10)
            raise Interrupt
        for call in calls:
            call.result = call.keys


def test_a_thread_takes_over_from_a_leader_that_left_without_a_word(monkeypatch):
    pipeline = StuckPipeline()
    batcher = ThreadBatcher(lambda: pipeline, has_extras=False, max_overdue=float("inf"))
    with ThreadPoolExecutor(2) as pool, monkeypatch.context() as patch:
        leader = pool.submit(run, batcher.send(Call("GET", "a", ())))
        pipeline.entered.wait()
        follower = pool.submit(run, batcher.send(call := Call("GET", "b", ())))
        eventually(lambda: call.lock and call.lock.locked())
        patch.setattr(batcher, "_leave", lambda *_: None)  # As if a signal had come just there.
        pipeline.go.set()
        assert (type(leader.exception()), follower.result(5)) == (Interrupt, "b")


def test_the_calls_of_an_interrupted_leader_are_sent_by_the_next():
    class Pipeline(StuckPipeline):
        async def deliver(self, calls):
            if len(calls) > 1:
                raise Interrupt
            await super().deliver(calls)

    pipeline = Pipeline()
    batcher, calls = (
        ThreadBatcher(lambda: pipeline, has_extras=False, max_overdue=0),
        [Call("GET", n, ()) for n in "abc"],
    )
    with ThreadPoolExecutor(3) as pool:
        sent = []
        for call in calls:
            call.deadline = time.monotonic() + 5
            sent.append(pool.submit(run, batcher.send(call)))
            eventually(
                lambda c=call: (
                    c.lock and (c is calls[0] or c.lock.locked()) and pipeline.entered.is_set()
                )
            )
        pipeline.go.set()
        assert (type(sent[1].exception()), sent[2].result()) == (Interrupt, "c")


def test_a_thread_gives_up_on_a_leader_that_is_long_overdue():
    pipeline = StuckPipeline()
    batcher = ThreadBatcher(lambda: pipeline, has_extras=False, max_overdue=0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, batcher.send(Call("GET", "a", ())))
        pipeline.entered.wait()
        with pytest.raises(TimeoutError):
            run(batcher.send(Call("GET", "b", ())))
        pipeline.go.set()


def test_a_batch_whose_task_is_cancelled_is_sent_again_and_counts_once(redis_server, clock):
    async def main():
        await limiter.ahit("warm")
        proxy.inject(late := Hold(), when=lambda request: request.data.count(b"{ada}") > 6)
        hits = [asyncio.create_task(limiter.ahit("ada")) for _ in range(6)]
        await asyncio.to_thread(late.arrived.wait)
        for task in asyncio.all_tasks() - {asyncio.current_task(), *hits}:
            task.cancel()
        hits.append(asyncio.create_task(limiter.ahit("ada")))
        late.deliver()
        return [decision.remaining for decision in await asyncio.gather(*hits)]

    with FaultProxy(redis_server.port) as proxy:
        limiter = strict("9/minute", proxy.url, algorithm="token_bucket", clock=clock)
        assert asyncio.run(main()) == [8, 7, 6, 5, 4, 3, 2]
        assert limiter.peek("ada").remaining == 2


def test_a_batch_that_has_trimmed_a_long_log_sends_its_other_calls_back(own_redis, clock):
    async def main():
        return await asyncio.gather(*map(limiter.ahit, ["warm", "ada", "bob", "bob"]))

    limiter = strict("5000/minute", own_redis.url, clock=clock)
    limiter.hit("ada")
    (key,) = own_redis.client.keys("*{ada}*")
    own_redis.client.zadd(key, {f"{n:x}/5000": 1 for n in range(1500)})
    calls = own_redis.calls("evalsha")
    assert [each.remaining for each in asyncio.run(main())] == [4999, 4998, 4999, 4998]
    assert own_redis.calls("evalsha") - calls == 3
