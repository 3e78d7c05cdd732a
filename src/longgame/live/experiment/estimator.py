"""The difference between two arms in a ratio of users' totals, and its standard error.

Users are compared only with those who entered in the same phase (post-stratification). When the
share changes, those who change arm stop counting, and the rest of their first arm stand in for them
(inverse probability weighting). That is fair because a hash, and not behaviour, decides who moves.

The error is by the delta method with one entry a user, since a user's sessions are not independent.
CUPED (Deng, Xu, Kohavi and Walker 2013) takes out the part that users' pasts predict.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

FEWEST_USERS = 30  # in each arm
_USERS_A_COVARIATE = 25
_CAP_QUANTILE, _CAP_FACTOR = 0.999, 3


class Design:
    """`counts[user, k]` is whether the user's doings count in the k-th phase from their first."""

    def __init__(self, is_held: np.ndarray, cohort: np.ndarray, counts: np.ndarray) -> None:
        self.is_held, self.counts = is_held, counts
        # A cell is one cohort in one phase. A group is one arm of a cell.
        self.cell = cohort[:, None] * counts.shape[1] + np.arange(counts.shape[1])
        self.group = 2 * self.cell + is_held[:, None]
        self._cohort = cohort

    @cached_property
    def group_size(self) -> np.ndarray:
        return self._total(np.ones(self.counts.shape), self.group)

    @cached_property
    def weight(self) -> np.ndarray:
        """Each arm's weights add up, in each cell, to the cohort's share of the users."""
        entered = np.bincount(self._cohort, self.counts[:, 0])
        share = entered[self._cohort] / max(entered.sum(), 1)
        return self.counts * share[:, None] / np.maximum(self.group_size, 1)

    def mean(self, values: np.ndarray, within: np.ndarray) -> np.ndarray:
        sizes = self._total(np.ones(values.shape), within)
        return self._total(values, within) / np.maximum(sizes, 1)

    def centred(self, values: np.ndarray, within: np.ndarray) -> np.ndarray:
        return (values - self.mean(values, within)) * self.counts

    def _total(self, values: np.ndarray, within: np.ndarray) -> np.ndarray:
        return np.bincount(within.ravel(), (values * self.counts).ravel())[within]


class Estimate(NamedTuple):
    """`error` is None while users are too few. `plain_error` is what it would be without CUPED."""

    longgame: float | None
    holdout: float | None
    difference: float | None = None
    error: float | None = None
    plain_error: float | None = None


def estimate(
    design: Design, top: np.ndarray, bottom: np.ndarray, covariates: np.ndarray | None = None
) -> Estimate:
    """Σ top / Σ bottom in each arm. Both are shaped like `design.counts`.

    `covariates` has a row a user, of what was known before they entered, the most useful first.
    """
    arms = ~design.is_held, design.is_held
    tops, bottoms = (
        np.array([(design.weight * x)[arm].sum() for arm in arms]) for x in (top, bottom)
    )
    # Sums of weights are a few ulps out, and a figure of 3 should read 3.
    own, held = (float(f"{t / b:.14g}") if b else None for t, b in zip(tops, bottoms, strict=True))
    if own is None or held is None:
        return Estimate(own, held)
    users = [int((bottom * design.counts)[arm].any(axis=1).sum()) for arm in arms]
    if min(users) < FEWEST_USERS:
        return Estimate(own, held, own - held)

    arm, shares = design.is_held.astype(int)[:, None], np.array(users) / sum(users)
    apart = (top - np.array([own, held])[arm] * bottom) / bottoms[arm]
    together = (top - (shares @ tops) / (shares @ bottoms) * bottom) / (shares @ bottoms)
    plain = _error(design, apart, together)
    if covariates is None:
        return Estimate(own, held, own - held, plain, plain)
    covariates = covariates[:, covariates.std(axis=0) > 1e-9]  # a past that has faded is none
    covariates = covariates[:, : sum(users) // _USERS_A_COVARIATE]
    predicted = _predicted(design, apart, covariates)
    by_luck = float((design.weight * design.centred(predicted, design.cell) * (1 - 2 * arm)).sum())
    # Fitting the covariates flatters the residuals, and adds noise of its own.
    freedom = sum(users) / (sum(users) - 2 * covariates.shape[1])
    error = _error(design, apart - predicted, together - predicted) * freedom**0.5
    return Estimate(own, held, own - held - by_luck, error, plain)


def cap(totals: np.ndarray) -> float:
    """The most that one user counts for. Ordinary heavy users stay below it."""
    sizes = np.abs(totals[totals != 0])
    return (
        _CAP_FACTOR * float(np.quantile(sizes, _CAP_QUANTILE, method="lower")) if len(sizes) else 0
    )


def _predicted(design: Design, values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Least squares within the arms, so that the effect itself is not predicted away."""
    predicted, targets = np.zeros(values.shape), design.centred(values, design.group)
    if not covariates.size:
        return predicted
    scaled = covariates / covariates.std(axis=0)
    for phase, rows in enumerate(design.counts.T):
        group, x = design.group[rows, phase], scaled[rows]
        sums = np.column_stack([np.bincount(group, column) for column in x.T])
        x = x - sums[group] / np.bincount(group)[group, None]
        slopes = np.linalg.lstsq(x.T @ x, x.T @ targets[rows, phase], rcond=1e-9)[0]
        predicted[:, phase] = scaled @ slopes
    return predicted


def _error(design: Design, apart: np.ndarray, together: np.ndarray) -> float:
    """From each user's part in their arm's ratio, and their part if the arms were alike."""
    size = design.group_size
    parts = design.weight * design.centred(apart, design.group) * np.sqrt(size / (size - 1).clip(1))
    variance, if_independent = (parts.sum(axis=1) ** 2).sum(), (parts**2).sum()
    # A small arm that has not met its heavy users yet looks steadier than it is.
    spread = design.mean(design.centred(together, design.cell) ** 2, design.cell)
    pooled = (design.weight**2 * spread).sum()
    across_phases = variance / if_independent if if_independent > 1e-12 * pooled else 1
    return float(np.sqrt(max(variance, pooled * across_phases)))
