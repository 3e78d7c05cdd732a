"""Fitted Q evaluation.

Q is linear in the features, and fitted on the steps being judged. FQE's iteration then has a fixed
point that one solve gives (LSTD-Q, Lagoudakis and Parr 2003), with eligibility traces z so that a
late effect is found even where the state does not carry it (Harutyunyan et al. 2016):

    Σ z_t δ_t = 0,   δ_t = r_t + γ_t Q(s_{t+1}, π) − Q(s_t, a_t)

Being linear, the fit also says how each user's data moved it, so resampling users needs no refit.
"""

import numpy as np

from longgame.evaluation.steps import Steps, Value

_RIDGE = 1.0  # in steps; the features have variances of about 1 or less
_ROWS_AT_ONCE = 16_384


class LinearQ:
    """One policy's Q, given its expected features at each state and at the next."""

    def __init__(
        self, steps: Steps, traces: np.ndarray, at_state: np.ndarray, at_next: np.ndarray
    ) -> None:
        self._steps, self._traces, self._at_state = steps, traces, at_state
        self._drop = steps.taken - steps.discount[:, None].astype(np.float32) * at_next
        ridge = np.full(traces.shape[1], _RIDGE)
        ridge[0] = 1e-6  # the constant
        self._system = _inner(traces, self._drop) + np.diag(ridge)
        self.weights = np.linalg.solve(self._system, _inner(traces, steps.outcomes))
        self._errors = steps.outcomes - _product(self._drop, self.weights)

    def value(self, correction: np.ndarray | None = None) -> Value:
        """The mean Q at the starts, plus Σ correction × δ over the number of starts."""
        steps, count = self._steps, self._steps.start.sum()
        totals = _product(self._at_state, self.weights) * steps.start[:, None]
        slope = self._at_state[steps.start].mean(axis=0, dtype=np.float64)
        if correction is not None:
            totals += correction[:, None] * self._errors
            slope -= _inner(self._drop, correction[:, None])[:, 0] / count
        direct = Value.ratio(steps.by_user(totals), steps.by_user(steps.start[:, None]))
        leverage = _product(self._traces, np.linalg.solve(self._system.T, slope)[:, None])
        through_fit = steps.by_user(leverage * self._errors)
        return Value(direct.mean, direct.influence + through_fit - through_fit.mean(axis=0))


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ right in double precision, with no double copy of either."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        total += left[rows].T.astype(np.float64) @ right[rows].astype(np.float64)
    return total


def _product(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    starts = range(0, len(features), _ROWS_AT_ONCE)
    return np.vstack([features[start : start + _ROWS_AT_ONCE] @ weights for start in starts])
