"""What every episodic learner does: plan once an episode, act on the plan, take in what happens.

A plan comes from one draw, which is held for the whole episode. But a draw can make a useless
action look good, and an agent that came back to the same state would then repeat it to the end.
So before it repeats an action about which it has learnt as much again since it planned, the agent
plans anew: from the same draw, with the episode's steps added to the data.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Env, Space
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.episodes import spaces
from longgame.explore.saving import Learner

Mask = np.ndarray | None


class Agent(Learner, ABC):
    """`run` drives an agent. To do it yourself, call `begin_episode`, then `act` and `observe`.

    Past episodes can be given with `begin_episode` and `observe` alone.
    """

    _format_1: ClassVar = {"_corrects": False, "_reads_masks": False, "_tries": {}, "_warns": False}

    def __init__(self, n_actions: int, horizon: int | None, seed: int | None) -> None:
        self.n_actions = checks.whole("n_actions", n_actions)
        self.horizon = None if horizon is None else checks.whole("horizon", horizon)
        self._rng = checks.generator(seed)
        self._corrects = self._reads_masks = self._warns = True
        self.begin_episode()

    @classmethod
    def for_env(cls, env: Env, **settings: Any) -> Self:
        """Make an agent whose sizes and horizon are those of an environment.

        Args:
            env: A Gymnasium environment with a `Discrete` action space.
            **settings: Any of the agent's arguments. A linear agent needs `features`. If the
                environment has no time limit, all but the ensemble need `horizon`.

        Returns:
            A new agent.
        """
        sizes = {"n_actions": int(spaces.action_space(env).n), **cls._sizes(env, settings)}
        return cls(**sizes | settings)

    def begin_episode(self, *, explore: bool = True) -> None:
        """Start again from the first step.

        Args:
            explore: Whether to act on a draw. If False, the agent acts on its best estimates.
        """
        self._exploring, self._planned = explore, False
        self._steps_acted = self._steps_observed = 0
        self._tries: dict[int, int] = {}  # of each state and action, since the latest plan

    def action_values(self, observation: Any, mask: ArrayLike | None = None) -> np.ndarray:
        """What this episode's plan makes of each action, were it taken next.

        Args:
            observation: What the agent sees now.
            mask: For each action, whether it is allowed. By default all are.

        Returns:
            The return expected from each action, or minus infinity if it is not allowed.
        """
        step, allowed = self._steps_acted, self._checked_mask("mask", mask)
        self._check_step(step)
        if not self._planned:
            self._plan()
            self._planned, self._tries = True, {}
        values = self._allowed_values(observation, step, allowed)
        if self._tries and self._is_outdated(self._pair(observation, int(values.argmax()), step)):
            self._correct(step)
            self._tries = {}
            values = self._allowed_values(observation, step, allowed)
        return values

    def act(self, observation: Any, mask: ArrayLike | None = None) -> int:
        """Choose the episode's next action.

        Args:
            observation: What the agent sees now.
            mask: For each action, whether it is allowed. By default all are.

        Returns:
            The action's number, from 0.
        """
        action = self._pick(self.action_values(observation, mask))
        self._steps_acted += 1
        return action

    def observe(
        self,
        observation: Any,
        action: int,
        reward: float,
        next_observation: Any,
        terminated: bool,
        next_mask: ArrayLike | None = None,
    ) -> None:
        """Take in one step.

        Args:
            observation: What the agent saw before the action.
            action: The action's number, from 0.
            reward: What the step paid.
            next_observation: What followed. It is not read if the episode terminated.
            terminated: Whether the episode ended of itself. It is False if it was only cut short.
            next_mask: The actions allowed next, so that plans do not count on the others.
        """
        self._check_step(self._steps_observed)
        action = checks.whole("The action", action, 0, self.n_actions - 1)
        reward = checks.number("The reward", reward)
        following = None if terminated else next_observation
        mask = None if terminated else self._checked_mask("next_mask", next_mask)
        pair = self._learn(observation, action, reward, following, mask, self._steps_observed)
        if self._corrects and self._planned:
            self._tries[pair] = self._tries.get(pair, 0) + 1
        self._steps_observed += 1

    @classmethod
    @abstractmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        """The arguments, other than n_actions, that an environment settles."""

    @abstractmethod
    def _plan(self) -> None: ...

    @abstractmethod
    def _correct(self, step: int) -> None:
        """Plan the steps from this one on again, with the same draw."""

    @abstractmethod
    def _values(self, observation: Any, step: int, mask: Mask) -> np.ndarray: ...

    @abstractmethod
    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, mask: Mask, step: int
    ) -> int:
        """`following` is None if the episode terminated, and `mask` is its. Returns `_pair`."""

    @abstractmethod
    def _pair(self, observation: Any, action: int, step: int) -> int:
        """A key for a state and action."""

    @abstractmethod
    def _visits(self, pair: int) -> float:
        """How often a state and action have been tried in all."""

    @abstractmethod
    def _reader(self, space: Space) -> Callable[[Any], Any]:
        """How to turn the space's observations into this agent's. Refuses an unsuitable space."""

    def _is_outdated(self, pair: int) -> bool:
        tries = self._tries.get(pair, 0)
        # Counting visits takes a pass over the data, so it is done at 1, 2, 4, … tries.
        return tries.bit_count() == 1 and 2 * tries >= self._visits(pair)

    def _allowed_values(self, observation: Any, step: int, mask: Mask) -> np.ndarray:
        values = self._values(observation, step, mask)
        return values if mask is None else np.where(mask, values, -np.inf)

    def _pick(self, values: np.ndarray) -> int:
        """The best action, with ties broken at random."""
        listed = values.tolist()
        highest = max(listed)
        if listed.count(highest) == 1:
            return listed.index(highest)
        tied = np.flatnonzero(values == highest)
        return int(tied[int(self._rng.random() * len(tied))])

    def _checked_mask(self, name: str, mask: ArrayLike | None) -> Mask:
        if mask is None:
            return None
        flags = checks.array(name, mask, (self.n_actions,))
        if set(flags.tolist()) not in ({1}, {0, 1}):
            raise InputError(
                f"{name} must hold a 0 or 1 for each action, and allow at least one: it is {flags}."
            )
        return flags > 0

    def _check_step(self, step: int) -> None:
        if step == self.horizon:
            raise InputError(f"The horizon of {step} steps has passed. Call begin_episode first.")

    def _check_reward(self, reward: float, prior_mean: float, prior_sd: float) -> None:
        if self._warns and checks.warn_if_far("The reward", reward, prior_mean, prior_sd):
            self._warns = False
