"""Randomised least-squares value iteration (Osband, Van Roy, Russo and Wen 2019).

Once an episode, LSVI is fitted to randomised data and a fresh draw of the prior, and then followed
greedily. Either every reward gains N(0, noise_sd²), or the data are resampled with replacement.

Departures: the noise of a repeated transition is drawn as one sum, which has the same law; and by
default noise_sd is estimated, where the paper sets it from the horizon.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.explore import checks
from longgame.explore.episodes.families import Features, Regression, Table
from longgame.explore.episodes.lsvi import BUFFER_SIZE, LEAST_NOISE_SD, LeastSquaresAgent

EPISODES_BETWEEN_ESTIMATES = 10


class RLSVI(LeastSquaresAgent):
    def _set_randomising(self, randomise: str, noise_sd: float | None) -> None:
        self._bootstrap = (
            checks.one_of("randomise", randomise, "gaussian", "bootstrap") != "gaussian"
        )
        self._separate_rewards = self._bootstrap
        self._estimate_noise = noise_sd is None
        self._draws = 0

    def _plan(self) -> None:
        if not self._exploring:
            return super()._plan()
        self._draws += 1
        if self._estimate_noise and self._draws % EPISODES_BETWEEN_ESTIMATES == 0:
            self._noise_sd = float(np.sqrt(LEAST_NOISE_SD**2 + self._variance_of_targets()))
        counts, totals, prior, ridge = self._plain_regression()
        prior = prior + self._prior_sd * self._rng.standard_normal(prior.shape)
        if not self._bootstrap:
            noise = self._noise_sd * np.sqrt(counts) * self._rng.standard_normal(len(counts))
            totals = totals + noise
        elif len(counts):
            weights = self._rng.multinomial(int(counts.sum()), counts / counts.sum()).astype(float)
            counts, totals = weights, totals / counts * weights
        self._thetas = self._fit(Regression(counts, totals, prior, ridge))

    def _variance_of_targets(self) -> float:
        """How much reward + next value varies when a state and action recur, on average."""
        buffer = self._buffer
        if not len(buffer):
            return 0.0
        thetas = self._fit(self._plain_regression())
        future = np.zeros(len(buffer))
        for stage in range(min(self._stages, self.horizon - 1)):
            rows = np.flatnonzero(buffer["stage"] == stage)
            future[rows] = self._family.next_values(thetas[stage + 1], buffer, rows)
        count, total = buffer["count"], buffer["total"]
        pairs = np.unique(buffer["pair"], return_inverse=True)[1]
        visits = np.bincount(pairs, count)
        sums = np.bincount(pairs, total + count * future)
        squares = np.bincount(pairs, buffer["squares"] + future * (2 * total + count * future))
        variances = (squares - sums**2 / visits)[visits > 1] / (visits[visits > 1] - 1)
        return max(variances.mean(), 0.0) if len(variances) else 0.0


class TabularRLSVI(RLSVI):
    """RLSVI with a value for each state and action.

    `prior_sd` should be at least the size of the best return; the default is the larger of 10 and
    the horizon. `noise_sd` is the spread of reward + next value; by default it is estimated, and
    at least 0.1. Unless the problem is `stationary`, each step is learnt apart from the others.

    `randomise` is "gaussian" or "bootstrap". The bootstrap resamples the latest `buffer_size`
    distinct transitions; Gaussian noise needs only counts and sums, and forgets nothing.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int,
        *,
        randomise: str = "gaussian",
        prior_mean: float = 0.0,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        buffer_size: int = BUFFER_SIZE,
        seed: int | None = None,
    ) -> None:
        family = Table(n_states, n_actions, horizon)
        super().__init__(n_actions, horizon, seed)
        self._set_randomising(randomise, noise_sd)
        capacity = buffer_size if self._bootstrap else None
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, capacity)


class LinearRLSVI(RLSVI):
    """RLSVI with Q(s, a) = θ · features(observation, action), and a θ for each step.

    `prior_mean` and `prior_sd` are of each entry of θ. It keeps the latest `buffer_size` distinct
    transitions. `TabularRLSVI` explains the other settings.
    """

    def __init__(
        self,
        features: Callable[[Any, int], ArrayLike],
        n_features: int,
        n_actions: int,
        horizon: int,
        *,
        randomise: str = "gaussian",
        prior_mean: float = 0.0,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        buffer_size: int = BUFFER_SIZE,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_actions, checks.whole("horizon", horizon), seed)
        self._set_randomising(randomise, noise_sd)
        family = Features(features, n_features, n_actions)
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, buffer_size)
