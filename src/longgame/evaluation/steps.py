"""Logged steps as the estimators see them, and what an estimator gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit


@dataclass(frozen=True, eq=False)
class Steps:
    """One row a step, each user's in order. Features are of a state and an action.

    `outcomes` has the reward first; the other columns are valued in the same pass. A value is the
    expected discounted sum from the steps marked `start`.
    """

    user: np.ndarray  # codes from 0
    outcomes: np.ndarray
    discount: np.ndarray
    start: np.ndarray
    continues: np.ndarray  # the next row is the next step of the same episode
    memory: np.ndarray  # λ: how far later rewards reach back past this step; 1 within a session
    is_decision: np.ndarray
    ratio: np.ndarray  # π(a | s) / β(a | s), and 1 where no decision led to the step
    taken: np.ndarray  # features of the logged action
    chosen: np.ndarray  # expected features under the policy
    next_taken: np.ndarray
    next_chosen: np.ndarray

    @property
    def n_users(self) -> int:
        return int(self.user.max()) + 1

    def by_user(self, values: np.ndarray) -> np.ndarray:
        """Sums of each column over each user's steps."""
        sums = [np.bincount(self.user, column, self.n_users) for column in values.T]
        return np.column_stack(sums)

    def episode_weights(self, ratio: np.ndarray) -> np.ndarray:
        """For each step, the discounted product of ratios from each start before it, summed."""
        carry = np.append(0, (self.discount * self.continues)[:-1]) * ratio
        return accumulate((self.start * ratio)[:, None], carry)[:, 0]

    def traces(self, values: np.ndarray) -> np.ndarray:
        """Each step's values plus those of the steps before it, faded by discount and memory."""
        return accumulate(values, np.append(0, (self.discount * self.memory * self.continues)[:-1]))


@njit(cache=True)
def accumulate(values: np.ndarray, carry: np.ndarray) -> np.ndarray:
    """total[t] = values[t] + carry[t] × total[t − 1]"""
    total = values.copy()
    for row in range(1, len(total)):
        for column in range(total.shape[1]):
            total[row, column] += carry[row] * total[row - 1, column]
    return total


class Value(NamedTuple):
    """An estimate for each outcome, and each user's share of its error. The shares sum to zero."""

    mean: np.ndarray
    influence: np.ndarray

    @classmethod
    def ratio(cls, numerators: np.ndarray, denominators: np.ndarray) -> "Value":
        """Σ numerators / Σ denominators, from each user's sums."""
        total = denominators.sum(axis=0)
        mean = numerators.sum(axis=0) / total
        return cls(mean, (numerators - mean * denominators) / total)

    def plus(self, other: "Value", weight: float = 1.0) -> "Value":
        return Value(self.mean + weight * other.mean, self.influence + weight * other.influence)

    def column(self, index: int) -> "Value":
        return Value(self.mean[index], self.influence[:, index])

    def over(self, other: "Value") -> "Value":
        mean = self.mean / other.mean
        return Value(mean, (self.influence - mean * other.influence) / other.mean)


class Comparison(NamedTuple):
    policy: Value
    logged: Value

    @property
    def difference(self) -> Value:
        return self.policy.plus(self.logged, -1)


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted samples these are worth (Kish)."""
    largest = weights.max(initial=0)
    if not 0 < largest < np.inf:
        return 0.0
    return float((weights / largest).sum() ** 2 / ((weights / largest) ** 2).sum())
