"""Choosing how far lists depart from relevance: by a lower bound on the gain, under the floors."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from longgame.model.fitting.trial import Trial
from longgame.model.fitting.values import ValueFit
from longgame.model.verdict.step import Step, best_strength
from longgame.value.model import ValueModel

# Strengths are tried at these multiples of 1 ÷ the spread of the values on offer. The spread only
# places the grid: the choice is by the gain, which is in the reward's units.
_MULTIPLES = np.array([0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 1.6, 2.5, 4.0])
_TELLING = 4  # the multiple that is reported where none is chosen
_PRICES = 0.0, 0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0
_FLOOR_MARGIN = 2.0  # standard deviations


class Chosen(NamedTuple):
    strength: float
    judged: int  # the place among the step's strengths of the one to give a verdict on
    curve: list[dict[str, Any]]
    held_back: bool  # whether the gain was clear only at strengths that a floor rules out


def strengths_for(values: np.ndarray, given: float | None = None) -> np.ndarray:
    spread = float(np.sqrt(values.var(axis=1).mean()))
    grid = _MULTIPLES / spread if spread > 1e-9 else _MULTIPLES
    return np.append(grid, given) if given else grid


def choose(
    step: Step,
    value: ValueModel,
    trial: Trial,
    hit_rate_floor: float,
    floors: Mapping[str, float],
    gamma: float,
    given: float | None,
) -> Chosen:
    """`gamma` is the model's own, which for a myopic one is not that of the verdict."""
    strengths = step.strengths[: len(_MULTIPLES)].tolist()
    is_allowed = np.logical_and.accumulate(
        [
            trial.keeps_relevance(hit_rate_floor, strength)
            and not _broken(floors, value, trial, strength, step)
            for strength in strengths
        ]
    ).tolist()
    gains = step.tilt.intervals(step.rule.weights(step.rule.reward.weights, gamma))
    gains = gains[: len(strengths)]
    best = None if step.obstacle else best_strength(gains, is_allowed)
    curve = [
        {
            "strength": strength,
            "lift": estimate.lift and asdict(estimate.lift),
            "difference": asdict(estimate.difference),
            "hit_rate": float(trial.hits(strength).mean()),
            "allowed": allowed,
        }
        for strength, estimate, allowed in zip(strengths, step.estimates, is_allowed, strict=False)
    ]
    if given:
        return Chosen(given, len(strengths), curve, False)
    if best is not None:
        return Chosen(0.0 if given == 0 else strengths[best], best, curve, False)
    is_clear = not step.obstacle and best_strength(gains, [True] * len(gains)) is not None
    return Chosen(0.0, min(_TELLING, max(sum(is_allowed) - 1, 0)), curve, is_clear)


def priced(
    fit: ValueFit, step: Step, trial: Trial, floors: Mapping[str, float], gamma: float
) -> ValueFit:
    """The fit with more weight on each floored kind, until a long step keeps above its floor.

    Shortening the step instead would give up the gains that cost that kind nothing.
    """
    rule, kinds = fit.model.rule, dict(fit.model.rule.reward.weights)
    usual, trying = abs(rule.usual_reward(kinds)), dict.fromkeys(floors, 0)
    while True:
        extra = {k: _PRICES[at] * usual / (abs(rule.usual[k]) or 1) for k, at in trying.items()}
        fit = fit.weighing({k: kinds.get(k, 0) + extra.get(k, 0) for k in kinds | extra}, gamma)
        long = strengths_for(fit.model.values(fit.choices.pairs.select(slice(5000))))[_TELLING:]
        broken = {k for each in long for k in _broken(floors, fit.model, trial, each, step)}
        if not (raised := [kind for kind in broken if trying[kind] + 1 < len(_PRICES)]):
            return fit
        trying |= {kind: trying[kind] + 1 for kind in raised}


def _broken(
    floors: Mapping[str, float], value: ValueModel, trial: Trial, strength: float, step: Step
) -> list[str]:
    """The kinds whose sum a session may fall below its floor, were the sorted list served."""
    if not floors:
        return []
    choices, timeline = step.choices, step.period.log.timeline
    requests = len(np.unique(timeline.ties[0][choices.rows])) / len(np.unique(choices.session))
    shift, broken = requests * trial.shift(value, strength), []
    for kind, floor in floors.items():
        belief = value.posterior.belief(value.rule.weights({kind: 1}, 1))
        least = shift @ belief.mean - _FLOOR_MARGIN * np.linalg.norm(shift @ belief.errors)
        broken += [kind] * bool(least < (floor - 1) * abs(value.rule.usual[kind]))
    return broken
