"""The finished cells of `offline_rl.py`, and the manual's tables of them."""

import json

import numpy as np
from offline_tasks import TASKS
from recorded import RESULTS, record

CELLS = RESULTS / "offline_rl.jsonl"


def cells(**key):
    lines = CELLS.read_text(encoding="utf-8").splitlines() if CELLS.exists() else []
    return [cell for cell in map(json.loads, lines) if cell | key == cell]


def find(key):
    return next(iter(cells(**key)), None)


def reference(task, method, seed=0):
    """The returns of the logging policy or the random one, on the episodes that judge that seed."""
    return np.array(find({"task": task, "method": method, "seed": 100 * (seed >= 100)})["returns"])


def normalised(cell):
    """0 is the random policy's return and 1 is the log's. A run that diverged counts as 0."""
    low, high = (reference(cell["task"], name, cell["seed"]).mean() for name in ("random", "log"))
    return (np.mean(cell.get("returns", low)) - low) / (high - low)


def reported(**key):
    return [cell for cell in cells(**key) if cell["seed"] < 100]


def summary(runs, less=0, sign=""):
    if not runs:
        return ""
    if any("diverged" in run for run in runs):
        return "diverged"
    mean, error = _mean_and_error(runs, less)
    digits = int(abs(np.mean(runs[0]["returns"])) < 100 and error < 5)
    return f"{mean:{sign}.{digits}f} ± {error:.{digits}f}"


def _mean_and_error(runs, less):
    """The error is over episodes and seeds."""
    returns = np.array([run["returns"] for run in runs]) - less
    variance = returns.mean(0).var(ddof=1) / returns.shape[1]
    if len(runs) > 1:
        variance += returns.mean(1).var(ddof=1) / len(runs)
    return returns.mean(), variance**0.5


def is_below(runs, task):
    """Whether the runs earn less than the log, by two standard errors or more."""
    if any("diverged" in run for run in runs):
        return True
    gain, error = _mean_and_error(runs, reference(task, "log"))
    return bool(gain < -2 * error)


def write(settings, ablations, steps):
    """`settings` holds each method's chosen ones, and `steps` is where methods are compared.

    A cell that was not run is left empty.
    """

    def runs(task, method, steps=steps):
        return reported(task=task, method=method, settings=settings[method], steps=steps)

    def beside_the_log(task, steps):
        if not (found := runs(task, "resact", steps)):
            return ""
        gain = summary(found, reference(task, "log"), "+")
        return f"{_mean(found)} ({gain}) ×{len(found)}"

    def scores(method):
        found = {task: runs(task, method) for task in compared}
        scores = [np.mean(list(map(normalised, each))) for each in found.values()]
        return {
            "method": method,
            "seeds": min(map(len, found.values())),
            "mean": f"{np.mean(scores):.2f}",
            "median": f"{np.median(scores):.2f}",
            "tasks clearly below the log": sum(is_below(found[task], task) for task in compared),
        }

    compared = [name for name, task in TASKS.items() if not task.items]
    methods = [m for m in settings if m not in ablations and all(runs(t, m) for t in compared)]
    lengths = sorted({cell["steps"] for cell in reported(method="resact")})
    ablated = [task for task in TASKS if any(runs(task, name) for name in ablations)]
    tables = {
        "resact": [
            {"task": task + " †" * TASKS[task].develop}
            | {name: f"{reference(task, name).mean():.0f}" for name in ("random", "log")}
            | {f"{length:,} steps": beside_the_log(task, length) for length in lengths}
            for task in TASKS
            if reported(task=task, method="resact")
        ],
        "normalised": sorted(map(scores, methods), key=lambda row: -float(row["mean"])),
        "baselines": [
            {"task": task} | {method: _mean(runs(task, method)) for method in methods}
            for task in compared
        ],
        "ablations": [
            {"": name} | {task: summary(runs(task, name)) for task in ablated}
            for name in ("resact", *ablations)
        ],
    }
    for name, table in tables.items():
        record("offline_rl", name, table)


def _mean(runs):
    return summary(runs).partition(" ±")[0]
