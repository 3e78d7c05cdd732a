"""The two families of value functions that least squares fits exactly: tables, and linear ones.

Each `fit` runs backwards from the horizon, and at each step solves

    θ = argmin Σ_rows weight · (reward + max_a′ Q_next(s′,a′) − Q_θ(s,a))² + ridge · ‖θ − prior‖²

with no max term after a terminal step. If the problem is `stationary` every step's regression uses
all the rows; if not, only those seen at that step.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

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

    A stationary problem has one stage; otherwise each step is one. `ridge` is a number, or one a
    feature. Terminating costs `offset` for each step that was left. The prior loses a share
    `haste` of its size over the horizon.
    """

    weights: np.ndarray
    totals: np.ndarray
    prior: np.ndarray
    ridge: Any
    offset: float = 0.0
    haste: float = 0.0


class Description(NamedTuple):
    """A transition's keys, for its state and action and for where it led, and its columns.

    `size` is the length of its features.
    """

    pair: int
    outcome: int
    cells: Callable[[], dict[str, Any]]
    size: float = 1.0


class Table(Part):
    _format_1: ClassVar = {"_blocked": None}

    def __init__(self, n_states: int, n_actions: int, horizon: int) -> None:
        self.n_states = checks.whole("n_states", n_states)
        self.size = self.n_states * checks.whole("n_actions", n_actions)
        check_table_size("horizon × states × actions", checks.whole("horizon", horizon) * self.size)
        self._blocked: np.ndarray | None = None

    def reader(self, space: Space) -> Callable[[Any], Any]:
        return state_reader(space, self.n_states)

    def magnitudes(self) -> float:
        return 1.0

    def note_mask(self, observation: Any, mask: np.ndarray | None) -> None:
        self._blocked = with_mask(self._blocked, self.n_states, self._state(observation), mask)

    def share_unseen(self, buffer: Buffer) -> float:
        return share_unseen(buffer, self.n_states)

    def key(self, observation: Any, action: int) -> int:
        return action * self.n_states + self._state(observation)

    def describe(
        self, observation: Any, action: int, following: Any, mask: np.ndarray | None
    ) -> Description:
        place = self.key(observation, action)
        after = self.n_states if following is None else self._state(following)
        return Description(place, after, lambda: {"place": place, "after": after})

    def values(self, theta: np.ndarray, observation: Any) -> np.ndarray:
        return theta[self._state(observation) :: self.n_states].copy()

    def next_values(self, theta: np.ndarray, buffer: Buffer, rows: np.ndarray) -> np.ndarray:
        return np.append(theta.reshape(-1, self.n_states).max(axis=0), 0)[buffer["after"][rows]]

    def fit(self, buffer: Buffer, regression: Regression, horizon: int, first: int) -> np.ndarray:
        order = np.argsort(buffer["stage"], kind="stable")
        starts = buffer["stage"][order].searchsorted(np.arange(len(regression.prior) + 1))
        weights, totals, prior, ridge, offset, haste = regression
        if self._blocked is not None:
            prior = np.where(self._blocked.ravel(), -np.inf, prior)
        rows = (buffer["place"][order], buffer["after"][order], weights[order], totals[order])
        return fit_table(*rows, starts, prior, ridge, offset, haste, horizon, first, self.n_states)

    def _state(self, observation: Any) -> int:
        return checks.whole("The state", observation, 0, self.n_states - 1)


def share_unseen(buffer: Buffer, n_states: int) -> float:
    """The share of states never acted in, less one for each way found of ending an episode."""
    seen = np.count_nonzero(np.bincount(buffer["place"] % n_states))
    return max(1 - (seen + np.count_nonzero(buffer["after"] == n_states)) / n_states, 0.0)


def with_mask(
    blocked: np.ndarray | None, n_states: int, state: int, mask: np.ndarray | None
) -> np.ndarray | None:
    """Note a state's latest mask in `blocked[action, state]`, which is None until there is one."""
    if blocked is None and mask is not None:
        blocked = np.zeros((len(mask), n_states), bool)
    if blocked is not None:
        blocked[:, state] = False if mask is None else ~mask
    return blocked


@njit(cache=True, error_model="numpy")
def fit_table(
    places: np.ndarray,
    afters: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    starts: np.ndarray,
    prior: np.ndarray,
    ridge: float,
    offset: float,
    haste: float,
    horizon: int,
    first: int,
    n_states: int,
) -> np.ndarray:
    """With one-hot features, each entry is a weighted mean of its prior and its targets.

    The steps before `first` are left at zero.
    """
    thetas = np.empty((horizon, prior.shape[1]))
    thetas[:first] = 0
    values = np.zeros(n_states + 1)  # the last stands for termination
    immediate, scale, fading = prior[0], prior[0], prior[0]
    for step in range(horizon - 1, first - 1, -1):
        values[n_states] = -offset * (horizon - 1 - step)
        stage = step % len(prior)
        rows = range(starts[stage], starts[stage + 1])
        if len(prior) > 1 or step == horizon - 1:
            immediate, mass = ridge * prior[stage], np.full(prior.shape[1], ridge)
            for row in rows:
                immediate[places[row]] += totals[row]
                mass[places[row]] += weights[row]
            scale = 1 / mass
            immediate *= scale
            fading = np.where(prior[stage] > -np.inf, prior[stage] * ridge * scale, 0.0)
        theta, lost = thetas[step], haste * step / horizon
        for place in range(len(theta)):
            theta[place] = immediate[place] - lost * fading[place]
        for row in rows:
            pair = np.uint64(places[row])  # unsigned: no check for negative indices
            theta[pair] += scale[pair] * weights[row] * values[np.uint64(afters[row])]
        values[:n_states] = -np.inf
        for of_action in theta.reshape(-1, n_states):
            for state in range(n_states):
                values[state] = max(values[state], of_action[state])
    return thetas


class Features(Part):
    _format_1: ClassVar = {"_largest": None}

    def __init__(
        self, features: Callable[[Any, int], ArrayLike], n_features: int, n_actions: int
    ) -> None:
        if not callable(features):
            raise InputError("features must be a function of an observation and an action.")
        self.features = features
        self.size = checks.whole("n_features", n_features, high=MOST_FEATURES)
        self._n_actions = checks.whole("n_actions", n_actions)
        self._largest: np.ndarray | None = np.zeros(self.size)

    def reader(self, space: Space) -> Callable[[Any], Any]:
        # An environment may reuse one array for all its observations.
        return lambda seen: seen.copy() if isinstance(seen, np.ndarray) else seen

    def magnitudes(self) -> np.ndarray | float:
        """The largest size of each feature so far. One never seen is taken to be like the rest."""
        if self._largest is None or not self._largest.any():
            return 1.0
        seen = self._largest[self._largest > 0]
        return np.where(self._largest > 0, self._largest, np.median(seen))

    def note_mask(self, observation: Any, mask: np.ndarray | None) -> None:
        """There is nothing to note, since each transition holds its own mask."""

    def share_unseen(self, buffer: Buffer) -> float:
        return 1.0 if self._largest is None else float(np.mean(self._largest == 0))

    def key(self, observation: Any, action: int) -> int:
        return fingerprint(self._vector(observation, action))

    def describe(
        self, observation: Any, action: int, following: Any, mask: np.ndarray | None
    ) -> Description:
        taken = self._vector(observation, action)
        ended = following is None
        after = np.zeros((self._n_actions, self.size)) if ended else self._vectors(following)
        if mask is not None:
            after[~mask] = after[mask.argmax()]  # a copy cannot change the best of the allowed

        def cells() -> dict[str, Any]:
            if self._largest is not None:
                self._largest = np.abs([self._largest, taken, *after]).max(axis=0)
            names = ("places", "values", "next_places", "next_values")
            return dict(zip(names, (*pack(taken[None]), *pack(after)), strict=True))

        return Description(fingerprint(taken), fingerprint(after), cells, (taken @ taken) ** 0.5)

    def values(self, theta: np.ndarray, observation: Any) -> np.ndarray:
        return self._vectors(observation) @ theta

    def next_values(self, theta: np.ndarray, buffer: Buffer, rows: np.ndarray) -> np.ndarray:
        return self._best(self._matrix(buffer, "next_", rows), theta)

    def fit(self, buffer: Buffer, regression: Regression, horizon: int, first: int) -> np.ndarray:
        weights, totals, prior, ridge, offset, haste = regression
        thetas = np.zeros((horizon + 1, self.size))
        for step in reversed(range(first, horizon)):
            stage = step % len(prior)
            if len(prior) > 1 or step == horizon - 1:
                rows = np.flatnonzero(buffer["stage"] == stage)
                taken, after = self._matrix(buffer, "", rows).T, self._matrix(buffer, "next_", rows)
                factor = _factor((taken * weights[rows]) @ taken.T, ridge)
            targets = totals[rows] + weights[rows] * self._best(after, thetas[step + 1])
            if offset:
                targets -= offset * (horizon - 1 - step) * (weights * buffer["ended"])[rows]
            right = taken @ targets + ridge * prior[stage] * (1 - haste * step / horizon)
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


def _factor(gram: Any, ridge: Any) -> tuple[np.ndarray, bool]:
    precision = gram.toarray() if issparse(gram) else gram
    # The relative part outweighs rounding, so that collinear features cannot break the factoring.
    np.fill_diagonal(precision, precision.diagonal() * (1 + 1e-11) + ridge)
    return cho_factor(precision, overwrite_a=True, check_finite=False)
