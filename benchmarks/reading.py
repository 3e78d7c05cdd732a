"""Time `read_log` beside a bare Polars read and sort of the same generated log.

    python benchmarks/reading.py --events 25000000 --users 100000 --items 50000

Each run has a process of its own, so that its peak memory is its own, and the two take turns.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import in_new_process, spread
from recorded import record

from longgame.data.read import read_log

EVENTS_IN_SESSION = 8
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
START, SPAN = 1_700_000_000, 180 * 86_400


def generate(path: Path, options: argparse.Namespace) -> None:
    """Sessions of users on items of uneven popularity, in order of time, as a service logs them."""
    random = np.random.default_rng(0)
    session = np.arange(options.events) // EVENTS_IN_SESSION
    sessions = session[-1] + 1
    starts = START + random.integers(SPAN, size=sessions)
    log = pl.DataFrame(
        {
            "user_id": random.integers(options.users, size=sessions, dtype=np.int32)[session],
            "item_id": (options.items * random.random(options.events) ** 2).astype(np.int32),
            "rating": random.integers(1, 6, size=options.events, dtype=np.int8),
            "timestamp": starts[session] + random.integers(900, size=options.events),
        }
    ).sort("timestamp")
    rows = log.lazy()
    if options.text:
        rows = rows.with_columns(
            user_id=pl.format("user-{}", "user_id"),
            item_id=pl.format("sku-{}", "item_id"),
            timestamp=pl.from_epoch("timestamp"),
        )
    if options.parquet:
        rows.sink_parquet(path)
    else:
        rows.sink_csv(path, datetime_format=TIME_FORMAT)


def bare(path: Path) -> int:
    log = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path)
    if log["timestamp"].dtype == pl.String:
        # Many times faster than `try_parse_dates`, which would flatter the ratio.
        log = log.with_columns(pl.col("timestamp").str.to_datetime(TIME_FORMAT, cache=False))
    return log.sort("user_id", "timestamp").height


def longgame(path: Path) -> int:
    return len(read_log(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=2_500_000)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--text", action="store_true", help="text ids and ISO times")
    parser.add_argument("--parquet", action="store_true", help="Parquet, not CSV")
    parser.add_argument("--scratch", help="where to put the log while it is needed")
    options = parser.parse_args()

    seconds: dict[str, list[float]] = {"bare": [], "longgame": []}
    peaks = dict.fromkeys(seconds, 0.0)
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        path = Path(folder, "log.parquet" if options.parquet else "log.csv")
        in_new_process(generate, path, options)
        print(
            f"{options.events:,} events, {path.stat().st_size / 2**20:,.0f} MiB of {path.suffix}, "
            f"Polars {pl.__version__}, {pl.thread_pool_size()} threads"
        )
        for _ in range(options.repeats):
            for reader in (bare, longgame):
                events, taken, peak = in_new_process(reader, path)
                if events != options.events:
                    sys.exit(f"{reader.__name__} read {events:,} events")
                seconds[reader.__name__].append(taken)
                peaks[reader.__name__] = max(peaks[reader.__name__], peak)
    names = {"bare": "a bare Polars read and sort", "longgame": "`read_log`"}
    rows = [
        {
            f"{options.events:,} events": names[name],
            "seconds": spread(taken),
            "times as long": spread(np.divide(taken, seconds["bare"])),
            "GiB": f"{peaks[name]:.2f}",
        }
        for name, taken in seconds.items()
    ]
    record("speed", "reading" + "-text" * options.text + "-parquet" * options.parquet, rows)


if __name__ == "__main__":
    main()
