"""Bayes' rule over finitely many hypotheses, in logarithms: p(u) ← p(u) q_u / Σ_v p(v) q_v."""

import numpy as np
from numpy.typing import ArrayLike

from longgame.explore import checks
from longgame.explore.saving import Part


class HypothesisWeights(Part):
    def __init__(self, size: int, prior: ArrayLike | None) -> None:
        chances = np.full(size, 1 / size) if prior is None else prior
        self._log_prior = log(checks.probabilities("prior", chances, (size,)))
        self._log_evidence = np.zeros(size)

    def posterior(self) -> np.ndarray:
        logs = self._log_prior + self._log_evidence
        weights = np.exp(logs - logs.max())
        return weights / weights.sum()

    def draw(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        cumulative = self.posterior().cumsum()
        return cumulative.searchsorted(rng.random(size) * cumulative[-1], side="right")

    def weigh(self, log_likelihoods: np.ndarray) -> bool:
        """Take in an observation. If no hypothesis allows it, change nothing and return False."""
        evidence = self._log_evidence + log_likelihoods
        highest = (self._log_prior + evidence).max()
        if highest == -np.inf:
            return False
        self._log_evidence = evidence - highest
        return True

    def fade(self, keep: float) -> None:
        """A hypothesis that was ruled out stays so, unless nothing at all is kept."""
        self._log_evidence = self._log_evidence * keep if keep else np.zeros(len(self._log_prior))


def log(chances: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(chances)
