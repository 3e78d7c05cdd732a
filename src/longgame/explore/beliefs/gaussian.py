"""Arms whose rewards are normal about unknown means.

Whatever is not given of the prior and the noise is estimated from all the arms' outcomes (empirical
Bayes). Each estimate moves with the rewards' units, so the choices do not depend on those.
"""

import math
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import Candidates, ListedBelief, shape_of_draws
from longgame.explore.beliefs.laws import Law

# An arm's noise is the pooled one until it has about this many outcomes. Skewed rewards look calm
# for a long time before the first large one comes.
POOLED_OUTCOMES = 30


class Gaussian(ListedBelief):
    """A mean reward for each arm, in any units.

    `add_arm(name, prior_mean=, prior_sd=)` defaults to the average of the priors so far.
    For arms that tell about each other, use `Linear` with a `prior_covariance`.

    Args:
        n_arms: The number of arms, which are then called 0, 1 and so on.
        arms: The arms' names, in place of `n_arms`.
        prior_mean: The mean reward expected, for all arms or for each. By default it is the mean of
            all outcomes; if you give `prior_sd`, the default is 0.
        prior_sd: The doubt about that mean, likewise. By default it is the outcomes' spread.
        noise_sd: The spread of an arm's rewards about its mean. By default it is learnt for each.
    """

    _format_1: ClassVar = {"_squares": None, "_warns": False}

    def __init__(
        self,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        prior_mean: ArrayLike | None = None,
        prior_sd: ArrayLike | None = None,
        noise_sd: float | None = None,
    ) -> None:
        self._arms = Arms(n_arms, arms)
        size = len(self._arms)
        # NaN stands for a number that is learnt.
        self._prior_mean = np.full(size, np.nan if prior_sd is None else 0.0)
        self._prior_sd = np.full(size, np.nan)
        if prior_mean is not None:
            self._prior_mean = checks.each("prior_mean", prior_mean, size)
        if prior_sd is not None:
            self._prior_sd = checks.each_positive("prior_sd", prior_sd, size)
        self._noise_sd = None if noise_sd is None else checks.positive("noise_sd", noise_sd)
        self._counts, self._totals = np.zeros(size), np.zeros(size)
        # About each arm's own mean. They are needed only if something is learnt.
        self._squares = np.zeros(size) if prior_sd is None or noise_sd is None else None
        self._warns = True

    def sd(self) -> np.ndarray:
        """The doubt that remains about the mean rewards.

        Returns:
            An sd for each arm.
        """
        return self._posterior()[1]

    def mean(self) -> np.ndarray:
        """The expected rewards.

        Returns:
            A value for each arm, retired arms included.
        """
        return self._posterior()[0]

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        """Draw each arm's mean reward.

        Args:
            rng: The source of randomness.
            size: If given, the number of draws, which make a first axis.

        Returns:
            A value for each arm.
        """
        mean, sd = self._posterior()
        return mean + sd * rng.standard_normal(shape_of_draws(size, len(self._arms)))

    def update(
        self, arm: Hashable, outcome: float, context: Any = None, *, weight: float = 1.0
    ) -> None:
        """Learn one outcome.

        Args:
            arm: The arm's name.
            outcome: Its reward.
            context: Must be None.
            weight: How many outcomes this one counts for.
        """
        self._refuse_context(context)
        position = self._arms.position(arm)
        reward, weight = checks.number("The outcome", outcome), checks.weight(weight)
        count = self._counts[position]
        gap = reward - self._totals[position] / count if count else 0.0
        if self._warns:
            self._warns = not self._warn_if_far(position, reward, gap)
        if self._squares is not None and gap and abs(gap) > 1e-13 * abs(reward):
            self._squares[position] += gap**2 * count * weight / (count + weight)
        self._totals[position] += weight * reward
        self._counts[position] += weight

    def fade(self, keep: float) -> None:
        """Forget part of the evidence.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        keep = checks.number("keep", keep, 0, 1)
        self._counts *= keep
        self._totals *= keep
        if self._squares is not None:
            self._squares *= keep

    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        prior_mean, prior_sd, noise_sd = self._prior_and_noise()
        surprise = self._totals - self._counts * prior_mean
        mean = prior_mean + surprise / (self._counts + (noise_sd / prior_sd) ** 2)
        return mean, (prior_sd**-2 + self._counts / noise_sd**2) ** -0.5

    def _prior_and_noise(self) -> tuple[np.ndarray, np.ndarray, Any]:
        if self._squares is None:
            return self._prior_mean, self._prior_sd, self._noise_sd
        tried = self._counts > 1e-100
        counts = self._counts[tried]
        means, total = self._totals[tried] / counts, counts.sum()
        overall = means @ counts / total if total else 0.0
        prior_mean = np.where(np.isnan(self._prior_mean), overall, self._prior_mean)
        gaps, freedom = means - prior_mean[tried], (self._counts - 1).clip(0)
        between = gaps @ gaps / max(len(gaps), 1)
        pooled = (self._squares.sum() + between) / (freedom.sum() + 1)
        if pooled <= (1e-13 * overall) ** 2:
            # While all rewards have been equal, any unit gives the same choices.
            pooled = (self._noise_sd or np.fmax.reduce(self._prior_sd)) ** 2
            pooled = max(1.0, overall**2) if math.isnan(pooled) else pooled
        noise_sd = self._noise_sd or np.sqrt(
            (self._squares + POOLED_OUTCOMES * pooled) / (freedom + POOLED_OUTCOMES)
        )
        spread = math.sqrt(between + max(pooled, (self._noise_sd or 0) ** 2))
        return prior_mean, np.where(np.isnan(self._prior_sd), spread, self._prior_sd), noise_sd

    def _warn_if_far(self, position: int, reward: float, gap: float) -> bool:
        """An arm's first outcome tests a prior that was given, and later ones test the noise."""
        count, noise = self._counts[position], self._noise_sd or 0.0
        if count >= 1:
            sd = noise * math.sqrt(1 + 1 / count)
            return checks.warn_if_far("The outcome", reward, reward - gap, sd)
        sd = math.hypot(self._prior_sd[position], noise)
        return checks.warn_if_far("The outcome", reward, self._prior_mean[position], sd)

    def _law(self, context: Any, candidates: Candidates) -> Law:
        (names, allowed), (mean, sd) = self._allowed(context, candidates), self._posterior()
        return Law(names, mean[allowed], sd[allowed])

    def _grow(self, prior_mean: float | None = None, prior_sd: float | None = None) -> None:
        mean, sd = self._prior_mean.mean(), self._prior_sd.mean()
        mean = mean if prior_mean is None else checks.number("prior_mean", prior_mean)
        sd = sd if prior_sd is None else checks.positive("prior_sd", prior_sd)
        self._prior_mean = np.append(self._prior_mean, mean)
        self._prior_sd = np.append(self._prior_sd, sd)
        self._counts = np.append(self._counts, 0)
        self._totals = np.append(self._totals, 0)
        if self._squares is not None:
            self._squares = np.append(self._squares, 0)
