"""How far a verdict could be the work of something that the log does not record."""

from typing import NamedTuple

import numpy as np

from longgame.value.baseline import earlier_sum
from longgame.value.choices import CONTRAST, Choices, summing

_CLEAR = 3.0  # standard errors
_PLAUSIBLE_SHARE = 0.5  # of the outcome's variance, for a cause that plainly sways what is shown


class Confounding(NamedTuple):
    """Shares are of the variance that the state leaves, from one session to the next."""

    robustness: float  # the share of both exposure and outcome that would explain the gain away
    session_share: float  # that of exposure which something in each session is seen to explain
    is_fragile: bool
    placebo_z: float  # of the "effect" on the session before
    fails_placebo: bool


def confounding(
    choices: Choices,
    time: np.ndarray,
    values: np.ndarray,
    item_values: np.ndarray,
    residual: np.ndarray,
    outcome: np.ndarray,
) -> Confounding:
    """`item_values` are those of the shown items alone, whatever the state, `residual` is the
    long-term outcome's, and `outcome` is the reward of each of the log's sessions."""
    by_session, exposure = summing(choices.session), (values @ CONTRAST) * choices.weight
    first, length = by_session.indptr[:-1], np.diff(by_session.indptr)
    spread = np.linalg.norm(by_session @ exposure) * np.linalg.norm(residual[first])
    correlation = float(min(abs(exposure @ residual) / max(spread, 1e-300), 0.999))
    # The robustness value of Cinelli and Hazlett (2020).
    f_squared = correlation**2 / (1 - correlation**2)
    robustness = (np.sqrt(f_squared**2 + 4 * f_squared) - f_squared) / 2

    alike, size = _alike_within_sessions(choices, time, item_values), float(length.mean())
    share = size * alike / (1 + (size - 1) * alike)
    shown = (by_session @ item_values) / length
    placebo, z = _placebo(choices.user[first], shown, outcome[choices.session[first]])
    return Confounding(
        robustness=float(robustness),
        session_share=share,
        is_fragile=bool(np.sqrt(share * _PLAUSIBLE_SHARE) > correlation or z > _CLEAR),
        placebo_z=z,
        fails_placebo=z > _CLEAR and placebo > correlation / 2,
    )


def _alike_within_sessions(choices: Choices, time: np.ndarray, values: np.ndarray) -> float:
    """A lower bound on how much more neighbours correlate within a session than across two.

    A mood or an intent that the ranker follows makes a session's items alike.
    """
    users = np.unique(choices.user, return_inverse=True)[1]
    centred = values - (np.bincount(users, values) / np.bincount(users))[users]
    products = centred[1:] * centred[:-1] / max(centred.var(), 1e-300)
    follows = (np.diff(users) == 0) & (np.diff(time) > 0)
    is_same = np.diff(choices.session) == 0
    within, across = products[follows & is_same], products[follows & ~is_same]
    if min(len(within), len(across)) < 30:
        return 0.0
    error = np.sqrt(within.var() / len(within) + across.var() / len(across))
    return float(np.clip(within.mean() - across.mean() - 2 * error, 0, 1))


def _placebo(user: np.ndarray, shown: np.ndarray, outcome: np.ndarray) -> tuple[float, float]:
    """The partial correlation of a session's items with the reward of the one before, and its z."""
    start = np.searchsorted(user, user)
    number = np.arange(len(user)) - start
    shown, outcome = shown - shown.mean(), outcome - outcome.mean()
    last_shown, last_outcome = (earlier_sum(each, start, 0.0) for each in (shown, outcome))
    controls = [np.ones(len(user)), last_shown]
    for each, last in ((shown, last_shown), (outcome, last_outcome)):
        controls.append((earlier_sum(each, start, 1.0) - last) / np.maximum(number, 1))
    kept = number > 0
    if kept.sum() < 30:
        return 0.0, 0.0
    design, targets = np.column_stack(controls)[kept], np.column_stack([shown, last_outcome])[kept]
    x, y = (targets - design @ np.linalg.lstsq(design, targets)[0]).T
    error = np.linalg.norm(np.bincount(user[kept], x * y))
    scale = np.linalg.norm(x) * np.linalg.norm(y)
    return float(x @ y / max(scale, 1e-300)), float(x @ y / max(error, 1e-300))
