"""Least-squares value iteration, which explores only by dithering (Osband et al. 2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Env
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.episodes import spaces
from longgame.explore.episodes.families import Features, Table
from longgame.explore.episodes.least_squares import BUFFER_SIZE, LeastSquaresAgent


class LSVI(LeastSquaresAgent):
    """Takes a random action at rate `epsilon` or, given a `temperature`, Boltzmann's choice."""

    def _set_dithering(
        self, epsilon: float | None, temperature: float | None, draw_prior: bool
    ) -> None:
        if epsilon is not None and temperature is not None:
            raise InputError("Give epsilon or temperature, not both.")
        self._epsilon = checks.number("epsilon", 0.1 if epsilon is None else epsilon, 0, 1)
        self._temperature = temperature
        if temperature is not None:
            self._temperature = checks.positive("temperature", temperature)
        # Without a draw there is nothing to correct, and dithering breaks any loop.
        self._corrects = bool(draw_prior)

    def _draw(self) -> None:
        if self._corrects:
            self._draw_prior()

    def _pick(self, values: np.ndarray) -> int:
        if self._exploring and self._temperature:
            noise = self._rng.gumbel(size=len(values))
            return int(np.argmax((values - values.max()) / self._temperature + noise))
        if self._exploring and self._rng.random() < self._epsilon:
            allowed = np.flatnonzero(values > -np.inf)
            return int(allowed[int(self._rng.random() * len(allowed))])
        return super()._pick(values)


class TabularLSVI(LSVI):
    """LSVI with a value for each state and action. It is the baseline for `TabularRLSVI`.

    Args:
        n_states: States are numbered from 0 to one less than this.
        n_actions: Actions are numbered likewise.
        horizon: The most steps in an episode.
        epsilon: The share of actions that are random. The default is 0.1.
        temperature: If given, actions are drawn in proportion to exp(value ÷ temperature).
        prior_mean: The value of an untried action. By default it earns nothing from then on or, if
            zero is outside the range of the rewards seen, the nearest reward at every step.
        prior_sd: The doubt about that value. By default it is learnt.
        noise_sd: The spread of reward + next value. By default it is a tenth of the rewards' range.
        stationary: Whether the problem is the same at every step.
        seed: Makes the random choices repeatable.
        draw_prior: Whether each episode's fit is pulled towards a draw from the prior, as in
            Osband's algorithm, and not towards its mean.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int,
        *,
        epsilon: float | None = None,
        temperature: float | None = None,
        prior_mean: float | None = None,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        seed: int | None = None,
        draw_prior: bool = False,
    ) -> None:
        family = Table(n_states, n_actions, horizon)
        super().__init__(n_actions, horizon, seed)
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, None)
        self._set_dithering(epsilon, temperature, draw_prior)

    @classmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        return spaces.tabular_sizes(env, settings)


class LinearLSVI(LSVI):
    """LSVI with values linear in your features. It is the baseline for `LinearRLSVI`.

    Args:
        features: A function from an observation and an action to a vector.
        n_features: That vector's length.
        n_actions: Actions are numbered from 0 to one less than this.
        horizon: The most steps in an episode.
        epsilon: The share of actions that are random. The default is 0.1.
        temperature: If given, actions are drawn in proportion to exp(value ÷ temperature).
        prior_mean: The prior mean of each weight. The default is 0.
        prior_sd: The prior sd of each weight. By default it is learnt.
        noise_sd: The spread of reward + next value. By default it is a tenth of the rewards' range.
        stationary: Whether the problem, and the features' meaning, are the same at every step.
        buffer_size: How many of the latest distinct transitions are kept.
        seed: Makes the random choices repeatable.
        draw_prior: Whether each episode's fit is pulled towards a draw from the prior, as in
            Osband's algorithm, and not towards its mean.
    """

    def __init__(
        self,
        features: Callable[[Any, int], ArrayLike],
        n_features: int,
        n_actions: int,
        horizon: int,
        *,
        epsilon: float | None = None,
        temperature: float | None = None,
        prior_mean: float | None = None,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        stationary: bool = True,
        buffer_size: int = BUFFER_SIZE,
        seed: int | None = None,
        draw_prior: bool = False,
    ) -> None:
        super().__init__(n_actions, checks.whole("horizon", horizon), seed)
        family = Features(features, n_features, n_actions)
        self._set_up(family, (prior_mean, prior_sd), noise_sd, stationary, buffer_size)
        self._set_dithering(epsilon, temperature, draw_prior)

    @classmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        return spaces.linear_sizes(env, settings)
