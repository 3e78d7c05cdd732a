"""Environments for the exploration benchmarks, and the best return of those with a known model."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from longgame import explore


class RiverSwim(gymnasium.Env):
    """Swimming left is sure, and pays 0.005 at the left bank. Swimming right often fails, and pays
    1 at the right bank (as in Osband, Russo and Van Roy 2013). Rewards are scaled, then shifted."""

    def __init__(self, size=6, horizon=20, scale=1.0, shift=0.0):
        self.observation_space, self.action_space = Discrete(size), Discrete(2)
        self.horizon, self.scale, self.shift = horizon, scale, shift
        self.moves, self.rewards = np.zeros((size, 2, size)), np.zeros((size, 2))
        for state in range(size):
            self.moves[state, 0, max(state - 1, 0)] = 1
            if 0 < state < size - 1:
                self.moves[state, 1, state - 1 : state + 2] = 0.05, 0.6, 0.35
        self.moves[0, 1, :2] = self.moves[-1, 1, -2:] = 0.4, 0.6
        self.rewards[0, 0], self.rewards[-1, 1] = 0.005, 1
        self._limits = self.moves.cumsum(axis=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.steps = 0
        return 0, {}

    def step(self, action):
        reward = self.scale * self.rewards[self.state, action] + self.shift
        self.state = int(self._limits[self.state, action].searchsorted(self.np_random.random()))
        self.steps += 1
        return self.state, reward, False, self.steps == self.horizon, {}

    def share_of_best(self, returns):
        best = explore.value_iteration(self.moves, self.rewards, self.horizon).values[0, 0]
        return (np.mean(returns) - self.shift * self.horizon) / self.scale / best


class BsuiteDeepSea(gymnasium.Env):
    """bsuite's own environment, with its own count of the episodes that left the diagonal.

    If `numbered`, an observation is the cell's number, in place of a one-hot grid.
    """

    def __init__(self, size, seed, stochastic=False, numbered=False):
        from bsuite.environments.deep_sea import DeepSea

        self.sea = DeepSea(size, deterministic=not stochastic, seed=seed, mapping_seed=seed)
        self.observation_space = Discrete(size**2) if numbered else Box(0, 1, (size, size))
        self.action_space, self._read = Discrete(2), np.argmax if numbered else np.asarray
        self.stochastic, self.episodes = stochastic, 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self._read(self.sea.reset().observation), {}

    def step(self, action):
        step = self.sea.step(action)
        return self._read(step.observation), step.reward, step.last(), False, {}

    def solved(self):
        share = self.sea.bsuite_info()["total_bad_episodes"] / self.episodes
        return (share < 0.8 and self.episodes >= 100) if self.stochastic else share < 0.9
