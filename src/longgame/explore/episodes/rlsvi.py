"""Randomised least-squares value iteration (Osband, Van Roy, Russo and Wen 2019).

Once an episode, LSVI is fitted to randomised data and a fresh draw of the prior, and then followed
greedily. Either every reward gains N(0, noise_sd²), or the data are resampled with replacement.

Departures: the noise of a repeated transition is drawn as one sum, which has the same law; by
default the noise is estimated for each state and action, where the paper sets it from the horizon;
and a plan is corrected within its episode, as `agent` describes.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import Env
from numpy.typing import ArrayLike

from longgame.explore import checks
from longgame.explore.episodes import spaces
from longgame.explore.episodes.families import Features, Regression, Table
from longgame.explore.episodes.least_squares import BUFFER_SIZE, LEAST_NOISE_SD, LeastSquaresAgent
from longgame.explore.episodes.scales import RewardScale, pair_variances, sample_variances

EPISODES_BETWEEN_ESTIMATES = 10
# Of the estimated variance. A plan takes the best of many noisy values, so all of it is too bold.
SHARE_OF_VARIANCE = 0.7


class RLSVI(LeastSquaresAgent):
    _format_1: ClassVar = {
        "_row_draws": np.empty(0),
        "_estimates": np.empty(0),
        "_unit": 0.0,
        "_boldness": 1.0,
    }
    # Features blur states together, which adds noise that no repeated transition shows.
    _blurs_states = False

    def _set_randomising(self, randomise: str) -> None:
        self._bootstrap = (
            checks.one_of("randomise", randomise, "gaussian", "bootstrap") != "gaussian"
        )
        self._separate_rewards = self._bootstrap
        self._estimate_noise = False  # True only in format 1, which has one noise for all pairs
        self._draws = 0
        # For each row of the buffer: a standard normal, or what resampling added to its count.
        self._row_draws = np.empty(0)
        # The plan that best estimates gave lately, and the size of a reward at that time.
        self._estimates, self._unit = np.empty(0), 0.0
        self._boldness = 1.0

    def _draw(self) -> None:
        self._draws += 1
        if self._draws % EPISODES_BETWEEN_ESTIMATES == 0:
            self._unit = 0.0
            if self._estimate_noise:
                self._noise_sd = float(np.sqrt(LEAST_NOISE_SD**2 + self._average_variance()))
        if "noise_sd" in self._learnt:
            # An unseen state may pay any amount, so the weight given to them has a heavy tail.
            self._boldness = 0.1 / (1e-3 + self._rng.random()) ** 2
        self._draw_prior()
        self._row_draws = np.empty(0)
        if self._bootstrap and len(self._buffer):
            counts = self._buffer["count"]
            self._row_draws = (
                self._rng.multinomial(int(counts.sum()), counts / counts.sum()) - counts
            )

    def _drawn_regression(self) -> Regression:
        regression = super()._drawn_regression()
        counts, totals = regression.weights, regression.totals
        if self._prior_draw is None or not len(counts):
            return regression
        new = len(counts) - len(self._row_draws)
        if self._bootstrap:
            weights = (counts + np.append(self._row_draws, np.zeros(new))).clip(0)
            return regression._replace(weights=weights, totals=totals / counts * weights)
        self._row_draws = np.append(self._row_draws, self._rng.standard_normal(new))
        return regression._replace(
            totals=totals + self._noise_sds() * np.sqrt(counts) * self._row_draws
        )

    def _noise_sds(self) -> np.ndarray | float:
        """The sd of one visit's noise, for each row of the buffer."""
        if self._scale is None or "noise_sd" not in self._learnt:
            return self._noise_sd
        if self._unit != self._scale.unit:
            self._estimates, self._unit = self._fit(self._plain_regression()), self._scale.unit
        sums = self._sums(self._estimates)
        unseen = self._boldness * self._family.share_unseen(self._buffer)
        variances = pair_variances(*sums, self._scale.span, unseen)[sums[0]]
        return np.sqrt(SHARE_OF_VARIANCE * variances + self._blurs_states * self._noise_sd**2)

    def _average_variance(self) -> float:
        """How much reward + next value varies when a state and action recur, on average."""
        if not len(self._buffer):
            return 0.0
        sums = self._sums(self._fit(self._plain_regression()))
        variances = sample_variances(*sums)[np.bincount(*sums[:2]) > 1]
        return max(variances.mean(), 0.0) if len(variances) else 0.0

    def _sums(
        self, thetas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each row's pair, count, total and squares, and the value of where it led."""
        buffer = self._buffer
        future = np.zeros(len(buffer))
        for stage in range(min(self._stages, self.horizon - 1)):
            rows = np.flatnonzero(buffer["stage"] == stage)
            future[rows] = self._family.next_values(thetas[stage + 1], buffer, rows)
        if self._forgone:
            future -= self._forgone * (self.horizon - 1 - buffer["stage"]) * buffer["ended"]
        pairs = np.unique(buffer["pair"], return_inverse=True)[1]
        return pairs, buffer["count"], buffer["total"], buffer["squares"], future


class TabularRLSVI(RLSVI):
    """RLSVI with a value for each state and action. It is the first choice for discrete states.

    Args:
        n_states: States are numbered from 0 to one less than this.
        n_actions: Actions are numbered likewise.
        horizon: The most steps in an episode.
        randomise: "gaussian" adds noise to the rewards, and "bootstrap" resamples the data.
        prior_mean: The value of an untried action. By default it earns the median reward at every
            step left; if you give `prior_sd`, the default is 0.
        prior_sd: The doubt about that value, which should be at least the size of the best
            return. By default it is learnt.
        noise_sd: The spread of reward + next value. By default it is learnt for each pair.
        stationary: Whether the problem is the same at every step. If not, each is learnt apart.
        buffer_size: How many of the latest distinct transitions the bootstrap resamples. Gaussian
            noise needs only counts and sums, and forgets nothing.
        seed: Makes the draws repeatable.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int,
        *,
        randomise: str = "gaussian",
        prior_mean: float | None = None,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        buffer_size: int = BUFFER_SIZE,
        seed: int | None = None,
    ) -> None:
        family = Table(n_states, n_actions, horizon)
        super().__init__(n_actions, horizon, seed)
        self._set_randomising(randomise)
        capacity = buffer_size if self._bootstrap else None
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, capacity)

    @classmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        return spaces.tabular_sizes(env, settings)

    def _usual_reward(self, scale: RewardScale) -> float:
        if not len(self._buffer):
            return 0.0
        return self._origin + float(np.median(self._buffer["total"] / self._buffer["count"]))


class LinearRLSVI(RLSVI):
    """RLSVI with Q(s, a) = θ · features(observation, action), and a θ for each step.

    Args:
        features: A function from an observation and an action to a vector.
        n_features: That vector's length.
        n_actions: Actions are numbered from 0 to one less than this.
        horizon: The most steps in an episode.
        randomise: "gaussian" adds noise to the rewards, and "bootstrap" resamples the data.
        prior_mean: The prior mean of each entry of θ. The default is 0.
        prior_sd: The prior sd of each entry. By default it is learnt from the sizes of the rewards
            and of that feature.
        noise_sd: The spread of reward + next value. By default it is learnt.
        stationary: Whether the problem, and the features' meaning, are the same at every step.
        buffer_size: How many of the latest distinct transitions are kept.
        seed: Makes the draws repeatable.
    """

    _blurs_states = True

    def __init__(
        self,
        features: Callable[[Any, int], ArrayLike],
        n_features: int,
        n_actions: int,
        horizon: int,
        *,
        randomise: str = "gaussian",
        prior_mean: float | None = None,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        buffer_size: int = BUFFER_SIZE,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_actions, checks.whole("horizon", horizon), seed)
        self._set_randomising(randomise)
        family = Features(features, n_features, n_actions)
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, buffer_size)

    @classmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        return spaces.linear_sizes(env, settings)
