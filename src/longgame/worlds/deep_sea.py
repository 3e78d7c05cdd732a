"""Deep sea (Osband et al. 2019): one sequence of actions in 2^size finds the treasure."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from longgame.core.errors import InputError

COST_OF_DESCENT = 0.01


class DeepSeaEnv(gymnasium.Env):
    """A size × size grid, observed as row·size + column. Each step goes down, and left or right.

    `seed` decides which action means right in each cell. Going right costs 0.01/size, and going
    right from the bottom right cell pays 1, as in bsuite. The best return is 0.99.
    """

    def __init__(self, size: int = 10, seed: int | None = 0) -> None:
        if size < 1:
            raise InputError(f"A deep sea needs a size of at least 1, not {size}.")
        self.size = self.horizon = size
        self.observation_space = Discrete(size * size)
        self.action_space = Discrete(2)
        self._right = np.random.default_rng(seed).integers(2, size=(size, size)).tolist()
        self._row = self._column = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise InputError(f"The deep sea's actions are 0 and 1, not {action!r}.")
        last = self.size - 1
        self._column, reward = self._move(self._row, self._column, action)
        terminated = self._row == last
        self._row = min(self._row + 1, last)
        return self._row * self.size + self._column, reward, terminated, False, {}

    def optimal_values(self) -> np.ndarray:
        """Q*, indexed by row, column and action."""
        values = np.zeros((self.size + 1, self.size, 2))
        for row in reversed(range(self.size)):
            for column, action in np.ndindex(self.size, 2):
                below, reward = self._move(row, column, action)
                values[row, column, action] = reward + values[row + 1, below].max()
        return values[:-1]

    def _move(self, row: int, column: int, action: int) -> tuple[int, float]:
        last = self.size - 1
        if action != self._right[row][column]:
            return max(column - 1, 0), 0.0
        return min(column + 1, last), (row == column == last) - COST_OF_DESCENT / self.size
