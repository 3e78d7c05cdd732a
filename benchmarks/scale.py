"""Time and memory as logs grow, on generated logs whose users have tastes.

    python benchmarks/scale.py [events] [items] [history] [one-user]

Each fit is the whole of `longgame fit` at its defaults, from a CSV file to the report, in a process
of its own. Lists for all users are then timed, and compared with those of exact search.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import in_new_process

import longgame as lg

TOPICS, EVENTS_IN_SESSION = 50, 4
START, SPAN = 1_700_000_000, 180 * 86_400

# Events, users, items, and how many of the events are one user's.
CASES = {
    "one-user": [(100_000, 2000, 10_000, 0)],
    "events": [(2_500_000, 100_000, 50_000, 0), (25_000_000, 100_000, 50_000, 0)],
    "items": [(2_500_000, 50_000, 250_000, 0), (2_500_000, 50_000, 1_000_000, 0)],
    "history": [(500_000, 5000, 5000, 250_000), (2_000_000, 20_000, 5000, 1_000_000)],
}


def generate(path, events, users, items, of_one_user):
    """Most events are in one of their user's three topics, and every item occurs."""
    random = np.random.default_rng(0)
    session = np.arange(events) // EVENTS_IN_SESSION
    user = random.integers(users, size=session[-1] + 1)[session]
    clock = START + random.integers(SPAN, size=session[-1] + 1)[session]
    user[:of_one_user] = 0
    topic = random.integers(TOPICS, size=(users, 3))[user, random.integers(3, size=events)]
    item = topic + TOPICS * (items // TOPICS * random.random(events) ** 3).astype(int)
    item[random.choice(events, items, replace=False)] = np.arange(items)
    columns = {
        "user_id": user,
        "item_id": item,
        "rating": random.integers(1, 5, size=events) + item % 2,
        "timestamp": clock + random.integers(900, size=events),
    }
    pl.DataFrame(columns).sort("timestamp").write_csv(path)


def fit(path, out):
    marks = []
    lg.fit(path, out=out, callback=lambda _: marks.append(time.perf_counter()))
    return marks[-1] - marks[0]


def list_everyone(run):
    """Users a second, and the share of 200 users' exact top tens that their lists hold."""
    model = lg.load(run)
    start = time.perf_counter()
    lists = model.recommend_all()
    seconds, users = time.perf_counter() - start, lists["user"].unique().sort()
    exact = [
        (user, each.item) for user in users.sample(200, seed=0) for each in model.recommend(user)
    ]
    found = pl.DataFrame(exact, ["user", "item"], orient="row").join(lists, ["user", "item"])
    waits = []
    for user in users.sample(200, seed=1):
        start = time.perf_counter()
        model.recommend(user)
        waits.append(time.perf_counter() - start)
    return len(users) / seconds, found.height / len(exact), 1000 * np.median(waits)


def main():
    for name in sys.argv[1:] or CASES:
        taken = []
        for case in CASES[name]:
            with tempfile.TemporaryDirectory() as folder:
                log, run = Path(folder, "log.csv"), Path(folder, "run")
                in_new_process(generate, log, *case)
                training, seconds, peak = in_new_process(fit, log, run)
                size = sum(file.stat().st_size for file in run.iterdir()) / 2**20
                print("{:,} events, {:,} users, {:,} items, {:,} by one user".format(*case))
                print(f"  fit: {seconds:.0f} s, {training:.0f} of them training")
                print(f"  peak {peak:.2f} GiB, saved {size:,.0f} MiB")
                listed = in_new_process(list_everyone, run)[0]
                print(
                    "  all users: {:,.0f} a second, {:.1%} of exact; one: {:.2f} ms".format(*listed)
                )
                taken.append(seconds)
        if len(taken) > 1:
            print(f"{name}: the larger took {taken[1] / taken[0]:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
