"""The finished cells of `offline_rl.py`, and the manual's tables of them."""

import json

import numpy as np
from offline_tasks import TASKS
from recorded import RESULTS, record

CELLS = RESULTS / "offline_rl.jsonl"
_NOT_RUN = "not run"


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


def summary(runs):
    """The mean return, its standard error over episodes and seeds, and the number of seeds."""
    if not runs:
        return _NOT_RUN
    if any("diverged" in run for run in runs):
        return "diverged"
    returns = np.array([run["returns"] for run in runs])
    variance = returns.mean(0).var(ddof=1) / returns.shape[1]
    if len(runs) > 1:
        variance += returns.mean(1).var(ddof=1) / len(runs)
    digits = int(abs(returns.mean()) < 200)
    return f"{returns.mean():.{digits}f} ± {variance**0.5:.{digits}f} ({len(runs)})"


def write(settings, ablations):
    """`settings` holds each method's chosen ones."""
    tasks = [task for task in TASKS if reported(task=task, method="log")]

    def runs(task, method, steps):
        return reported(task=task, method=method, settings=settings[method], steps=steps)

    rows = [
        {
            "task": task + " †" * TASKS[task].develop,
            "random": f"{reference(task, 'random').mean():.0f}",
            "the log": summary(reported(task=task, method="log")).removesuffix(" (1)"),
            **{f"{n:,} steps": summary(runs(task, "resact", n)) for n in (4000, 16_000, 50_000)},
        }
        for task in tasks
    ]
    record("offline_rl", "resact", rows)

    tables = {"baselines": [], "ablations": []}
    for method in (name for name in settings if name != "resact"):
        for steps in sorted({cell["steps"] for cell in reported(method=method)}):
            pairs = {
                task: [runs(task, name, steps) for name in (method, "resact")] for task in tasks
            }
            scores = {
                task: [np.mean([normalised(run) for run in side]) for side in pair]
                for task, pair in pairs.items()
                if all(pair)
            }
            if not scores:
                continue
            row = {"method": method, "steps": f"{steps:,}"}
            if method in ablations:
                tables["ablations"] += [
                    row
                    | {"task": task, "return": summary(pairs[task][0])}
                    | {"ResAct": summary(pairs[task][1])}
                    for task in scores
                ]
                continue
            own, resact = np.mean(list(scores.values()), axis=0)
            row |= {"tasks": len(scores), "runs": sum(len(pairs[task][0]) for task in scores)}
            row |= {
                "mean": f"{own:.2f}",
                "worst": f"{min(pair[0] for pair in scores.values()):.2f}",
            }
            row |= {"ResAct's mean": f"{resact:.2f}"}
            row |= {"ResAct's worst": f"{min(pair[1] for pair in scores.values()):.2f}"}
            tables["baselines"].append(row)
    for name, table in tables.items():
        if table:
            record("offline_rl", name, table)
