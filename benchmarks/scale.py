"""Time, memory and disk as logs grow, on generated logs whose users have tastes.

    python benchmarks/scale.py [events] [ray] [shapes] [--untimed]

Each fit is the whole of `fit` at its defaults, from a CSV file to the report, in a process of its
own. Memory is that process's peak resident size, which its private memory cannot exceed. With
--untimed, only the tables that do not depend on an idle machine are recorded.
"""

import argparse
import logging
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measuring import in_new_process
from recorded import record

import longgame as lg
from longgame.live import Live, promote, refit

TOPICS, EVENTS_IN_SESSION = 50, 4
START, DAYS = 1_700_000_000, 180
SPAN = DAYS * 86_400
_EVENTS_AT_ONCE, _LISTED_USERS = 2_500_000, 200

# Events, users, items, and how many of the events are one user's.
GROWING = [(10_000_000, 100_000, 50_000, 0), (100_000_000, 1_000_000, 50_000, 0)]
WITH_RAY = [(5_000_000, 50_000, 50_000, 0), (50_000_000, 500_000, 50_000, 0)]
SHAPES = [
    (100_000, 2000, 10_000, 0),
    (2_500_000, 100_000, 50_000, 0),
    (2_500_000, 50_000, 1_000_000, 0),
    (2_000_000, 20_000, 5000, 1_000_000),
]


def generate(path, events, users, items, of_one_user):
    """Most events are in one of their user's three topics, and every item occurs."""
    random = np.random.default_rng(0)
    topics = random.integers(TOPICS, size=(users, 3))
    periods = -(-events // _EVENTS_AT_ONCE)
    count, span = events // periods, SPAN // periods
    with path.open("wb") as file:
        for period in range(periods):
            session = np.arange(count) // EVENTS_IN_SESSION
            user = random.integers(users, size=session[-1] + 1)[session]
            clock = START + period * span + random.integers(span, size=session[-1] + 1)[session]
            user[: of_one_user // periods] = 0
            topic = topics[user, random.integers(3, size=count)]
            item = topic + TOPICS * (items // TOPICS * random.random(count) ** 3).astype(int)
            if not period and count >= items:
                item[random.choice(count, items, replace=False)] = np.arange(items)
            columns = {
                "user_id": user,
                "item_id": item,
                "rating": random.integers(1, 5, size=count) + item % 2,
                "timestamp": clock + random.integers(900, size=count),
            }
            pl.DataFrame(columns).sort("timestamp").write_csv(file, include_header=not period)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*")) / 2**30


def fit(path, out, ray=None):
    """The most GiB that the run's folder held."""
    logging.basicConfig(format="  %(relativeCreated)7.0f ms  %(message)s")
    logging.getLogger("longgame").setLevel(logging.INFO)
    sizes, done = [0.0], threading.Event()

    def watch():
        while not done.wait(0.2):
            with suppress(OSError):  # a file went while it was counted
                sizes.append(size_of(out))

    threading.Thread(target=watch, daemon=True).start()
    lg.fit(path, out=out, ray=ray)
    done.set()
    print(f"  {time.process_time():.0f} s of CPU", flush=True)
    return max(*sizes, size_of(out))


def recommend_once(run):
    return len(lg.load(run).recommend("7"))


def serve_a_day(run, case):
    """Promotes the run, and sends its store one more day's events."""
    promote(run, store := f"sqlite:///{run}/../store.db", shared=True)
    events, users, items, _ = case
    generate(day := run.with_name("day.csv"), events // DAYS, users, items, 0)
    table = pl.read_csv(day).select(
        id=pl.int_range(pl.len()),
        user="user_id",
        item="item_id",
        time=START + SPAN + (pl.col("timestamp") - START) // DAYS,
        feedback="rating",
    )
    with Live(None, store, exploration=0) as live:
        for batch in table.iter_slices(10_000):
            live.add_events(batch)
    return store


def refit_once(store, out):
    assert not refit(store, out=out).whole


def recommend_and_refit(run, case):
    """Seconds and GiB of each."""
    opening = in_new_process(recommend_once, run)[1:]
    store = in_new_process(serve_a_day, run, case)[0]
    return *opening, *in_new_process(refit_once, store, run.with_name("next"))[1:]


def list_everyone(run):
    """Users a second, the share of some users' exact top tens that they got, and ms for one."""
    model = lg.load(run)
    start = time.perf_counter()
    lists = model.recommend_all()
    seconds, users = time.perf_counter() - start, lists["user"].unique().sort()
    exact, waits = [], []
    for user in users.sample(_LISTED_USERS, seed=0):
        start = time.perf_counter()
        exact += [(user, each.item) for each in model.recommend(user)]
        waits.append(time.perf_counter() - start)
    found = pl.DataFrame(exact, ["user", "item"], orient="row").join(lists, ["user", "item"])
    return len(users) / seconds, found.height / len(exact), 1000 * np.median(waits)


def fitted(case, then, ray=None):
    """Seconds, GiB of memory, of disk and of the saved run, and what `then(run)` measures."""
    with tempfile.TemporaryDirectory() as folder:
        log, run = Path(folder, "log.csv"), Path(folder, "run")
        in_new_process(generate, log, *case)
        disk, seconds, memory = in_new_process(fit, log, run, ray)
        return seconds, memory, disk, size_of(run), then(run)


def named(case):
    events = f"{case[0]:,}" + ", half of them one user's" * bool(case[3])
    return {"events": events, "users": f"{case[1]:,}"}


def events(is_timed):
    """The last rows carry the line through the two measurements on to a billion events."""
    found = []
    for case in GROWING:
        *figures, afterwards = fitted(case, partial(recommend_and_refit, case=case))
        found.append([*figures, *afterwards])
        print(found[-1], flush=True)
    small, large = np.array(found)
    billion = (10**9, 10**9 * GROWING[1][1] // GROWING[1][0], 0, 0)
    further = (billion[0] - GROWING[1][0]) / (GROWING[1][0] - GROWING[0][0])
    rows = [
        (named(GROWING[0]), small),
        (named(GROWING[1]), large),
        ({"events": "the second over the first", "users": ""}, large / small),
        (
            named(billion) | {"events": "a billion, estimated"},
            large + further * (large - small).clip(0),
        ),
    ]
    sizes = {1: "`fit`, GiB", 5: "one `recommend`, GiB", 7: "`refit`, GiB"}
    sizes |= {2: "most disk, GiB", 3: "saved, GiB"}
    record("scale", "memory", [r | {sizes[n]: f"{x[n]:.2f}" for n in sizes} for r, x in rows])
    if is_timed:
        times = {0: "`fit`, s", 4: "opening and one `recommend`, s", 6: "`refit`, s"}
        record("scale", "time", [r | {times[n]: f"{x[n]:,.1f}" for n in times} for r, x in rows])


def ray(is_timed):
    from loopback_cluster import loopback_cluster

    with loopback_cluster() as address:
        peaks = [fitted(case, lg.load, address)[1] for case in WITH_RAY]
    rows = [*map(named, WITH_RAY), {"events": "the second over the first", "users": ""}]
    cells = ({"the caller, GiB": f"{each:.2f}"} for each in (*peaks, peaks[1] / peaks[0]))
    record("scale", "ray", [row | cell for row, cell in zip(rows, cells, strict=True)])


def shapes(is_timed):
    rows = []
    for case in SHAPES:
        seconds, memory, _, _, ((rate, exact, wait), _, _) = fitted(
            case, partial(in_new_process, list_everyone)
        )
        rows.append(
            named(case)
            | {
                "items": f"{case[2]:,}",
                "`fit`, s": f"{seconds:.0f}",
                "`fit`, GiB": f"{memory:.1f}",
                "one `recommend`, ms": f"{wait:.1f}",
                "`--all`, users a second": f"{rate:,.0f}",
                "share of the exact lists": f"{exact:.1%}",
            }
        )
    if is_timed:
        record("scale", "shapes", rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (events, ray, shapes)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--untimed", action="store_true")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](not options.untimed)
