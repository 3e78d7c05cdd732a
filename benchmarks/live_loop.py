"""Fit, serve simulated users over HTTP, dump, and fit again. Is the second model better?

    python benchmarks/live_loop.py [--users 1000] [--seed 0]

The first log never shows the best items. Both models are judged frozen, on fresh users.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from live_servers import Service, post

import longgame as lg
from longgame.experiments.discovery import never_showing, unlogged_items, waves
from longgame.experiments.simulated import as_recommender
from longgame.worlds.engagement import Users, World
from longgame.worlds.rollout import Record, engagement, item_ids, simulate


def visit(service, world, n_users, seed):
    """Simulated users live out the calendar against the service."""
    return asyncio.run(_visit(service.port, world, n_users, seed))


async def _visit(port, world, n_users, seed):
    record, ids = Record(Users(world, n_users, np.random.default_rng(seed))), item_ids(world)
    streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(n_users)]
    await post(streams[0], "/items", {"add": ids.to_list()}, method="PUT")
    for _, users in waves(record.users):
        times = (record.now(users) / 1e6).tolist()
        requests = [
            {"id": f"{user}/{record.count[user]}", "user": f"live{user}", "time": time}
            for user, time in zip(users, times, strict=True)
        ]
        asked = zip(streams, requests, strict=False)
        answers = await asyncio.gather(*(post(s, "/rank", body | {"k": 1}) for s, body in asked))
        shown = [json.loads(answer)["items"][0]["item"] for answer in answers]
        record.play(users, ids.search_sorted(pl.Series(shown)).to_numpy(), np.ones(len(users)))
        clicks = record.click[users, record.count[users] - 1].tolist()
        events = [
            request | {"item": item, "feedback": click, "decision": request["id"]}
            for request, item, click in zip(requests, shown, clicks, strict=True)
        ]
        await post(streams[0], "/events", events)
    for _, writer in streams:
        writer.close()
    return record


def longgame(*arguments):
    subprocess.run([sys.executable, "-m", "longgame", *map(str, arguments)], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    world = World(seed=options.seed)
    log = simulate(world, never_showing(unlogged_items(world)), 2000, seed=1).frame()
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), f"sqlite:///{name}/store.db"
        first = lg.fit(log, steps=1500, out=folder / "first")
        with Service(folder / "first", store, "--holdout", 0.2) as service:
            visit(service, world, options.users, options.seed)
        longgame("experiment", store)
        longgame("dump", store, "--out", folder / "live.parquet")
        second = lg.fit(folder / "live.parquet", steps=1500)
    for label, model in (("first", first), ("second", second)):
        truth = engagement(simulate(world, as_recommender(model._fitted, world), 1500, seed=2))
        print(f"{label} model: {truth.clicks:.1f} ± {truth.clicks_error:.1f} clicks a user")


if __name__ == "__main__":
    main()
