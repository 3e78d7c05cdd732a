"""Randomness as a pure function of who is asking, so that every process and restart agrees.

A draw is a key. It fixes standard normal noise, which the current posterior turns into a value
function: the user keeps one hypothesis for several sessions, and it narrows as evidence comes.
"""

import numpy as np
from numba import njit

from longgame.explore.keyed_random import normal, stream
from longgame.live.assignment import falls_within, key_of

NO_DRAW = 0  # the posterior's mean


def held_draw(seed: int, user: str, episode: int, exploration: float) -> int:
    explores = falls_within(exploration, "explores", seed, user, episode)
    return key_of("draw", seed, user, episode) if explores else NO_DRAW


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
