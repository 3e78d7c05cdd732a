"""Empirical Bayes for items' mean outcomes, in units where one event's noise is N(0, I).

The prior's covariance is measured between two halves of the users, where noise cancels. It lets a
precise outcome stand in for a noisy one as far as the two go together, and it is zero where items
make no difference.

One Gaussian links outcomes by a straight line: if the best-liked items do harm, it also ranks the
harmless ones from least liked to most. So items may be of two kinds, each with a centre of its own,
where that predicts each half of the users better from the other.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

_EVIDENCE_NEEDED = 1.0  # standard errors taken off each measured variance
_GAIN_NEEDED = 2.0  # standard errors by which two kinds must beat one
_ITEMS_SORTED = 5_000  # the most logged, which decide what the kinds are
_ROUNDS = 30


class _Prior(NamedTuple):
    shares: np.ndarray  # (kinds,)
    centres: np.ndarray  # (kinds, outcomes)
    variance: np.ndarray  # within a kind, along each column of `directions`
    directions: np.ndarray

    def posterior(self, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's mean effect, and its chance of being of each kind: (kinds, items)."""
        counts, centres = counts[:, None], self.centres[:, None]
        excess = (sums - counts * centres) @ self.directions
        damped = excess / (counts * self.variance + 1)
        misfit = (excess * damped / np.maximum(counts, 1)).sum(-1)
        chances = softmax(np.log(self.shares)[:, None] - misfit / 2, axis=0)
        means = centres + (damped * self.variance) @ self.directions.T
        return np.einsum("ki,kio->io", chances, means), chances


def shrunk_means(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """From counts (halves, items) and sums (halves, items, outcomes). An unlogged item gets 0."""
    total = counts.sum(0)
    # Items count by their precision, up to a point: a few hits must not set the prior for all.
    weights = np.minimum(counts, np.quantile(total[total > 0], 0.95))
    means = sums / np.maximum(counts, 1)[..., None]
    prior = _Prior(np.ones(1), np.zeros((1, sums.shape[-1])), *_covariance(weights, means))
    if prior.variance.any():
        best = np.argsort(-total, kind="stable")[: min(_ITEMS_SORTED, np.count_nonzero(total))]
        evidence = counts[:, best], sums[:, best], weights[:, best]
        two = _two_kinds(prior, *evidence)
        gain = _errors(prior, *evidence) - _errors(two, *evidence)
        if gain.sum() > _GAIN_NEEDED * gain.std() * np.sqrt(len(gain)):
            prior = two
    return prior.posterior(total, sums.sum(0))[0] * (total > 0)[:, None]


def _two_kinds(one: _Prior, counts: np.ndarray, sums: np.ndarray, weights: np.ndarray) -> _Prior:
    """By expectation-maximisation, from a cut across the direction in which items differ most."""
    total, total_sums = counts.sum(0), sums.sum(0)
    means, overall = sums / np.maximum(counts, 1)[..., None], total_sums / total[:, None]
    is_above = overall @ one.directions[:, one.variance.argmax()] > 0
    chances = np.stack([is_above, ~is_above]).astype(np.float64)
    for _ in range(_ROUNDS):
        belonging = chances * weights.sum(0)
        if not belonging.any(axis=1).all():
            return one
        centres = belonging @ overall / belonging.sum(axis=1, keepdims=True)
        deviations = np.concatenate([means - centre for centre in centres], axis=1)
        spread = _covariance(np.hstack(np.sqrt(chances)[:, None] * weights), deviations)
        prior = _Prior(chances.mean(axis=1), centres, *spread)
        chances = prior.posterior(total, total_sums)[1]
    return prior


def _errors(prior: _Prior, counts: np.ndarray, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By item, how badly each half of the users predicts the other."""
    predicted = np.stack([prior.posterior(*half)[0] for half in zip(counts, sums, strict=True)])
    means = sums / np.maximum(counts, 1)[..., None]
    return (weights * ((means - predicted[::-1]) ** 2).sum(-1)).sum(0)


def _covariance(weights: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances of true effects, and their principal directions."""
    weight, (first, second) = weights[0] * weights[1], means
    if not weight.any():
        return np.zeros(means.shape[-1]), np.eye(means.shape[-1])
    weight = weight / weight.sum()
    cross = (first * weight[:, None]).T @ second
    variance, directions = np.linalg.eigh((cross + cross.T) / 2)
    products = (first @ directions) * (second @ directions)
    error = np.sqrt((weight[:, None] ** 2 * (products - variance) ** 2).sum(0))
    return np.maximum(variance - _EVIDENCE_NEEDED * error, 0), directions
