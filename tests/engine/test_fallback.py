"""An outage continues from the last known usage, and the store is told of it afterwards."""

import gc
import time
from contextlib import contextmanager

import pytest

from ratelimit import Limiter, Quota, RateLimitExceeded, Rule
from ratelimit.engine import last_known, write_back
from ratelimit.stores.sqlite.store import SQLiteStore
from tests.support.limiters import ALGORITHMS, admitted, every_algorithm, strict
from tests.support.processes import in_forks
from tests.support.servers import eventually
from tests.support.sites import MIDDLEWARE, Browser

EVERY_KIND = [*({"algorithm": each} for each in ALGORITHMS), {"limit": Quota(20, "month")}]


@contextmanager
def outage(server, *limiters):
    """Redis refuses writes, and keeps its data. Afterwards the limiters have written back."""
    server.client.config_set("maxmemory", 1)
    yield
    server.client.config_set("maxmemory", 0)
    for backend in (limiter.engine.backend for limiter in limiters):
        eventually(lambda b=backend: not b.store.down and not b.fallback.write_back.backlogs)


@pytest.fixture
def new(own_redis, clock):
    made = []

    def new(limit=None, **options):
        made.append(Limiter(limit, store=own_redis.url, **{"clock": clock, "timeout": 5} | options))
        return made[-1]

    yield new
    for limiter in made:
        limiter.close()


@pytest.mark.parametrize("options", EVERY_KIND, ids=str)
def test_a_flapping_redis_gives_the_limit_and_no_more(own_redis, new, options):
    limiter, observer = (new(**{"limit": "20/hour"} | options) for _ in range(2))
    total = admitted(limiter, 12)
    for hits in (3, 30):
        with outage(own_redis, limiter):
            total += admitted(limiter, hits)
        assert observer.usage("ada")[0].used == total
        total += admitted(limiter, 1)
    assert total == 20


@pytest.fixture
def one_server(tmp_path, monkeypatch):
    def open_fallback(prefix, timeout):
        return [SQLiteStore(f"{tmp_path}/server.db", prefix, timeout)]

    monkeypatch.setattr("ratelimit.stores.choose.open_fallback", open_fallback)


@pytest.mark.parametrize("limit", ["20/hour", Quota(20, "month")], ids=str)
def test_a_worker_that_gets_no_hit_still_tells_the_others_what_it_knew(
    own_redis, new, one_server, limit
):
    informed, other = new(limit), new(limit)
    assert admitted(informed, 18) == 18
    own_redis.kill()
    eventually(lambda: other.usage("ada")[0].used == 18, 5)
    assert admitted(other, 20) == 2


def test_workers_that_share_a_fallback_go_by_the_most_that_any_knew(own_redis, new, one_server):
    workers = [new("20/hour") for _ in range(4)]
    assert all(workers[n % 4].hit("ada") for n in range(19))
    with workers[0].slot("export", 1), outage(own_redis, *workers):
        extra = sum(bool(workers[n % 4].hit("ada")) for n in range(40))
        with pytest.raises(RateLimitExceeded), workers[1].slot("export", 1):
            pass
    assert 1 <= extra <= 4
    assert workers[0].usage("ada")[0].used == 19 + extra


@every_algorithm
def test_settlements_and_refunds_in_an_outage_reach_redis_once(own_redis, new, algorithm):
    limiter = new("2000/hour", algorithm=algorithm)
    settled, refunded = limiter.hit("ada", 100), limiter.hit("ada", 7)
    with outage(own_redis, limiter):
        local = limiter.hit("ada", 50)
        limiter.refund(limiter.hit("ada", 30))
        limiter.settle(settled, 900)
        limiter.refund(refunded)
        assert not limiter.hit("ada", 1100)
    assert limiter.usage("ada")[0].used == 950
    limiter.settle(local, 10)
    assert limiter.usage("ada")[0].used == 910


@pytest.mark.parametrize("first_call", [False, True])
@pytest.mark.parametrize("receipt_read", [False, True])
@pytest.mark.parametrize("options", EVERY_KIND, ids=str)
def test_lowering_an_earlier_hit_frees_its_allowance_at_once(
    own_redis, new, options, first_call, receipt_read
):
    limiter = new(**{"limit": "20/hour"} | options)
    decision = limiter.hit("ada", 20)
    assert not receipt_read or decision.receipt
    with outage(own_redis, limiter):
        assert first_call or (limiter.hit("bob").degraded and not limiter.hit("ada"))
        limiter.settle(decision, 5)
        assert admitted(limiter, 30) == 15
    assert limiter.usage("ada")[0].used == 20


@pytest.mark.parametrize("options", EVERY_KIND, ids=str)
def test_a_job_refunds_a_hit_that_was_admitted_in_an_outage(own_redis, new, options):
    limiter, job = (new(**{"limit": "20/hour"} | options) for _ in range(2))
    limiter.hit("ada", 3)
    with outage(own_redis, limiter):
        receipt = limiter.hit("ada", 10).receipt
    job.refund(receipt)
    assert job.usage("ada")[0].used == 3


def test_the_refund_of_a_hit_that_timed_out_reaches_the_copy_that_redis_got(own_redis, new):
    limiter = new("20/hour", timeout=0.2)
    limiter.hit("ada")
    with outage(own_redis, limiter):
        own_redis.client.config_set("maxmemory", 0)
        with own_redis.frozen():
            limiter.refund(limiter.hit("ada", 5))
    assert limiter.usage("ada")[0].used == 1


def test_a_ban_a_pause_and_a_slot_from_an_outage_reach_redis(own_redis, new, clock):
    limiter, other = new(), new()
    get, get_other = (
        Browser(MIDDLEWARE["flask"](limiter=each, rules=[Rule("1/minute", ban="1 day")]), None)
        for each in (limiter, other)
    )
    slot = limiter.slot("export", 1, lease=300)
    with outage(own_redis, limiter):
        assert get.statuses(2) == [200, 429]
        limiter.pause("supplier", 200)
        slot.__enter__()
    clock.advance(100)
    assert get_other().headers["retry-after"] == str(86_400 - 100)
    assert other.hit("supplier", limit="9/s").retry_after == 100
    with pytest.raises(RateLimitExceeded), other.slot("export", 1, lease=300):
        pass
    slot.__exit__()
    with other.slot("export", 1, lease=300):
        pass


def test_a_slot_that_outlives_its_lease_in_an_outage_is_still_held_after(own_redis, new):
    limiter, other = new(clock=None), new(clock=None)
    with limiter.slot("export", 1, lease=0.9):
        with outage(own_redis, limiter):
            time.sleep(1)
        with pytest.raises(RateLimitExceeded), other.slot("export", 1, lease=0.9):
            pass


def test_a_bucket_is_owed_only_what_has_not_refilled(own_redis, new, clock):
    limiter = new("10/second", algorithm="token_bucket")
    with outage(own_redis, limiter):
        for _ in range(30):
            clock.advance(1)
            assert admitted(limiter, 11) == 10
        clock.advance(0.4)
    assert limiter.peek("ada").remaining == 4


def test_known_usage_expires_during_an_outage(own_redis, new, clock):
    limiter = new("3/minute")
    limiter.hit("ada")
    clock.advance(20)
    admitted(limiter, 2)
    with outage(own_redis, limiter):
        assert limiter.hit("ada").retry_after == 40
        clock.advance(40)
        assert admitted(limiter, 3) == 1
        clock.advance(20)
        assert admitted(limiter, 3) == 2


@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window"])
def test_a_batch_whose_reply_never_came_is_not_applied_again(
    own_redis, new, algorithm, monkeypatch
):
    limiter = new("500/hour", algorithm=algorithm)
    store, lost = limiter.engine.backend.store, []
    amend = store.amend

    async def losing_the_first_reply(*arguments):
        await amend(*arguments)
        if not lost:
            lost.append(True)
            raise write_back.StoreUnavailable("no reply in time")

    monkeypatch.setattr(store, "amend", losing_the_first_reply)
    with outage(own_redis, limiter):
        assert admitted(limiter, 250) == 250
    assert (limiter.usage("ada")[0].used, lost) == (250, [True])


def test_what_is_remembered_and_kept_is_bounded(own_redis, new, clock, monkeypatch, caplog):
    monkeypatch.setattr(last_known, "MAX_KNOWN", 20)
    monkeypatch.setattr(write_back, "MAX_CHANGES", 30)
    limiter = new("1/minute")
    assert all(limiter.hit(n) for n in range(105))
    with outage(own_redis, limiter):
        assert limiter.hit("new").degraded
        assert [bool(limiter.hit(n)) for n in (0, 95, 104)] == [True, False, False]
        assert all(limiter.hit(f"first {n}") for n in range(40))
        assert "will not reach the store" in caplog.text
        clock.advance(61)  # Those have expired, which makes room.
        assert all(limiter.hit(f"second {n}") for n in range(30))
    observer = strict("1/minute", own_redis.url, clock=clock)
    assert not any(observer.peek(f"second {n}") for n in range(30))


def test_a_process_that_ends_just_after_an_outage_still_writes_back(own_redis):
    def work():
        own_redis.client.config_set("maxmemory", 1)
        assert all(limiter.hit("ada").degraded for _ in range(5))
        own_redis.client.config_set("maxmemory", 0)
        limiter.engine.backend.store._breaker.outages.clear()  # As its next probe would.

    limiter = Limiter("20/hour", store=own_redis.url)
    in_forks(1, work)
    assert limiter.usage("ada")[0].used == 5
    limiter.close()


def test_a_limiter_that_is_dropped_during_an_outage_still_writes_back(own_redis, new, clock):
    with outage(own_redis):
        assert admitted(Limiter("20/hour", store=own_redis.url, clock=clock), 5) == 5
        gc.collect()
    observer = new("20/hour")
    eventually(lambda: observer.usage("ada")[0].used == 5, 3)
    eventually(lambda: not write_back._kept, 3)
