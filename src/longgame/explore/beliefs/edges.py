"""Log-normal travel times, edge by edge (Russo et al. 2018).

ln θ_e ~ N(μ_e, σ_e²), and a journey shows ln y_e ~ N(ln θ_e − σ̃²/2, σ̃²), so that E[y_e | θ] = θ_e.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.saving import Part

# exp() of a draw from a wider prior could overflow.
WIDEST_SD = 10.0


class BadTimeError(InputError):
    """Carries the place of the time in its journey, for callers who know edges by name."""

    def __init__(self, position: int, edge: Any, time: float) -> None:
        fault = "NaN" if math.isnan(time) else "negative" if time < 0 else f"{time:g}"
        super().__init__(f"The time of edge {edge} is {fault}; it must be finite and above zero.")
        self.position, self.time = position, time


class EdgeBelief(Part, ABC):
    """θ is each edge's mean time. An action is a list of edge numbers; its outcome, their times.

    An edge whose prior mean is zero is known to take no time, and what it shows is ignored.
    """

    _format_1: ClassVar = {"_checks_left": 0}

    def __init__(self, prior_mean: ArrayLike, prior_sd: ArrayLike, noise_sd: float) -> None:
        means = checks.array("prior_mean", prior_mean)
        if means.ndim != 1 or not means.size:
            raise InputError(f"prior_mean must hold a time for each edge, not shape {means.shape}.")
        checks.number("prior_mean", means.min(), low=0)
        sds = checks.each("prior_sd", prior_sd, len(means))
        for sd in (sds.min(), sds.max()):
            checks.number("prior_sd, an sd of logarithms,", sd, 0, WIDEST_SD)
        checks.number("noise_sd, an sd of logarithms,", noise_sd, 0, WIDEST_SD)
        self._noise_variance = checks.positive("noise_sd", noise_sd) ** 2
        self._prior_sd = np.where(means > 0, sds, 0)
        with np.errstate(divide="ignore"):
            self._prior_location = np.log(means) - self._prior_sd**2 / 2
        self._visits = np.zeros(len(means))
        self._checks_left = checks.OUTCOMES_CHECKED

    @abstractmethod
    def log_moments(self, edges: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of ln θ, for these edges or for all."""

    def mean(self, edges: ArrayLike | None = None) -> np.ndarray:
        """The expected times.

        Args:
            edges: The edges' numbers. By default, all.

        Returns:
            A time for each edge.
        """
        location, sd = self.log_moments(edges)
        return np.exp(location + sd**2 / 2)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw each edge's mean time.

        Args:
            rng: The source of randomness.

        Returns:
            A time for each edge.
        """
        location, sd = self._partial_draw(rng)
        return np.exp(location + sd * rng.standard_normal(len(sd)))

    def update(self, edges: ArrayLike, times: ArrayLike) -> None:
        """Learn from one journey.

        Args:
            edges: The numbers of the edges travelled.
            times: The time that each took.
        """
        numbers = self._numbers(edges)
        self._take_journey(numbers, self._checked_times(numbers, times))

    @abstractmethod
    def fade(self, keep: float) -> None: ...

    @abstractmethod
    def _partial_draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw whatever is correlated. Given that, ln θ is independent with this mean and sd."""

    @abstractmethod
    def _learn(self, edges: np.ndarray, times: np.ndarray) -> None: ...

    def _take_journey(self, edges: np.ndarray, times: np.ndarray) -> None:
        if self._checks_left:
            self._checks_left = 0 if self._warn_if_far(edges, times) else self._checks_left - 1
        self._learn(edges, times)

    def _warn_if_far(self, edges: np.ndarray, times: np.ndarray) -> bool:
        timed = self._prior_location[edges] > -np.inf
        edges, times = edges[timed], times[timed]
        location, variance = self._prior_location[edges], self._prior_sd[edges] ** 2
        gaps = np.log(times) + self._noise_variance / 2 - location
        for i in np.flatnonzero(gaps**2 > checks.FAR_SDS**2 * (variance + self._noise_variance)):
            expected = f"about {np.exp(location[i] + variance[i] / 2):.4g}"
            checks.warn_of_prior(f"The time {times[i]:.4g}", expected, "that their units agree")
            return True
        return False

    def _checked_times(self, edges: np.ndarray, times: ArrayLike) -> np.ndarray:
        try:
            seen = np.array(times, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The times must be numbers ({error}).") from error
        if seen.shape != edges.shape:
            raise InputError(f"{len(edges)} edges need a time each, not shape {seen.shape}.")
        bad = _first_bad_time(edges, seen, self._prior_location)
        if bad >= 0:
            raise BadTimeError(bad, edges[bad], seen[bad])
        return seen

    def _numbers(self, edges: ArrayLike | None) -> np.ndarray:
        size = len(self._visits)
        if edges is None:
            return np.arange(size)
        numbers = [checks.whole("An edge's number", edge, 0, size - 1) for edge in np.ravel(edges)]
        return np.array(numbers, dtype=np.int64)

    def _journey_noise(self, edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of ln(y/θ) on one journey."""
        variance = self._noise_variance
        return rng.normal(-variance / 2, math.sqrt(variance), len(edges))


class IndependentEdges(EdgeBelief):
    """Each edge's time tells about that edge alone.

    Args:
        prior_mean: The time expected of each edge.
        prior_sd: The doubt about it, as an sd of logarithms, for all edges or for each.
        noise_sd: How much a time changes from journey to journey, as an sd of logarithms.
    """

    def __init__(
        self, prior_mean: ArrayLike, *, prior_sd: ArrayLike = 1.0, noise_sd: float = 1.0
    ) -> None:
        super().__init__(prior_mean, prior_sd, noise_sd)
        self._location, self._sd = self._prior_location.copy(), self._prior_sd.copy()

    def log_moments(self, edges: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of ln θ.

        Args:
            edges: The edges' numbers. By default, all.

        Returns:
            The means, and the sds.
        """
        numbers = self._numbers(edges)
        return self._location[numbers], self._sd[numbers]

    def fade(self, keep: float) -> None:
        """Forget part of the evidence.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        keep = checks.number("keep", keep, 0, 1)
        learnt = np.flatnonzero(self._sd < self._prior_sd)
        old, prior = keep * self._sd[learnt] ** -2, (1 - keep) * self._prior_sd[learnt] ** -2
        blend = old * self._location[learnt] + prior * self._prior_location[learnt]
        self._location[learnt] = blend / (old + prior)
        self._sd[learnt] = (old + prior) ** -0.5
        self._visits *= keep

    def _partial_draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._location, self._sd

    def _learn(self, edges: np.ndarray, times: np.ndarray) -> None:
        _learn_each(edges, times, self._location, self._sd, self._visits, self._noise_variance)


@njit(cache=True)
def _first_bad_time(edges: np.ndarray, times: np.ndarray, location: np.ndarray) -> int:
    for i, edge in enumerate(edges):
        known_zero = times[i] == 0 and location[edge] == -np.inf
        if not (0 < times[i] < np.inf or known_zero):
            return i
    return -1


@njit(cache=True)
def _learn_each(
    edges: np.ndarray,
    times: np.ndarray,
    location: np.ndarray,
    sd: np.ndarray,
    visits: np.ndarray,
    noise_variance: float,
) -> None:
    for i, edge in enumerate(edges):
        visits[edge] += 1
        if sd[edge] > 0:
            gain = sd[edge] ** 2 / (sd[edge] ** 2 + noise_variance)
            location[edge] += gain * (math.log(times[i]) + noise_variance / 2 - location[edge])
            sd[edge] = math.sqrt(gain * noise_variance)
