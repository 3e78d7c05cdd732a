"""The units of a problem's rewards and observations, learnt from those seen.

Every figure here moves with the data when they are multiplied by a constant or shifted, so an
agent that builds its prior from them acts alike in any units.
"""

import numpy as np

from longgame.explore.saving import Part

# Some states can never be reached. Beyond this many pairs, the doubt that one leads to an unseen
# state is shared among them, or the search for those would not end.
FEW_PAIRS = 40


class RewardScale(Part):
    """The range of the rewards, the best episode so far, and how long episodes last.

    A constant added to every reward matters only if actions can change an episode's length. Until
    that has been seen, a plan must not charge an ending for the steps that it forgoes: under a
    large shift, the charge would drown every real difference between actions.
    """

    def __init__(self) -> None:
        self.first: float | None = None
        self.low = self.high = 0.0
        self._total, self._best = 0.0, (0.0, 0)  # the best is a total and a number of steps
        self.shortest: int | None = None  # the steps of an episode that terminated
        self.longest = 0  # the most steps after which an episode had not terminated

    def add(self, reward: float, step: int, ended: bool) -> None:
        if ended:
            self.shortest = min(self.shortest or step + 1, step + 1)
        else:
            self.longest = max(self.longest, step + 1)
        if self.first is None:
            self.first = self.low = self.high = reward
        self.low, self.high = min(self.low, reward), max(self.high, reward)
        self._total = reward - self.first + (self._total if step else 0.0)
        if self._gain(self._total, step + 1) > self._gain(*self._best):
            self._best = (self._total, step + 1)

    @property
    def ends_early(self) -> bool:
        """Whether one episode has terminated at a step where another did not."""
        return self.shortest is not None and self.shortest <= self.longest

    def steps_left(self, step: int, horizon: float) -> float:
        """The steps, from this one on, for which a plan takes the usual reward for granted."""
        if self.shortest is None or self.ends_early:
            return horizon - step
        return max(self.shortest - step, 1)

    @property
    def unit(self) -> float:
        """The size of one reward. While all have been equal, any unit gives the same choices."""
        return self.high - self.low or abs(self.high) or 1.0

    @property
    def span(self) -> float:
        """The size of a return: the most that an episode has earned above the lowest rewards."""
        return max(self.unit, self._gain(*self._best))

    def _gain(self, total: float, steps: int) -> float:
        return total + steps * ((self.first or 0.0) - self.low)


def pair_variances(
    pairs: np.ndarray,
    count: np.ndarray,
    total: np.ndarray,
    squares: np.ndarray,
    future: np.ndarray | float,
    span: float,
    unseen: float = 0.0,
) -> np.ndarray:
    """For each state and action, the variance of reward + `future` on one visit.

    The arrays have an entry for each distinct transition, and `pairs` numbers their states and
    actions from 0. `span` is the size of a return, and `unseen` the weight of states never tried.

    A few visits can all look alike by luck. So a pair is given at least the average variance, and
    three doubts that fade with its visits. A reward far from the median may be a fluke, if other
    rewards have been that noisy. It may sometimes lead to an unseen state, if other pairs have had
    several outcomes. And while few pairs have been tried, the world may be random without having
    shown it.
    """
    visits = np.bincount(pairs, count)
    repeated = visits > 1
    variances = sample_variances(pairs, count, total, squares, future).clip(0)
    average = variances[repeated].mean() if repeated.any() else 0.0
    rewards = np.bincount(pairs, total) / visits
    randomness = np.mean(np.bincount(pairs) > 1)
    noisiest = sample_variances(pairs, count, total, squares, 0.0).max()
    doubt = np.minimum((rewards - np.median(rewards)) ** 2, max(noisiest, 0))
    unseen *= min(FEW_PAIRS / len(visits), 1) ** 2
    doubt += span**2 * (randomness * unseen + (2 / len(visits)) ** 3)
    return np.maximum(variances, average) + doubt / visits


def sample_variances(
    pairs: np.ndarray,
    count: np.ndarray,
    total: np.ndarray,
    squares: np.ndarray,
    future: np.ndarray | float,
) -> np.ndarray:
    """The variance of reward + `future` over each pair's visits."""
    visits = np.bincount(pairs, count)
    sums = np.bincount(pairs, total + count * future)
    sums_of_squares = np.bincount(pairs, squares + future * (2 * total + count * future))
    return np.where(visits > 1, (sums_of_squares - sums**2 / visits) / (visits - 1).clip(1), 0)


class ObservationScale(Part):
    """Maps the range of each number to about −2 … 2. Ranges only widen, so the map settles.

    Sparse observations, such as one-hot ones, are scaled and not shifted, and so stay sparse.
    """

    def __init__(self, size: int) -> None:
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)
        self.centre: np.ndarray | None = None
        self.factor = np.zeros(size)

    def widen(self, low: np.ndarray, high: np.ndarray, sparse: bool) -> None:
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        if sparse:
            self.centre, reach = None, 2 * np.maximum(-self._low, self._high)
            reach[reach == 0] = reach.max() or 1
        else:
            self.centre, reach = (self._low + self._high) / 2, (self._high - self._low) / 2
        # A number that has never changed says nothing yet.
        self.factor = np.divide(2, reach, out=np.zeros(len(reach)), where=reach > 0)

    def apply(self, places: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One observation, given and returned as the places and values of its non-zero numbers."""
        if self.centre is None:
            return places, values * self.factor[places]
        shifted = -self.centre
        shifted[places] += values
        return np.arange(len(shifted)), shifted * self.factor
