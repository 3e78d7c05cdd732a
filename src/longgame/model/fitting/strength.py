"""Choosing how far lists depart from relevance: by a lower bound on the gain, under the floors."""

from collections.abc import Iterable, Mapping, Sequence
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
_PRICES = np.geomspace(0.1, 5, 19)  # of a floored kind's usual sum, against the usual reward
_PRICED = slice(2, 6)  # the multiples at which a price is tried; values hold best near the log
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
    trials: Sequence[Trial],
    hit_rate_floor: float,
    floors: Mapping[str, float],
    gamma: float,
    given: float | None,
) -> Chosen:
    """The first of `trials` stands for all requests, and the `floors` must hold in each.

    `gamma` is the model's own, which for a myopic one is not that of the verdict.
    """
    trial, aim = trials[0], step.rule.weights(step.rule.reward.weights, gamma)
    strengths = step.strengths[: len(_MULTIPLES)].tolist()
    relevant = [trial.keeps_relevance(hit_rate_floor, strength) for strength in strengths]
    is_kept = np.logical_and.accumulate(relevant)
    if floors:
        shifts = _shifts(value, trials, step, strengths)
        # Past its best, a longer step only buys more of the floored kinds with the reward.
        is_kept[(shifts @ value.posterior.belief(aim).mean).argmax(axis=1).min() + 1 :] = False
        is_kept &= _holds(floors, value, shifts).all(axis=0)
    is_allowed = is_kept.tolist()
    gains = step.tilt.intervals(aim)[: len(strengths)]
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
    return Chosen(
        0.0, max(np.flatnonzero(is_kept[: _TELLING + 1]).tolist(), default=0), curve, is_clear
    )


def priced(
    fit: ValueFit, step: Step, trials: Sequence[Trial], floors: Mapping[str, float], gamma: float
) -> ValueFit:
    """The fit with that weight on the floored kinds at which a step that keeps them gains most.

    Shortening the step instead would give up the gains that cost those kinds nothing.
    """
    rule, kinds = fit.model.rule, dict(fit.model.rule.reward.weights)
    some, aim = fit.choices.pairs.select(slice(5000)), rule.weights(kinds, gamma)

    def tried(fit: ValueFit) -> tuple[float, np.ndarray]:
        """The best gain that keeps the floors, and whether each holds at every strength."""
        shifts = _shifts(fit.model, trials, step, strengths_for(fit.model.values(some))[_PRICED])
        holds = _holds(floors, fit.model, shifts)
        gains = _at_least(fit.model, aim, shifts[0])[holds.all(axis=0)]
        return gains.max(initial=-np.inf), np.asarray(holds.all(axis=1))

    best, is_safe = tried(fit)
    at_risk = [kind for kind, holds in zip(floors, is_safe, strict=True) if not holds]
    usual, chosen = abs(rule.usual_reward(kinds)), fit
    for price in _PRICES.tolist() if at_risk else ():
        extra = {k: kinds.get(k, 0) + price * usual / (abs(rule.usual[k]) or 1) for k in at_risk}
        gain, is_safe = tried(dearer := fit.weighing(kinds | extra, gamma))
        if gain > best:
            best, chosen = gain, dearer
        if is_safe.all():
            break
    return chosen


def _shifts(
    value: ValueModel, trials: Sequence[Trial], step: Step, strengths: Iterable[float]
) -> np.ndarray:
    """By trial and strength, the change in a session's sum of φ, were the sorted list served."""
    choices, timeline = step.choices, step.period.log.timeline
    requests = len(np.unique(timeline.ties[0][choices.rows])) / len(np.unique(choices.session))
    return requests * np.array([trial.shifts(value, strengths) for trial in trials])


def _holds(floors: Mapping[str, float], value: ValueModel, shifts: np.ndarray) -> np.ndarray:
    """By floor and strength, whether that kind's sum a session is safely above the floor."""
    rule = value.rule
    return np.array(
        [
            _at_least(value, rule.weights({kind: 1}, 1), shifts).min(axis=0)
            >= (floor - 1) * abs(rule.usual[kind])
            for kind, floor in floors.items()
        ]
    )


def _at_least(value: ValueModel, weights: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    belief = value.posterior.belief(weights)
    return shifts @ belief.mean - _FLOOR_MARGIN * np.linalg.norm(shifts @ belief.errors, axis=-1)
