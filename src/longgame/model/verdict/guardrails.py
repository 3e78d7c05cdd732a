"""What else the policy would change, in the log's own units, and the report's pictures of it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from longgame.evaluation.intervals import interval
from longgame.evaluation.steps import Comparison, Steps
from longgame.model.fitted import Fitted
from longgame.model.verdict.logged_steps import (
    EVENTS,
    FEEDBACK,
    LOG_GAP,
    RATED,
    RETURNED,
    SESSIONS,
    LoggedSteps,
)

_ITEMS_LISTED = 10


def guardrails(logged: LoggedSteps, values: Comparison | None) -> dict[str, Any]:
    """Each has the log's figure and the policy's, which is None where it cannot be estimated."""
    decisions, steps = logged.decisions, logged.steps
    figures: dict[str, Any] = {}
    if steps is not None and steps.outcomes[:, SESSIONS].any():
        figures["return_hours"] = _rate(steps, values, LOG_GAP, SESSIONS, _exp)
        figures["session_length"] = _rate(steps, values, EVENTS, SESSIONS, lambda x: max(x, 1.0))
        if len(feedback := steps.outcomes[steps.outcomes[:, RATED] > 0, FEEDBACK]):
            lowest, highest = float(feedback.min()), float(feedback.max())
            figures["feedback"] = _rate(
                steps, values, FEEDBACK, RATED, lambda x: min(max(x, lowest), highest)
            )
    return figures | {
        "hit_rate": _pair(decisions.logged_hit.mean(), decisions.hit.mean()),
        "catalogue_coverage": _pair(
            (logged.logged_share > 0).mean(), (logged.policy_share > 0).mean()
        ),
        "distance_from_logged": float(decisions.distance.mean()),
    }


def return_curve(logged: LoggedSteps, values: Comparison | None) -> list[dict[str, Any]]:
    """The share of sessions after which the user is back within so many hours."""
    if logged.steps is None or not logged.steps.outcomes[:, SESSIONS].any():
        return []
    return [
        {"hours": hours, **_rate(logged.steps, values, RETURNED + index, SESSIONS, _share)}
        for index, hours in enumerate(logged.curve_hours.tolist())
    ]


def item_shifts(logged: LoggedSteps, fitted: Fitted) -> dict[str, list[dict[str, Any]]]:
    change = logged.policy_share - logged.logged_share
    order, catalogue = np.argsort(change, kind="stable"), fitted.scorer.catalogue

    def listed(positions: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "item": catalogue.ids[position],
                "title": fitted.titles.get(catalogue.ids[position]),
                **_pair(logged.logged_share[position], logged.policy_share[position]),
            }
            for position in positions[:_ITEMS_LISTED].tolist()
        ]

    return {
        "more": listed(order[change[order] > 0][::-1]),
        "less": listed(order[change[order] < 0]),
    }


def _rate(
    steps: Steps, values: Comparison | None, top: int, bottom: int, show: Callable[[float], float]
) -> dict[str, Any]:
    """One outcome for each of another: the log's own rate, moved by the estimated change."""
    logged = float(steps.outcomes[:, top].sum() / steps.outcomes[:, bottom].sum())
    if values is None or min(value.mean[bottom] for value in values) <= 0:
        return {"logged": show(logged), "policy": None, "low": None, "high": None}
    change = Comparison(*(value.column(top).over(value.column(bottom)) for value in values))
    policy, low, high = (show(logged + x) for x in asdict(interval(change.difference)).values())
    return {"logged": show(logged), "policy": policy, "low": low, "high": high}


def _pair(logged: Any, policy: Any) -> dict[str, float]:
    return {"logged": float(logged), "policy": float(policy)}


def _exp(value: float) -> float:
    return float(np.exp(min(value, 50)))


def _share(value: float) -> float:
    return min(max(value, 0.0), 1.0)
