"""What does exploring gain when the log lacks the best items, and cost when it does not?

    python benchmarks/live_exploring.py [--seeds 0 1 2 3 4] [--users 1000]

In both worlds the log never shows 40 ordinary items, some of them bait. In the first it also never
shows the best 40. Figures are clicks a user over 60 days, learning included.
"""

import argparse

import numpy as np

import longgame as lg
from longgame.experiments.discovery import never_showing, run_live, unlogged_items
from longgame.live.settings import LiveSettings
from longgame.worlds.engagement import World
from longgame.worlds.rollout import simulate

DEFAULT = LiveSettings().exploration
# The rivals have their best rates in the worlds of seeds 101 to 104.
DISCOVERY = {"frozen": 0, "held draw": DEFAULT, "draw per request": 0.5, "epsilon-greedy": 0.02}
NOTHING = {"frozen": 0, "held draw": DEFAULT}


def clicks(seed, best_are_missing, rates, n_users):
    world = World(seed=seed)
    hidden = unlogged_items(world, best_too=best_are_missing)
    log = simulate(world, never_showing(hidden), 2000, seed=1).frame()
    fitted = lg.fit(log, steps=1500)._fitted
    return [
        run_live(fitted, world, method, LiveSettings(exploration=rate), n_users).clicks().mean()
        for method, rate in rates.items()
    ]


def with_error(values):
    return f"{values.mean():+.1%} ± {values.std(ddof=1) / np.sqrt(len(values)):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--users", type=int, default=1000)
    options = parser.parse_args()
    for title, rates in (("The best items are missing", DISCOVERY), ("Nothing to find", NOTHING)):
        print(title, rates)
        rows = []
        for seed in options.seeds:
            rows.append(clicks(seed, rates is DISCOVERY, rates, options.users))
            print(f"  seed {seed}:", *(f"{value:.1f}" for value in rows[-1]), flush=True)
        table = np.array(rows)
        for method, column in zip(rates, table.T, strict=True):
            gain, lead = with_error(column / table[:, 0] - 1), with_error(table[:, 1] / column - 1)
            print(f"  {method:17} {column.mean():.1f}, {gain} on frozen; held draws {lead} on it")


if __name__ == "__main__":
    main()
