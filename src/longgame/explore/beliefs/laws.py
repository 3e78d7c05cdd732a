"""What a belief makes of the actions on offer, and the chance that a draw ranks each one first.

For independent actions that chance is ∫ f_a(x) Π_b≠a F_b(x) dx, which is integrated numerically.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numba import njit
from scipy import special

GRID_STEP = 0.03
# Beyond this many products, a table of correlated actions' chances is made by counting wins.
MOST_WORK = 3e7


class Law:
    """The actions' `names`, with the `mean` and `sd` of a number that ranks each by its reward."""

    __slots__ = ("mean", "names", "sd")

    def __init__(self, names: Sequence[Hashable], mean: np.ndarray, sd: np.ndarray) -> None:
        self.names, self.mean, self.sd = names, mean, sd

    def chances(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Each action's chance of being best. This class is for independent normals."""
        return _normal_chances(self.mean, self.sd)

    def choose(self, rng: np.random.Generator, draws: int) -> tuple[int, float]:
        """The place of the action that is best in one draw, and the chance of that."""
        return pick(self.chances(rng, draws), rng)


class Betas(Law):
    """Independent success rates. They are compared as log odds, whose density has no poles."""

    __slots__ = ("_shapes",)

    def __init__(self, names: Sequence[Hashable], shapes: np.ndarray) -> None:
        total = shapes.sum(axis=0)
        mean = shapes[0] / total
        super().__init__(names, mean, np.sqrt(mean * (1 - mean) / (total + 1)))
        self._shapes = shapes

    def chances(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        shapes = self._shapes[..., None]
        centre = special.digamma(shapes[0]) - special.digamma(shapes[1])
        sd = np.sqrt(special.zeta(2, shapes).sum(axis=0))
        reach = sd * (11 + 14 / np.sqrt(shapes.clip(1)))  # a small shape has an exponential tail
        x, widths, near = _grid((centre - reach[0])[:, 0], (centre + reach[1])[:, 0], GRID_STEP / 2)
        alpha, beta = shapes[:, near]
        log_density = alpha * special.log_expit(x) + beta * special.log_expit(-x)
        log_density -= special.betaln(alpha, beta)
        inner, outer = np.where(x < 0, alpha, beta), np.where(x < 0, beta, alpha)
        tail = special.betainc(inner, outer, special.expit(-np.abs(x)))
        tail = np.where(np.abs(x) < 600, tail, np.exp(log_density) / inner)
        below = np.where(x < 0, tail, 1 - tail)
        log_below, chances = np.log(below.clip(1e-300)), np.zeros(len(near))
        chances[near] = np.exp(log_density + log_below.sum(axis=0) - log_below) @ widths
        return chances / chances.sum()


class Scenarios(Law):
    """Finitely many tables of `values[scenario, action]`, with their probabilities."""

    __slots__ = ("_values", "_weights")

    def __init__(self, names: Sequence[Hashable], values: np.ndarray, weights: np.ndarray) -> None:
        mean = weights @ values
        super().__init__(names, mean, np.sqrt(weights @ (values - mean) ** 2))
        self._values, self._weights = values, weights

    def chances(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        wins = self._values == self._values.max(axis=1, keepdims=True)
        return (self._weights / wins.sum(axis=1)) @ wins


class JointNormals(Law):
    """Values `mean + root @ z` for one standard normal z, whose chances have no closed form.

    Each draw is extended to a line, along which the action gains on its nearest rival. The stretch
    of that line where it is best has an exact probability, and the average over draws is unbiased.
    So two actions are exact, and a chance can be far below 1 ÷ draws.
    """

    __slots__ = ("_root",)

    def __init__(self, names: Sequence[Hashable], mean: np.ndarray, root: np.ndarray) -> None:
        super().__init__(names, mean, np.linalg.norm(root, axis=1))
        self._root = root

    def chances(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        z, values = self._draws(rng, draws)
        if len(self.names) ** 2 * draws > MOST_WORK:
            return shares_of_wins(values)
        chances = np.array([self._chance(place, z, values) for place in range(len(self.names))])
        return chances / chances.sum()

    def choose(self, rng: np.random.Generator, draws: int) -> tuple[int, float]:
        # The deciding draw is among those averaged, so the chance cannot come out as zero.
        z, values = self._draws(rng, draws)
        place = pick(shares_of_wins(values[:1]), rng)[0]
        return place, self._chance(place, z, values)

    def _draws(self, rng: np.random.Generator, draws: int) -> tuple[np.ndarray, np.ndarray]:
        z = rng.standard_normal((draws, self._root.shape[1]))
        rows, which = np.unique(np.c_[self.mean, self._root], axis=0, return_inverse=True)
        return z, (rows[:, 0] + z @ rows[:, 1:].T)[:, which.ravel()]  # equal actions tie exactly

    def _chance(self, place: int, z: np.ndarray, values: np.ndarray) -> float:
        roots, leads = self._root[place] - self._root, self.mean[place] - self.mean
        spreads = np.linalg.norm(roots, axis=1)
        rivals, twins = spreads > 0, np.count_nonzero((spreads == 0) & (leads == 0))
        if (leads[~rivals] < 0).any() or not rivals.any():
            return float((leads >= 0).all() / twins)
        roots, spreads = roots[rivals], spreads[rivals]
        nearest = (leads[rivals] / spreads).argmin()
        direction = roots[nearest] / spreads[nearest]
        slopes = roots @ direction
        slopes[slopes == 0] = 1e-100
        # Where on each line the action draws level with each rival.
        level = (z @ direction)[:, None] - (values[:, [place]] - values[:, rivals]) / slopes
        low = level[:, slopes > 0].max(axis=1)
        high = level[:, slopes < 0].min(axis=1, initial=np.inf)
        return float((special.ndtr(-low) - special.ndtr(-high)).clip(0).mean() / twins)


def shares_of_wins(values: np.ndarray) -> np.ndarray:
    """How often each column is the highest of its row. Columns that tie share a win."""
    wins = values == values.max(axis=1, keepdims=True)
    return (1 / wins.sum(axis=1)) @ wins / len(wins)


def pick(chances: np.ndarray, rng: np.random.Generator) -> tuple[int, float]:
    cumulative = chances.cumsum()
    place = int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right"))
    return place, float(chances[place])


@njit(cache=True, error_model="numpy")
def _normal_chances(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    if not sd.any():
        return (mean == mean.max()) / (mean == mean.max()).sum()
    mean, sd = (mean - mean.max()) / sd.max(), np.maximum(sd / sd.max(), 1e-9)
    points, widths, near = _grid(mean - 12 * sd, mean + 12 * sd, GRID_STEP)
    chances, rivals = np.zeros(len(mean)), np.flatnonzero(near)
    ratios = np.empty(len(rivals))
    for point, x in enumerate(points):
        mass = widths[point]
        for i, action in enumerate(rivals):
            z = (x - mean[action]) / sd[action]
            below = math.erfc(-z / math.sqrt(2)) / 2 if z < 8 else 1.0
            ratios[i], mass = math.exp(-z * z / 2) / (sd[action] * below), mass * below
        for i, action in enumerate(rivals):
            chances[action] += mass * ratios[i]
    return chances / chances.sum()


@njit(cache=True)
def _grid(
    lows: np.ndarray, highs: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points and their widths, and which actions reach them, given the range of each action.

    The best value lies above the highest low. An action that matters is therefore no further from
    there than its own range, and a grid that widens geometrically resolves every one.
    """
    top = lows.argmax()
    start = lows[top]
    first = (highs[top] - start) / 16
    offsets = np.exp(np.arange(np.log(first), np.log(highs.max() - start), step))
    return start + offsets, offsets, highs > start
