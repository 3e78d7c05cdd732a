"""95% intervals, by resampling users."""

from dataclasses import dataclass

import numpy as np

from longgame.evaluation.steps import Value

_RESAMPLES = 1000
_MOST_GROUPS = 1000  # more users than this are resampled in fixed groups, to the same effect


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    def scaled(self, factor: float) -> "Interval":
        return Interval(self.estimate * factor, self.low * factor, self.high * factor)


def interval(value: Value) -> Interval:
    """A symmetric bootstrap-t, which widens where a few users carry much of the estimate."""
    random = np.random.default_rng(0)
    shares = np.bincount(random.permutation(len(value.influence)) % _MOST_GROUPS, value.influence)
    mean, error = float(value.mean), float(np.sqrt(len(shares)) * shares.std(ddof=1))
    if not error > 0:
        return Interval(mean, mean, mean)
    draws = shares[random.integers(len(shares), size=(_RESAMPLES, len(shares)))]
    errors = np.maximum(np.sqrt(len(shares)) * draws.std(axis=1, ddof=1), 1e-3 * error)
    reach = error * max(float(np.quantile(np.abs(draws.sum(axis=1)) / errors, 0.95)), 1.96)
    return Interval(mean, mean - reach, mean + reach)
