"""Estimators that only reweigh the log: NCIS and self-normalised importance sampling."""

import numpy as np

from longgame.evaluation.steps import Comparison, Steps, Value, effective_size

NCIS_CAP = 10.0
_FEWEST_EPISODES = 100.0
_COVERAGE = 0.8, 1.25


def ncis(steps: Steps, cap: float = NCIS_CAP) -> Comparison | None:
    """The paper's score: the mean over users of Σρr / Σρ, with ρ capped.

    It is a reward a step, and ignores the states that the policy would lead to. Users with no
    step that the policy might have taken are left out of both sides.
    """
    capped = np.minimum(steps.ratio, cap) * steps.is_decision
    counts = steps.by_user(capped[:, None]) > 0
    if counts.sum() < 2:
        return None

    def score(weight: np.ndarray) -> Value:
        totals = steps.by_user(weight[:, None] * steps.outcomes)
        means = totals / np.maximum(steps.by_user(weight[:, None]), 1e-300)
        return Value.ratio(means * counts, counts)

    return Comparison(score(capped), score(steps.is_decision.astype(float)))


def snis(steps: Steps) -> Comparison | None:
    """Per-decision importance sampling: Σ w r / Σ w (1 − discount), w the product of ratios.

    Every episode's weight leaks away through 1 − discount exactly once, so the denominator counts
    episodes. None where the products have collapsed, as they do over long episodes.
    """
    weights = usable_episode_weights(steps)
    if weights is None:
        return None

    def value(weight: np.ndarray) -> Value:
        ends = steps.by_user((weight * (1 - steps.discount))[:, None])
        return Value.ratio(steps.by_user(weight[:, None] * steps.outcomes), ends)

    return Comparison(value(weights), value(steps.episode_weights(np.ones(len(weights)))))


def usable_episode_weights(steps: Steps) -> np.ndarray | None:
    """The products of ratios, if they still add up to about what the log's own weights do."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = steps.episode_weights(steps.ratio)
        ends = weights * (1 - steps.discount)
        logged = (steps.episode_weights(np.ones(len(weights))) * (1 - steps.discount)).sum()
        is_whole = logged > 0 and _COVERAGE[0] < ends.sum() / logged < _COVERAGE[1]
    if not is_whole or effective_size(steps.by_user(ends[:, None])) < _FEWEST_EPISODES:
        return None
    return weights
