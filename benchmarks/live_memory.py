"""Does memory stay bounded while a million distinct users get a list, and a tenth act on it?

    python benchmarks/live_memory.py RUN [--users 1000000]

RUN is fitted if it is missing.
"""

import argparse
import tempfile

import psutil
from live_servers import small_run

from longgame.live import Live

BATCH = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--users", type=int, default=1_000_000)
    options = parser.parse_args()
    run, process = small_run(options.run), psutil.Process()
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        Live(run, f"sqlite:///{folder}/db") as live,
    ):
        for done in range(BATCH, options.users + 1, BATCH):
            users = [f"visitor{number:08d}" for number in range(done - BATCH, done)]
            decisions = live.rank_many({"id": user, "user": user, "k": 1} for user in users)
            live.add_events(
                {"id": id, "user": id, "item": items[0].item, "time": 1.8e9 + done, "decision": id}
                for id, _, items, *_ in decisions[::10]
            )
            if done % (options.users // 10) == 0:
                print(f"{done:>9,} users: {process.memory_info().rss / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
