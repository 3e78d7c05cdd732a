"""Arms whose rewards are normal about unknown means, with known noise."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import ListedBelief, shape_of_draws


class Gaussian(ListedBelief):
    """A mean reward for each arm. `prior_mean` and `prior_sd` are numbers, or one an arm.

    `add_arm(name, prior_mean=, prior_sd=)` defaults to the average of the priors so far.
    For arms that tell about each other, use `Linear` with a `prior_covariance`.
    """

    def __init__(
        self,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        prior_mean: ArrayLike = 0.0,
        prior_sd: ArrayLike = 1.0,
        noise_sd: float = 1.0,
    ) -> None:
        self._arms = Arms(n_arms, arms)
        self._prior_mean = checks.each("prior_mean", prior_mean, len(self._arms))
        self._prior_sd = checks.each_positive("prior_sd", prior_sd, len(self._arms))
        self._noise_sd = checks.positive("noise_sd", noise_sd)
        self._counts = np.zeros(len(self._arms))
        self._totals = np.zeros(len(self._arms))

    def sd(self) -> np.ndarray:
        return (self._prior_sd**-2 + self._counts / self._noise_sd**2) ** -0.5

    def mean(self) -> np.ndarray:
        surprise = self._totals - self._counts * self._prior_mean
        return self._prior_mean + surprise / (self._counts + (self._noise_sd / self._prior_sd) ** 2)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        return self.mean() + self.sd() * rng.standard_normal(shape_of_draws(size, len(self._arms)))

    def update(self, arm: Hashable, outcome: float, context: Any = None) -> None:
        self._refuse_context(context)
        position = self._arms.position(arm)
        self._totals[position] += checks.number("The outcome", outcome)
        self._counts[position] += 1

    def fade(self, keep: float) -> None:
        keep = checks.number("keep", keep, 0, 1)
        self._counts *= keep
        self._totals *= keep

    def _grow(self, prior_mean: float | None = None, prior_sd: float | None = None) -> None:
        mean = self._prior_mean.mean() if prior_mean is None else prior_mean
        sd = self._prior_sd.mean() if prior_sd is None else prior_sd
        mean, sd = checks.number("prior_mean", mean), checks.positive("prior_sd", sd)
        self._prior_mean = np.append(self._prior_mean, mean)
        self._prior_sd = np.append(self._prior_sd, sd)
        self._counts = np.append(self._counts, 0)
        self._totals = np.append(self._totals, 0)
