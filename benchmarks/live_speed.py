"""/rank with durable writes against an empty FastAPI route, turn about in one run.

    python benchmarks/live_speed.py RUN [--connections 64] [--store URL]

RUN is fitted if it is missing. Half of the requests are for users whom the model knows.
"""

import argparse
import asyncio
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import uvloop
from fastapi import FastAPI
from live_servers import Service, free_port, post, small_run

empty = FastAPI()


@empty.post("/rank")
async def nothing():
    return {}


async def drive(port, users, ids, connections, seconds):
    """Each connection waits for its answer before asking again. Gives the waits."""
    waits, deadline = [], time.perf_counter() + seconds

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (began := time.perf_counter()) < deadline:
            number = next(ids)
            body = {"id": f"r{number}", "user": users[number % len(users)], "k": 10}
            await post((reader, writer), "/rank", body)
            waits.append(time.perf_counter() - began)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(connections)))
    return waits


def compare(targets, users, connections, rounds=4, seconds=3):
    ids, results = itertools.count(time.time_ns()), {name: [] for name in targets}
    for _ in range(rounds + 1):
        for name, (port, pid) in targets.items():
            busy, began = sum(psutil.Process(pid).cpu_times()[:2]), time.perf_counter()
            waits = uvloop.run(drive(port, users, ids, connections, seconds))
            busy = sum(psutil.Process(pid).cpu_times()[:2]) - busy
            results[name].append((waits, time.perf_counter() - began, busy))
    rates = []
    for name, (_, *measured) in results.items():  # the first round warms up
        waits, elapsed, busy = zip(*measured, strict=True)
        waits = np.concatenate(waits)
        rates.append(len(waits) / sum(elapsed))
        median, p99 = 1000 * np.quantile(waits, [0.5, 0.99])
        print(
            f"{name:12} {rates[-1]:6,.0f} a second, median {median:.1f} ms, p99 {p99:.1f} ms, "
            f"{1e6 * sum(busy) / len(waits):.0f} µs of the server's CPU each"
        )
    print(f"/rank has {rates[1] / rates[0]:.2f} of the empty route's throughput")


def main():
    import longgame as lg

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--store")
    options = parser.parse_args()
    model = lg.load(small_run(options.run))
    known = model._fitted.histories.user_ids.head(2000).to_list()
    users = [name for user in known for name in (user, f"new-{user}")]
    print(model, f"and {options.connections} connections")
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,  # the usual one may be in memory
        Service(options.run, options.store or f"sqlite:///{folder}/store.db") as service,
    ):
        flags = ["--app-dir", Path(__file__).parent, "--log-level", "warning", "--no-access-log"]
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", "live_speed:empty", "--port", port, *flags]
        with subprocess.Popen(list(map(str, command))) as baseline:
            try:
                while baseline.poll() is None and not psutil.Process(baseline.pid).net_connections(
                    "tcp"
                ):
                    time.sleep(0.2)
                targets = {
                    "empty route": (port, baseline.pid),
                    "/rank": (service.port, service.process.pid),
                }
                compare(targets, users, options.connections)
            finally:
                baseline.kill()


if __name__ == "__main__":
    main()
