"""The verdict on the step: would tilting what is shown now toward the value help?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from longgame.evaluation.confounding import Confounding, confounding
from longgame.evaluation.intervals import Interval
from longgame.evaluation.tilt import Elsewhere, Tilt
from longgame.evaluation.verdict import (
    FEWEST_USERS,
    HOLDOUT,
    Estimate,
    Evaluation,
    cannot_tell,
    more_users,
    value_range,
)
from longgame.model.verdict.logged_period import LoggedPeriod
from longgame.model.verdict.served_list import Findings
from longgame.value.choices import Choices
from longgame.value.outcomes import OutcomeRule

ASSOCIATIONS = (
    "Effects here are associations: this log seems to record what people chose, not what they saw."
)
NEARLY_CERTAIN = 0.99
_MOST_PREDICTABLE, _MOST_PREDICTABLE_IF_SORTED = 0.6, 0.25
_RANDOMISE = (
    "Sample each list from its scores, at a temperature that costs about 5% of the hit rate "
    "(longgame serve does), or swap one of its first places at random in one request of five. "
    "Then fit again on about as much traffic as this log holds."
)
_LONGER = "Faint effects need a longer log, with more users."
_ACTIVITY = {"first sessions": (0, 3), "regular": (3, 10), "long-standing": (10, np.inf)}


@dataclass(frozen=True, eq=False)
class Step:
    """Logged choices with values that other users' evidence gave them.

    `item_values` are the shown items' whatever the state, and `reward` is each session's.
    `is_randomised` says that the service sampled the lists, so no hidden cause chose them.
    """

    period: LoggedPeriod
    choices: Choices
    residuals: np.ndarray
    values: np.ndarray
    item_values: np.ndarray
    reward: np.ndarray
    rule: OutcomeRule
    gamma: float
    strengths: np.ndarray
    is_chosen: bool
    inflation: float = 1.0
    elsewhere: Elsewhere = Elsewhere()  # noqa: RUF009
    is_randomised: bool = False

    @cached_property
    def tilt(self) -> Tilt:
        own = Tilt.of(self.choices, self.values, self.residuals, self.strengths, self.inflation)
        return Tilt.pooled([own, self.elsewhere.tilt]) if self.elsewhere.tilt else own

    @cached_property
    def weights(self) -> np.ndarray:
        return self.rule.weights(self.rule.reward.weights, self.gamma)

    @cached_property
    def estimates(self) -> list[Estimate]:
        """By strength: the value of a session's start if every session were tilted."""
        discount = min(self.gamma * self.rule.staying, 0.999)
        logged = self.rule.usual_reward(self.rule.reward.weights) / (1 - discount)
        allowed = value_range(self.reward, discount)
        gains = (gain.scaled(1 / (1 - discount)) for gain in self.tilt.intervals(self.weights))
        return [Estimate(logged + gain.estimate, logged, gain).within(*allowed) for gain in gains]

    @cached_property
    def confounding(self) -> Confounding:
        time, residual = (
            self.period.log.timeline.time[self.choices.rows],
            self.residuals @ self.weights,
        )
        return confounding(self.choices, time, self.values, self.item_values, residual, self.reward)

    @cached_property
    def obstacle(self) -> tuple[str, str, str] | None:
        """What keeps this log from vouching for any step: a reason, its detail and a remedy."""
        if self._users < FEWEST_USERS:
            detail = f"only {self._users} users have decisions whose outcome is known"
            return (
                "too few users",
                detail,
                f"Use a log with {FEWEST_USERS} users at the very least.",
            )
        if self.is_randomised:
            return None
        if self._is_deterministic():
            detail = (
                "the ranker that made this log leaves almost nothing to chance, so what an item "
                "does cannot be told apart from who was shown it"
            )
            return "poor overlap", detail, _RANDOMISE
        if self.confounding.fails_placebo:
            detail = (
                "valuable items also go with a better session before they were shown, which they "
                "cannot have caused, so something else is at work"
            )
            return "negative control", detail, HOLDOUT
        return None

    def findings(self, index: int, beside: Findings, is_taken: bool = True) -> Findings:
        """The verdict at one of the strengths, with that on the served list `beside` it."""
        estimate, served = self.estimates[index], beside.evaluation
        others = {
            "served_list" if name == "combined" else name: each
            for name, each in served.estimates.items()
        }
        notes = [
            "The verdict is on the step: tilting the logged behaviour toward valuable items, at a "
            f"strength of {self.strengths[index]:.3g}. The guardrails and the other estimates are "
            "of the sorted list that is served.",
            *served.notes,
        ]
        shared: dict[str, Any] = {
            "users": self._users,
            "decisions": int(self.period.is_decision[self.choices.rows].sum())
            + self.elsewhere.decisions,
            "propensities": served.propensities,
            "guardrails": served.guardrails,
        }
        if self.obstacle and self.obstacle[0] != "negative control":
            found = cannot_tell(*self.obstacle, notes=tuple(notes), **shared)
        else:
            shared |= {"estimates": {"combined": estimate, **others}, "notes": tuple(notes)}
            found = self._decide(estimate, shared, is_taken)
        if self.is_chosen:
            found = replace(found, summary=f"{ASSOCIATIONS} {found.summary}")
        keys = "verdict", "summary", "reason", "users", "decisions", "lift"
        served_list = {key: value for key, value in served.to_dict().items() if key in keys}
        return Findings(
            found, beside.details | {"served_list": served_list, "step": self._details(index)}
        )

    def _decide(self, estimate: Estimate, shared: dict[str, Any], is_taken: bool) -> Evaluation:
        change, figures = (
            estimate.difference,
            f"the step would change long-term reward by {estimate.in_words()}",
        )
        randomise = f" {_RANDOMISE}" * self._is_sorted
        if not np.ptp(self.values, axis=1).any():
            detail = "no effect of an item stands out from the noise, so there is no step to try"
            return cannot_tell("too few users", detail, _LONGER + randomise, **shared)
        if not (change.low > 0 or change.high < 0):
            remedy = more_users(estimate, self._users) + randomise
            return cannot_tell("too few users", figures, remedy, **shared)
        if change.high < 0 and not is_taken:
            # Where there is only noise, what some users show is apt to be undone by the others.
            detail = "the values learnt from some users do not hold for the others"
            return cannot_tell("too few users", detail, _LONGER + randomise, **shared)
        if self.obstacle:
            return cannot_tell(*self.obstacle, **shared)
        verdict, found = "better" if change.low > 0 else "worse", self.confounding
        summary = f"The new policy looks {verdict}: {figures}."
        undone = (
            f"A hidden cause that explains {found.robustness:.1%} of the variation in both what "
            "was shown and what followed would undo it."
        )
        if self._is_fragile:
            summary += f" This is fragile. {undone} The log has signs of one."
        else:
            shared["notes"] += (undone,)
        return Evaluation(verdict, summary, **shared)

    def _details(self, index: int) -> dict[str, Any]:
        rule, tilt, timeline = self.rule, self.tilt, self.period.log.timeline
        units = {"length": 0.8 * rule.reward.usual_length}
        trade_off = []
        for kind, usual in rule.usual.items():
            change = tilt.intervals(rule.weights({kind: 1}, 1))[index]
            if usual > 0:
                lift = Interval(
                    *np.maximum([*asdict(change.scaled(1 / usual)).values()], -1).tolist()
                )
                # Return time is shown as visits a month, and the rest as a session's sum.
                level = rule.visits_a_month if kind == "return" else usual * units.get(kind, 1)
                row = {"kind": kind, "logged": level, "change": asdict(lift.scaled(level))}
                trade_off.append(row | {"lift": asdict(lift)})
        owner = timeline.user[timeline.sessions.first]
        earlier = self.choices.session - np.searchsorted(owner, self.choices.user)
        return {
            "judged_strength": float(self.strengths[index]),
            "obstacle": self.obstacle and self.obstacle[0],
            "effective_share": float(tilt.effective_share[index]),
            "trade_off": trade_off,
            "who_gains": [
                {"users": name, "sessions": len(np.unique(self.choices.session[rows]))}
                | self._lift_among(rows, self.strengths[[index]])
                for name, (least, most) in _ACTIVITY.items()
                if (rows := (earlier >= least) & (earlier < most)).sum() > FEWEST_USERS
            ],
            "confounding": self.confounding._asdict() | {"is_fragile": self._is_fragile},
        }

    def _lift_among(self, rows: np.ndarray, strengths: np.ndarray) -> dict[str, Any]:
        some = self.choices.select(rows), self.values[rows], self.residuals[rows]
        gain = Tilt.of(*some, strengths, self.inflation).intervals(self.weights)[0]
        usual = self.rule.usual_reward(self.rule.reward.weights)
        lift = (
            Estimate(usual + gain.estimate, usual, gain).within(*value_range(self.reward, 0)).lift
        )
        return {"lift": lift and asdict(lift)}

    @cached_property
    def _users(self) -> int:
        own = np.unique(self.choices.user[self.period.is_decision[self.choices.rows]])
        return len(own) + self.elsewhere.users

    @property
    def _is_fragile(self) -> bool:
        return self.confounding.is_fragile or self._is_sorted

    @cached_property
    def _is_sorted(self) -> bool:
        """Whether the logged lists are in the order of their scores, with no sign of sampling."""
        log, propensity = self.period.log, self.period.propensity
        if log.score is None or (propensity is not None and (propensity < NEARLY_CERTAIN).any()):
            return False
        rows = self.choices.rows
        later = rows[rows > log.timeline.ties[0][rows]]
        return bool(len(later) and (log.score[later] > log.score[later - 1]).mean() < 0.01)

    def _is_deterministic(self) -> bool:
        rows, timeline, propensity = (
            self.choices.rows,
            self.period.log.timeline,
            self.period.propensity,
        )
        if propensity is not None and np.isfinite(propensity[rows]).any():
            return bool((propensity[rows] < NEARLY_CERTAIN).mean() < 0.001)
        if self.is_chosen:
            return False
        # How often the reconstructed behaviour draws an item that the list did hold.
        request, items = timeline.ties[0][rows].astype(np.int64) << 32, self.choices.pairs.items
        foreseen = np.isin(request + items[:, 1], request + items[:, 0]).mean()
        return foreseen > (_MOST_PREDICTABLE_IF_SORTED if self._is_sorted else _MOST_PREDICTABLE)


def best_strength(gains: Sequence[Interval], is_allowed: Sequence[bool]) -> int | None:
    """The weakest whose lower bound is nearly the best of those allowed, if that is above 0."""
    bounds = np.where(is_allowed, [gain.low for gain in gains], -np.inf)
    return int(np.argmax(bounds >= 0.95 * bounds.max())) if bounds.max() > 0 else None
