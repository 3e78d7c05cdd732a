"""If the log's best-liked items did harm later, a well-liked new item may be of their kind."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr

_LEAST_CHANCE = 1e-3  # so that returns can always overrule feedback
_RETURNS_WEIGHT = 0.5  # events share returns, so their evidence is weaker than its count


class Lure(NamedTuple):
    cost: float  # how much worse that kind turns out; 0 if it does not
    threshold: float  # the liking above which an item is suspected
    spread: float  # the sd of effects within a kind

    @classmethod
    def of(cls, effects: np.ndarray, liking: np.ndarray) -> "Lure":
        """From logged events, by the cut in liking that best parts good effects from bad."""
        order, count = np.argsort(liking), len(liking)
        effects, liking = effects[order].astype(np.float64), liking[order]
        if not len(cuts := np.flatnonzero(np.diff(liking)) + 1):
            return cls(0.0, 0.0, float(effects.std()))
        lead = (effects - effects.mean()).cumsum()[cuts - 1]
        cut = cuts[(lead / np.sqrt(cuts * (count - cuts))).argmax()]
        cost = max(float(effects[:cut].mean() - effects[cut:].mean()), 0.0)
        effects[cut:] += cost
        # What is liked less than the log's average is never a lure, and may be a find.
        return cls(cost, max(float(liking[cut - 1 : cut + 1].mean()), 0.0), float(effects.std()))

    def chance(
        self, liking: np.ndarray, liking_sd: np.ndarray, total: np.ndarray, precision: np.ndarray
    ) -> np.ndarray:
        """By Bayes' rule. `total` is an item's mean excess return times that mean's `precision`."""
        prior = ndtr((liking - self.threshold) / liking_sd).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        log_ratio = -self.cost * (total + precision * self.cost / 2)
        return expit(logit(prior) + _RETURNS_WEIGHT * log_ratio)
