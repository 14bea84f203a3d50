import json
import re

import pytest

from ratelimit import Limiter
from ratelimit.cli import top
from tests.cli.conftest import on_redis


def test_top_puts_the_fullest_first_from_every_node(cli, limiter):
    api, login = limiter("100/hour", name="api"), limiter("4/hour", name="Login")
    for user in range(1, 61):
        api.hit(f"user:{user}", user)
    login.hit("ada", 4)
    login.hit("bob", 3)
    api.ban("eve", 60)
    seen = cli("top", "-n", 3, "--json").json
    assert [count["key"] for count in seen["counts"]] == [["ada"], ["bob"], ["user:60"]]
    assert [ban["key"] for ban in seen["bans"]] == [["eve"]]
    assert seen["totals"] == {"counts": 62, "full": 1, "bans": 1}
    assert cli("top", "--rule", "login", "--json").json["totals"]["counts"] == 2


@on_redis
def test_a_fuller_count_has_a_longer_bar(cli, limiter):
    api = limiter("4/hour")
    api.hit("ada", 4)
    api.hit("bob", 1)
    bars = [line.count("━") for line in cli("top").out.splitlines() if "/4" in line]
    assert bars == [12, 3]


@on_redis
def test_top_scans_and_passes_over_what_is_not_a_count(cli, limiter, redis_server):
    limiter().hit("ada")
    redis_server.client.mset({"session:1": "x", "ratelimit:v1:{odd}": "x"})
    before = redis_server.calls("keys"), redis_server.calls("scan")
    assert cli("top", "--json").json["totals"]["counts"] == 1
    assert redis_server.calls("keys") == before[0]
    assert redis_server.calls("scan") > before[1]


def test_top_goes_through_sentinels(cli, sentinels):
    with Limiter("2/hour", store=sentinels.url, timeout=5) as api:
        api.hit("ada")
    assert "ada" in cli("top", "--store", sentinels.url).out


@on_redis
@pytest.mark.parametrize("on_terminal", [False, True])
def test_live_follows_changes_until_interrupted(cli, limiter, monkeypatch, on_terminal):
    api = limiter("9/hour")
    api.hit("ada")
    pauses = []

    class Time:
        def sleep(self, seconds):
            pauses.append(seconds)
            if len(pauses) == 2:
                raise KeyboardInterrupt
            api.hit("ada")

    monkeypatch.setattr(top, "time", Time())
    if on_terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
    result = cli("top", "--live", "--every", "5s", *["--json"] * (not on_terminal))
    assert (result.code, pauses) == (0, [5, 5])
    if on_terminal:
        assert re.search(r"1/9.*\x1b\[2K.*2/9", result.out, re.DOTALL)  # Erased, then redrawn.
    else:
        frames = map(json.loads, result.out.splitlines())
        assert [frame["counts"][0]["used"] for frame in frames] == [1, 2]
