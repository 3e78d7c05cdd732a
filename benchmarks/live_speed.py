"""/rank with durable writes against an empty FastAPI route, turn about in one run.

    python benchmarks/live_speed.py FOLDER [--connections 64] [--store URL] [--record]

The models are fitted into FOLDER if they are missing. Half of the requests are for users whom the
model knows. The empty route is sent the same bodies, and does not read them. Waits are measured
with requests arriving at random, at half of the highest rate, and count from when each was due.
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import uvloop
from fastapi import FastAPI
from live_servers import Service, free_port, post, small_run
from recorded import markdown, record

ITEMS, CANDIDATES = 50_000, 200
empty = FastAPI()


@empty.post("/rank")
async def nothing():
    return {}


def large_run(folder):
    """Its speed does not depend on how well it was trained."""
    if not folder.exists():
        from scale import generate

        import longgame as lg

        with tempfile.TemporaryDirectory() as scratch:
            generate(log := Path(scratch, "log.csv"), 120_000, 3_000, ITEMS, 0)
            lg.fit(log, steps=20, value_events=20_000, out=folder)
    return folder


def bodies(run, candidates):
    """Endless requests as text, so that making them costs the client next to nothing."""
    import longgame as lg

    fitted, random = lg.load(run)._fitted, np.random.default_rng(0)
    items, known = fitted.scorer.catalogue.names, fitted.histories.user_ids.head(500)

    def rest(user):
        chosen = random.choice(len(items), candidates, replace=False)
        scored = [{"item": items[item], "score": round(random.random(), 6)} for item in chosen]
        return json.dumps({"user": user, "k": 10, "candidates": scored or None})[1:]

    rests = itertools.cycle([rest(name) for user in known for name in (user, f"new-{user}")])
    return (f'{{"id": "r{n}", {next(rests)}' for n in itertools.count(time.time_ns()))


async def drive(port, requests, connections, seconds, rate=None):
    """With no `rate`, each connection asks again as soon as it is answered. Gives the waits."""
    waits, start = [], time.perf_counter()
    gaps = np.random.default_rng(0).exponential(1 / (rate or 1), 1_000_000)
    arrivals = iter(start + 0.1 + gaps.cumsum())

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (due := next(arrivals) if rate else time.perf_counter()) < start + seconds:
            if (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            began = min(due, time.perf_counter())
            await post((reader, writer), "/rank", next(requests))
            waits.append(time.perf_counter() - began)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(connections)))
    return waits


def compare(ours, theirs, requests, options):
    totals = np.zeros((options.rounds + 1, 2, 3))
    for turn, (side, (port, pid)) in itertools.product(totals, enumerate([ours, theirs])):
        busy, began = sum(psutil.Process(pid).cpu_times()[:2]), time.perf_counter()
        count = len(uvloop.run(drive(port, requests, options.connections, options.seconds)))
        busy = sum(psutil.Process(pid).cpu_times()[:2]) - busy
        turn[side] = count, time.perf_counter() - began, busy
    count, elapsed, busy = totals[1:].sum(axis=0).T  # the first round warms up
    rate, seconds = count / elapsed, options.rounds * options.seconds
    waits = uvloop.run(drive(ours[0], requests, options.connections, seconds, rate[0] / 2))
    median, p99 = 1000 * np.quantile(waits, [0.5, 0.99])
    return {
        "a second": f"{rate[0]:,.0f}",
        "an empty route": f"{rate[1]:,.0f}",
        "share": f"{rate[0] / rate[1]:.3f}",
        "CPU each, µs": f"{1e6 * busy[0] / count[0]:,.0f} and {1e6 * busy[1] / count[1]:.0f}",
        "at half that load: median, p99": f"{median:.1f} ms, {p99:.1f} ms",
    }


@contextmanager
def empty_route():
    flags = ["--app-dir", Path(__file__).parent, "--log-level", "warning", "--no-access-log"]
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "live_speed:empty", "--port", port, *flags]
    with subprocess.Popen(list(map(str, command))) as server:
        try:
            while server.poll() is None and not psutil.Process(server.pid).net_connections("tcp"):
                time.sleep(0.2)
            yield port, server.pid
        finally:
            server.kill()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--store")
    parser.add_argument("--record", action="store_true")
    options, rows = parser.parse_args(), []
    cases = {
        f"{CANDIDATES} scored candidates of {ITEMS:,} items": (large_run, CANDIDATES),
        "the best of 60 items": (small_run, 0),
    }
    for name, (fitted, candidates) in cases.items():
        run = fitted(options.folder / fitted.__name__)
        with (
            tempfile.TemporaryDirectory(dir=".") as folder,  # the usual one may be in memory
            Service(run, options.store or f"sqlite:///{folder}/store.db") as service,
            empty_route() as baseline,
        ):
            ours = service.port, service.process.pid
            rows.append(
                {"request": name} | compare(ours, baseline, bodies(run, candidates), options)
            )
    record("live_speed", "rank", rows) if options.record else print(markdown(rows))


if __name__ == "__main__":
    main()
