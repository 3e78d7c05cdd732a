"""True return on SARDINE, for query vectors and for item ids.

python benchmarks/sardine_returns.py [--methods resact iql] [--kinds vectors] [--seeds 0 1]
python benchmarks/sardine_returns.py --tune     # short runs, on other seeds and other users
"""

import argparse
import itertools

import numpy as np
import sardine_task

import longgame as lg
from longgame.offline.algorithms import METHODS

FAST_CRITIC = {"critic_learning_rate": 3e-3, "layer_norm": True}
GRIDS = {
    "td3+bc": [{"alpha": alpha, **more} for alpha in (2.5, 10) for more in ({}, FAST_CRITIC)],
    "iql": [{"beta": beta, **more} for beta in (3, 10) for more in ({}, FAST_CRITIC)],
    "bcq": [
        {"perturbation": size, "latent_clip": 2, "kl_weight": 0.5, **FAST_CRITIC}
        for size in (0.05, 0.3)
    ]
    + [{}, FAST_CRITIC],
    "rebrac": [{"actor_penalty": weight, **FAST_CRITIC} for weight in (0.1, 0.03, 0.01, 0.003)],
    "td3": [{}, FAST_CRITIC],
    "ddpg": [{}, FAST_CRITIC],
}
# Each grid's winner.
TUNED = {
    name: GRIDS[name][place]
    for name, place in {"td3+bc": 3, "iql": 3, "bcq": 1, "rebrac": 2, "td3": 1, "ddpg": 1}.items()
}


def transitions(log, kind):
    return lg.Transitions(
        state=log["state"],
        action=log["item" if kind == "items" else "query"],
        reward=log["reward"],
        next_state=log["next_state"],
        terminated=np.zeros(len(log["reward"])),
        truncated=log["truncated"],
        item_vectors=sardine_task.item_vectors() if kind == "items" else None,
    )


def score(data, method, settings, **users):
    try:
        policy = lg.train(data, method, **settings)
    except lg.DivergenceError:
        return "diverged"
    return "{:.1f} ± {:.1f}".format(*sardine_task.true_return(policy.act, **users))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--kinds", nargs="+", default=["vectors", "items"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--defaults", action="store_true", help="leave the baselines untuned")
    args = parser.parse_args()
    log = sardine_task.make_log(seed=77 if args.tune else 0)
    print(f"the log: {log['reward'].sum() / 1000:.1f}", flush=True)
    if args.tune:
        data = transitions(log, args.kinds[0])
        for method in args.methods:
            for settings in GRIDS.get(method, ()):
                brief = settings | {"steps": 6000, "seed": 100}
                found = score(data, method, brief, users=150, first_seed=50_000)
                print(method, settings, found, flush=True)
        return
    for kind, method, seed in itertools.product(args.kinds, args.methods, args.seeds):
        tuned = {} if args.defaults else TUNED.get(method, {})
        found = score(transitions(log, kind), method, tuned | {"seed": seed})
        print(f"{kind}, {method}, seed {seed}: {found}", flush=True)


if __name__ == "__main__":
    main()
