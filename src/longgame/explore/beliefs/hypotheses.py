"""Finitely many hypotheses, each a table of the chance of every outcome under every arm."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import ListedBelief
from longgame.explore.beliefs.weights import HypothesisWeights, log


class Hypotheses(ListedBelief):
    """The exact posterior over `tables[hypothesis, arm, outcome]`. θ is one such table.

    `reward` is a function of the outcome, or one number an outcome; by default the outcome is its
    own reward. Arms and outcomes are 0, 1, … unless named. A new arm needs its chances under each
    hypothesis: `add_arm(name, table=[hypothesis, outcome])`.
    """

    def __init__(
        self,
        tables: ArrayLike,
        *,
        reward: Callable[[Any], float] | ArrayLike | None = None,
        prior: ArrayLike | None = None,
        arms: Iterable[Hashable] | None = None,
        outcomes: Iterable[Hashable] | None = None,
    ) -> None:
        self._tables = checks.probabilities("The probabilities in tables", tables)
        if self._tables.ndim != 3 or not self._tables.size:
            raise InputError(
                f"tables must have shape (hypotheses, arms, outcomes), not {self._tables.shape}."
            )
        n_hypotheses, n_arms, n_outcomes = self._tables.shape
        self._arms = Arms(n_arms, arms)
        names = list(range(n_outcomes) if outcomes is None else outcomes)
        self._outcomes = {name: position for position, name in enumerate(names)}
        if not len(names) == len(self._outcomes) == n_outcomes:
            raise InputError(f"outcomes must hold {n_outcomes} different names, not {names}.")
        rewards = [reward(name) for name in names] if callable(reward) else reward
        self._rewards = checks.array("reward", names if rewards is None else rewards, (n_outcomes,))
        self._weights = HypothesisWeights(n_hypotheses, prior)

    def posterior(self) -> np.ndarray:
        """The probability of each hypothesis."""
        return self._weights.posterior()

    def mean(self) -> np.ndarray:
        return np.tensordot(self.posterior(), self._tables, axes=1)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        return self._tables.take(self._weights.draw(rng, size), axis=0)

    def update(self, arm: Hashable, outcome: Hashable, context: Any = None) -> None:
        self._refuse_context(context)
        chances = self._tables[:, self._arms.position(arm)]
        if not isinstance(outcome, Hashable) or outcome not in self._outcomes:
            raise InputError(f"Unknown outcome {outcome!r}. They are {list(self._outcomes)}.")
        if not self._weights.weigh(log(chances[:, self._outcomes[outcome]])):
            raise InputError(f"No remaining hypothesis allows outcome {outcome!r} of arm {arm!r}.")

    def fade(self, keep: float) -> None:
        self._weights.fade(checks.number("keep", keep, 0, 1))

    def _grow(self, table: ArrayLike | None = None) -> None:
        if table is None:
            raise InputError("A new arm needs table=, its chances by hypothesis and outcome.")
        chances = checks.probabilities("table", table, self._tables[:, 0].shape)
        self._tables = np.concatenate([self._tables, chances[:, None]], axis=1)

    def _values(self, theta: np.ndarray, context: Any) -> tuple[Arms, np.ndarray]:
        return super()._values(theta @ self._rewards, context)
