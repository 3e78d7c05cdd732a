"""What is known of each feature: a number's mean and spread, and its place in a covariance block.

The columns are an open-addressed hash table, so that compiled code can find them. Each row of
`keys` has a token and its slot, or 0 for none. Each row of `moments` has a count, a mean and a sum
of squares. Features of the context and of actions are two sides, which are kept apart.
"""

import math

import numpy as np
from numba import njit

from longgame.explore.features.tokens import CATEGORY, FIELD_SHIFT, NUMBER

CONTEXT, ACTION = 0, 1
MOST_SLOTS = 128
MOST_SLOTS_A_FIELD = 16  # so that a column of ids does not take them all
MOST_SDS = 4.0
# Weights are learnt in a number's units, so after this many values those hardly change.
SETTLED = 300
_SIDE = 1 << 20
_PRESENCE = 0x5BD1E995 << 2


@njit(cache=True, inline="always")
def scatter(key: int) -> int:
    """Spread a key's bits, for use as an index."""
    bits = (np.uint64(key) ^ (np.uint64(key) >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return int(np.int64((bits ^ (bits >> np.uint64(29))) >> np.uint64(1)))


@njit(cache=True, inline="always")
def _identity(token: int, side: int) -> int:
    """A word is the same as a category of that spelling."""
    return (token & ~2) ^ (side * _SIDE)


@njit(cache=True, inline="always")
def _find(keys: np.ndarray, identity: int) -> int:
    """The token's row, or the empty one where it would go."""
    row = (identity >> 2) & (len(keys) - 1)
    while keys[row, 0] != 0 and keys[row, 0] != identity:
        row = (row + 1) & (len(keys) - 1)
    return row


@njit(cache=True, error_model="numpy")
def meet(
    keys: np.ndarray,
    moments: np.ndarray,
    sizes: np.ndarray,
    side: int,
    tokens: np.ndarray,
    values: np.ndarray,
) -> None:
    """Take in one row of features. `sizes[side]` counts its slots, columns, rows and features."""
    sizes[side, 2] += 1
    sizes[side, 3] += (_size(tokens, values) - sizes[side, 3]) / min(sizes[side, 2], SETTLED)
    for i, token in enumerate(tokens):
        identity, kind = _identity(token, side), token & 3
        row = _find(keys, identity)
        if keys[row, 0] == 0:
            has_slot = sizes[side, 0] < MOST_SLOTS
            if kind == CATEGORY and has_slot:
                has_slot = _slots_of_field(keys, token) < MOST_SLOTS_A_FIELD
            if 2 * sizes[:, 1].sum() >= len(keys) or not (
                kind == NUMBER or (kind == CATEGORY and has_slot)
            ):
                continue
            keys[row, 0], keys[row, 1] = identity, has_slot * int(sizes[side, 0])
            sizes[side, 0] += has_slot
            sizes[side, 1] += 1
        moments[row, 3] += 1
        count, gap = moments[row, 0], values[i] - moments[row, 1]
        if kind == NUMBER and (count < SETTLED or gap**2 * count > MOST_SDS**2 * moments[row, 2]):
            moments[row, 0] += 1
            moments[row, 1] += gap / (count + 1)
            moments[row, 2] += gap**2 * count / (count + 1)


@njit(cache=True, error_model="numpy")
def standardise(
    keys: np.ndarray,
    moments: np.ndarray,
    rows: float,
    side: int,
    tokens: np.ndarray,
    values: np.ndarray,
    found: np.ndarray,
    amounts: np.ndarray,
) -> int:
    """Write each non-zero feature's identity and slot to `found`, and its value to `amounts`.

    A number is given in sds from its mean. One that is sometimes missing adds a second feature
    that marks its presence. Returns how many were written.
    """
    n = 0
    for i, token in enumerate(tokens):
        identity, value = _identity(token, side), values[i]
        row = _find(keys, identity)
        if token & 3 == NUMBER:
            if moments[row, 3] < rows:
                found[n, 0], found[n, 1], amounts[n] = identity ^ _PRESENCE, 0, 1.0
                n += 1
            if moments[row, 2] == 0:
                continue
            value = (value - moments[row, 1]) * math.sqrt(moments[row, 0] / moments[row, 2])
            value = min(max(value, -MOST_SDS), MOST_SDS)
        found[n, 0], found[n, 1], amounts[n] = identity, keys[row, 1], value
        n += 1
    return n


@njit(cache=True)
def _size(tokens: np.ndarray, values: np.ndarray) -> float:
    """The expected squared length of the standardised features."""
    size = 0.0
    for i, token in enumerate(tokens):
        size += 1.0 if token & 3 == NUMBER else values[i] ** 2
    return size


@njit(cache=True)
def _slots_of_field(keys: np.ndarray, token: int) -> int:
    count = 0
    for row in range(len(keys)):
        count += keys[row, 1] > 0 and keys[row, 0] >> FIELD_SHIFT == token >> FIELD_SHIFT
    return count
