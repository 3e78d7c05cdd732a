"""`longgame refit` after one more day of traffic, against `longgame fit` on the same events.

    python benchmarks/live_refit.py [LOG] [--events 200000] [--record]

Without LOG it takes a simulated feed's. The last tenth of the events is kept for the hit rates, and
the day before that is sent to a store. Both commands are timed whole, imports included. The first
fit has filled the compile cache for both.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from recorded import markdown, record

import longgame as lg
from longgame.live import Live, promote
from longgame.model.verdict.logged_period import later_period
from longgame.ranking.candidates import Query
from longgame.ranking.pipeline import rank
from longgame.state.feature_context import some_rows
from longgame.worlds.family import draw_world

DAY, JUDGED = 86_400_000_000, 8_000


def table_of(source):
    log = lg.read_log(source)
    events = log.events
    return events.select(
        pl.col("^feedback$"),
        user=log.user_ids.gather(events["user"]),
        item=log.item_ids.gather(events["item"]),
        time=pl.col("time").cast(pl.Datetime("us", "UTC")),
    )


def timed(*arguments):
    """Seconds by the clock and of CPU, and what the command printed."""

    def clocks():
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    command, began = [sys.executable, "-m", "longgame", *map(str, arguments)], clocks()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return clocks() - began, printed


def hits(run, later):
    """Whether relevance alone had each later event's item in its top ten, and the event's user."""
    fitted, log = lg.load(run)._fitted, lg.read_log(later)
    period = later_period(log, fitted)
    rows, timeline = some_rows(np.flatnonzero(period.is_judged), JUDGED), period.log.timeline
    batch = period.log.before(rows, fitted.scorer.catalogue.vectors)
    lists = rank(fitted.scorer, batch, Query(strength=0.0)).items
    return (lists == timeline.item[rows, None]).any(axis=1) * 1.0, timeline.user[rows]


def compare(table, folder):
    time = pl.col("time").dt.epoch("us")
    end = table.select(time.quantile(0.9, "lower")).item()
    day = table.filter(time > end - DAY, time <= end).sort("time").with_row_index("id")
    for name, last in (("first", end - DAY), ("whole", end)):
        table.filter(time <= last).write_parquet(folder / f"{name}.parquet")
    timed("fit", folder / "first.parquet", "--out", folder / "first")
    promote(folder / "first", store := f"sqlite:///{folder}/store.db")
    with Live(None, store, exploration=0) as live:
        for batch in day.iter_slices(10_000):
            live.add_events(batch)
    quick, printed = timed("refit", store, "--out", folder / "refit", "--json")
    assert not json.loads(printed)["whole"], "One day is too much of this log for a quick refit."
    slow, _ = timed("fit", folder / "whole.parquet", "--out", folder / "whole")

    later = table.filter(time > end)
    (first, _), (refit, _), (whole, user) = (
        hits(folder / name, later) for name in ("first", "refit", "whole")
    )
    lead = refit - whole
    error = np.linalg.norm(np.bincount(user, lead - lead.mean())) / len(lead)
    return {
        "events, and of the day": f"{table.height - later.height:,}, {day.height:,}",
        "fit, s": f"{slow[0]:.0f}",
        "refit, s": f"{quick[0]:.1f}",
        "share of the time": f"{quick[0] / slow[0]:.2f}",
        "of the CPU time": f"{quick[1] / slow[1]:.2f}",
        "hit rate: last model, refit, fit": ", ".join(
            f"{each.mean():.1%}" for each in (first, refit, whole)
        ),
        "refit − fit, points": f"{100 * lead.mean():+.1f} ± {100 * error:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("logs", nargs="*", metavar="LOG")
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--keep", help="a folder to leave the runs in")
    parser.add_argument("--record", action="store_true")
    options, rows = parser.parse_args(), []
    for log in options.logs or [None]:
        name = Path(log).parent.name if log else "a simulated feed"
        table = table_of(log or draw_world("graded", 1000, events=options.events).log())
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(options.keep or scratch, name)).mkdir(parents=True)
            rows.append({"log": name} | compare(table, folder))
    record("live_refit", "refit", rows) if options.record else print(markdown(rows))


if __name__ == "__main__":
    main()
