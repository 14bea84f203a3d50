"""Direct calls on Redis, beside the peers."""

import asyncio
import socket

import uvloop

from benchmarks import peers
from benchmarks.harness import interleaved
from benchmarks.peers import ITEM, fastest, keys, ours
from benchmarks.timing import in_tasks, in_threads
from tests.support.servers import Cluster

HIT = "µs a hit"


def measure(report, server):
    _one_thread(report, server)
    hits = {"ours": ours(server.url).hit, **peers.sync_peers(server.url)}
    flush = server.client.flushall
    results = interleaved({n: in_threads(hit, keys(4000), 16, flush) for n, hit in hits.items()})
    report.table("Sync, 16 threads", results)
    report.target("16 threads, x fastest peer", fastest(results) / results["ours"][HIT], at_least=4)

    _tasks(report, "Async, one task", server.url, flush, 1, 1.4)
    _tasks(report, "Async, 64 tasks", server.url, flush, 64, 6)
    with Cluster() as cluster:

        def flush_nodes():
            for node in cluster.nodes:
                node.client.flushall()

        _tasks(report, "Cluster, 64 tasks", cluster.url, flush_nodes, 64, 3)


def _one_thread(report, server):
    raw = socket.create_connection(("127.0.0.1", server.port))
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    moving = peers.limits_strategy(server.url, "moving")
    hits = {
        "ours": ours(server.url).hit,
        **peers.sync_peers(server.url),
        "with stats: limits moving": lambda k: (
            moving.hit(ITEM, k),
            moving.get_window_stats(ITEM, k),
        ),
        "PING on a socket": lambda key: (raw.send(b"PING\r\n"), raw.recv(64)),
        "PING through redis-py": lambda key: server.client.ping(),
        "ours on SQLite": ours(f"sqlite:///{server.folder}/limits.db").hit,
    }
    flush = server.client.flushall
    results = interleaved(
        {name: in_threads(hit, keys(3000), 1, flush) for name, hit in hits.items()}
    )
    report.table("Sync, one thread", results)
    hit, cpu = results["ours"][HIT], results["ours"]["CPU µs"]
    report.target("sync, x fastest peer", fastest(results) / hit, at_least=1.5)
    report.target("sync, share of its CPU", cpu / fastest(results, "CPU µs"), at_most=0.5)
    with_stats = results["with stats: limits moving"][HIT]
    report.target("sync, x limits with remaining and reset", with_stats / hit, at_least=3)
    report.target("sync, in raw PINGs", hit / results["PING on a socket"][HIT], at_most=1.7)
    share = results["ours on SQLite"][HIT] / fastest(results)
    report.target("SQLite, share of the fastest peer's time on Redis", share, at_most=1 / 3)


def _tasks(report, title, url, flush, tasks, target):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:

        async def build():
            return {"ours": ours(url).ahit, **peers.async_peers(url)}

        hits, work = runner.run(build()), keys(2000 if tasks == 1 else 5000)
        results = interleaved({n: in_tasks(runner, h, work, tasks, flush) for n, h in hits.items()})
    report.table(title, results)
    report.target(
        f"{title}, x fastest peer", fastest(results) / results["ours"][HIT], at_least=target
    )
