"""Travel times that move together: y_e = ζ_e · η · ν_group(e) · θ_e (Russo et al. 2018).

A journey's log times have covariance C = own·I + group·(same group) + day·11ᵀ, whose inverse has
a closed form. The posterior is the exact joint normal, but unlike the paper we never form its
covariance. With S the prior sds and w = S⁻¹(ln θ − prior mean), the precision of w is

    Λ = I + S (Σ_journeys C⁻¹) S,

which can be applied to a vector in time linear in the length of the distinct routes seen. Conjugate
gradients solve Λw = b for the mean, and Λw = b + N(0, Λ) for a draw.
"""

import math
from collections.abc import Hashable, Iterable

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.edges import EdgeBelief

# (edges, block ends, route ends, route weights): routes laid end to end, each in blocks by group.
Routes = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# The variances of an edge's own factor, its group's and the day's.
Variances = tuple[float, float, float]

_TOLERANCE_OF_MOMENTS = 1e-12
_TOLERANCE_OF_DRAWS = 1e-4


class CorrelatedEdges(EdgeBelief):
    """A slow day slows every edge on a journey, and trouble in a group slows all of that group.

    Args:
        prior_mean: The time expected of each edge.
        prior_sd: The doubt about it, as an sd of logarithms, for all edges or for each.
        noise_sd: How much a time changes from journey to journey, as an sd of logarithms.
        groups: A label for each edge, or None for one in no group.
        day_share: The share of the noise variance that is common to one update's edges.
        group_share: The share that is common to those of them in a group.
    """

    _derived = ("_route_numbers",)

    def __init__(
        self,
        prior_mean: ArrayLike,
        *,
        prior_sd: ArrayLike = 1.0,
        noise_sd: float = 1.0,
        groups: Iterable[Hashable] | None = None,
        day_share: float = 1 / 3,
        group_share: float = 1 / 3,
    ) -> None:
        super().__init__(prior_mean, prior_sd, noise_sd)
        day = checks.number("day_share", day_share, 0, 1)
        group = 0.0 if groups is None else checks.number("group_share", group_share, 0, 1)
        if day + group > 0.999:
            raise InputError(
                f"day_share and group_share add up to {day + group:g}. They must leave the edges "
                "some noise of their own, or its covariance is not positive definite."
            )
        noise = self._noise_variance
        self._variances = (noise * (1 - day - group), noise * group, noise * day)
        self._groups = _group_numbers(groups, len(self._visits))
        # The linear system covers only the edges travelled, numbered in order of first use.
        self._travelled = np.empty(0, np.int64)
        self._places = np.full(len(self._visits), -1)
        self._evidence = np.empty(0)
        ends = np.zeros(1, np.int64)
        self._routes: Routes = (np.empty(0, np.int64), ends, ends.copy(), np.empty(0))
        self._rebuild()

    def _rebuild(self) -> None:
        places, block_ends, route_ends, _ = self._routes
        routes = np.split(places, block_ends[route_ends])[1:-1]
        self._route_numbers = {route.tobytes(): number for number, route in enumerate(routes)}

    def log_moments(self, edges: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of ln θ. Each travelled edge asked for costs one linear solve.

        Args:
            edges: The edges' numbers. By default, all.

        Returns:
            The means, and the sds.
        """
        numbers = self._numbers(edges)
        sd = self._prior_sd[numbers]
        for i in np.flatnonzero(self._places[numbers] >= 0):
            place = self._places[numbers[i]]
            unit = np.eye(1, len(self._travelled), place)[0]
            # The error of this entry is the square of the solution's.
            sd[i] *= math.sqrt(self._solve(unit, math.sqrt(_TOLERANCE_OF_MOMENTS))[place])
        scales = self._prior_sd[self._travelled]
        return self._location(scales * self._evidence, _TOLERANCE_OF_MOMENTS)[numbers], sd

    def fade(self, keep: float) -> None:
        """Forget part of the evidence.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        keep = checks.number("keep", keep, 0, 1)
        for evidence in (self._evidence, self._routes[3], self._visits):
            evidence *= keep

    def _partial_draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        places, block_ends, route_ends, weights = self._routes
        own, group, day = np.sqrt(self._variances)
        shared = group * rng.standard_normal(len(block_ends) - 1)
        shared += np.repeat(day * rng.standard_normal(len(weights)), np.diff(route_ends))
        noise = own * rng.standard_normal(len(places)) + np.repeat(shared, np.diff(block_ends))
        evidence = self._evidence.copy()
        routes = (places, block_ends, route_ends, np.sqrt(weights))
        _add_weighed(evidence, noise, np.arange(len(noise)), routes, self._variances)
        right = self._prior_sd[self._travelled] * evidence + rng.standard_normal(len(evidence))
        sd = self._prior_sd.copy()
        sd[self._travelled] = 0
        return self._location(right, _TOLERANCE_OF_DRAWS), sd

    def _learn(self, edges: np.ndarray, times: np.ndarray) -> None:
        np.add.at(self._visits, edges, 1)
        order = np.lexsort((edges, self._groups[edges]))
        order = order[self._prior_location[edges[order]] > -np.inf]
        if not len(order):
            return
        edges, times = edges[order], times[order]
        new = np.unique(edges[self._places[edges] < 0])
        self._places[new] = len(self._travelled) + np.arange(len(new))
        self._travelled = np.append(self._travelled, new)
        self._evidence = np.append(self._evidence, np.zeros(len(new)))

        ends = np.append(np.flatnonzero(np.diff(self._groups[edges], prepend=-1)), len(edges))
        route = (self._places[edges], ends, np.array([0, len(ends) - 1]), np.ones(1))
        surprise = np.log(times) + self._noise_variance / 2 - self._prior_location[edges]
        _add_weighed(self._evidence, surprise, np.arange(len(edges)), route, self._variances)
        self._count(route)

    def _count(self, route: Routes) -> None:
        places, block_ends, route_ends, weights = self._routes
        number = self._route_numbers.setdefault(route[0].tobytes(), len(weights))
        if number < len(weights):
            weights[number] += 1
            return
        self._routes = (
            np.append(places, route[0]),
            np.append(block_ends, block_ends[-1] + route[1][1:]),
            np.append(route_ends, route_ends[-1] + route[2][1]),
            np.append(weights, 1.0),
        )

    def _location(self, right: np.ndarray, tolerance: float) -> np.ndarray:
        location = self._prior_location.copy()
        location[self._travelled] += self._prior_sd[self._travelled] * self._solve(right, tolerance)
        return location

    def _solve(self, right: np.ndarray, tolerance: float) -> np.ndarray:
        scales = self._prior_sd[self._travelled]
        diagonal = 1 + scales**2 * self._visits[self._travelled] / self._variances[0]
        return _conjugate_gradients(
            right, scales, diagonal, self._routes, self._variances, tolerance
        )

    def _journey_noise(self, edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        own, group, day = np.sqrt(self._variances)
        groups, which = np.unique(self._groups[edges], return_inverse=True)
        shared = rng.normal(0, day) + rng.normal(0, group, len(groups))[which]
        return rng.normal(-self._noise_variance / 2, own, len(edges)) + shared


def _group_numbers(groups: Iterable[Hashable] | None, size: int) -> np.ndarray:
    """An edge with no group gets one to itself, which keeps its total noise the same."""
    labels = [0] * size if groups is None else list(groups)
    if len(labels) != size:
        raise InputError(f"groups must have a label for each of {size} edges, not {len(labels)}.")
    numbers: dict[Hashable, int] = {}
    named = [object() if label is None else label for label in labels]
    return np.array([numbers.setdefault(label, len(numbers)) for label in named])


@njit(cache=True, error_model="numpy", fastmath=True)
def _add_weighed(
    total: np.ndarray, values: np.ndarray, index: np.ndarray, routes: Routes, variances: Variances
) -> None:
    """For each route, add weight · C⁻¹ values[index] to its edges' totals (Sherman–Morrison)."""
    places, block_ends, route_ends, weights = routes
    own, group, day = variances
    sums = np.zeros(len(block_ends) - 1)
    for route, weight in enumerate(weights):
        blocks = range(route_ends[route], route_ends[route + 1])
        day_evidence, day_precision = 0.0, 1.0
        for block in blocks:
            start, end = block_ends[block], block_ends[block + 1]
            block_sum = 0.0
            for place in index[start:end]:
                block_sum += values[np.uint64(place)]  # unsigned: no check for negative indices
            sums[block] = block_sum
            share = day / (own + (end - start) * group)
            day_evidence += share * block_sum
            day_precision += share * (end - start)
        day_factor = day_evidence / day_precision
        for block in blocks:
            start, end = block_ends[block], block_ends[block + 1]
            left = sums[block] - (end - start) * day_factor
            shared = day_factor + group * left / (own + (end - start) * group)
            for i in range(np.uint64(start), np.uint64(end)):
                total[np.uint64(places[i])] += weight / own * (values[np.uint64(index[i])] - shared)


@njit(cache=True, error_model="numpy")
def _conjugate_gradients(
    right: np.ndarray,
    scales: np.ndarray,
    diagonal: np.ndarray,
    routes: Routes,
    variances: Variances,
    tolerance: float,
) -> np.ndarray:
    """Solve Λw = right. Written out, because SciPy's loop costs more a turn than this product."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = residual / diagonal
    size = np.sum(residual * direction)
    # Relative for a small right side, and in units of posterior sds for a large one.
    goal = tolerance**2 * min(size, len(right))
    while size > goal:
        weighed = np.zeros_like(right)
        _add_weighed(weighed, scales * direction, routes[0], routes, variances)
        product = direction + scales * weighed
        step = size / np.sum(direction * product)
        solution += step * direction
        residual -= step * product
        size, previous = np.sum(residual * residual / diagonal), size
        direction = residual / diagonal + size / previous * direction
    return solution
