"""How many standard errors wide an interval is, whether one looks once or at any time.

The always-valid one is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy
and Ramdas (2024): a normal interval whose width grows slowly with the amount of data.
"""

import math
from statistics import NormalDist

import numpy as np

ALPHA = 0.05
_TIGHTEST_FROM = 200  # observations; the width is least at about ten times this


def always_valid_width(observations: float, alpha: float) -> float:
    share = observations / _TIGHTEST_FROM
    return math.sqrt((1 + 1 / share) * math.log((1 + share) / alpha**2))


def fixed_horizon_width(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


def p_value(difference: float, error: float) -> float:
    return math.erfc(abs(difference) / error / math.sqrt(2)) if error else 1.0


def is_lopsided(is_held: np.ndarray, chance: np.ndarray, alpha: float) -> bool:
    """Whether more or fewer are held out than their chances explain."""
    if not (variance := float((chance * (1 - chance)).sum())):
        return False
    surplus = abs(float(is_held.sum() - chance.sum()))
    return surplus > always_valid_width(len(chance), alpha) * math.sqrt(variance) + 1
