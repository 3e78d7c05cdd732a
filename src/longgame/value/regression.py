"""Bayesian linear regression from sums, with a prior variance for each group of columns.

    w_j ~ N(0, τ²_group(j)),    moments ~ N(gram · w, σ² gram)

The variances maximise the marginal likelihood by MacKay's updates, with a small charge for each
group, so that one with no signal ends at exactly 0. The items' block is diagonalised once, after
which an update costs only as much as the shared columns do.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

PROBES = slice(None, None, 7)  # the shared columns from which σ² is measured
_UPDATES, _OFF = 15, 0.02
_CHARGE, _COLUMN_CHARGE = 3.0, 1.5  # a group, and one of a single column, must show about 2.5 sds
_ITEMS_TRIED, _ITEMS_EVIDENCE = 10, 2.0  # the update, and the log Bayes factor that they need by it
DOUBT = 2 * np.sqrt(2)
_GRID = 0.35  # the items' prior is rounded to this step in its logarithm, so that work is reused


@dataclass(frozen=True, eq=False)
class Evidence:
    """Sums over users, which shards and live traffic add to. Shared columns first, then items'."""

    gram: np.ndarray
    moments: np.ndarray  # (columns, outcomes)
    scatter: np.ndarray  # (probes, outcomes): the squares of each user's moments

    def plus(self, other: "Evidence", sign: float = 1.0) -> "Evidence":
        """An item that only one of the two has a column for is unseen in the other."""
        size = max(len(self.gram), len(other.gram))
        one, two = self.widened(size), other.widened(size)
        return Evidence(
            one.gram + sign * two.gram,
            one.moments + sign * two.moments,
            one.scatter + sign * two.scatter,
        )

    def widened(self, size: int) -> "Evidence":
        if not (extra := size - len(self.gram)):
            return self
        moments = np.pad(self.moments, [(0, extra), (0, 0)])
        return Evidence(np.pad(self.gram, (0, extra)), moments, self.scatter)


class Solution(NamedTuple):
    """For one outcome. Penalties are σ² ÷ τ², and infinite for what is switched off."""

    mean: np.ndarray
    noise: float  # σ²
    penalty: np.ndarray  # by group
    item_penalty: float


class Regression:
    def __init__(self, evidence: Evidence, groups: np.ndarray) -> None:
        """`groups` numbers the shared columns that have one prior variance."""
        self._evidence, self._groups, shared = evidence, groups, len(groups)
        gram = evidence.gram.astype(np.float64)
        self._shared = gram[:shared, :shared]
        eigenvalues, self._basis = np.linalg.eigh(gram[shared:, shared:])
        self._spectrum = eigenvalues.clip(0)
        self._cross = self._basis.T @ gram[shared:, :shared]
        self._eliminated: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        self._information = np.bincount(groups, np.diag(self._shared)) / np.bincount(groups)

    def solve(self, outcome: int) -> Solution:
        noise, groups = self._noise(outcome), self._groups
        moments = self._evidence.moments[:, outcome].astype(np.float64)
        shared_moments, item_moments = (
            moments[: len(groups)],
            self._basis.T @ moments[len(groups) :],
        )
        is_informed = (self._information > 1e-9) & (noise > 0)
        penalty = np.where(is_informed, self._information / 10, np.inf)
        item_penalty = self._spectrum.mean() if noise > 0 and self._spectrum.any() else np.inf
        charge = np.where(np.bincount(groups) > 1, _CHARGE, _COLUMN_CHARGE)
        for update in range(_UPDATES + 1):
            item_penalty = float(np.exp(_GRID * np.round(np.log(item_penalty) / _GRID)))
            on = np.flatnonzero(np.isfinite(penalty[groups]))
            gain = 1 / (self._spectrum + item_penalty)
            schur, squared = (each[np.ix_(on, on)] for each in self._without_items(item_penalty))
            inverse = np.linalg.inv(schur + np.diag(penalty[groups[on]]))
            shared = np.zeros(len(groups))
            shared[on] = inverse @ (shared_moments - (gain * item_moments) @ self._cross)[on]
            items = gain * (item_moments - self._cross @ shared)
            if update == _UPDATES:
                break
            used = 1 - penalty[groups[on]] * np.diag(inverse)  # effective numbers of parameters
            used = np.bincount(groups[on], used, len(penalty))
            penalty = _updated(noise, used, charge, np.bincount(groups, shared**2))
            if update == _ITEMS_TRIED and np.isfinite(item_penalty):
                # A charge is too little to stop so many columns from fitting noise.
                fit = (items**2 / gain).sum() / noise + np.log(item_penalty * gain).sum()
                item_penalty = item_penalty if fit / 2 > _ITEMS_EVIDENCE else np.inf
            if np.isfinite(item_penalty):
                used = self._spectrum @ gain - item_penalty * (inverse * squared).sum()
                item_penalty = float(
                    _updated(noise, np.array(used), _CHARGE, np.array(items @ items))
                )
        return Solution(np.append(shared, self._basis @ items), noise, penalty, item_penalty)

    def errors(
        self, solution: Solution, count: int, random: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Draws of the weights less their mean, and the prior variance of an unseen item's.

        Each prior variance is raised by two standard errors. Otherwise a group that is
        switched off would claim to be known exactly.
        """
        groups, deviation = self._groups, np.sqrt(solution.noise)
        blocks = (self._shared[np.ix_(groups == g, groups == g)] for g in range(groups.max() + 1))
        sizes = np.array([np.linalg.norm(block) for block in blocks])
        penalty = 1 / (1 / solution.penalty + DOUBT / np.maximum(sizes, 1e-9))
        size = max(np.linalg.norm(self._spectrum), 1.0)
        item_penalty = 1 / (1 / solution.item_penalty + DOUBT / size)

        on = np.flatnonzero(self._information[groups] > 1e-9)
        precision = self._without_items(item_penalty)[0][np.ix_(on, on)]
        root = linalg.cholesky(precision + np.diag(penalty[groups[on]]))
        shared = np.zeros((len(groups), count))
        shared[on] = linalg.solve_triangular(root, random.standard_normal((len(on), count)))
        gain = 1 / (self._spectrum + item_penalty)[:, None]
        items = np.sqrt(gain) * random.standard_normal((len(gain), count))
        items = self._basis @ (items - gain * (self._cross @ shared))
        return deviation * np.vstack([shared, items]), solution.noise / item_penalty

    def _noise(self, outcome: int) -> float:
        """From how much users' own moments scatter, which allows for all that they share."""
        information = np.diag(self._shared)[PROBES]
        is_informed = information > 1e-9
        ratios = self._evidence.scatter[is_informed, outcome] / information[is_informed]
        noise = float(ratios.mean()) if is_informed.any() else 0.0
        return noise if noise > 1e-10 else 0.0

    def _without_items(self, item_penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The shared block's Schur complement, and its derivative in the items' penalty."""
        if item_penalty not in self._eliminated:
            scaled = self._cross / (self._spectrum + item_penalty)[:, None]
            self._eliminated[item_penalty] = (
                self._shared - scaled.T @ self._cross,
                scaled.T @ scaled,
            )
        return self._eliminated[item_penalty]


def _updated(
    noise: float, used: np.ndarray, charge: np.ndarray | float, squares: np.ndarray
) -> np.ndarray:
    is_on = (used > _OFF) & (squares > 0)
    return np.where(is_on, noise * (used + charge) / np.where(is_on, squares, 1), np.inf)
