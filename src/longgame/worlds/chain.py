"""The chain of Russo et al. (2018): why a posterior draw must be held for a whole episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from longgame.core.errors import InputError


class ChainEnv(gymnasium.Env):
    """States 0 … 2·size in a line, the start in the middle, and `size` steps an episode.

    Action 0 steps left and 1 right. One end, chosen by `seed`, pays 1 on arrival. Reaching an end
    terminates the episode; running out of steps anywhere else truncates it.
    """

    def __init__(self, size: int = 10, seed: int | None = 0) -> None:
        if size < 1:
            raise InputError(f"A chain needs a size of at least 1, not {size}.")
        self.size = self.horizon = size
        self.observation_space = Discrete(2 * size + 1)
        self.action_space = Discrete(2)
        self.rewarded_end = 2 * size * int(np.random.default_rng(seed).integers(2))
        self._state, self._step = size, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._step = self.size, 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise InputError(f"The chain's actions are 0 and 1, not {action!r}.")
        self._state += 1 if action else -1
        self._step += 1
        at_end = self._state in (0, 2 * self.size)
        out_of_time = self._step >= self.size and not at_end
        return self._state, float(self._state == self.rewarded_end), at_end, out_of_time, {}

    def hypotheses(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """(transitions, rewards) of the two chains that this one may be: left pays, or right."""
        last = 2 * self.size
        inner = np.arange(1, last)
        transitions = np.zeros((last + 1, 2, last + 1))
        transitions[inner, 0, inner - 1] = transitions[inner, 1, inner + 1] = 1
        transitions[0, :, 0] = transitions[last, :, last] = 1
        left, right = np.zeros((2, last + 1, 2))
        left[1, 0] = right[last - 1, 1] = 1
        return [(transitions, left), (transitions, right)]
