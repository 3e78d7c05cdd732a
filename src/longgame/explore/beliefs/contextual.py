"""Rewards that depend on a vector of features: linearly, or as a click's log odds.

θ is the weights of a regression through the origin. Where no number at all is given, choices among
listed actions come from `features.model` instead. It standardises the features and gives each arm
an intercept, so that neither their units nor their offsets matter.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import MOST_ARMS, Arms
from longgame.explore.beliefs.base import Candidates, ListedBelief, beyond
from longgame.explore.beliefs.beta_bernoulli import success
from longgame.explore.beliefs.laws import JointNormals, Law
from longgame.explore.beliefs.learnt_prior import LearntPrior
from longgame.explore.beliefs.regression import MOST_FEATURES, BayesianRegression
from longgame.explore.features.columns import MOST_SLOTS
from longgame.explore.features.kalman import ANONYMOUS, UNTRIED
from longgame.explore.features.model import Inputs, RewardModel
from longgame.explore.features.tokens import NO_TOKENS, vector_hashes

LOG_ODDS_SD = 2.5
_GRID = np.linspace(-8, 8, 321)


class ContextualBelief(ListedBelief):
    """What `Linear` and `Logistic` share."""

    _format_1: ClassVar = {"_learnt": None, "_model": None, "_checks_left": 0}
    _derived = ("_hashes",)

    def _set_up(self, n_features: int, n_arms: int | None, arms: Iterable[Hashable] | None) -> None:
        self._shared = n_arms is None and arms is None
        self._arms = Arms(1 if self._shared else n_arms, arms)
        self._n_features = checks.whole("n_features", n_features, high=MOST_FEATURES)
        self._prior: Any = None
        self._regressions: list[BayesianRegression] = []
        self._learnt: LearntPrior | None = None
        self._model: RewardModel | None = None
        self._checks_left = 0
        self._rebuild()

    def _rebuild(self) -> None:
        if self._prior is not None:
            self._n_features = self._prior.n_features  # format 1 has it only there
        self._hashes = vector_hashes(self._n_features)

    def _use_prior(self, prior: BayesianRegression) -> None:
        self._prior, self._regressions = prior, [copy.deepcopy(prior) for _ in self._arms.names]

    def _use_model(self, is_logistic: bool) -> None:
        size = self._n_features
        weights = size * (1 if size < MOST_SLOTS else len(self._arms))
        bits = min(max((16 * weights).bit_length(), 8), 22)
        pairs = np.empty((0, 2), np.int64)
        columns = 2 ** (2 * size).bit_length()
        self._model = RewardModel(bits, columns, MOST_ARMS, pairs, is_logistic=is_logistic)

    @property
    def _chooses_by_law(self) -> bool:
        return self._model is not None

    def mean(self) -> np.ndarray:
        """The expected weights.

        Returns:
            A vector, or a row for each arm if there are arms.
        """
        return self._by_arm([regression.mean() for regression in self._posteriors()], axis=0)

    def covariance(self) -> np.ndarray:
        """The weights' covariance.

        Returns:
            A matrix, or one for each arm if there are arms.
        """
        return self._by_arm([regression.covariance() for regression in self._posteriors()], axis=0)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        """Draw the weights.

        Args:
            rng: The source of randomness.
            size: If given, the number of draws, which make a first axis.

        Returns:
            Weights shaped like `mean`'s.
        """
        draws = [regression.sample(rng, size) for regression in self._posteriors()]
        return self._by_arm(draws, axis=-2)

    def update(
        self, action: Any, outcome: float, context: ArrayLike | None = None, *, weight: float = 1.0
    ) -> None:
        """Learn one outcome.

        Args:
            action: An arm's name. Without arms, a row number of the context or a feature vector.
            outcome: What the action paid.
            context: The context of the choice.
            weight: How many outcomes this one counts for.
        """
        arm, others = 0, np.empty((0, 0))
        if not self._shared:
            arm, x = self._arms.position(action), self._features(context)
        elif context is None and np.ndim(action) == 1:
            x = checks.array("The action's features", action, (self._n_features,))
        else:
            rows = self._features(context)
            row = checks.whole("The action, a row of the context,", action, 0, len(rows) - 1)
            x, others = rows[row], np.delete(rows, row, axis=0)
        value, weight = self._checked(outcome), checks.weight(weight)
        if not weight:
            return
        measurement = (value, weight)
        if self._model is not None:
            self._model.meet_actions(self._hashes, others)
            tokens = (self._hashes, x)
            if self._shared:
                measurement = self._model.learn(NO_TOKENS, ANONYMOUS, tokens, value, weight)
            else:
                measurement = self._model.learn(tokens, arm, NO_TOKENS, value, weight)
        self._learn(arm, x, value, weight, measurement)

    def fade(self, keep: float) -> None:
        """Forget part of the evidence.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        keep = checks.number("keep", keep, 0, 1)
        for part in (*self._regressions, self._learnt, self._model):
            if part is not None:
                part.fade(keep)

    @abstractmethod
    def _checked(self, outcome: Any) -> float: ...

    @abstractmethod
    def _learn(
        self, arm: int, x: np.ndarray, value: float, weight: float, measurement: tuple[float, float]
    ) -> None:
        """`measurement` is the target and precision that the reward model took the outcome for."""

    def _posteriors(self) -> list[BayesianRegression]:
        return self._regressions if self._learnt is None else self._learnt.regressions()

    def _law(self, context: Any, candidates: Candidates) -> Law:
        if self._model is not None:
            names, tokens, actions = self._model_inputs(context, candidates)
            return Law(names, *self._model.predict(tokens, actions))
        x, names, allowed = self._offer(context, candidates)
        regressions = self._posteriors()
        if self._shared:
            return JointNormals(names, *regressions[0].predict_jointly(x[allowed]))
        return Law(names, *np.transpose([regressions[arm].predict(x) for arm in allowed]))

    def _model_inputs(self, context: Any, candidates: Candidates) -> Inputs:
        assert self._model is not None
        x, names, allowed = self._offer(context, candidates)
        if self._shared:
            starts = np.arange(len(allowed) + 1) * self._n_features
            rows = (np.tile(self._hashes, len(allowed)), x[allowed].ravel())
            return names, NO_TOKENS, (np.full(len(allowed), ANONYMOUS), starts, *rows)
        numbers = np.where(allowed < self._model.n_actions, allowed, UNTRIED)
        return names, (self._hashes, x), (numbers, np.zeros(len(allowed) + 1, np.int64), *NO_TOKENS)

    def _offer(
        self, context: Any, candidates: Candidates
    ) -> tuple[np.ndarray, list[Hashable], np.ndarray]:
        x = self._features(context)
        return x, *(Arms(len(x)) if self._shared else self._arms).named(candidates)

    def _grow(self) -> None:
        if self._shared:
            raise InputError("This belief has no arms: add a row to the context instead.")
        if self._learnt is None:
            self._regressions.append(copy.deepcopy(self._prior))
        else:
            self._learnt.grow()

    def _values(self, theta: np.ndarray, context: Any) -> tuple[Arms, np.ndarray]:
        features = self._features(context)
        return Arms(len(features)) if self._shared else self._arms, theta @ features.T

    def _outranked(self, theta: np.ndarray, arms: np.ndarray, context: Any, sign: int) -> Any:
        x = self._features(context)
        theta[arms] = beyond(theta @ x, sign) * x / (x @ x or 1)
        return theta

    def _by_arm(self, parts: list[np.ndarray], axis: int) -> np.ndarray:
        return parts[0] if self._shared else np.stack(parts, axis)

    def _features(self, context: ArrayLike | None) -> np.ndarray:
        size = self._n_features
        wanted = f"a row of {size} features for each action" if self._shared else f"{size} features"
        if context is None or isinstance(context, dict):
            cure = "" if context is None else " For a dictionary, use Contextual."
            raise InputError(f"{type(self).__name__} needs a context of {wanted}.{cure}")
        features = checks.array("The context's features", context)
        if features.ndim != 1 + self._shared or features.shape[-1] != size or not features.size:
            raise InputError(f"The context must hold {wanted}, but has shape {features.shape}.")
        return features


class Linear(ContextualBelief):
    """reward = w·x + noise, with a normal posterior over w that is exact for the numbers given.

    With arms, each has its own weights, and the context is one vector of features. Without arms
    there is one set of weights. The context then has a row of features for each action on offer,
    and the action is a row number; or there is no context, and your optimiser's action is itself
    the vector of features.

    If you give no number for the prior or the noise, choices do not depend on the units or offsets
    of the rewards and features. The weights w never include an intercept.

    Args:
        n_features: The length of x.
        n_arms: The number of arms, which are then called 0, 1 and so on.
        arms: The arms' names, in place of `n_arms`.
        prior_mean: The weights expected, one for all features or one each. The default is 0.
        prior_sd: The doubt about them, likewise. By default it is learnt.
        prior_covariance: The weights' covariance, in place of `prior_sd`.
        noise_sd: The spread of a reward about w·x. By default it is learnt.
    """

    def __init__(
        self,
        n_features: int,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        prior_mean: ArrayLike | None = None,
        prior_sd: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
        noise_sd: float | None = None,
    ) -> None:
        self._set_up(n_features, n_arms, arms)
        mean = checks.each("prior_mean", 0 if prior_mean is None else prior_mean, n_features)
        self._noise_sd = None if noise_sd is None else checks.positive("noise_sd", noise_sd)
        prior = None
        if prior_sd is not None or prior_covariance is not None:
            sd = 1.0 if prior_sd is None else prior_sd
            prior = BayesianRegression(n_features, mean, sd, prior_covariance)
            self._checks_left = 1  # without a noise, later outcomes may be anything
        if noise_sd is not None:
            self._checks_left = checks.OUTCOMES_CHECKED
        if prior is not None and noise_sd is not None:
            self._use_prior(prior)
        else:
            self._learnt = LearntPrior(len(self._arms), mean, prior, self._noise_sd)
        if prior is None and prior_mean is None and noise_sd is None:
            self._use_model(is_logistic=False)

    def _checked(self, outcome: Any) -> float:
        return checks.number("The outcome", outcome)

    def _learn(
        self, arm: int, x: np.ndarray, value: float, weight: float, measurement: tuple[float, float]
    ) -> None:
        if self._checks_left:
            mean, sd = self._posteriors()[arm].predict(x)
            sd = math.hypot(sd, self._noise_sd or 0)
            if self._learnt is None or self._learnt.rests_on_given_numbers(arm):
                far = checks.warn_if_far("The outcome", value, mean, sd)
                self._checks_left = 0 if far else self._checks_left - 1
        if self._learnt is not None:
            self._learnt.update(arm, x, value, weight, weight)
        elif self._noise_sd is not None:
            self._regressions[arm].update(x, value, self._noise_sd / math.sqrt(weight))


class Logistic(ContextualBelief):
    """P(outcome = 1) = sigmoid(w·x), with contexts and actions as for `Linear`.

    The posterior has no closed form. After each outcome it is replaced by the normal with the same
    mean and covariance (assumed-density filtering), so no history is kept. If you give no prior,
    choices do not depend on the units or offsets of the features.

    Args:
        n_features: The length of x.
        n_arms: The number of arms, which are then called 0, 1 and so on.
        arms: The arms' names, in place of `n_arms`.
        prior_mean: The weights expected, one for all features or one each. The default is 0.
        prior_sd: The doubt about them, likewise. By default it is learnt; if you give `prior_mean`,
            the default is 1.
        prior_covariance: The weights' covariance, in place of `prior_sd`.
    """

    def __init__(
        self,
        n_features: int,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        prior_mean: ArrayLike | None = None,
        prior_sd: ArrayLike | None = None,
        prior_covariance: ArrayLike | None = None,
    ) -> None:
        self._set_up(n_features, n_arms, arms)
        if prior_mean is None and prior_sd is None and prior_covariance is None:
            zeros = np.zeros(n_features)
            self._learnt = LearntPrior(len(self._arms), zeros, None, 1.0, LOG_ODDS_SD)
            self._use_model(is_logistic=True)
        else:
            mean, sd = 0 if prior_mean is None else prior_mean, 1 if prior_sd is None else prior_sd
            self._use_prior(BayesianRegression(n_features, mean, sd, prior_covariance))

    def _checked(self, outcome: Any) -> float:
        return float(success(outcome))

    def _learn(
        self, arm: int, x: np.ndarray, value: float, weight: float, measurement: tuple[float, float]
    ) -> None:
        if self._learnt is not None:
            return self._learnt.update(arm, x, *measurement, weight)
        regression, signed = self._regressions[arm], (2 * value - 1) * x
        mean, sd = regression.predict(signed)
        if sd == 0:
            return
        # Integrate over z = (w·x − mean)/sd, on a grid centred near the posterior's mode.
        z = _GRID + np.clip(-mean / sd, 0, weight * sd)
        log_density = -(z**2) / 2 - weight * np.logaddexp(0, -(mean + sd * z))
        weights = np.exp(log_density - log_density.max())
        shift = np.average(z, weights=weights)
        variance = np.clip(np.average((z - shift) ** 2, weights=weights), 1e-4, 1 - 1e-12)
        # The noisy measurement of w·x that would give exactly these moments.
        target = mean + sd * shift / (1 - variance)
        regression.update(signed, target, sd * np.sqrt(variance / (1 - variance)))
