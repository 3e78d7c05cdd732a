"""Regressions whose prior or noise is estimated from the data, and so changes as they come.

Each arm keeps the triangular factor of its rows [x, y]. That is all that any prior needs, and its
last entry is the root of the residual sum of squares.
"""

import copy
import math

import numpy as np

from longgame.explore.beliefs.regression import BayesianRegression, rotate_in
from longgame.explore.saving import Part

# Estimates are renewed at every outcome at first, and then whenever the outcomes grow by a share.
ALWAYS_UNTIL, GROWTH, LONGEST_GAP = 64, 0.05, 200


class LearntPrior(Part):
    """`prior` is the one given, if any. If not, each feature may explain all of the outcomes' size.

    That size is `signal_sd` where it is known, as for log odds.
    """

    def __init__(
        self,
        n_arms: int,
        prior_mean: np.ndarray,
        prior: BayesianRegression | None,
        noise_sd: float | None,
        signal_sd: float | None = None,
    ) -> None:
        size = len(prior_mean)
        self._prior_mean, self._given = prior_mean, (prior, noise_sd, signal_sd)
        self._factors = [np.zeros((size + 1, size + 1)) for _ in range(n_arms)]
        self._counts = np.zeros(n_arms)
        self._squares = np.zeros(size + 1)  # of the features, and of the outcomes less the prior's
        self._updates = self._next_estimate = 0
        self._built: list[BayesianRegression] | None = None
        self._estimate()

    def regressions(self) -> list[BayesianRegression]:
        if self._built is None:
            self._built = [self._posterior(factor) for factor in self._factors]
        return self._built

    def rests_on_given_numbers(self, arm: int) -> bool:
        """Whether an arm's predictions no longer depend on a guessed prior, if they ever did."""
        return self._given[0] is not None or self._counts[arm] > 2 * len(self._prior_mean)

    def update(self, arm: int, x: np.ndarray, y: float, precision: float, weight: float) -> None:
        """`precision` is the row's, relative to the noise, and includes its `weight`."""
        row = np.empty((1, len(x) + 1))
        row[0, :-1], row[0, -1] = x, y - x @ self._prior_mean
        self._squares += weight * row[0] ** 2
        row[0, -1] = y
        rotate_in(self._factors[arm], row * math.sqrt(precision))
        self._counts[arm] += weight
        self._updates += 1
        if self._updates >= self._next_estimate:
            self._estimate()
        elif self._built is not None:
            self._built[arm].update(x, y, self.noise_sd / math.sqrt(precision))

    def fade(self, keep: float) -> None:
        for factor in self._factors:
            factor *= math.sqrt(keep)
        self._counts *= keep
        self._squares *= keep
        for regression in self._built or ():
            regression.fade(keep)

    def grow(self) -> None:
        self._factors.append(np.zeros_like(self._factors[0]))
        self._counts = np.append(self._counts, 0)
        self._built = None

    def _estimate(self) -> None:
        _, noise_sd, signal_sd = self._given
        sizes = np.sqrt(self._squares / (self._counts.sum() or 1))
        signal, scales = signal_sd or sizes[-1] or noise_sd or 1.0, sizes[:-1]
        scales[scales == 0] = np.median(scales[scales > 0]) if scales.any() else 1.0
        self._prior_sd = (max(signal, noise_sd or 0) / scales).clip(1e-99, 1e99)
        residual = sum(factor[-1, -1] ** 2 for factor in self._factors)
        freedom = (self._counts - len(scales)).clip(0).sum()
        self.noise_sd = noise_sd or math.sqrt((residual + signal**2) / (freedom + 1))
        gap = 1 if self._updates < ALWAYS_UNTIL else min(GROWTH * self._updates, LONGEST_GAP)
        self._next_estimate = self._updates + math.ceil(gap)
        self._built = None

    def _posterior(self, factor: np.ndarray) -> BayesianRegression:
        regression = copy.deepcopy(self._given[0]) or BayesianRegression(
            len(self._prior_mean), self._prior_mean, self._prior_sd
        )
        regression.update(factor[:-1, :-1], factor[:-1, -1], self.noise_sd)
        return regression
