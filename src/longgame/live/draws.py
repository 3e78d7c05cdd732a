"""Randomness as a pure function of who is asking, so that every process and restart agrees.

A draw is a key. It picks a member of the posterior's ensemble, and fixes the noise of items that
are too new to be in it. The user keeps that hypothesis for several sessions, as it narrows.
"""

import zlib
from collections.abc import Iterable

import numpy as np
from numba import njit

from longgame.explore.keyed_random import normal, stream, uniform
from longgame.live.assignment import falls_within, key_of

NO_DRAW = 0  # the posterior's mean
MEMBERS = 64  # of the ensemble of value functions, from which a draw picks one


def held_draw(seed: int, user: str, episode: int, exploration: float) -> int:
    explores = falls_within(exploration, "explores", seed, user, episode)
    return key_of("draw", seed, user, episode) if explores else NO_DRAW


def noise_names(ids: Iterable[str]) -> np.ndarray:
    """Unlike positions, these are the same in every process and under every model."""
    return np.array([zlib.crc32(id.encode()) for id in ids], np.int64)


@njit(cache=True)
def uniforms(keys: np.ndarray, size: int) -> np.ndarray:
    """`size` numbers from [0, 1) for each key."""
    result = np.empty((len(keys), size))
    for row in range(len(keys)):
        state = stream(keys[row], 0)
        for index in range(size):
            drawn, state = uniform(state)
            result[row, index] = 1 - drawn
    return result


@njit(cache=True)
def noise(draws: np.ndarray, names: np.ndarray, size: int) -> np.ndarray:
    """`size` numbers for each of a draw's row of `names`: the same wherever both recur."""
    result = np.zeros((*names.shape, size), np.float32)
    for row in range(len(draws)):
        if draws[row] != NO_DRAW:
            for column in range(names.shape[1]):
                state = stream(draws[row], names[row, column])
                for index in range(size):
                    result[row, column, index], state = normal(state)
    return result
