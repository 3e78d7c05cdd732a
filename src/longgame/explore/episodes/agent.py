"""What every episodic learner does: plan once an episode, act on the plan, take in what happens."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.saving import Learner


class Agent(Learner, ABC):
    """`run` drives an agent. To do it yourself, call `begin_episode`, then `act` and `observe`.

    Past episodes can be given with `begin_episode` and `observe` alone.
    """

    def __init__(self, n_actions: int, horizon: int | None, seed: int | None) -> None:
        self.n_actions = checks.whole("n_actions", n_actions)
        self.horizon = None if horizon is None else checks.whole("horizon", horizon)
        self._rng = checks.generator(seed)
        self.begin_episode()

    def begin_episode(self, *, explore: bool = True) -> None:
        """Start again from the first step. Unless it is to `explore`, it acts on best estimates."""
        self._exploring, self._planned = explore, False
        self._steps_acted = self._steps_observed = 0

    def action_values(self, observation: Any) -> np.ndarray:
        """What this episode's plan makes of each action, were it taken next."""
        self._check_step(self._steps_acted)
        if not self._planned:
            self._plan()
            self._planned = True
        return self._values(observation, self._steps_acted)

    def act(self, observation: Any) -> int:
        action = self._pick(self.action_values(observation))
        self._steps_acted += 1
        return action

    def observe(
        self, observation: Any, action: int, reward: float, next_observation: Any, terminated: bool
    ) -> None:
        """Take in one step. If the episode was only cut short, `terminated` is False."""
        self._check_step(self._steps_observed)
        action = checks.whole("The action", action, 0, self.n_actions - 1)
        reward = checks.number("The reward", reward)
        following = None if terminated else next_observation
        self._learn(observation, action, reward, following, self._steps_observed)
        self._steps_observed += 1

    @abstractmethod
    def _plan(self) -> None: ...

    @abstractmethod
    def _values(self, observation: Any, step: int) -> np.ndarray: ...

    @abstractmethod
    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, step: int
    ) -> None:
        """`following` is the next observation, or None if the episode terminated."""

    @abstractmethod
    def _reader(self, space: Space) -> Callable[[Any], Any]:
        """How to turn the space's observations into this agent's. Refuses an unsuitable space."""

    def _pick(self, values: np.ndarray) -> int:
        """The best action, with ties broken at random."""
        listed = values.tolist()
        highest = max(listed)
        if listed.count(highest) == 1:
            return listed.index(highest)
        tied = np.flatnonzero(values == highest)
        return int(tied[int(self._rng.random() * len(tied))])

    def _check_step(self, step: int) -> None:
        if step == self.horizon:
            raise InputError(f"The horizon of {step} steps has passed. Call begin_episode first.")
