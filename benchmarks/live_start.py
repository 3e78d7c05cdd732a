"""How start-up grows with the store, and how soon a promotion reaches two replicas.

    python benchmarks/live_start.py FOLDER [start] [promotion] [--events 5000] [--record]

A model is fitted into FOLDER if it is missing. Start-up is the CPU time of this process up to the
first list, so that imports, which do not grow, hide nothing. Promotions are timed by the clock on
PostgreSQL, and need an idle machine.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from live_servers import Service, postgres, small_run
from recorded import markdown, record

import longgame as lg
from longgame.live import Live, promote, rollback


def fill(run, store, events):
    """Ten events a user, a day apart. Closing leaves a snapshot of what they teach."""
    fitted = lg.load(run)._fitted
    items = np.random.default_rng(0).choice(fitted.scorer.catalogue.names, events).tolist()
    users, start = events // 10, fitted.histories.end / 1e6
    with Live(run, store) as live:
        for first in range(0, events, 10_000):
            live.add_events(
                {"id": n, "user": f"v{n % users}", "item": items[n], "feedback": n % 3 // 2}
                | {"time": start + 86_400 * n / users}
                for n in range(first, min(first + 10_000, events))
            )


def start(run, options):
    def start_up(store, attempt):
        began = time.process_time()
        with Live(run, store) as live:
            live.rank(f"probe {attempt}", "v1")
        return time.process_time() - began

    with tempfile.TemporaryDirectory() as folder:
        stores = {n: f"sqlite:///{folder}/{n}.db" for n in (options.events, 10 * options.events)}
        for size, store in stores.items():
            fill(run, store, size)
        seconds = np.median([[start_up(s, turn) for s in stores.values()] for turn in range(9)], 0)
    for size, each in zip(stores, seconds, strict=True):
        figures = {"start-up, CPU ms": f"{1000 * each:.0f}", "ratio": f"{each / seconds[0]:.2f}"}
        yield {"events in the store": f"{size:,}"} | figures


def promotion(run, _):
    fitted = lg.load(run)._fitted
    one, two = (
        lg.Model(replace(fitted, scorer=replace(fitted.scorer, strength=x))) for x in (1.0, 2.0)
    )
    with postgres() as server:
        promote(run, store := server.new_database())
        with Service(None, store) as first, Service(None, store) as second:
            for name, change, field in (
                ("promote", lambda: promote(one, store), "model"),
                ("rollback", lambda: rollback(store), "model"),
                ("promote --canary", lambda: promote(two, store, canary=0.1), "canary"),
            ):
                version, began = change(), time.perf_counter()
                for service in (first, second):
                    with service.client() as http:
                        while http.get("/health").json()[field] != version:
                            time.sleep(0.05)
                yield {
                    "command": name,
                    "on both replicas after": f"{time.perf_counter() - began:.1f} s",
                }


def main():
    parts = {part.__name__: part for part in (start, promotion)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--events", type=int, default=5_000)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    for name in options.parts or parts:
        rows = list(parts[name](small_run(options.folder / "small_run"), options))
        record("live_start", name, rows) if options.record else print(markdown(rows))


if __name__ == "__main__":
    main()
