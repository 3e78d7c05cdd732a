"""What an impression log shows of positions and of the ranker's scores.

    P(taken) = attention(position) × appeal(score) × the item's own factor

It is fitted as a Poisson regression, whose coefficients are the logarithms of these factors.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from longgame.state.feature_context import FeatureContext, some_rows

_MOST_ROWS, _MOST_POSITIONS, _KNOTS = 300_000, 30, 7
_ITEM_PRIOR = 3.0  # takings
_LEAST_RISE = 0.1  # in the log of the appeal; scores that do less are used as ranks


class Positions(NamedTuple):
    """`attention` is against the first position's. `appeal` is a logarithm, at each of `knots`."""

    attention: np.ndarray
    log_sd: np.ndarray
    knots: np.ndarray
    appeal: np.ndarray

    @classmethod
    def of(cls, log: FeatureContext) -> "Positions":
        timeline, none = log.timeline, np.empty(0)
        if timeline.passed_over is None or timeline.passed_over.all():
            return cls(np.ones(1), np.zeros(1), none, none)
        rows = some_rows(np.arange(len(timeline)), _MOST_ROWS)
        taken, item = 1.0 * ~timeline.passed_over[rows], timeline.item[rows]
        place = np.zeros(len(rows), int) if log.position is None else log.position[rows] - 1
        place = place.clip(0, _MOST_POSITIONS - 1)
        score = np.full(len(rows), np.nan) if log.score is None else log.score[rows].astype("f8")
        knots, is_scored = none, np.isfinite(score)
        if is_scored.any():
            knots = np.unique(np.quantile(score[is_scored], np.linspace(0, 1, _KNOTS)))
        hats = [np.interp(score, knots, row) for row in np.eye(len(knots))]
        later = place[:, None] == np.arange(1, place.max() + 1)
        design = np.nan_to_num(np.column_stack([later, *hats, ~is_scored]))

        coefficients, information = _poisson(design, taken, item)
        places, sds = later.shape[1], np.sqrt(np.diag(np.linalg.inv(information)))
        attention = np.exp(np.append(0, coefficients[:places]))
        appeal = coefficients[places:-1]
        if len(knots) > 1:
            appeal = isotonic_regression(appeal, weights=sds[places:-1] ** -2).x
        if len(knots) < 2 or np.ptp(appeal) < _LEAST_RISE:
            knots = appeal = none
        # A slight slope throughout keeps unequal scores unequal.
        appeal = appeal + _LEAST_RISE * np.linspace(0, 1, len(knots))
        return cls(attention, np.append(0, sds[:places]), knots, appeal)


def _poisson(design: np.ndarray, taken: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, ...]:
    """Newton's method, in turn with the items' factors. Also gives the information matrix."""
    coefficients, factor = np.zeros(design.shape[1]), np.full(item.max() + 1, taken.mean())
    for _ in range(15):
        rate = np.exp(design @ coefficients)
        expected = np.bincount(item, rate) + _ITEM_PRIOR / taken.mean()
        factor = (np.bincount(item, taken) + _ITEM_PRIOR) / expected
        mean = rate * factor[item]
        weighted = design * mean[:, None]
        # What the items' own factors could explain as well is no information.
        by_item = np.column_stack([np.bincount(item, column) for column in weighted.T])
        information = design.T @ weighted - by_item.T @ (by_item / (expected * factor)[:, None])
        information += 0.1 * np.eye(len(coefficients))
        gradient = design.T @ (taken - mean) - 0.1 * coefficients
        coefficients += np.linalg.solve(information, gradient).clip(-1, 1)
    return coefficients, information
