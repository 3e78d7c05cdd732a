"""True returns of `train` on outside simulators, beside the log, the baselines and ablations.

offline_rl.py                            the whole grid, which takes days on two cores
offline_rl.py --tasks Pendulum-narrow --methods resact iql --steps 4000 --seeds 0
offline_rl.py --tune                     each baseline's settings, on three development tasks
offline_rl.py --tables                   only write the manual's tables from the finished cells

A cell is a task, a method, its settings, the steps and a seed. Each is appended to
results/offline_rl.jsonl when it ends, and is not run again; delete its line to repeat it. Seeds
from 100 are for development: they get other logs and episodes, and stay out of the tables.
It needs the `benchmarks` group, and d3rlpy needs the environment that `run` sets up.
"""

import argparse
import json
import os
import subprocess
import tempfile
import warnings
from dataclasses import asdict
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import offline_tables
from measuring import PEER
from offline_tables import CELLS
from offline_tasks import TASKS, logging_policy, make_log, random_policy, true_returns
from platformdirs import user_cache_path

import longgame as lg

DEVELOP_SEED, TUNING_STEPS = 100, 4000
TUNING_TASKS = ["SlateTopK-Bored", "Hopper-wide", "Pendulum-two-policies"]
ABLATIONS = {
    "no residual in the target": {"target_step": 0},
    "no certainty": {"certainty": False},
    "no check": {"held_out": 0},
    "no residual": {"residual": False},
    "no selection": {"candidates": 1},
    "no VAE": {"vae": False},
    "no expressiveness": {"expressiveness": 0},
    "no conciseness": {"conciseness": 0},
}
_FAST = {"critic_learning_rate": 3e-3, "layer_norm": True}
_PEER_FAST = dict.fromkeys(("actor_learning_rate", "critic_learning_rate"), 1e-3)
_WIDE = {"latent_clip": 2, "kl_weight": 0.5, **_FAST}
# Three settings of each, from bold to cautious. Until --tune has run, the first is used.
GRIDS = {
    "imitation": [{}],
    "td3+bc": [{"alpha": 10, **_FAST}, {"alpha": 2.5, **_FAST}, {}],
    "iql": [{"beta": 10, **_FAST}, {"beta": 3, **_FAST}, {}],
    "bcq": [{"perturbation": 0.3, **_WIDE}, {"perturbation": 0.05, **_WIDE}, {}],
    "rebrac": [{"actor_penalty": weight, **_FAST} for weight in (0.01, 0.1, 0.5)],
    "td3": [_FAST],
    "ddpg": [_FAST],
    "d3rlpy td3+bc": [{"alpha": alpha, **_PEER_FAST} for alpha in (10, 2.5, 0.5)],
    "d3rlpy iql": [{"weight_temp": beta, **_PEER_FAST} for beta in (10, 3, 1)],
}
METHODS = ["resact", "myopic", *GRIDS, *ABLATIONS]


@cache
def logged(name, log_seed):
    """Every log is written as a Minari dataset, once, and read from it."""
    folder = user_cache_path("longgame") / "minari"
    root = Path(os.environ.setdefault("MINARI_DATASETS_PATH", str(folder)))
    task, dataset = TASKS[name], f"offline/{name}-v{log_seed}"
    if not (root / dataset).exists():
        lg.Transitions(**make_log(task, log_seed), slow_dims=task.slow_dims).to_minari(dataset)
    return lg.Transitions.from_minari(dataset)


def measure(task, method, settings, steps, seed):
    """The returns of one cell's policy, and what its check said."""
    log_seed = int(seed >= DEVELOP_SEED)
    first_seed = 1_000_000 * (1 + log_seed)
    if method in ("log", "random"):
        act = (logging_policy if method == "log" else random_policy)(TASKS[task], first_seed)
        return {"returns": true_returns(TASKS[task], act, first_seed).round(1).tolist()}
    data = logged(task, log_seed)
    if method.startswith("d3rlpy"):
        cell = [task, method.split()[1], settings, steps, seed, first_seed]
        with tempfile.TemporaryDirectory() as folder:
            columns = "state", "action", "reward", "terminated", "truncated"
            np.savez(log := Path(folder, "log.npz"), **{at: getattr(data, at) for at in columns})
            answer = subprocess.check_output([*PEER, "cell", log, json.dumps(cell)], text=True)
        return {"returns": json.loads(answer.splitlines()[-1])}
    algorithm = "resact" if method in ABLATIONS else method
    try:
        with warnings.catch_warnings(action="ignore"):
            policy = lg.train(data, algorithm, steps=steps, seed=seed, **settings)
    except lg.DivergenceError:
        return {"diverged": True}
    check = policy.check and {name: round(value, 4) for name, value in asdict(policy.check).items()}
    return {
        "check": check,
        "agreement": policy.training_curve[-1].get("critic_agreement"),
        "warned": bool(check and policy.check.warning),
        "returns": true_returns(TASKS[task], policy.act, first_seed).round(1).tolist(),
    }


def cell(task, method, settings, steps, seed):
    key = {"task": task, "method": method, "settings": settings, "steps": steps, "seed": seed}
    if (found := offline_tables.find(key)) is None:
        found = key | measure(**key)
        with CELLS.open("a", encoding="utf-8") as file:
            print(json.dumps(found, separators=(",", ":")), file=file)
        mean = np.mean(found.get("returns", np.nan))
        print(*key.values(), f"return {mean:.1f}", found.get("check") or "", flush=True)
    return found


def chosen_settings(method):
    """A baseline's setting with the best mean normalised return on `TUNING_TASKS`."""
    if method not in GRIDS:
        return ABLATIONS.get(method, {})
    shared = {"method": method, "steps": TUNING_STEPS, "seed": DEVELOP_SEED}
    tried = [
        [
            offline_tables.find({"task": task, "settings": settings, **shared})
            for task in TUNING_TASKS
        ]
        for settings in GRIDS[method]
    ]
    if any(None in cells for cells in tried):
        return GRIDS[method][0]
    scores = [np.mean([offline_tables.normalised(each) for each in cells]) for cells in tried]
    return GRIDS[method][np.argmax(scores)]


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--steps", nargs="+", type=int, default=[4000, 16_000, 50_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--tables", action="store_true")
    args = parser.parse_args(arguments)
    if args.tune:
        args.tasks = TUNING_TASKS
        args.steps, args.seeds = [TUNING_STEPS], [DEVELOP_SEED]
    grid = product(args.seeds, args.steps, args.methods, args.tasks)
    for seed, steps, method, task in () if args.tables else grid:
        if method.startswith("d3rlpy") and TASKS[task].items:
            continue
        for reference in ("log", "random"):
            cell(task, reference, {}, 0, DEVELOP_SEED * (seed >= DEVELOP_SEED))
        for settings in GRIDS.get(method, ()) if args.tune else [chosen_settings(method)]:
            cell(task, method, settings, steps, seed)
    if args.tables or min(args.seeds) < DEVELOP_SEED:
        chosen = {name: chosen_settings(name) for name in METHODS}
        offline_tables.write(chosen, ABLATIONS, TUNING_STEPS)


if __name__ == "__main__":
    main()
