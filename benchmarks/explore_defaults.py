"""The defaults on problems in other units: python benchmarks/explore_defaults.py [TABLE ...]

The tables are arms, units, tabular, car and deep_sea. The last needs bsuite, which is found in this
environment or in benchmarks/.peers. Defaults were chosen on seeds from 100; these start from 0.
"""

import argparse
import sys
from pathlib import Path

import gymnasium
import numpy as np
from explore_worlds import BsuiteDeepSea, RiverSwim
from recorded import record

from longgame import explore
from longgame.worlds.deep_sea import DeepSeaEnv

TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
ORDER_VALUES = np.array([40.0, 45, 50, 55, 70])
UNITS = [(1, 0), (0.001, 0), (1000, 0), (1, 1000)]


def skewed_arms(seed, scale, shift):
    """Regret over 2,000 rounds as a share of random play's. Rewards are log-normal, with σ = 1."""
    bandit, regret = explore.Thompson(explore.Gaussian(5), seed=seed), 0.0
    for luck in np.random.default_rng([1, seed]).lognormal(-0.5, 1, 2000):
        arm = bandit.choose()
        bandit.update(arm, scale * ORDER_VALUES[arm] * luck + shift)
        regret += ORDER_VALUES.max() - ORDER_VALUES[arm]
    return regret / 2000 / (ORDER_VALUES.max() - ORDER_VALUES.mean())


def river(kind, seed, scale, shift):
    env = RiverSwim(scale=scale, shift=shift)
    return env.share_of_best(explore.run(kind.for_env(env, seed=seed), env, 200, seed=seed).returns)


def arms():
    for scale, shift in UNITS:
        regrets = [skewed_arms(seed, scale, shift) for seed in range(40)]
        yield {
            "rewards": f"× {scale:g} + {shift}",
            "mean regret": f"{np.mean(regrets):.2f} ± {np.std(regrets) / len(regrets) ** 0.5:.2f}",
            "median": f"{np.median(regrets):.2f}",
            "worst": f"{max(regrets):.2f}",
        }


def units():
    for scale, shift in [*UNITS, (1, -1000)]:
        row = {"rewards": f"× {scale:g} {'−' if shift < 0 else '+'} {abs(shift)}"}
        for kind in (explore.TabularRLSVI, explore.PSRL, explore.EnsembleRLSVI):
            share = np.mean([river(kind, seed, scale, shift) for seed in range(4)])
            row[f"`{kind.__name__}`"] = f"{share:.2f}"
        yield row


def tabular():
    for kind in (explore.TabularRLSVI, explore.PSRL):

        def returns(env, episodes, seed, kind=kind, **options):
            return explore.run(
                kind.for_env(env, seed=seed), env, episodes, seed=seed, **options
            ).returns

        taxi = returns(gymnasium.make(TAXI), 500, 0, masks=False)[400:]
        lake = [returns(gymnasium.make("FrozenLake-v1"), 500, seed) for seed in range(3)]
        sea = [returns(DeepSeaEnv(12, seed), 300, seed) > 0.5 for seed in range(3)]
        yield {
            "agent": f"`{kind.__name__}`",
            "Taxi without masks, episodes 401–500": f"{taxi.mean():.1f}",
            "FrozenLake, 500 episodes": f"{np.mean(lake):.2f}",
            "deep sea of 12, 300 episodes": f"{np.mean(sea):.2f}",
        }


def car():
    env = gymnasium.make("MountainCar-v0")
    for seed in range(2):
        episodes = explore.run(explore.EnsembleRLSVI.for_env(env, seed=seed), env, 300, seed=seed)
        good = np.flatnonzero(np.convolve(episodes.terminated, np.ones(10), "valid") >= 9)
        yield {
            "seed": seed,
            "first 9 goals in 10, by episode": int(good[0]) + 10 if len(good) else "never",
            "goals in episodes 201–300": int(episodes.terminated[200:].sum()),
            "their mean return": f"{episodes.returns[200:].mean():.0f}",
        }


def episodes_to_solve(kind, size, stochastic, seed):
    is_tabular = kind is not explore.EnsembleRLSVI
    env = BsuiteDeepSea(size, seed, stochastic, numbered=is_tabular)
    agent = kind.for_env(env, seed=seed, **({"horizon": size} if is_tabular else {}))
    explore.run(agent, env, min(10_000, 2**size + 100), until=lambda _: env.solved())
    print(size, stochastic, seed, env.episodes, env.solved(), flush=True)
    return f"{env.episodes:,}" if env.solved() else "unsolved"


def deep_sea():
    for kind, size, stochastic, runs in [
        (explore.EnsembleRLSVI, 20, True, 3),
        (explore.TabularRLSVI, 20, True, 3),
        (explore.EnsembleRLSVI, 20, False, 3),
        (explore.EnsembleRLSVI, 100, False, 1),
    ]:
        times = [episodes_to_solve(kind, size, stochastic, seed) for seed in range(runs)]
        yield {
            "agent": f"`{kind.__name__}`",
            "sea": "stochastic" if stochastic else "plain",
            "N": size,
            "episodes to solve, by seed": "; ".join(times),
        }


if __name__ == "__main__":
    sys.path += map(str, Path(__file__).resolve().parent.glob(".peers/lib/*/site-packages"))
    tables = {table.__name__: table for table in (arms, units, tabular, car, deep_sea)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    for name in parser.parse_args().tables:
        rows = []
        for row in tables[name]():  # a run that is stopped keeps the rows that it finished
            rows.append(row)
            record("explore_defaults", name, rows)
