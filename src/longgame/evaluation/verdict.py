"""From logged steps to "better", "worse" or "cannot tell", with the reason."""

import math
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from longgame.evaluation.doubly_robust import model_based
from longgame.evaluation.importance import ncis, snis
from longgame.evaluation.intervals import Interval, interval
from longgame.evaluation.steps import Comparison, Steps, effective_size

FEWEST_USERS = 30
_FEWEST_EFFECTIVE_DECISIONS = 100
MEAN_RATIO = 0.6, 1.7  # it is 1 where the log could have done all that the policy does
# A linear model errs by a factor that grows with the change. The interval's ends are stretched by
# this much, plus this much of the relative change, up to this. That never moves them across zero.
_STRETCH = 1.25, 0.7, 2.5
HOLDOUT = "A randomised holdout (longgame serve --holdout) would settle it."
EVIDENCE_NOT_PROOF = (
    "This is evidence, not proof. If whatever chose the logged items knew something that the log "
    "does not record, such as the user's mood, the verdict can be confidently wrong. A randomised "
    "holdout is the test that settles it."
)


@dataclass(frozen=True)
class Estimate:
    """`difference` is the policy's value less the log's, in the reward's units."""

    policy: float
    logged: float
    difference: Interval

    @classmethod
    def of(cls, comparison: Comparison) -> "Estimate":
        policy, logged = (float(value.mean[0]) for value in comparison)
        return cls(policy, logged, interval(comparison.difference.column(0)))

    @property
    def lift(self) -> Interval | None:
        """The difference as a share of the log's value, where that is positive."""
        return self.difference.scaled(1 / self.logged) if self.logged > 1e-12 else None

    def in_words(self) -> str:
        shown, style = self.lift or self.difference, "+.3g"
        if self.lift:
            style = "+.0%" if shown.high - shown.low > 0.05 else "+.1%"
        return (
            f"{shown.estimate:{style}} (95% interval {shown.low:{style}} to {shown.high:{style}})"
        )

    def within(self, lowest: float, highest: float) -> "Estimate":
        """Kept to the range of values that the reward allows."""
        logged = min(max(self.logged, lowest), highest)
        ends = np.clip(astuple(self.difference), lowest - logged, highest - logged).tolist()
        return Estimate(min(max(self.policy, lowest), highest), logged, Interval(*ends))

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "lift": self.lift and asdict(self.lift)}


@dataclass(frozen=True)
class Evaluation:
    """What a log says of a policy.

    Attributes:
        verdict: "better", "worse" or "cannot tell".
        summary: The same in a sentence, with the figures.
        reason: For "cannot tell", a short name for the cause, such as "poor overlap".
        remedy: For "cannot tell", what would settle it.
        users: How many users the verdict rests on.
        decisions: How many of their decisions.
        propensities: "logged" or "estimated".
        estimates: Each estimator's `policy` and `logged` values, and their `difference`. The
            verdict rests on "combined". It is empty where the data cannot support a number.
        guardrails: What else the policy would change, such as the hit rate.
        notes: What to bear in mind about how it was judged.
    """

    verdict: str
    summary: str
    reason: str | None = None
    remedy: str | None = None
    users: int = 0
    decisions: int = 0
    propensities: str = "estimated"
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    guardrails: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def difference(self) -> Interval | None:
        """The gain in long-term reward, with its `estimate`, `low` and `high`, if there is one."""
        return self.estimates["combined"].difference if self.estimates else None

    @property
    def lift(self) -> Interval | None:
        """The same as a share of the log's value, where that is positive."""
        return self.estimates["combined"].lift if self.estimates else None

    def to_dict(self) -> dict[str, Any]:
        """The evaluation as JSON values.

        Returns:
            Every attribute, with `difference`, `lift`, and a caution as `limit`.
        """
        return asdict(self) | {
            "difference": self.difference and asdict(self.difference),
            "lift": self.lift and asdict(self.lift),
            "estimates": {name: each.to_dict() for name, each in self.estimates.items()},
            "notes": list(self.notes),
            "limit": EVIDENCE_NOT_PROOF,
        }

    def to_frame(self) -> pl.DataFrame:
        """The estimates as a table.

        Returns:
            A row for each estimator, with policy, logged, difference, low and high.
        """
        rows = [
            (name, each.policy, each.logged, *asdict(each.difference).values())
            for name, each in self.estimates.items()
        ]
        numbers = dict.fromkeys(("policy", "logged", "difference", "low", "high"), pl.Float64)
        return pl.DataFrame(rows, {"estimator": pl.String, **numbers}, orient="row")


class Judgement(NamedTuple):
    evaluation: Evaluation
    outcomes: Comparison | None  # the combined values of every outcome, where there are any


def cannot_tell(reason: str, detail: str, remedy: str, **rest: Any) -> Evaluation:
    summary = f"We cannot tell whether the new policy is better: {detail}."
    return Evaluation("cannot tell", summary, reason, remedy, **rest)


def judge(steps: Steps) -> Judgement:
    ratios = steps.ratio[steps.is_decision]
    users = len(np.unique(steps.user[steps.is_decision]))
    overlap = {
        "effective_sample_size": effective_size(ratios),
        "mean_ratio": float(ratios.mean()) if len(ratios) else 0.0,
    }
    counts: dict[str, Any] = {"users": users, "decisions": len(ratios), "guardrails": overlap}
    if obstacle := _obstacle(users, len(ratios), **overlap):
        return Judgement(cannot_tell(*obstacle, **counts), None)

    steps = replace(steps, ratio=np.minimum(steps.ratio, max(20, 2 * math.sqrt(len(ratios)))))
    fits = model_based(steps)
    comparisons = {
        "combined": fits.combined,
        "doubly_robust": fits.doubly_robust,
        "fqe": fits.fqe,
        "snis": snis(steps),
        "ncis": ncis(steps),
    }
    estimates = {name: Estimate.of(each) for name, each in comparisons.items() if each is not None}
    notes = []
    if fits.is_first_order:
        main = estimates["combined"]
        estimates["combined"] = replace(main, difference=_stretched(main))
        notes.append(
            "Episodes are too long for products of importance weights, so there is no SNIS "
            "estimate, and the doubly robust one corrects each decision separately."
        )
    rewards, discount = steps.outcomes[:, 0], float(steps.discount.max())
    estimates = {
        name: each.within(*value_range(rewards, discount * (name != "ncis")))
        for name, each in estimates.items()
    }
    shared = counts | {"estimates": estimates, "notes": tuple(notes)}
    return Judgement(_decide(estimates, users, shared), fits.combined)


def value_range(rewards: np.ndarray, discount: float) -> tuple[float, float]:
    """The least and the most that a discounted sum of such rewards can be."""
    horizon = 1 / (1 - discount) if discount < 1 else 1e12
    return min(float(rewards.min()), 0) * horizon, max(float(rewards.max()), 0) * horizon


def _obstacle(
    users: int, decisions: int, effective_sample_size: float, mean_ratio: float
) -> tuple[str, str, str] | None:
    if users < FEWEST_USERS:
        detail = f"only {users} users have decisions whose outcome is known"
        return "too few users", detail, f"Use a log with {FEWEST_USERS} users at the very least."
    explore = f"Log decisions with more randomness in them. {HOLDOUT}"
    if mean_ratio < MEAN_RATIO[0]:
        detail = f"the log never or hardly tries about {1 - mean_ratio:.0%} of what the policy does"
        return "poor overlap", detail, explore
    if effective_sample_size < _FEWEST_EFFECTIVE_DECISIONS:
        detail = (
            f"of {decisions:,} logged decisions, the equal of only {effective_sample_size:.0f} "
            "resemble what the policy would do"
        )
        return "poor overlap", detail, f"Use a longer log. {explore}"
    if mean_ratio > MEAN_RATIO[1]:
        detail = (
            f"the propensities do not fit the log (importance weights average {mean_ratio:.1f}, "
            "and should average 1)"
        )
        return "poor overlap", detail, f"Log each decision's true probability. {HOLDOUT}"
    return None


def _stretched(estimate: Estimate) -> Interval:
    difference, (least, growth, most) = estimate.difference, _STRETCH
    stretch = min(least + growth * abs(difference.estimate / (estimate.logged or 1e-12)), most)
    factors = stretch, 1 / stretch
    low = min(difference.low * factor for factor in factors)
    return Interval(difference.estimate, low, max(difference.high * factor for factor in factors))


def _decide(estimates: Mapping[str, Estimate], users: int, shared: dict[str, Any]) -> Evaluation:
    main = estimates["combined"]
    change = main.difference
    figures = f"its long-term reward is estimated at {main.in_words()} against the logged policy's"
    negligible = 1e-6 * max(abs(main.logged), 1e-6)
    side = 1 if change.low > negligible else -1 if change.high < -negligible else 0
    checks = {"fqe": "fitted Q evaluation", "doubly_robust": "the doubly robust estimate"}
    against = [
        text for name, text in checks.items() if side * estimates[name].difference.estimate < 0
    ]
    if side and not against:
        verdict = "better" if side > 0 else "worse"
        return Evaluation(verdict, f"The new policy looks {verdict}: {figures}.", **shared)
    if side:
        detail = f"{figures}, but {against[0]} points the other way"
        return cannot_tell("estimators disagree", detail, HOLDOUT, **shared)
    return cannot_tell("too few users", figures, more_users(main, users), **shared)


def more_users(estimate: Estimate, users: int) -> str:
    change = estimate.difference
    reach = (change.high - change.low) / 2
    size = max(abs(change.estimate), 0.02 * abs(estimate.logged), 1e-12)
    needed = float(f"{max(2 * (reach / size) ** 2, 2) * users:.2g}")  # 2× for four chances in five
    return (
        f"About {needed:,.0f} users, against {users:,} here, would show a difference of this size. "
        f"{HOLDOUT}"
    )
