import json
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from ratelimit import Limiter
from ratelimit.cli.app import execute


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def error(self, code):
        """The message, which must be one line and all that was printed."""
        assert (self.code, self.out) == (code, "")
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command line in this process."""
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)

    def cli(*arguments):
        capsys.readouterr()
        code = execute([str(argument) for argument in arguments])
        return Result(code, *capsys.readouterr())

    return cli


@pytest.fixture(params=["redis", "cluster", "sqlite"])
def store(request, store_named, monkeypatch):
    """Each store that an operator can look into, as $RATELIMIT_STORE."""
    url = store_named(request.param)
    monkeypatch.setenv("RATELIMIT_STORE", url)
    with Limiter("1/hour", store=url, timeout=5) as first:
        first.peek("nobody")  # An app's first call makes the SQLite file.
    return url


on_redis = pytest.mark.parametrize("store", ["redis"], indirect=True)


@pytest.fixture
def limiter(store):
    with ExitStack() as made:
        yield lambda limit="2/hour", **options: made.enter_context(
            Limiter(limit, store=store, timeout=5, on_store_error="raise", **options)
        )
