"""How start-up grows with the store, and how soon a promotion reaches two replicas.

    python benchmarks/live_start.py RUN OTHER_RUN [EVENTS]

OTHER_RUN may be "-" to leave out the promotion, which needs an idle machine. Start-up is timed in
this process, up to the first list, so that imports, which do not grow, hide nothing.
"""

import sys
import tempfile
import time

import numpy as np
from live_servers import Service

import longgame as lg
from longgame.live import Live, promote


def filled(run, store, events):
    """Ten events a user, a day apart, and a snapshot of what they teach."""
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
        live.rank("first", "v0")


def start_up(run, store, attempt):
    began = time.process_time()
    with Live(run, store) as live:
        live.rank(f"probe {attempt}", "v1")
    return time.process_time() - began


def main(run, other, events=5_000):
    with tempfile.TemporaryDirectory() as folder:
        for size in (int(events), 10 * int(events)):
            filled(run, store := f"sqlite:///{folder}/{size}.db", size)
            seconds = np.median([start_up(run, store, attempt) for attempt in range(5)])
            print(f"{size:,} events: start-up takes {seconds:.3f} CPU-s", flush=True)
        if other == "-":
            return
        with Service(run, store) as one, Service(run, store) as two:
            version, began = promote(other, store, force=True), time.perf_counter()
            for service in (one, two):
                with service.client() as http:
                    while http.get("/health").json()["model"] != version:
                        time.sleep(0.02)
            print(f"A promotion reached both replicas in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
