"""The finished cells of `offline_rl.py`, and the manual's tables of them."""

import json
from itertools import product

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


def summary(runs, less=0):
    """The mean return, and its standard error over episodes and seeds."""
    if not runs:
        return ""
    if any("diverged" in run for run in runs):
        return "diverged"
    returns = np.array([run["returns"] for run in runs]) - less
    variance = returns.mean(0).var(ddof=1) / returns.shape[1]
    if len(runs) > 1:
        variance += returns.mean(1).var(ddof=1) / len(runs)
    digits = int(variance < 25)
    return f"{returns.mean():.{digits}f} ± {variance**0.5:.{digits}f}"


def _checks(runs):
    checks = [run["check"] for run in runs if run.get("check")]
    return {
        "step taken": ", ".join(f"{check['step']:g}" for check in checks),
        "estimated gain a step": ", ".join(f"{check['gain']:.2f}" for check in checks),
    }


def write(settings, ablations):
    """`settings` holds each method's chosen ones. A cell that was not run is left empty."""

    def runs(task, method, steps):
        return reported(task=task, method=method, settings=settings[method], steps=steps)

    def side_by_side(methods):
        methods = [name for name in methods if any(runs(task, name, n) for task, n in places)]
        return [
            {"task": task, "steps": f"{steps:,}"}
            | {
                name: f"{summary(found)} ({len(found)})" if found else ""
                for name in ("resact", *methods)
                for found in [runs(task, name, steps)]
            }
            for task, steps in places
            if any(runs(task, name, steps) for name in methods)
        ]

    def means(method, steps):
        """Over the tasks on which both the method and ResAct were run."""
        pairs = [[runs(task, name, steps) for name in (method, "resact")] for task in TASKS]
        return [[np.mean(list(map(normalised, side))) for side in p] for p in pairs if all(p)]

    lengths = sorted({cell["steps"] for cell in reported()} - {0})
    places = list(product(TASKS, lengths))
    baselines = [name for name in settings if name not in ("resact", *ablations)]
    tables = {
        "resact": [
            {
                "task": task + " †" * TASKS[task].develop,
                "random": f"{reference(task, 'random').mean():.0f}",
                "the log": f"{reference(task, 'log').mean():.0f}",
                "steps": f"{steps:,}",
                "seeds": len(found),
                "ResAct": summary(found),
                "less the log": summary(found, less=reference(task, "log")),
                **_checks(found),
            }
            for task, steps in places
            if (found := runs(task, "resact", steps))
        ],
        "baselines": side_by_side(baselines),
        "normalised": [
            {"method": method, "steps": f"{steps:,}", "tasks": len(scores)}
            | {"its mean": f"{np.mean(scores, 0)[0]:.2f}"}
            | {"ResAct's mean": f"{np.mean(scores, 0)[1]:.2f}"}
            for method, steps in product(baselines, lengths)
            if (scores := means(method, steps))
        ],
        "ablations": side_by_side(ablations),
    }
    for name, table in tables.items():
        if table:
            record("offline_rl", name, table)
