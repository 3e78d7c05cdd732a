"""One pass of the reward model over a context and its actions: predicting and, if asked, learning.

    reward = usual + own·context + shared·action + crossed·(context × action) + tiles + noise

`own` is each action's weights. A tile is a cell of a random partition of the features, and has a
weight of its own, which lets the sum bend (like the random features of Rahimi and Recht 2007).

Every weight has the prior N(0, 1) and the noise has variance 1, so features are scaled to say how
much each part may matter. An action's own weights for features with a slot form one block with a
full covariance, and so do the shared ones. Every other weight is in a hash table, with a variance
alone. After each outcome the blocks are taken to be independent again (assumed-density filtering).

The mean of a weight is linear in the outcomes. It is kept twice, once for the rewards and once as
if every reward had been 1, so that `usual` can be the mean reward to date with nothing refitted.

Numba's cache does not notice changes in another file: after editing this one or `columns`, delete
the folder's *.nbi files.
"""

import math

import numpy as np
from numba import njit

from longgame.explore.features.columns import ACTION, CONTEXT, scatter, standardise
from longgame.explore.features.tokens import FIELD_SHIFT

# Prior variances, with the noise's as 1. The features' total grows slowly with their number.
INTERCEPT, LINEAR, CROSSED, TILES, POWER = 1.0, 6.0, 1.0, 2.0, 0.75
COMMON = 0.1  # of a context's effect on all actions alike, as a share of its effect on one
LOG_ODDS = 3.0  # the noise of log odds has about this sd
# Draws from the whole posterior explore far more than pays in many dimensions. Their variance is
# this share ÷ √features, but at least the second share of what the action's count alone leaves.
NARROWING, LEAST_SHARE = 0.1, 0.3

# Among many actions with features, a newcomer is expected to be like the others. After this many,
# the prior sd of its own weights falls with their number, down to the second share.
FEW_ACTIONS, LEAST_OWN = 10, 0.15

# An action's number, if it has no weights of its own or has had no outcome yet. An untried one
# with features is given as UNTRIED less the number that it would get.
ANONYMOUS, UNTRIED = -1, -2
PROBIT_VARIANCE = 1.7**2  # sigmoid(x) is within 0.01 of Φ(x / 1.7)
_COMMON, _SHARED, _CROSSED, _TILE = 1 << 21, 2 << 21, 3 << 21, 4 << 21


@njit(cache=True, error_model="numpy", fastmath=True)
def sweep(
    model: tuple,
    context: tuple,
    actions: tuple,
    usual: float,
    outcome: float,
    weight: float,
    results: np.ndarray,
    trust: float,
) -> None:
    """Write each action's mean and variance to `results`. With a `weight`, learn the outcome too.

    When learning there is one action. `results` then gets the target and precision of the
    measurement that was made, its squared surprise, the tiles' sum, and the error without them.
    The tiles count for a share `trust` of that sum.
    """
    keys, moments, sizes, blocks, table, counts, planes, tiles, pairs, is_logistic = model
    numbers, starts, action_tokens, action_values = actions
    most = 0
    for a in range(len(numbers)):
        most = max(most, starts[a + 1] - starts[a])
    length = 2 * (len(context[0]) + most)
    found, amounts = np.empty((length, 2), np.int64), np.empty(length)
    tokens, values = context
    n = standardise(keys, moments, sizes[CONTEXT, 2], CONTEXT, tokens, values, found, amounts)
    crosses = 2 * most * n if pairs.shape[1] == 0 else length**2 * min(len(pairs), 1)
    room = 2 * length + 2 * len(tiles) + crosses + 1
    places, xs = np.empty(room, np.int64), np.empty(room)

    gain = LOG_ODDS if is_logistic else 1.0
    size, action_size = max(sizes[CONTEXT, 3], 1), max(sizes[ACTION, 3], 1)
    own = gain * math.sqrt(INTERCEPT)
    linear = gain * math.sqrt(LINEAR / size**POWER)
    shared = gain * math.sqrt(LINEAR / action_size**POWER)
    crossed = gain * math.sqrt(CROSSED / (size * action_size) ** POWER)
    tile = gain * math.sqrt(TILES / max(len(tiles), 1))
    narrowing = NARROWING / math.sqrt(max(size * (n > 0) + action_size * (most > 0), 1))

    # What every action has in common comes first in `places`, then each one's own terms.
    for i in range(n):
        places[i], xs[i] = scatter(found[i, 0] ^ _COMMON), amounts[i] * linear * math.sqrt(COMMON)
    common_mean = usual + _sparse_moments(table, places, xs, 0, n, usual)[0]
    heights = planes[-1].copy()
    cells = np.empty(len(tiles), np.int64)
    if len(tiles):
        _project(planes, found, amounts, 0, n, size, heights)
        _cells(heights, tiles, 0, cells)
    x, y = np.zeros(int(sizes[CONTEXT, 0])), np.zeros(int(sizes[ACTION, 0]))
    x[0], y[0], loose = own, own, 0
    for i in range(n):
        if found[i, 1]:
            x[found[i, 1]] += linear * amounts[i]
        else:
            loose += 1

    for a, number in enumerate(numbers):
        mean, variance, end = common_mean, 0.0, n
        has_block = 0 <= number < len(blocks) - 1
        share = 1.0
        if starts[a + 1] > starts[a] and number != ANONYMOUS:
            earlier = number if number >= 0 else UNTRIED - number
            share = max(FEW_ACTIONS / max(earlier, FEW_ACTIONS), LEAST_OWN)
        if has_block:
            own_mean, variance = _dense_moments(blocks[number + 1], x, usual, 0.0, 0.0)
            mean, variance = mean + share * own_mean, share**2 * variance
        if number != ANONYMOUS:
            # Adding the number keeps one feature's weights for all actions side by side.
            if not has_block:
                places[end], xs[end], end = scatter(_SHARED) + number, share * own, end + 1
            for i in range(n if loose or not has_block else 0):
                if not (has_block and found[i, 1]):
                    places[end] = scatter(found[i, 0]) + number
                    xs[end], end = share * linear * amounts[i], end + 1
        if number <= UNTRIED:
            variance, end = (xs[n:end] ** 2).sum() + (share * tile) ** 2 * len(tiles) * (n > 0), n

        m = n
        if starts[a + 1] > starts[a]:
            part = slice(starts[a], starts[a + 1])
            tokens, values, rows = action_tokens[part], action_values[part], sizes[ACTION, 2]
            m += standardise(keys, moments, rows, ACTION, tokens, values, found[n:], amounts[n:])
            y[1:] = 0
            for j in range(n, m):
                if found[j, 1]:
                    y[found[j, 1]] += shared * amounts[j]
                else:
                    places[end], xs[end], end = scatter(found[j, 0]), shared * amounts[j], end + 1
            mean, variance = _dense_moments(blocks[0], y, usual, mean, variance)
        if m > n or len(pairs):
            end = _cross(found, amounts, n, m, pairs, number, crossed, places, xs, end)
        extra_mean, extra_variance = _sparse_moments(table, places, xs, n, end, usual)
        mean, variance, flat = mean + extra_mean, max(variance + extra_variance, 0.0), end
        for t in range(len(tiles) if n and number >= 0 else 0):
            places[end], xs[end], end = cells[t] + number, share * tile, end + 1
        if m > n and len(tiles):
            joint = heights.copy()
            _project(planes, found, amounts, n, m, action_size, joint)
            _cells(joint, tiles, _TILE, places[end:])
            xs[end : end + len(tiles)], end = tile, end + len(tiles)
        bend, bend_variance = _sparse_moments(table, places, xs, flat, end, usual)

        if weight == 0:
            alone = gain**2 / (share**-2 + (counts[number] if number >= 0 else 0))
            alone = gain**2 / (1 + sizes[ACTION, 2]) if number == ANONYMOUS else alone
            variance += trust**2 * bend_variance
            results[0, a] = mean + trust * bend
            results[1, a] = max(narrowing * variance, LEAST_SHARE * min(alone, variance))
            continue
        variance += _sparse_moments(table, places, xs, 0, n, usual)[1]
        target, precision = _measurement(outcome, mean, variance, is_logistic)
        noise = 1 / (weight * precision)
        step = 1 / (variance + noise)
        ones = _ones(table, places, xs, 0, flat)  # what rewards of 1 would have led it to predict
        if has_block:
            ones += share * _dot(blocks[number + 1, -1], x)
        if starts[a + 1] > starts[a]:
            ones += _dot(blocks[0, -1], y)
        errors = (target - mean + usual * (1 - ones), 1 - ones)
        if has_block:
            _dense_update(blocks[number + 1], share * x, step, errors)
        if starts[a + 1] > starts[a]:
            _dense_update(blocks[0], y, step, errors)
        _sparse_update(table, places, xs, 0, flat, step, errors)
        # The tiles learn what the rest now leaves unexplained, so that they cannot slow it down.
        left, ones = noise * step, _ones(table, places, xs, flat, end)
        errors = (left * errors[0] - bend - usual * ones, left * errors[1] - ones)
        _sparse_update(table, places, xs, flat, end, 1 / (bend_variance + 1 / step), errors)
        results[0, 0], results[1, 0] = target, weight * precision
        results[2, 0] = (target - mean - trust * bend) ** 2 / (1 + variance)
        results[3, 0], results[4, 0] = bend, target - mean


@njit(cache=True, error_model="numpy")
def _measurement(
    outcome: float, mean: float, variance: float, is_logistic: bool
) -> tuple[float, float]:
    """For a click, the target and precision of the normal measurement with the same effect."""
    if not is_logistic:
        return outcome, 1.0
    sign, spread = 2 * outcome - 1, math.sqrt(variance + PROBIT_VARIANCE)
    margin = min(max(sign * mean / spread, -8.0), 8.0)
    pull = math.exp(-(margin**2) / 2) * math.sqrt(2 / math.pi) / math.erfc(-margin / math.sqrt(2))
    step = pull * (pull + margin) / spread**2
    return mean + sign * spread / (pull + margin), step / (1 - step * variance)


@njit(cache=True, fastmath=True, inline="always")
def _dense_moments(
    block: np.ndarray, x: np.ndarray, usual: float, mean: float, variance: float
) -> tuple[float, float]:
    """A block's rows are its covariance, and then its two means."""
    last = np.uint64(len(block) - 1)
    for i in range(np.uint64(len(x))):
        if x[i] != 0:
            below = 0.0
            for j in range(i):
                below += block[i, j] * x[j]
            variance += x[i] * (2 * below + block[i, i] * x[i])
            mean += x[i] * (block[last - np.uint64(1), i] - usual * block[last, i])
    return mean, variance


@njit(cache=True, fastmath=True)
def _dense_update(block: np.ndarray, x: np.ndarray, step: float, errors: tuple) -> None:
    size, spread = np.uint64(len(x)), np.zeros(len(x))
    for i in range(size):
        if x[i] != 0:
            for j in range(size):
                spread[j] += block[i, j] * x[i]
    for i in range(size):
        block[-2, i] += step * spread[i] * errors[0]
        block[-1, i] += step * spread[i] * errors[1]
    spread *= math.sqrt(step)  # so that the matrix stays exactly symmetric
    for i in range(size):
        for j in range(size):
            block[i, j] -= spread[i] * spread[j]


@njit(cache=True, fastmath=True, inline="always")
def _sparse_moments(
    table: np.ndarray, places: np.ndarray, xs: np.ndarray, start: int, end: int, usual: float
) -> tuple[float, float]:
    """A row of the table has a weight's two means, and how much of its variance is gone."""
    mean = variance = 0.0
    for i in range(np.uint64(start), np.uint64(end)):
        row = np.uint64(places[i] & (len(table) - 1))
        mean += xs[i] * (table[row, 0] - usual * table[row, 1])
        variance += xs[i] * xs[i] * (1 - table[row, 2])
    return mean, variance


@njit(cache=True)
def _sparse_update(
    table: np.ndarray,
    places: np.ndarray,
    xs: np.ndarray,
    start: int,
    end: int,
    step: float,
    errors: tuple,
) -> None:
    for i in range(start, end):
        row = places[i] & (len(table) - 1)
        spread = (1 - table[row, 2]) * xs[i]
        table[row, 0] += step * spread * errors[0]
        table[row, 1] += step * spread * errors[1]
        table[row, 2] += step * spread * spread


@njit(cache=True)
def _ones(table: np.ndarray, places: np.ndarray, xs: np.ndarray, start: int, end: int) -> float:
    total = 0.0
    for i in range(start, end):
        total += xs[i] * table[places[i] & (len(table) - 1), 1]
    return total


@njit(cache=True)
def _dot(row: np.ndarray, x: np.ndarray) -> float:
    total = 0.0
    for i, value in enumerate(x):
        total += row[i] * value
    return total


@njit(cache=True, fastmath=True)
def _project(
    planes: np.ndarray,
    found: np.ndarray,
    amounts: np.ndarray,
    start: int,
    end: int,
    size: float,
    heights: np.ndarray,
) -> None:
    """Add these features' share of the height above each random plane."""
    for i in range(start, end):
        row, amount = scatter(found[i, 0]) % (len(planes) - 1), amounts[i] / math.sqrt(size)
        for j in range(np.uint64(len(heights))):
            heights[j] += amount * planes[row, j]


@njit(cache=True)
def _cells(heights: np.ndarray, tiles: np.ndarray, salt: int, cells: np.ndarray) -> None:
    """A partition is a bit mask of planes, and a cell is the side that a point is on of each."""
    sides = 0
    for j, height in enumerate(heights):
        sides |= int(height > 0) << j
    for t, mask in enumerate(tiles):
        cells[t] = scatter(scatter(sides & mask) ^ salt ^ t)


@njit(cache=True)
def _cross(
    found: np.ndarray,
    amounts: np.ndarray,
    n: int,
    m: int,
    pairs: np.ndarray,
    number: int,
    scale: float,
    places: np.ndarray,
    xs: np.ndarray,
    end: int,
) -> int:
    """Append products of features: of the named pairs of fields, or of context and action.

    The first `n` features are the context's. A product of two of those belongs to the action, since
    it could not otherwise change the choice.
    """
    by_default = pairs.shape[1] == 0
    for i in range(n if by_default else m):
        for j in range(n if by_default else i + 1, m):
            wanted = by_default
            first, second = found[i, 0] >> FIELD_SHIFT, found[j, 0] >> FIELD_SHIFT
            for pair in pairs:
                wanted |= min(first, second) == pair[0] and max(first, second) == pair[1]
            if wanted and (j >= n or number >= 0):
                low, high = min(found[i, 0], found[j, 0]), max(found[i, 0], found[j, 0])
                places[end] = scatter(scatter(low ^ _CROSSED) ^ high) + number * (j < n)
                xs[end], end = scale * amounts[i] * amounts[j], end + 1
    return end
