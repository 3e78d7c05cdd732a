"""Random numbers inside compiled loops, as pure functions of a key.

Passing a NumPy generator to Numba costs more than a whole decision. So a learner draws one key
from its generator, and the loop expands it with SplitMix64 (Steele, Lea and Flood 2014).
"""

import math

import numpy as np
from numba import njit

_GOLDEN_GAP = np.uint64(0x9E3779B97F4A7C15)


def new_key(rng: np.random.Generator) -> int:
    return rng.bit_generator.random_raw() >> 1


@njit(cache=True, inline="always")
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@njit(cache=True, inline="always")
def stream(key: int, index: int) -> np.uint64:
    """The start of the key's stream number `index`."""
    return _mix(np.uint64(key) + np.uint64(index) * _GOLDEN_GAP)


@njit(cache=True, inline="always")
def uniform(state: np.uint64) -> tuple[float, np.uint64]:
    """A draw from (0, 1], and the stream's next state."""
    state += _GOLDEN_GAP
    return (float(np.int64(_mix(state) >> np.uint64(11))) + 1) * 2.0**-53, state


@njit(cache=True, error_model="numpy")
def normal_pair(state: np.uint64) -> tuple[float, float, np.uint64]:
    """Two independent standard normal draws, by Marsaglia's polar method."""
    while True:
        x, state = uniform(state)
        y, state = uniform(state)
        x, y = 2 * x - 1, 2 * y - 1
        radius = x * x + y * y
        if 0 < radius < 1:
            scale = math.sqrt(-2 * math.log(radius) / radius)
            return x * scale, y * scale, state


@njit(cache=True, error_model="numpy")
def beta_logit(alpha: float, beta: float, state: np.uint64) -> float:
    """The logit of a Beta(alpha, beta) draw, which does not round to 0 or 1 as the draw can."""
    first, second, state = normal_pair(state)
    top, log_top, state = _gamma(alpha, first, state)
    bottom, log_bottom, state = _gamma(beta, second, state)
    return math.log(top / bottom) + log_top - log_bottom


@njit(cache=True, error_model="numpy")
def _gamma(shape: float, normal: float, state: np.uint64) -> tuple[float, float, np.uint64]:
    """A Gamma draw a·exp(b) as (a, b), by Marsaglia and Tsang (2000), starting from `normal`."""
    log_factor = 0.0
    if shape < 1:
        chance, state = uniform(state)
        log_factor = math.log(chance) / shape
        shape += 1
    centre = shape - 1 / 3
    while True:
        cube = (1 + normal / math.sqrt(9 * centre)) ** 3
        chance, state = uniform(state)
        if cube > 0 and (
            chance < 1 - 0.0331 * normal**4
            or math.log(chance) < normal**2 / 2 + centre * (1 - cube + math.log(cube))
        ):
            return centre * cube, log_factor, state
        normal, _, state = normal_pair(state)
