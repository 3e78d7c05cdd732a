"""The state of the reward model that `kalman` describes, and the scale of its rewards."""

import math
from collections.abc import Hashable
from functools import cache

import numpy as np
from numba import njit

from longgame.explore.features.columns import ACTION, CONTEXT, MOST_SLOTS, SETTLED, meet
from longgame.explore.features.kalman import LEAST_SHARE, sweep
from longgame.explore.features.tokens import NO_TOKENS, Tokens
from longgame.explore.keyed_random import normal, stream
from longgame.explore.saving import Part

# The actions' numbers, where each one's tokens start, and those tokens' hashes and values.
Actions = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# The actions' names, the context and the actions.
Inputs = tuple[list[Hashable], Tokens, Actions]
# Fading costs a solve for each block, so it waits until this share of the evidence is to be kept.
FADE_AT = 0.9
MOST_TRUST = 1.5
# The draws are narrow. Centring them up to this many of their sds above the mean keeps a neglected
# action from being starved, at less cost than wide draws.
OPTIMISM = 5.0
PLANES, PARTITIONS = 63, 24


def actions_of(numbers: list[int], features: list[Tokens]) -> Actions:
    hashes, values = zip(NO_TOKENS, *features, strict=True)
    starts = np.array([len(part) for part in hashes]).cumsum()
    return np.array(numbers, np.int64), starts, np.concatenate(hashes), np.concatenate(values)


class RewardModel(Part):
    """`pairs` has the fields to cross, or no columns to cross the context with the action.

    The first `most_blocks` actions get a covariance block. `columns` must be a power of two.
    """

    _derived = ("_arrays",)

    def __init__(
        self,
        bits: int,
        columns: int,
        most_blocks: int,
        pairs: np.ndarray,
        nonlinear: bool = False,
        is_logistic: bool = False,
    ) -> None:
        self._keys, self._moments = np.zeros((columns, 2), np.int64), np.zeros((columns, 4))
        self._sizes = np.array([[1.0, 0, 0, 0]] * 2)  # slot 0 is the intercept's
        self._blocks = _new_blocks(3, 1)
        self._table = np.zeros((2**bits, 3))
        self._counts = np.zeros(2)
        self._most_blocks, self._pairs = most_blocks, pairs
        self._nonlinear, self._is_logistic = nonlinear, is_logistic
        # Rewards are kept relative to the first, which holds their precision under a large shift.
        self._first: float | None = 0.0 if is_logistic else None
        self._weight = self._mean = self._noise = 0.0
        self._explained = self._bent = self._trust = 0.0
        self._keep = 1.0
        self._rebuild()

    def _rebuild(self) -> None:
        planes, partitions = _random_partitions()
        self._arrays = (
            *(self._keys, self._moments, self._sizes, self._blocks, self._table, self._counts),
            *(planes, partitions[: PARTITIONS * self._nonlinear], self._pairs, self._is_logistic),
        )

    @property
    def n_actions(self) -> int:
        """Actions from this number on have no room yet, and must be given as untried."""
        return len(self._counts)

    def predict(
        self, context: Tokens, actions: Actions, to_draw: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each action's expected reward, or log odds, and its sd; or those of Thompson's draws."""
        results = _predict(self._arrays, context, actions, *self._units(), to_draw)
        return results[0], results[1]

    def best_draw(self, context: Tokens, actions: Actions, rng: np.random.Generator) -> int:
        """The place of the action that Thompson sampling takes."""
        normals = rng.standard_normal(len(actions[0]))
        return _best_draw(self._arrays, context, actions, *self._units(), normals)

    def meet_actions(self, hashes: np.ndarray, rows: np.ndarray) -> None:
        """Learn the units of features from actions that were not chosen."""
        for row in rows[: SETTLED * (self._sizes[ACTION, 2] < SETTLED)]:
            meet(self._keys, self._moments, self._sizes, ACTION, hashes, row)

    def learn(
        self, context: Tokens, number: int, action: Tokens, outcome: float, weight: float
    ) -> tuple[float, float]:
        """Returns the target and precision of the normal measurement that it made."""
        if self._first is None:
            self._first = outcome
        outcome -= self._first
        slots = _meet(self._keys, self._moments, self._sizes, context, action)
        if number >= len(self._counts) or slots > self._blocks.shape[2]:
            self._make_room(number, slots)
        target, precision, surprise, bend, error = _learn(
            self._arrays, context, number, action, self._usual(), outcome, weight, self._trust
        )
        # Later outcomes count for more, since the choices and the model keep improving.
        self._weight += weight
        share = min(2 * weight / (self._weight + weight), 1.0)
        self._mean += share * (outcome - self._mean)
        self._noise += share * (surprise - self._noise)
        # The tiles count for as much as they have lately explained of the error without them.
        self._explained += share * (bend * error - self._explained)
        self._bent += share * (bend * bend - self._bent)
        if self._bent > 0:
            self._trust = min(max(self._explained / self._bent, 0.0), MOST_TRUST)
        return target, precision

    def fade(self, keep: float) -> None:
        """The precision becomes keep · its own + (1 − keep) · the prior's."""
        self._keep *= keep
        if self._keep > FADE_AT:
            return
        keep, self._keep = self._keep, 1.0
        covariances = self._blocks[:, :-2]
        self._blocks[:, -2:] *= keep
        blend = max(keep, 1e-12) * np.eye(covariances.shape[1]) + (1 - keep) * covariances
        self._blocks[:] = np.linalg.solve(blend, self._blocks.swapaxes(1, 2)).swapaxes(1, 2)
        covariances[:] = (covariances + covariances.swapaxes(1, 2)) / 2
        self._table *= keep / (1 - (1 - keep) * self._table[:, 2:])
        self._counts *= keep
        self._weight *= keep

    def _units(self) -> tuple[float, float, float, float]:
        # While all rewards have been equal, any unit gives the same choices.
        noise = 1.0 if self._is_logistic else self._noise or 1.0
        return self._usual(), self._first or 0.0, noise, self._trust

    def _usual(self) -> float:
        if not self._is_logistic:
            return self._mean
        successes = self._mean * self._weight
        return math.log((1 + successes) / (1 + self._weight - successes))

    def _make_room(self, number: int, slots: int) -> None:
        count, _, width = self._blocks.shape
        self._counts = np.pad(self._counts, (0, (2 * number + 1) * (number >= len(self._counts))))
        grown = _new_blocks(
            1 + min(len(self._counts), self._most_blocks), min(-(-slots // 8) * 8, MOST_SLOTS)
        )
        grown[:count, :width, :width] = self._blocks[:, :-2]
        grown[:count, -2:, :width] = self._blocks[:, -2:]
        self._blocks = grown
        self._rebuild()


def _new_blocks(count: int, width: int) -> np.ndarray:
    return np.tile(np.eye(width + 2, width), (count, 1, 1))


# Each call from Python costs microseconds, so these wrappers take in the steps around a sweep.
@njit(cache=True)
def _predict(
    arrays: tuple,
    context: Tokens,
    actions: Actions,
    usual: float,
    first: float,
    noise: float,
    trust: float,
    to_draw: bool,
) -> np.ndarray:
    results = np.empty((2, len(actions[0])))
    sweep(arrays, context, actions, usual, 0.0, 0.0, results, trust)
    # With one feature or none, this undoes the narrowing and is plain Thompson sampling.
    few = max(arrays[2][CONTEXT, 3] + arrays[2][ACTION, 3], 1.0) ** -0.5
    lift = OPTIMISM * (1 - few) if to_draw else 0.0
    widening = 1 + few**2 * (LEAST_SHARE**-0.5 - 1) if to_draw else 1.0
    for a in range(results.shape[1]):
        sd = math.sqrt(results[1, a] * noise)
        results[0, a], results[1, a] = results[0, a] + first + lift * sd, sd * widening
    return results


@njit(cache=True)
def _best_draw(
    arrays: tuple,
    context: Tokens,
    actions: Actions,
    usual: float,
    first: float,
    noise: float,
    trust: float,
    normals: np.ndarray,
) -> int:
    results = _predict(arrays, context, actions, usual, first, noise, trust, True)
    return int((results[0] + results[1] * normals).argmax())


@njit(cache=True)
def _meet(
    keys: np.ndarray, moments: np.ndarray, sizes: np.ndarray, context: Tokens, action: Tokens
) -> int:
    """Returns the number of slots that a block now needs."""
    meet(keys, moments, sizes, CONTEXT, *context)
    meet(keys, moments, sizes, ACTION, *action)
    return int(max(sizes[CONTEXT, 0], sizes[ACTION, 0]))


@njit(cache=True)
def _learn(
    arrays: tuple,
    context: Tokens,
    number: int,
    action: Tokens,
    usual: float,
    outcome: float,
    weight: float,
    trust: float,
) -> tuple[float, ...]:
    results = np.empty((5, 1))
    actions = (np.array([number]), np.array([0, len(action[0])]), action[0], action[1])
    sweep(arrays, context, actions, usual, outcome, weight, results, trust)
    if number >= 0:
        arrays[5][number] += weight
    return results[0, 0], results[1, 0], results[2, 0], results[3, 0], results[4, 0]


@cache
def _random_partitions() -> tuple[np.ndarray, np.ndarray]:
    """The planes' slopes, with their offsets in the last row, and each partition's mask of planes.

    They are part of the saved format, so they come from a generator that cannot change.
    """
    planes = _normals(0, 1022, PLANES)
    planes[-1] *= 0.7
    orders = _normals(1, PARTITIONS, PLANES).argsort(axis=1).tolist()
    depths = np.linspace(2, 9, PARTITIONS).round().astype(int)
    masks = [
        sum(1 << plane for plane in order[:d]) for order, d in zip(orders, depths, strict=True)
    ]
    return planes, np.array(masks, np.int64)


@njit(cache=True)
def _normals(key: int, rows: int, columns: int) -> np.ndarray:
    draws = [normal(stream(key, index))[0] for index in range(rows * columns)]
    return np.array(draws).reshape(rows, columns)
