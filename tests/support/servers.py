"""Real servers on free loopback ports. Each is a context manager that stops what it started."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

ROOT = Path(__file__).parents[2]
REDIS_SERVER = os.environ.get("REDIS_SERVER") or shutil.which("redis-server")
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")

_taken = set()


def free_port():
    """Below the ephemeral range, so that no client takes it while its server is restarting."""
    while True:
        port = random.SystemRandom().randrange(11000, 21000)
        with suppress(OSError), socket.socket() as probe, socket.socket() as bus:
            probe.bind(("127.0.0.1", port))
            bus.bind(("127.0.0.1", port + 10000))
            if port not in _taken:
                _taken.add(port)
                return port


def eventually(condition, seconds=15, what="the condition"):
    """Poll until the condition is true, and return its value."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError, redis.RedisError):
            if value := condition():
                return value
        if time.monotonic() > deadline:
            raise AssertionError(f"{what} did not come true in {seconds} s")
        time.sleep(0.02)


def listening(port):
    socket.create_connection(("127.0.0.1", port), 1).close()
    return True


class RedisServer:
    def __init__(self, *options, config="", password=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="redis-"))
        self.options = [str(option) for option in options]
        (self.folder / "redis.conf").write_text(config)
        self.client = redis.Redis(
            "127.0.0.1",
            self.port,
            password=password,
            socket_timeout=10,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )

    def start(self):
        command = [REDIS_SERVER, "redis.conf", "--port", str(self.port), "--bind", "127.0.0.1"]
        command += [] if "--sentinel" in self.options else ["--save", ""]
        self.process = subprocess.Popen(
            command + self.options, cwd=self.folder, stdout=subprocess.DEVNULL
        )
        eventually(lambda: listening(self.port), what="redis-server's start")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.kill()
        self.start()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def calls(self, command):
        return self.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


_QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def _synced(replica):
    return replica.client.info("replication").get("master_link_status") == "up"


class Sentinels(ExitStack):
    """Three Sentinels, a primary and a replica."""

    def __enter__(self):
        self.primary = self.enter_context(RedisServer(*_QUICK_SYNC))
        self.replica = self.enter_context(
            RedisServer("--replicaof", "127.0.0.1", self.primary.port)
        )
        eventually(lambda: _synced(self.replica), what="replication")
        config = (
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 2\n"
            "sentinel down-after-milliseconds main 500\nsentinel failover-timeout main 2000\n"
        )
        self.sentinels = [
            self.enter_context(RedisServer("--sentinel", config=config)) for _ in range(3)
        ]
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/main"

        def acquainted(sentinel):
            state = sentinel.client.sentinel_master("main")
            return state["num-other-sentinels"] == 2 and state["num-slaves"] == 1

        eventually(lambda: all(map(acquainted, self.sentinels)), what="the Sentinels' meeting")
        return self


class Cluster(ExitStack):
    """Three primaries, and if asked, a replica of each."""

    def __init__(self, replicas=False):
        super().__init__()
        self._size = 6 if replicas else 3

    def __enter__(self):
        options = ("--cluster-enabled", "yes", "--cluster-require-full-coverage", "no")
        options += ("--cluster-node-timeout", 1000 if self._size == 6 else 15000, *_QUICK_SYNC)
        options += ("--cluster-replica-validity-factor", 0, "--repl-ping-replica-period", 1)
        self.nodes = [self.enter_context(RedisServer(*options)) for _ in range(self._size)]
        self.primaries, self.replicas = self.nodes[:3], self.nodes[3:]
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{n.port}" for n in self.primaries)
        self.ids = {node: self.command(node, "MYID").decode() for node in self.nodes}
        for index, node in enumerate(self.primaries):
            self.command(node, "SET-CONFIG-EPOCH", index + 1)
            self.command(node, "ADDSLOTS", *range(16384 * index // 3, 16384 * (index + 1) // 3))
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                self.command(node, "MEET", "127.0.0.1", other.port)
        for replica, primary in zip(self.replicas, self.primaries, strict=False):
            eventually(lambda r=replica, p=primary: self.command(r, "REPLICATE", self.ids[p]))

        def formed(node):
            state = self.command(node, "INFO")
            knows_replicas = self.command(node, "NODES").count(b"slave") == len(self.replicas)
            return b"cluster_state:ok" in state and b"slots_ok:16384" in state and knows_replicas

        eventually(lambda: all(map(formed, self.nodes)), 30, "the cluster's forming")
        eventually(lambda: all(map(_synced, self.replicas)), what="replication")
        return self

    def command(self, node, *words):
        return node.client.execute_command("CLUSTER", *words)

    def owner(self, slot):
        ranges = self.command(next(n for n in self.nodes if n.process.poll() is None), "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    @contextmanager
    def moving(self, slot):
        """Hold a slot half moved. Gives a function that carries some of its keys over."""
        source = self.owner(slot)
        target = next(node for node in self.primaries if node is not source)

        def carry(most=1000):
            if keys := self.command(source, "GETKEYSINSLOT", slot, most):
                source.client.execute_command(
                    "MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys
                )
            return keys

        self.command(target, "SETSLOT", slot, "IMPORTING", self.ids[source])
        self.command(source, "SETSLOT", slot, "MIGRATING", self.ids[target])
        try:
            yield carry
        finally:
            while carry():
                pass
            for node in dict.fromkeys([target, source, *self.primaries]):
                self.command(node, "SETSLOT", slot, "NODE", self.ids[target])


@contextmanager
def process(command, **options):
    """A process in a group of its own, so that its workers end with it."""
    started = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield started
    finally:
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


@contextmanager
def web_server(server, app, *options, workers=1, env=None):
    """Run `module:app` under uvicorn, hypercorn or gunicorn. Gives its URL."""
    port = free_port()
    address = {
        "uvicorn": ["--port", str(port), "--log-level", "warning", "--backlog", "4096"],
        "hypercorn": ["--bind", f"127.0.0.1:{port}", "--log-level", "warning"],
        "gunicorn": ["--bind", f"127.0.0.1:{port}", "--log-level", "warning", "--backlog", "4096"],
    }[server]
    command = [sys.executable, "-m", server, *address, "--workers", str(workers), *options, app]
    with process(command, cwd=ROOT, env={**os.environ, **(env or {})}):
        eventually(lambda: listening(port), 30, f"{server}'s start")
        yield f"http://127.0.0.1:{port}"


@contextmanager
def nginx(upstream):
    """A proxy that reaches the upstream from 127.0.0.1. Gives its URL."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        temps = "".join(
            f"{kind}_temp_path {folder}/{kind};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}
            http {{ access_log off; {temps}
                server {{ listen 127.0.0.1:{port}; location / {{
                    proxy_pass {upstream};
                    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            }} }} }}""")
        with process([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]):
            eventually(lambda: listening(port), what="nginx's start")
            yield f"http://127.0.0.1:{port}"
