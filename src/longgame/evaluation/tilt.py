"""What would be gained by tilting the logged behaviour toward a value, at each of some strengths.

    π(i | s) ∝ β(i | s) · exp(strength × value(s, i))

The logged item and a few other draws from β are exchangeable, so their softmax gives an importance
ratio that has mean 1 and a small bound. The gain sums (ratio − 1) × the outcome's residual.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from longgame.evaluation.intervals import Interval
from longgame.value.choices import Choices

_MOST_GROUPS, _RESAMPLES = 1000, 2000


@dataclass(frozen=True, eq=False)
class Tilt:
    """`gains` has each group of users' share of the gain a session, by strength and outcome."""

    strengths: np.ndarray
    gains: np.ndarray
    effective_share: np.ndarray  # of the decisions, by strength
    inflation: float  # of the variance
    sessions: int

    @classmethod
    def of(
        cls,
        choices: Choices,
        values: np.ndarray,
        residuals: np.ndarray,
        strengths: np.ndarray,
        inflation: float = 1.0,
    ) -> "Tilt":
        """`values` go with the choices' items, and must have been learnt from other users."""
        users = np.unique(choices.user, return_inverse=True)[1]
        group = (np.random.default_rng(0).permutation(users.max() + 1) % _MOST_GROUPS)[users]
        sessions = len(np.unique(choices.session))
        weight = choices.weight / choices.weight.mean() / sessions
        by_group = sparse.csr_array((weight, (group, np.arange(len(group)))))
        gains, effective = [], []
        for strength in strengths:
            ratio = values.shape[1] * softmax(np.float32(strength) * values, axis=1)[:, 0]
            gains.append(by_group @ ((ratio - ratio.mean())[:, None] * residuals))
            effective.append(ratio.mean() ** 2 / max((ratio**2).mean(), 1e-12))
        return cls(strengths, np.stack(gains, axis=1), np.array(effective), inflation, sessions)

    @classmethod
    def pooled(cls, parts: Sequence["Tilt"]) -> "Tilt":
        """Over the users of all the parts, which have the same strengths and no user in common."""
        sessions, first = [part.sessions for part in parts], parts[0]
        gains = np.zeros((_MOST_GROUPS, *first.gains.shape[1:]))
        filled = 0
        for part in parts:
            groups = (filled + np.arange(len(part.gains))) % _MOST_GROUPS
            gains[groups] += part.gains * part.sessions / sum(sessions)
            filled += len(part.gains)
        effective = np.average([part.effective_share for part in parts], 0, sessions)
        return cls(first.strengths, gains[:filled], effective, first.inflation, sum(sessions))

    def intervals(self, weights: np.ndarray) -> list[Interval]:
        """For a weighted sum of the outcomes. They hold at 95% for all of the strengths at once,
        so a strength can be chosen by them and then judged by them."""
        shares = self.gains @ weights
        mean, centred = shares.sum(axis=0), shares - shares.mean(axis=0)
        error = np.sqrt((centred**2).sum(axis=0)) + 1e-300
        noise = np.random.default_rng(0).standard_normal((_RESAMPLES, len(shares)))
        critical = max(np.quantile(np.abs(noise @ (centred / error)).max(axis=1), 0.95), 1.96)
        reach = critical * error * np.sqrt(self.inflation)
        return [
            Interval(m, m - r, m + r) for m, r in zip(mean.tolist(), reach.tolist(), strict=True)
        ]


class Elsewhere(NamedTuple):
    """The same tilt, on users whose choices are not at hand."""

    tilt: Tilt | None = None
    users: int = 0
    decisions: int = 0

    def plus(self, other: "Elsewhere") -> "Elsewhere":
        tilts = [each.tilt for each in (self, other) if each.tilt]
        tilt = Tilt.pooled(tilts) if tilts else None
        return Elsewhere(tilt, self.users + other.users, self.decisions + other.decisions)


def cross_fitting_inflation(fold_means: np.ndarray, gram: np.ndarray) -> float:
    """How much more the gain varies than its users' shares suggest.

    Each fold is judged by weights from the others, and helps to make theirs. So the part of the
    weights that is noise enters the sum twice. The jackknife over the folds measures that part.
    """
    centre = fold_means.mean(axis=0)
    apart = fold_means - centre
    noise = (len(fold_means) - 1) * ((apart @ gram) * apart).sum(axis=1).mean()
    return 1 + float(min(noise / max(centre @ gram @ centre, 1e-300), 1))
