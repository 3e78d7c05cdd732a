"""`longgame fit` at its defaults on the public logs: the step that it takes, its time and memory.

python benchmarks/real_logs.py [DATA [RUNS]]    # the data's folder, and one to keep the runs in
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import recorded
from worlds import verdict

import longgame as lg

LOGS = {
    "movielens-small": ("ratings.csv", "movies.csv"),
    "movietweetings": ("ratings.dat", "movies.dat"),
    "online-retail": ("", None),
}
RARE = 0.001  # of the events


def longgame(*arguments):
    """Standard output, seconds and peak GiB."""
    command, start = [sys.executable, "-m", "longgame", *arguments], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"longgame {arguments[0]} failed")
    return output, time.perf_counter() - start, usage.ru_maxrss / 2**20


def main():
    data = Path(sys.argv[1] if sys.argv[1:] else "../shared/data").resolve()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        runs = Path(sys.argv[2] if sys.argv[2:] else folder)
        for name, (log, items) in LOGS.items():
            table = ("--items", data / name / items) if items else ()
            arguments = "fit", data / name / log, *table, "--out", runs / name, "--json"
            output, seconds, peak = longgame(*arguments)
            rows.append(described(name, json.loads(output), runs / name))
            print(f"{name}: {seconds:.0f} s, {peak:.2f} GiB", flush=True)
    recorded.record("real_logs", "steps", rows)


def described(name, report, run):
    hits, agreement = report["hit_rate"], report["effects"]["agreement"]
    model = lg.load(run)
    events = model.effects().select("item", share=pl.col("events") / pl.sum("events"))
    first = model.recommend_all(1)["item"].value_counts(normalize=True).join(events, "item")
    rare = first.filter(pl.col("share") < RARE)["proportion"].max() or 0
    return {
        "log": name,
        "verdict": verdict(report) + (f" ({report['reason']})" if report["reason"] else ""),
        "strength": f"{report['step']['strength']:.2g}",
        "hit rate, served": f"{hits['served']:.1%}",
        "at strength 0": f"{hits['behaviour']:.1%}",
        "most first places of a rare item": f"{rare:.1%}",
        "halves agree": "no effects" if agreement is None else f"{agreement:.2f}",
    }


if __name__ == "__main__":
    main()
