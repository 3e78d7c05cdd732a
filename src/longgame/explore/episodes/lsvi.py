"""Least-squares value iteration, which explores only by dithering (Osband et al. 2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.episodes.agent import Agent
from longgame.explore.episodes.buffer import Buffer, fingerprint
from longgame.explore.episodes.families import Features, Regression, Table

BUFFER_SIZE = 50_000
LEAST_NOISE_SD = 0.1


class LeastSquaresAgent(Agent):
    """Keeps counts and sums for each distinct transition, and refits once an episode."""

    horizon: int
    _separate_rewards = False

    def _set_up(
        self,
        family: Table | Features,
        prior: tuple[float, float | None],
        noise_sd: float | None,
        stationary: bool,
        buffer_size: int | None,
    ) -> None:
        self._family = family
        self._prior_mean = checks.number("prior_mean", prior[0])
        wide_enough = max(10, self.horizon)
        self._prior_sd = checks.positive("prior_sd", wide_enough if prior[1] is None else prior[1])
        self._noise_sd = checks.positive(
            "noise_sd", LEAST_NOISE_SD if noise_sd is None else noise_sd
        )
        self._stages = 1 if stationary else self.horizon
        size = None if buffer_size is None else checks.whole("buffer_size", buffer_size)
        self._buffer = Buffer(size)
        self._thetas = np.empty(0)

    def _plan(self) -> None:
        self._thetas = self._fit(self._plain_regression())

    def _plain_regression(self) -> Regression:
        prior = np.full((self._stages, self._family.size), self._prior_mean)
        ridge = (self._noise_sd / self._prior_sd) ** 2
        if not len(self._buffer):
            return Regression(np.empty(0), np.empty(0), prior, ridge)
        return Regression(self._buffer["count"], self._buffer["total"], prior, ridge)

    def _fit(self, regression: Regression) -> np.ndarray:
        if not len(self._buffer):
            return np.resize(regression.prior, (self.horizon, self._family.size))
        return self._family.fit(self._buffer, regression, self.horizon)

    def _values(self, observation: Any, step: int) -> np.ndarray:
        return self._family.values(self._thetas[step], observation)

    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, step: int
    ) -> None:
        pair, outcome, cells = self._family.describe(observation, action, following)
        stage = step % self._stages
        key = fingerprint((stage, pair, outcome, reward if self._separate_rewards else 0))
        sums = {"count": 1.0, "total": reward, "squares": reward**2}
        if (row := self._buffer.find(key)) is None:
            self._buffer.add(key, stage=stage, pair=fingerprint((stage, pair)), **sums, **cells())
        else:
            self._buffer.increase(row, **sums)

    def _reader(self, space: Space) -> Callable[[Any], Any]:
        return self._family.reader(space)


class LSVI(LeastSquaresAgent):
    """Takes a random action at rate `epsilon` or, given a `temperature`, Boltzmann's choice."""

    def _set_dithering(self, epsilon: float | None, temperature: float | None) -> None:
        if epsilon is not None and temperature is not None:
            raise InputError("Give epsilon or temperature, not both.")
        self._epsilon = checks.number("epsilon", 0.1 if epsilon is None else epsilon, 0, 1)
        self._temperature = temperature
        if temperature is not None:
            self._temperature = checks.positive("temperature", temperature)

    def _pick(self, values: np.ndarray) -> int:
        if self._exploring and self._temperature:
            noise = self._rng.gumbel(size=len(values))
            return int(np.argmax((values - values.max()) / self._temperature + noise))
        if self._exploring and self._rng.random() < self._epsilon:
            return int(self._rng.random() * len(values))
        return super()._pick(values)


class TabularLSVI(LSVI):
    """LSVI with a value for each state and action. `TabularRLSVI` explains the other settings."""

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int,
        *,
        epsilon: float | None = None,
        temperature: float | None = None,
        prior_mean: float = 0.0,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        seed: int | None = None,
    ) -> None:
        family = Table(n_states, n_actions, horizon)
        super().__init__(n_actions, horizon, seed)
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, None)
        self._set_dithering(epsilon, temperature)


class LinearLSVI(LSVI):
    """LSVI with values linear in your features. `LinearRLSVI` explains the other settings."""

    def __init__(
        self,
        features: Callable[[Any, int], ArrayLike],
        n_features: int,
        n_actions: int,
        horizon: int,
        *,
        epsilon: float | None = None,
        temperature: float | None = None,
        prior_mean: float = 0.0,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        buffer_size: int = BUFFER_SIZE,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_actions, checks.whole("horizon", horizon), seed)
        family = Features(features, n_features, n_actions)
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, buffer_size)
        self._set_dithering(epsilon, temperature)
