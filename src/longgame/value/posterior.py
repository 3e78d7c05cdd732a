"""The value posterior: Q(s, i) − V(s) = w · φ(s, i), with a Gaussian belief about w.

Its covariance is kept as draws of the error, which give intervals and Thompson sampling alike.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from longgame.value.features import Pairs, ValueFeatures
from longgame.value.regression import Evidence, Regression

DRAWS = 96


class Belief(NamedTuple):
    """About the weights of one sum of outcomes."""

    mean: np.ndarray
    errors: np.ndarray  # (columns, draws), scaled so that errors @ errors.T is the covariance
    unseen_sd: float  # of the weight of an item that has none of its own

    def sd(self, features: ValueFeatures, pairs: Pairs, typical: np.ndarray) -> np.ndarray:
        """Of each pair's value less that of the `typical` φ."""
        slot = features.slot[features.known(pairs.items)]
        errors = features.columns(pairs) @ self.errors[: features.shared] - typical @ self.errors
        errors += self.errors[features.shared + slot] * (slot >= 0)[..., None]
        return np.sqrt((errors**2).sum(axis=-1) + (slot < 0) * self.unseen_sd**2)


@dataclass(frozen=True, eq=False)
class Posterior:
    """One belief for each outcome. Those of different outcomes are taken to be independent."""

    mean: np.ndarray  # (outcomes, columns)
    errors: np.ndarray  # (outcomes, columns, draws)
    unseen_variance: np.ndarray

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        groups: np.ndarray,
        outcomes: Iterable[int] | None = None,
        draws: int = DRAWS,
    ) -> "Posterior":
        """Solved for `outcomes`, by default all; the rest are left at 0."""
        # On a busy machine, threads make these many small solves tens of times slower.
        with threadpool_limits(1, "blas"):
            regression, (size, count) = Regression(evidence, groups), evidence.moments.shape
            mean, errors = np.zeros((count, size), "f4"), np.zeros((count, size, draws), "f4")
            unseen = np.zeros(count)
            for outcome in range(count) if outcomes is None else outcomes:
                solution = regression.solve(outcome)
                mean[outcome] = solution.mean
                if draws and solution.noise:
                    random = np.random.default_rng(outcome)
                    drawn, unseen[outcome] = regression.errors(solution, draws, random)
                    errors[outcome] = drawn / np.sqrt(draws)
        return cls(mean, errors, unseen)

    def belief(self, weights: np.ndarray) -> Belief:
        """About the sum of the outcomes with these weights."""
        narrow = weights.astype("f4")
        unseen_sd = float(np.sqrt(weights**2 @ self.unseen_variance))
        return Belief(narrow @ self.mean, np.tensordot(narrow, self.errors, 1), unseen_sd)
