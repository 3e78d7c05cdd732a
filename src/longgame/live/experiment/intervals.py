"""Intervals that stay valid however often one looks.

The asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas (2024): a
normal interval whose width, in standard errors, grows slowly with the amount of data.
"""

import math
from typing import NamedTuple

import numpy as np

_TIGHTEST_FROM = 200  # observations; the width is least at about ten times this


class Ratio(NamedTuple):
    """Σ top / Σ bottom, with one entry a user, since a user's sessions are not independent."""

    top: np.ndarray
    bottom: np.ndarray

    @property
    def value(self) -> float:
        return float(self.top.sum() / self.bottom.sum())

    @property
    def variance(self) -> float:
        """Of one user's part in the value, by the delta method."""
        return float((self.top - self.value * self.bottom).var(ddof=1) / self.bottom.mean() ** 2)


def width(observations: float, alpha: float) -> float:
    """The half-width, in standard errors."""
    share = observations / _TIGHTEST_FROM
    return math.sqrt((1 + 1 / share) * math.log((1 + share) / alpha**2))


def margin(first: Ratio, second: Ratio, observations: float, alpha: float) -> float:
    """For the difference of two ratios."""
    sizes = np.array([len(first.top), len(second.top)])
    apart = np.array([first.variance, second.variance]) @ (1 / sizes)
    # A small arm that has not met its heavy users yet looks steadier than it is.
    pooled = Ratio(*map(np.concatenate, zip(first, second, strict=True))).variance
    return width(observations, alpha) * math.sqrt(max(apart, pooled * (1 / sizes).sum()))


def is_lopsided(is_held: np.ndarray, chance: np.ndarray, alpha: float) -> bool:
    """Whether more or fewer are held out than their chances explain."""
    variance = float((chance * (1 - chance)).sum())
    surplus = abs(float(is_held.sum() - chance.sum()))
    return variance > 0 and surplus > width(len(chance), alpha) * math.sqrt(variance) + 1
