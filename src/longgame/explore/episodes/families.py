"""The two families of value functions that least squares fits exactly: tables, and linear ones.

Each `fit` runs backwards from the horizon, and at each step solves

    θ = argmin Σ_rows weight · (reward + max_a′ Q_next(s′,a′) − Q_θ(s,a))² + ridge · ‖θ − prior‖²

with no max term after a terminal step. If the problem is `stationary` every step's regression uses
all the rows; if not, only those seen at that step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from numba import njit
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import issparse

from longgame.core.errors import DivergenceError, InputError
from longgame.explore import checks
from longgame.explore.beliefs.regression import MOST_FEATURES
from longgame.explore.episodes.buffer import Buffer, fingerprint, pack, unpack
from longgame.explore.episodes.planning import check_table_size
from longgame.explore.episodes.spaces import state_reader
from longgame.explore.saving import Part


class Regression(NamedTuple):
    """For each of the buffer's rows, a weight and weight × reward. `prior` has a row a stage.

    A stationary problem has one stage; otherwise each step is one.
    """

    weights: np.ndarray
    totals: np.ndarray
    prior: np.ndarray
    ridge: float


class Description(NamedTuple):
    """A transition's keys, for its state and action and for where it led, and its columns."""

    pair: int
    outcome: int
    cells: Callable[[], dict[str, Any]]


class Table(Part):
    def __init__(self, n_states: int, n_actions: int, horizon: int) -> None:
        self.n_states = checks.whole("n_states", n_states)
        self.size = self.n_states * checks.whole("n_actions", n_actions)
        check_table_size("horizon × states × actions", checks.whole("horizon", horizon) * self.size)

    def reader(self, space: Space) -> Callable[[Any], Any]:
        return state_reader(space, self.n_states)

    def describe(self, observation: Any, action: int, following: Any) -> Description:
        place = action * self.n_states + self._state(observation)
        after = self.n_states if following is None else self._state(following)
        return Description(place, after, lambda: {"place": place, "after": after})

    def values(self, theta: np.ndarray, observation: Any) -> np.ndarray:
        return theta[self._state(observation) :: self.n_states].copy()

    def next_values(self, theta: np.ndarray, buffer: Buffer, rows: np.ndarray) -> np.ndarray:
        return np.append(theta.reshape(-1, self.n_states).max(axis=0), 0)[buffer["after"][rows]]

    def fit(self, buffer: Buffer, regression: Regression, horizon: int) -> np.ndarray:
        order = np.argsort(buffer["stage"], kind="stable")
        starts = buffer["stage"][order].searchsorted(np.arange(len(regression.prior) + 1))
        weights, totals, prior, ridge = regression
        rows = (buffer["place"][order], buffer["after"][order], weights[order], totals[order])
        return _fit_table(*rows, starts, prior, ridge, horizon, self.n_states)

    def _state(self, observation: Any) -> int:
        return checks.whole("The state", observation, 0, self.n_states - 1)


@njit(cache=True, error_model="numpy")
def _fit_table(
    places: np.ndarray,
    afters: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    starts: np.ndarray,
    prior: np.ndarray,
    ridge: float,
    horizon: int,
    n_states: int,
) -> np.ndarray:
    """With one-hot features, each entry is a weighted mean of its prior and its targets."""
    thetas = np.empty((horizon, prior.shape[1]))
    values = np.zeros(n_states + 1)  # the last stands for termination
    immediate, scale = prior[0], prior[0]
    for step in range(horizon - 1, -1, -1):
        stage = step % len(prior)
        rows = range(starts[stage], starts[stage + 1])
        if len(prior) > 1 or step == horizon - 1:
            immediate, mass = ridge * prior[stage], np.full(prior.shape[1], ridge)
            for row in rows:
                immediate[places[row]] += totals[row]
                mass[places[row]] += weights[row]
            scale = 1 / mass
            immediate *= scale
        theta = thetas[step]
        for place in range(len(theta)):
            theta[place] = immediate[place]
        for row in rows:
            theta[places[row]] += scale[places[row]] * weights[row] * values[afters[row]]
        values[:n_states] = -np.inf
        for of_action in theta.reshape(-1, n_states):
            for state in range(n_states):
                values[state] = max(values[state], of_action[state])
    return thetas


class Features(Part):
    def __init__(
        self, features: Callable[[Any, int], ArrayLike], n_features: int, n_actions: int
    ) -> None:
        if not callable(features):
            raise InputError("features must be a function of an observation and an action.")
        self.features = features
        self.size = checks.whole("n_features", n_features, high=MOST_FEATURES)
        self._n_actions = checks.whole("n_actions", n_actions)

    def reader(self, space: Space) -> Callable[[Any], Any]:
        # An environment may reuse one array for all its observations.
        return lambda seen: seen.copy() if isinstance(seen, np.ndarray) else seen

    def describe(self, observation: Any, action: int, following: Any) -> Description:
        taken = self._vector(observation, action)
        ended = following is None
        after = np.zeros((self._n_actions, self.size)) if ended else self._vectors(following)

        def cells() -> dict[str, Any]:
            names = ("places", "values", "next_places", "next_values")
            return dict(zip(names, (*pack(taken[None]), *pack(after)), strict=True))

        return Description(fingerprint(taken), fingerprint(after), cells)

    def values(self, theta: np.ndarray, observation: Any) -> np.ndarray:
        return self._vectors(observation) @ theta

    def next_values(self, theta: np.ndarray, buffer: Buffer, rows: np.ndarray) -> np.ndarray:
        return self._best(self._matrix(buffer, "next_", rows), theta)

    def fit(self, buffer: Buffer, regression: Regression, horizon: int) -> np.ndarray:
        weights, totals, prior, ridge = regression
        thetas = np.zeros((horizon + 1, self.size))
        for step in reversed(range(horizon)):
            stage = step % len(prior)
            if len(prior) > 1 or step == horizon - 1:
                rows = np.flatnonzero(buffer["stage"] == stage)
                taken, after = self._matrix(buffer, "", rows).T, self._matrix(buffer, "next_", rows)
                factor = _factor((taken * weights[rows]) @ taken.T, ridge)
            targets = totals[rows] + weights[rows] * self._best(after, thetas[step + 1])
            right = taken @ targets + ridge * prior[stage]
            thetas[step] = cho_solve(factor, right, check_finite=False)
            if not np.abs(thetas[step]).max() < checks.LARGEST_NUMBER:
                raise DivergenceError(
                    "The linear value function grew without bound over the horizon. Try a smaller "
                    "prior_sd, a shorter horizon, or features that are local, such as tiles."
                )
        return thetas[:-1]

    def _best(self, after: Any, theta: np.ndarray) -> np.ndarray:
        return (after @ theta).reshape(-1, self._n_actions).T.copy().max(axis=0)

    def _matrix(self, buffer: Buffer, prefix: str, rows: np.ndarray) -> Any:
        return unpack(buffer[prefix + "places"][rows], buffer[prefix + "values"][rows], self.size)

    def _vector(self, observation: Any, action: int) -> np.ndarray:
        return checks.array("The features", self.features(observation, action), (self.size,))

    def _vectors(self, observation: Any) -> np.ndarray:
        return np.array([self._vector(observation, action) for action in range(self._n_actions)])


def _factor(gram: Any, ridge: float) -> tuple[np.ndarray, bool]:
    precision = gram.toarray() if issparse(gram) else gram
    # The relative part outweighs rounding, so that collinear features cannot break the factoring.
    np.fill_diagonal(precision, precision.diagonal() * (1 + 1e-11) + ridge)
    return cho_factor(precision, overwrite_a=True, check_finite=False)
