"""Bayesian linear regression: w ~ N(μ, Σ) and y = w·x + noise of a known sd.

The state is the triangular R with RᵀR = Σ⁻¹, beside Rμ. Observations are rotated into it, which
can only lengthen R's diagonal, so the covariance stays positive definite whatever the features.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.base import shape_of_draws
from longgame.explore.saving import Part

MOST_FEATURES = 10_000


class BayesianRegression(Part):
    """The posterior over the weights. Only the prior is checked: callers check their data."""

    def __init__(
        self,
        n_features: int,
        prior_mean: ArrayLike = 0.0,
        prior_sd: ArrayLike = 1.0,
        prior_covariance: ArrayLike | None = None,
    ) -> None:
        self.n_features = checks.whole("n_features", n_features, high=MOST_FEATURES)
        mean = checks.each("prior_mean", prior_mean, n_features)
        if prior_covariance is None:
            root = np.diag(1 / checks.each_positive("prior_sd", prior_sd, n_features))
        else:
            root = _root_of_precision(prior_covariance, n_features)
        self._prior = np.column_stack([root, root @ mean])
        self._system = self._prior.copy()

    def mean(self) -> np.ndarray:
        return self._solve(self._system[:, -1])

    def covariance(self) -> np.ndarray:
        root = self._solve(np.eye(self.n_features))
        return root @ root.T

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        noise = rng.standard_normal(shape_of_draws(size, self.n_features))
        return self._solve((self._system[:, -1] + noise).T).T

    def predict(self, features: np.ndarray) -> tuple[float, float]:
        """The mean and sd of w·x."""
        whitened = self._solve(features, transposed=True)
        return float(whitened @ self._system[:, -1]), float(np.linalg.norm(whitened))

    def predict_jointly(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means of w·x for rows of features, and a root of their covariance."""
        distinct, which = np.unique(rows, axis=0, return_inverse=True)  # equal rows tie exactly
        whitened = self._solve(distinct.T, transposed=True).T
        return (whitened @ self._system[:, -1])[which.ravel()], whitened[which.ravel()]

    def update(self, features: np.ndarray, targets: ArrayLike, noise_sd: float) -> None:
        """Learn from one feature vector and its target, or from rows of them."""
        rows = np.column_stack([np.atleast_2d(features), np.atleast_1d(targets)]) / noise_sd
        rotate_in(self._system, np.ascontiguousarray(rows, dtype=np.float64))

    def fade(self, keep: float) -> None:
        """Leave the observations so far with this share of their weight. The prior keeps all."""
        self._system *= math.sqrt(keep)
        rotate_in(self._system, self._prior * math.sqrt(1 - keep))

    def _solve(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        return solve_triangular(self._system[:, :-1], right, int(transposed), check_finite=False)


def _root_of_precision(covariance: ArrayLike, size: int) -> np.ndarray:
    matrix = checks.array("prior_covariance", covariance, (size, size))
    if np.abs(matrix - matrix.T).max() > 1e-8 * np.abs(matrix).max():
        raise InputError("prior_covariance must be positive definite, but it is not symmetric.")
    try:
        upper = np.linalg.cholesky(matrix[::-1, ::-1])[::-1, ::-1]  # upper @ upper.T == matrix
    except np.linalg.LinAlgError:
        raise InputError(
            "prior_covariance must be positive definite, but its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}."
        ) from None
    return solve_triangular(upper, np.eye(size))


@njit(cache=True)
def rotate_in(system: np.ndarray, rows: np.ndarray) -> None:
    """Givens rotations that fold each row into the triangular system, using the rows up."""
    for row in rows:
        for i in range(len(system)):
            if row[i] == 0:
                continue
            length = math.hypot(system[i, i], row[i])
            cos, sin = system[i, i] / length, row[i] / length
            for j in range(i, len(row)):
                old = system[i, j]
                system[i, j] = cos * old + sin * row[j]
                row[j] = cos * row[j] - sin * old
