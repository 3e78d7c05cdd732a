"""Finitely many hypotheses, each a table of the chance of every outcome under every arm."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import Candidates, ListedBelief
from longgame.explore.beliefs.laws import Law, Scenarios
from longgame.explore.beliefs.weights import HypothesisWeights, log


class Hypotheses(ListedBelief):
    """The exact posterior over `tables[hypothesis, arm, outcome]`. θ is one such table.

    A new arm needs its chances under each hypothesis: `add_arm(name, table=[hypothesis, outcome])`.

    Args:
        tables: The chance of each outcome, by hypothesis, arm and outcome.
        reward: A function of the outcome, or a number for each. By default an outcome is its own
            reward.
        prior: The probability of each hypothesis. By default they are equal.
        arms: The arms' names. By default they are 0, 1 and so on.
        outcomes: The outcomes' names, likewise.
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
        """What is now believed of the hypotheses.

        Returns:
            The probability of each.
        """
        return self._weights.posterior()

    def mean(self) -> np.ndarray:
        """The expected chance of each outcome.

        Returns:
            A table by arm and outcome.
        """
        return np.tensordot(self.posterior(), self._tables, axes=1)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        """Draw a hypothesis.

        Args:
            rng: The source of randomness.
            size: If given, the number of draws, which make a first axis.

        Returns:
            Its table, by arm and outcome.
        """
        return self._tables.take(self._weights.draw(rng, size), axis=0)

    def update(
        self, arm: Hashable, outcome: Hashable, context: Any = None, *, weight: float = 1.0
    ) -> None:
        """Learn one outcome.

        Args:
            arm: The arm's name.
            outcome: The outcome's name.
            context: Must be None.
            weight: How many outcomes this one counts for.
        """
        self._refuse_context(context)
        chances = self._tables[:, self._arms.position(arm)]
        if not isinstance(outcome, Hashable) or outcome not in self._outcomes:
            raise InputError(f"Unknown outcome {outcome!r}. They are {list(self._outcomes)}.")
        evidence = log(chances[:, self._outcomes[outcome]])
        if (weight := checks.weight(weight)) and not self._weights.weigh(weight * evidence):
            raise InputError(f"No remaining hypothesis allows outcome {outcome!r} of arm {arm!r}.")

    def fade(self, keep: float) -> None:
        """Forget part of the evidence.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        self._weights.fade(checks.number("keep", keep, 0, 1))

    def _law(self, context: Any, candidates: Candidates) -> Law:
        names, allowed = self._allowed(context, candidates)
        return Scenarios(names, (self._tables @ self._rewards)[:, allowed], self.posterior())

    def _outranked(self, theta: np.ndarray, arms: np.ndarray, context: Any, sign: int) -> Any:
        # Twice the worst outcome less the best is no distribution, but it cannot tie with one.
        theta[arms] = 0
        theta[arms, (sign * self._rewards).argmin()] += 2
        theta[arms, (sign * self._rewards).argmax()] -= 1
        return theta

    def _grow(self, table: ArrayLike | None = None) -> None:
        if table is None:
            raise InputError("A new arm needs table=, its chances by hypothesis and outcome.")
        chances = checks.probabilities("table", table, self._tables[:, 0].shape)
        self._tables = np.concatenate([self._tables, chances[:, None]], axis=1)

    def _values(self, theta: np.ndarray, context: Any) -> tuple[Arms, np.ndarray]:
        return super()._values(theta @ self._rewards, context)
