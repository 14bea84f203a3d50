"""Which count a rule uses: it goes by what the rule is and where it applies, never by order."""

import gc
import subprocess
import sys
import tracemalloc
from itertools import pairwise

import flask
import flask_restful
import pytest
from fastapi import Depends, FastAPI
from starlette.testclient import TestClient

from ratelimit import Limiter, Rule, by_header
from ratelimit.fastapi import rate_limit
from tests.support import sites

ONE = "1/minute"


@pytest.fixture
def deploy(store_named, clock):
    """Gives each deploy's limiter, all on one store."""
    store = store_named("sqlite")
    return lambda: Limiter(store=store, clock=clock)


def with_dependencies(limiter, paths):
    app = FastAPI()
    for path in paths:
        app.get(path, dependencies=[Depends(rate_limit(limiter, ONE))])(lambda: None)
    return app


def fastapi_from_a_factory(limiter, paths):
    app = FastAPI()
    for path in paths:
        app.get(path)(limiter.limit(ONE)(lambda: None))
    return app


def flask_from_a_factory(limiter, paths):
    app = flask.Flask(__name__)
    for path in paths:
        app.add_url_rule(path, path, limiter.limit(ONE)(lambda: ""))
    return app


def behind_a_careless_decorator(limiter, paths):
    def without_wraps(view):
        return lambda: view()

    app = flask.Flask(__name__)
    for path in paths:
        app.add_url_rule(path, path, without_wraps(limiter.limit(ONE)(lambda: "")))
    return app


def restful_from_a_factory(limiter, paths):
    api, limit = flask_restful.Api(flask.Flask(__name__)), limiter.limit(ONE)
    for path in paths:

        class Item(flask_restful.Resource):
            method_decorators = (limit,)

            def get(self): ...

        api.add_resource(Item, path, endpoint=path)
    return api.app


BUILDERS = [
    with_dependencies,
    fastapi_from_a_factory,
    flask_from_a_factory,
    behind_a_careless_decorator,
    restful_from_a_factory,
]


@pytest.mark.parametrize("build", BUILDERS)
def test_alike_limits_keep_their_own_counts_in_any_order(browse, deploy, build):
    get = browse(build(deploy(), ["/a", "/b"]))
    assert get.statuses(2, "/a") == [200, 429]
    get = browse(build(deploy(), ["/new", "/b", "/a"]))
    assert [get(path).status_code for path in ("/new", "/b", "/a")] == [200, 200, 429]


@pytest.mark.parametrize("build", BUILDERS)
def test_a_new_route_never_takes_over_an_old_routes_count(browse, deploy, build):
    assert browse(build(deploy(), ["/old"])).statuses(2, "/old") == [200, 429]
    assert browse(build(deploy(), ["/new", "/old"]))("/new").status_code == 200


def search(): ...


def test_a_limit_that_has_no_twin_keeps_the_name_that_its_counts_are_stored_under(browse):
    events = []
    limiter = Limiter("9/minute", on_decision=events.append)
    app = with_dependencies(limiter, ["/a"])
    app.get("/b")(limiter.limit(ONE, key=by_header("X-Key"), methods="get")(search))
    rules = [Rule(), Rule("5/hour", path="/b"), Rule("5/hour", path="/b", shadow=True)]
    get = browse(sites.asgi.RateLimitMiddleware(app, limiter, rules=rules))
    get("/a"), get("/b")
    assert {event.rule for event in events} == {
        "9/1m",
        "/b 5/1h",
        "/b 5/1h trial (shadow)",
        f"{__name__} 1/1m",
        f"{__name__}.search GET 1/1m by_header(x-key)",
    }


def test_alike_rules_are_told_apart_by_their_options_in_any_order(browse, deploy):
    rules = [Rule("4/minute"), Rule("4/minute", cost=2)]
    for listed, remaining in [(rules, "2"), (rules[::-1], "0")]:
        get = browse(sites.MIDDLEWARE["starlette"](limiter=deploy(), rules=listed))
        assert get().headers["x-ratelimit-remaining"] == remaining


def test_rules_that_cannot_be_told_apart_ask_for_a_name(limiter):
    rules = [Rule(ONE, key=lambda request: "a"), Rule(ONE, key=lambda request: "b")]
    with pytest.raises(ValueError, match="name="):
        sites.asgi.RateLimitMiddleware(sites.starlette_app(), limiter, rules=rules)
    with pytest.raises(ValueError, match="name="):
        limiter.limit(ONE, key=rules[0].key)(limiter.limit(ONE, key=rules[1].key)(lambda: None))


def test_dependencies_that_cannot_be_told_apart_stop_start_up_or_fail_only_their_route(
    browse, limiter
):
    alike = [Depends(rate_limit(limiter, ONE, key=lambda request, n=n: n)) for n in "ab"]
    app = FastAPI()
    app.get("/", dependencies=alike)(lambda: None)
    app.get("/other")(lambda: None)
    assert [browse(app)(path).status_code for path in ("/", "/other")] == [500, 200]
    with pytest.raises(RuntimeError, match="name="), TestClient(app):
        pass


def restful(limiter):
    class Item(flask_restful.Resource):
        method_decorators = (limiter.limit("2/minute"), limiter.limit("9/minute"))

        def get(self): ...

    api = flask_restful.Api(flask.Flask(__name__))
    api.add_resource(Item, "/")
    return api.app


def limited_inside_a_view(limiter):
    app = flask.Flask(__name__)

    @app.get("/")
    def view():
        @limiter.limit("2/minute")
        def work():
            return ""

        return work()

    return app


@pytest.mark.parametrize("build", [restful, limited_inside_a_view])
def test_a_limit_that_is_applied_at_each_request_has_one_count_and_keeps_nothing(limiter, build):
    get = build(limiter).test_client().get
    assert [get("/").status_code for _ in range(3)] == [200, 200, 429]
    tracemalloc.start()
    sizes = []
    for _ in range(4):
        for _ in range(40):
            get("/").close()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # A leak shows in every round, and a table that Python happens to resize in only one.
    assert min(after - before for before, after in pairwise(sizes)) < 40 * 200


SCRIPT = """
import sys
from ratelimit import Limiter, RateLimitExceeded

limiter = Limiter(store=sys.argv[1])

@limiter.throttle("5/minute")
def job(): ...

def work(times=4):
    for _ in range(times):
        try:
            job()
            print("admitted")
        except RateLimitExceeded:
            pass

if __name__ == "__main__":
    work()
"""


@pytest.fixture
def python(tmp_path, store_named):
    """Runs Python beside a package with a throttled function, and counts the admitted calls."""
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/jobs.py").write_text(SCRIPT)

    def python(*arguments):
        command = [sys.executable, *arguments, store_named("sqlite")]
        return subprocess.check_output(command, cwd=tmp_path, text=True).count("admitted")

    return python


@pytest.mark.parametrize(
    "as_script", [["shop/jobs.py"], ["-m", "shop.jobs"]], ids=["file", "module"]
)
def test_a_function_has_one_count_whether_it_is_run_as_a_script_or_imported(python, as_script):
    assert [python(*as_script), python("-c", "from shop.jobs import work; work()")] == [4, 1]


def test_a_script_finds_the_counts_that_are_stored_under_main(python, store_named):
    Limiter("5/minute", name="__main__.job 5/1m", store=store_named("sqlite")).hit("everyone", 3)
    assert python("shop/jobs.py") == 2


def test_a_ban_on_one_route_does_not_reach_a_route_with_another_limit(browse, limiter):
    app = FastAPI()
    for path, limit in {"/login": ONE, "/search": "9/minute"}.items():
        app.get(path, dependencies=[Depends(rate_limit(limiter, limit, ban=900))])(lambda: None)
    get = browse(app)
    assert get.statuses(2, "/login") + get.statuses(1, "/search") == [200, 429, 200]


def test_a_ban_runs_to_its_end_when_its_unnamed_rule_is_tightened(site, deploy, clock):
    assert site("2/minute", ban="1 hour", limiter=deploy()).statuses(3) == [200, 200, 429]
    clock.advance(600)
    assert site(ONE, ban="1 hour", limiter=deploy())().headers["retry-after"] == "3000"


def test_reset_finds_the_counts_of_alike_limits_in_a_process_that_serves_no_requests(
    browse, deploy
):
    get = browse(flask_from_a_factory(deploy(), ["/a", "/b"]))
    assert get.statuses(2, "/a") == [200, 429]
    flask_from_a_factory(in_a_shell := deploy(), ["/a", "/b"])
    in_a_shell.reset("203.0.113.7")
    assert get("/a").status_code == 200
