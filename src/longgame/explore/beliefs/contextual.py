"""Rewards that depend on features through unknown weights: linearly, or as a click's log odds."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import ListedBelief
from longgame.explore.beliefs.beta_bernoulli import success
from longgame.explore.beliefs.regression import BayesianRegression

_GRID = np.linspace(-8, 8, 321)


class ContextualBelief(ListedBelief):
    """With arms, each has its own weights, and the context is one vector of features.

    Without arms there is one set of weights. The context then has a row of features for each
    action on offer, and the action is a row number; or there is no context, and your optimiser's
    action is itself the vector of features. No intercept is added.
    """

    def __init__(
        self,
        n_features: int,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        prior_mean: ArrayLike = 0.0,
        prior_sd: ArrayLike = 1.0,
        prior_covariance: ArrayLike | None = None,
    ) -> None:
        self._shared = n_arms is None and arms is None
        self._arms = Arms(1 if self._shared else n_arms, arms)
        self._prior = BayesianRegression(n_features, prior_mean, prior_sd, prior_covariance)
        self._regressions = [copy.deepcopy(self._prior) for _ in self._arms.names]

    def mean(self) -> np.ndarray:
        """The weights, in a row for each arm if there are arms."""
        return self._by_arm([regression.mean() for regression in self._regressions], axis=0)

    def covariance(self) -> np.ndarray:
        return self._by_arm([regression.covariance() for regression in self._regressions], axis=0)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        draws = [regression.sample(rng, size) for regression in self._regressions]
        return self._by_arm(draws, axis=-2)

    def update(self, action: Any, outcome: float, context: ArrayLike | None = None) -> None:
        if not self._shared:
            regression = self._regressions[self._arms.position(action)]
            self._learn(regression, self._features(context), outcome)
        elif context is None and np.ndim(action) == 1:
            features = checks.array("The action's features", action, (self._prior.n_features,))
            self._learn(self._regressions[0], features, outcome)
        else:
            rows = self._features(context)
            row = checks.whole("The action, a row of the context,", action, 0, len(rows) - 1)
            self._learn(self._regressions[0], rows[row], outcome)

    def fade(self, keep: float) -> None:
        keep = checks.number("keep", keep, 0, 1)
        for regression in self._regressions:
            regression.fade(keep)

    @abstractmethod
    def _learn(
        self, regression: BayesianRegression, features: np.ndarray, outcome: Any
    ) -> None: ...

    def _grow(self) -> None:
        if self._shared:
            raise InputError("This belief has no arms: add a row to the context instead.")
        self._regressions.append(copy.deepcopy(self._prior))

    def _values(self, theta: np.ndarray, context: Any) -> tuple[Arms, np.ndarray]:
        features = self._features(context)
        return Arms(len(features)) if self._shared else self._arms, theta @ features.T

    def _by_arm(self, parts: list[np.ndarray], axis: int) -> np.ndarray:
        return parts[0] if self._shared else np.stack(parts, axis)

    def _features(self, context: ArrayLike | None) -> np.ndarray:
        size = self._prior.n_features
        wanted = f"a row of {size} features for each action" if self._shared else f"{size} features"
        if context is None:
            raise InputError(f"{type(self).__name__} needs a context of {wanted}.")
        features = checks.array("The context's features", context)
        if features.ndim != 1 + self._shared or features.shape[-1] != size or not features.size:
            raise InputError(f"The context must hold {wanted}, but has shape {features.shape}.")
        return features


class Linear(ContextualBelief):
    """reward = w·x + N(0, noise_sd²), with the exact posterior over w. See `ContextualBelief`."""

    def __init__(
        self,
        n_features: int,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        prior_mean: ArrayLike = 0.0,
        prior_sd: ArrayLike = 1.0,
        prior_covariance: ArrayLike | None = None,
        noise_sd: float = 1.0,
    ) -> None:
        super().__init__(
            n_features,
            n_arms,
            arms=arms,
            prior_mean=prior_mean,
            prior_sd=prior_sd,
            prior_covariance=prior_covariance,
        )
        self._noise_sd = checks.positive("noise_sd", noise_sd)

    def _learn(self, regression: BayesianRegression, features: np.ndarray, outcome: Any) -> None:
        regression.update(features, checks.number("The outcome", outcome), self._noise_sd)


class Logistic(ContextualBelief):
    """P(outcome = 1) = sigmoid(w·x). See `ContextualBelief`.

    The posterior has no closed form. After each outcome it is replaced by the normal with the same
    mean and covariance (assumed-density filtering), so no history is kept.
    """

    def _learn(self, regression: BayesianRegression, features: np.ndarray, outcome: Any) -> None:
        sign = 2 * success(outcome) - 1
        mean, sd = regression.predict(sign * features)
        if sd == 0:
            return
        # Integrate over z = (w·x − mean)/sd, on a grid centred near the posterior's mode.
        z = _GRID + np.clip(-mean / sd, 0, sd)
        log_density = -(z**2) / 2 - np.logaddexp(0, -(mean + sd * z))
        weights = np.exp(log_density - log_density.max())
        shift = np.average(z, weights=weights)
        variance = np.clip(np.average((z - shift) ** 2, weights=weights), 1e-4, 1 - 1e-12)
        # The noisy measurement of w·x that would give exactly these moments.
        target = mean + sd * shift / (1 - variance)
        regression.update(sign * features, target, sd * np.sqrt(variance / (1 - variance)))
