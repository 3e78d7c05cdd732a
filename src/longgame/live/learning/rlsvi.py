"""Randomised least-squares value iteration (Osband et al. 2019) on the model's own regression.

Traffic's sums are added to the log's, and the posterior is solved again for its mean and for an
ensemble of draws. Each draw's targets then bootstrap from that draw itself:

    target_m = the outcomes that are in + γⁿ (G_m(s′) − G_m(s))
    G_m(s)   = max_i w_m · φ(s, i) − mean_i w_m · φ(s, i)

s′ opens the session n later, where the outcomes end, and i runs over draws from the behaviour. The
baseline has already paid for going on as the log did, so only the gain from choosing is left.

Departures from the paper: there is one sweep a refresh, from n-step returns; and the noise is keyed
by column, so that a draw is the same hypothesis after a refresh, only narrower.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from longgame.live.assignment import key_of
from longgame.live.draws import MEMBERS, noise
from longgame.live.learning.observing import Observations
from longgame.state.feature_context import chunks
from longgame.value.choices import Choices, evidence_of
from longgame.value.features import ValueFeatures
from longgame.value.model import ValueModel
from longgame.value.outcomes import AT_ONCE
from longgame.value.regression import DOUBT, Evidence, Regression, Solution

_SHARED_NAMES = 2**32  # above every item's
_RARE_PENALTY = 60.0  # an item that the log hardly showed is half known after so many events
_FLAT_PENALTY = 1e-3
_SHARE_STEP = 0.25  # outcomes about equally far in share one decomposition


class Slots(NamedTuple):
    """Of each item that has a weight of its own."""

    names: np.ndarray
    is_rare: np.ndarray


class Ensemble(NamedTuple):
    weights: np.ndarray  # the mean, and then each draw
    unseen_sd: float


@threadpool_limits.wrap(limits=1, user_api="blas")  # for the same reason as in `Posterior.of`
def solve(
    value: ValueModel, features: ValueFeatures, slots: Slots, seen: Observations, gamma: float
) -> Ensemble:
    """`features` are the model's, with more slots."""
    choices, logged = seen.choices, value.evidence.widened(features.size)
    counted = np.flatnonzero(value.weights).tolist()
    is_at_once = [outcome.first == AT_ONCE for outcome in value.rule.outcomes]
    sums = {
        at_once: evidence_of(
            features, choices, seen.residuals, together=seen.units if at_once else None, level=1
        )
        for at_once in {is_at_once[outcome] for outcome in counted}
    }
    names = np.append(_SHARED_NAMES + np.arange(features.shared), slots.names)
    weights, unseen, regressions = np.zeros((1 + MEMBERS, features.size)), 0.0, {}
    apply: Callable[[np.ndarray], np.ndarray] | None = None
    for outcome in counted:
        # An outcome that is a share p in carries that share of the information.
        live = sums[is_at_once[outcome]]
        share = float(np.average(seen.known[:, outcome], weights=choices.weight))
        rounded = is_at_once[outcome], np.ceil(share / _SHARE_STEP - 0.1) * _SHARE_STEP
        if rounded not in regressions:
            evidence = logged.plus(Evidence(rounded[1] * live.gram, live.moments, live.scatter))
            regressions[rounded] = Regression(evidence, features.prior_groups)
        solution = regressions[rounded].solve(outcome)
        if not solution.noise:
            continue
        gram, is_soon = logged.gram + share * live.gram, value.rule.outcomes[outcome].first <= 0
        tight, wide = _penalties(solution, features, gram, slots.is_rare & is_soon)
        moments = logged.moments[:, outcome] + live.moments[:, outcome]
        mean, root = _Root(gram, tight).solve(moments), _Root(gram, wide)
        keys = np.array([key_of("member", outcome, member) for member in range(MEMBERS)])
        normals = noise(keys, np.tile(names, (MEMBERS, 1)), 1)[..., 0]
        # Draws lean toward evidence that is still too weak for the mean, and so gather more of it.
        drawn = root.solve(moments) + np.sqrt(solution.noise) * root.errors(normals.T).T
        weights += value.weights[outcome] * np.vstack([mean, drawn])
        penalty = wide[features.shared :].max(initial=0) or np.inf
        penalty = min(penalty, _RARE_PENALTY) if is_soon else penalty
        unseen += value.weights[outcome] ** 2 * solution.noise / penalty
        if apply is None and not is_at_once[outcome]:
            apply = root.solve

    if apply is not None:
        onward = bootstrap(features, choices, weights, gamma, value.rule.sessions)
        weights += apply(evidence_of(features, choices, onward, level=1).moments).T
    return Ensemble(weights.astype(np.float32), float(np.sqrt(unseen)))


def bootstrap(
    features: ValueFeatures, choices: Choices, weights: np.ndarray, gamma: float, sessions: int
) -> np.ndarray:
    """What each row of `weights` adds to each choice's target. Outcomes span `sessions`."""
    _, first, session = np.unique(choices.session, return_index=True, return_inverse=True)
    gains = np.empty((len(first), len(weights)), np.float32)
    own = np.pad(weights[:, features.shared :], [(0, 0), (0, 1)]).T.astype("f4")  # −1 has none
    for part in chunks(len(first), 1024):
        pairs = choices.pairs.select(first[part])
        values = features.columns(pairs) @ weights[:, : features.shared].T.astype("f4")
        others = (values + own[features.slot[features.known(pairs.items)]])[:, 1:]
        gains[part] = others.max(axis=1) - others.mean(axis=1)
    gains *= choices.attention.sum() / len(first)  # for a whole session's choices

    user = choices.user[first]
    last = np.searchsorted(user, user, side="right") - 1
    ahead = np.minimum(np.arange(len(first)) + sessions, last)
    discount = gamma ** (choices.session[first][ahead] - choices.session[first])
    return (discount[:, None] * (gains[ahead] - gains)).astype("f4")[session]


def _penalties(
    solution: Solution, features: ValueFeatures, gram: np.ndarray, is_rare: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By column: those that the evidence chose, and those widened by their own uncertainty.

    The log's items say little of how far a new one may differ, so rare items get room of their own.
    """
    groups = np.append(features.prior_groups, np.full(len(is_rare), len(solution.penalty)))
    tight = np.append(solution.penalty, solution.item_penalty)[groups]
    sizes = [
        np.linalg.norm(gram[np.ix_(groups == g, groups == g)]) for g in range(groups.max() + 1)
    ]
    wide = 1 / (1 / tight + DOUBT / np.maximum(sizes, 1e-9)[groups])
    rare = features.shared + np.flatnonzero(is_rare)
    for penalty in (tight, wide):
        penalty[rare] = np.minimum(penalty[rare], _RARE_PENALTY)
        penalty[features.groups["level"]] = _FLAT_PENALTY
        penalty[: features.shared][np.diag(gram)[: features.shared] <= 1e-9] = np.inf
    return tight, wide


class _Root:
    """The Cholesky factor of a precision. A column with an infinite penalty stays at 0."""

    def __init__(self, gram: np.ndarray, penalty: np.ndarray) -> None:
        self._on = on = np.flatnonzero(np.isfinite(penalty))
        # The saved sums have single precision, and rounding must not make them indefinite.
        ridge = penalty[on] + 1e-5 * np.diag(gram)[on]
        self._root = linalg.cholesky(gram[np.ix_(on, on)] + np.diag(ridge))

    def solve(self, moments: np.ndarray) -> np.ndarray:
        whole = np.zeros(moments.shape)
        whole[self._on] = linalg.cho_solve((self._root, False), moments[self._on])
        return whole

    def errors(self, normals: np.ndarray) -> np.ndarray:
        whole = np.zeros(normals.shape)
        whole[self._on] = linalg.solve_triangular(self._root, normals[self._on])
        return whole
