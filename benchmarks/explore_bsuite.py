"""Ensemble RLSVI at its defaults on bsuite's own deep sea: python benchmarks/explore_bsuite.py

A size is solved, as in bsuite, once the share of episodes that left the diagonal falls below 0.9,
within 10,000 episodes and 2^N + 100. The counts are the environment's own. bsuite is found in this
environment or in benchmarks/.peers.
"""

import argparse
import sys
from pathlib import Path

import gymnasium
import numpy as np

from longgame import explore


class BsuiteDeepSea(gymnasium.Env):
    def __init__(self, size, seed):
        from bsuite.environments.deep_sea import DeepSea

        self.sea = DeepSea(size, seed=seed, mapping_seed=seed)
        self.observation_space = gymnasium.spaces.Box(0, 1, (size, size))
        self.action_space = gymnasium.spaces.Discrete(2)
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self.sea.reset().observation, {}

    def step(self, action):
        step = self.sea.step(action)
        return step.observation, step.reward, step.last(), False, {}

    def solved(self):
        return self.sea.bsuite_info()["total_bad_episodes"] < 0.9 * self.episodes


def episodes_to_solve(size, seed):
    env = BsuiteDeepSea(size, seed)
    agent = explore.EnsembleRLSVI(size * size, 2, seed=seed)
    explore.run(agent, env, min(10_000, 2**size + 100), until=lambda _: env.solved())
    return env.episodes if env.solved() else None


if __name__ == "__main__":
    sys.path += map(str, Path(__file__).resolve().parent.glob(".peers/lib/*/site-packages"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 20, 30, 50])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for size in arguments.sizes:
        results = [episodes_to_solve(size, seed) for seed in arguments.seeds]
        solved = [episodes for episodes in results if episodes]
        median = f"{np.median(solved):.0f}" if solved else "none"
        print(f"N = {size}: {len(solved)} of {len(results)} solved; median {median}; {results}")
