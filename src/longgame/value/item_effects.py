"""Each item's own effect on what follows it, which co-occurrence says nothing of.

For each event, take several outcomes: the feedback, the rest of the session's reward, and the
later sessions'. Remove what the state predicts, and average by item. Those means are noisy, the
later one most, so they are shrunk by empirical Bayes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from longgame.value.effect_prior import shrunk_means

_RIDGE = 10.0


class Evidence(NamedTuple):
    item: np.ndarray
    half: np.ndarray  # 0 or 1, by user
    residuals: np.ndarray  # (events, outcomes): what the state does not predict


class Controls(NamedTuple):
    """A ridge regression of the outcomes on the state."""

    coefficients: np.ndarray

    @classmethod
    def of(cls, states: np.ndarray, outcomes: np.ndarray) -> "Controls":
        design = _with_constant(states)
        gram = design.T @ design + _RIDGE * np.eye(design.shape[1])
        return cls(np.linalg.solve(gram, design.T @ outcomes))

    def residuals(self, states: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        return outcomes - _with_constant(states) @ self.coefficients


def _with_constant(states: np.ndarray) -> np.ndarray:
    return np.column_stack([states, np.full(len(states), 100.0)])  # large, so hardly shrunk


class Effects(NamedTuple):
    means: np.ndarray  # (items, outcomes): the posterior mean of each item's effect on each
    noise: np.ndarray  # the covariance of what the state and the item leave unexplained


def item_effects(chunks: Iterable[Evidence], n_items: int, n_outcomes: int) -> Effects:
    counts: np.ndarray = np.zeros(2 * n_items)
    sums = np.zeros((2 * n_items, n_outcomes))
    squares = np.zeros((n_outcomes,) * 2)
    for item, half, residuals in chunks:
        cell = half * n_items + item
        counts += np.bincount(cell, minlength=len(counts))
        sums += np.column_stack([np.bincount(cell, column, len(counts)) for column in residuals.T])
        squares += residuals.T @ residuals

    # In whitened outcomes, one event's noise is N(0, I).
    covariance = squares / counts.sum()
    variance, axes = np.linalg.eigh(covariance)
    kept = variance > 1e-9 * max(variance.max(), 1e-9)
    whiten, restore = (
        axes[:, kept] / np.sqrt(variance[kept]),
        axes[:, kept] * np.sqrt(variance[kept]),
    )
    counts, sums = counts.reshape(2, n_items), (sums @ whiten).reshape(2, n_items, kept.sum())
    means, total_count = shrunk_means(counts, sums) @ restore.T, counts.sum(0)[:, None]
    return Effects(
        means.astype(np.float32), covariance - (total_count * means).T @ means / counts.sum()
    )
