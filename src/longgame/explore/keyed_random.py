"""Random numbers inside compiled loops, as pure functions of a key.

Passing a NumPy generator to Numba costs more than a whole decision. So a learner draws one key
from its generator, and the loop expands it with SplitMix64 (Steele, Lea and Flood 2014).

Numba's cache does not notice changes in another file: after editing this one, delete the *.nbi
files of the modules that use it.
"""

import math

import numpy as np
from numba import njit

_GOLDEN_GAP = np.uint64(0x9E3779B97F4A7C15)
_TAIL_START = 3.6541528853610088


def _ziggurat_widths() -> np.ndarray:
    """Of 256 stacked boxes of equal area that cover the normal curve; the lowest holds its tail."""
    height = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    widths = [area / height, _TAIL_START]
    while len(widths) < 256:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


_WIDTHS = _ziggurat_widths()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


def new_key(rng: np.random.Generator) -> int:
    return rng.bit_generator.random_raw() >> 1


@njit(cache=True, inline="always")
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@njit(cache=True, inline="always")
def stream(key: int, index: int) -> np.uint64:
    """The start of the key's stream number `index`. Streams lie 2^16 + 1 draws apart."""
    return np.uint64(key) + np.uint64(index) * np.uint64(2**16 + 1) * _GOLDEN_GAP


@njit(cache=True, inline="always")
def uniform(state: np.uint64) -> tuple[float, np.uint64]:
    """A draw from (0, 1], and the stream's next state."""
    state += _GOLDEN_GAP
    return (float(np.int64(_mix(state) >> np.uint64(11))) + 1) * 2.0**-53, state


@njit(cache=True, inline="always")
def normal(state: np.uint64) -> tuple[float, np.uint64]:
    """A standard normal draw, by the ziggurat of Marsaglia and Tsang (2000)."""
    while True:
        state += _GOLDEN_GAP
        bits = np.int64(_mix(state))
        layer = np.uint8(bits & 255)
        x = float(bits >> 11) * 2.0**-52 * _WIDTHS[layer]
        if abs(x) < _WIDTHS[layer + 1]:
            return x, state
        x, state = _at_the_rim(x, layer, state)
        if x:
            return x, state


@njit(cache=True, error_model="numpy")
def _at_the_rim(x: float, layer: np.uint8, state: np.uint64) -> tuple[float, np.uint64]:
    """A draw from the tail, or x if it lies under the curve, or 0 to start again."""
    while layer == 0:
        first, state = uniform(state)
        second, state = uniform(state)
        beyond = -math.log(first) / _TAIL_START
        if -2 * math.log(second) > beyond**2:
            return math.copysign(_TAIL_START + beyond, x), state
    share, state = uniform(state)
    height = _HEIGHTS[layer] + share * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
    return x if height < math.exp(-x * x / 2) else 0.0, state


@njit(cache=True, inline="always")
def beta_logit(alpha: float, beta: float, state: np.uint64) -> float:
    """The logit of a Beta(alpha, beta) draw, which does not round to 0 or 1 as the draw can."""
    top, log_top, state = _gamma(alpha, state)
    bottom, log_bottom, state = _gamma(beta, state)
    return math.log(top / bottom) + log_top - log_bottom


@njit(cache=True, inline="always")
def _gamma(shape: float, state: np.uint64) -> tuple[float, float, np.uint64]:
    """A Gamma draw a·exp(b) as (a, b), by the method of Marsaglia and Tsang (2000)."""
    log_factor = 0.0
    if shape < 1:
        chance, state = uniform(state)
        log_factor = math.log(chance) / shape
        shape += 1
    centre = shape - 1 / 3
    while True:
        x, state = normal(state)
        chance, state = uniform(state)
        root, square = 1 + x / math.sqrt(9 * centre), x * x
        cube = root * root * root
        if cube > 0 and (
            chance < 1 - 0.0331 * square * square
            or math.log(chance) < square / 2 + centre * (1 - cube + math.log(cube))
        ):
            return centre * cube, log_factor, state
