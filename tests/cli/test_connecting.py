import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ratelimit import Limiter
from tests.support.servers import free_port


def test_options_work_before_and_after_the_subcommand(cli, redis_server, monkeypatch):
    monkeypatch.setenv("RATELIMIT_STORE", "memory://")
    with Limiter("2/hour", store=redis_server.url, prefix="shop", timeout=5) as api:
        api.hit("ada")
    options = ["--store", redis_server.url, "--prefix", "shop", "--json"]
    for split in (0, 2, 4, 5):
        assert cli(*options[:split], "top", *options[split:]).json["totals"]["counts"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "RATELIMIT_STORE"),
        (["--store", "memory://"], "private to the app"),
        (["--store", "localhost:6379"], "redis://"),
        (["--store", "memory://", "--prefix", "a b"], "prefix"),
        (["--store", "memory://", "--timeout", "0"], "timeout"),
        (["--stor", "x"], "--store"),
    ],
)
def test_bad_settings_get_one_line(cli, options, cause):
    assert cause in cli("top", *options).error(2)


def test_a_mistyped_sqlite_path_creates_no_file(cli, tmp_path):
    assert "does not exist" in cli("ban", "x", "--store", f"sqlite:///{tmp_path}/typo.db").error(3)
    assert list(tmp_path.iterdir()) == []


def test_someone_elses_database_is_left_as_it_was(cli, tmp_path):
    file = tmp_path / "shop.db"
    with closing(sqlite3.connect(file)) as db:
        db.execute("CREATE TABLE orders (id)")
    before = file.read_bytes()
    assert "no such table" in cli("top", "--store", f"sqlite:///{file}").error(3)
    assert file.read_bytes() == before


def test_a_store_that_is_down_gets_one_line_from_the_real_command():
    port = free_port()
    command = [sys.executable, "-m", "ratelimit", "top", "--store", f"redis://127.0.0.1:{port}"]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 3
    assert str(port) in line


def test_no_error_shows_a_password(cli, redis_server):
    url = f"redis://ops:hunter2@127.0.0.1:{redis_server.port}"
    for arguments, code in [
        (["top", "--store", url], 3),
        (["doctor", "--store", url], 3),
        (["top", "--store", f"{url}/zero"], 2),
        (["top", url], 2),
        (["top", f"{redis_server.url}?password=hunter2"], 2),
        ([url, "top"], 2),
    ]:
        assert "hunter2" not in cli(*arguments).error(code)
