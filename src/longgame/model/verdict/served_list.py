"""The verdict on the very list that is served, where a period of a log overlaps it enough."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from longgame.evaluation.transitions import item_chances
from longgame.evaluation.verdict import Evaluation, Judgement, cannot_tell, judge
from longgame.model.fitted import Fitted
from longgame.model.verdict.guardrails import guardrails, item_shifts, return_curve
from longgame.model.verdict.logged_period import LoggedPeriod
from longgame.model.verdict.logged_steps import Chooser, list_chooser, logged_steps
from longgame.ranking.candidates import PAGE
from longgame.ranking.scoring import best_columns
from longgame.state.encoder import StateBatch
from longgame.value.rewards import HOUR, RewardFunction

OwnPolicy = Callable[[pl.DataFrame, list[str]], Any]
USUAL_GAMMA = 0.9
_ESTIMATED = (
    "The log has no propensities, so they are estimated. A log of ratings or purchases records "
    "what people chose, not what they were shown, which makes such estimates weaker still."
)


class Findings(NamedTuple):
    evaluation: Evaluation
    details: dict[str, Any]  # for the report

    def to_dict(self) -> dict[str, Any]:
        return self.evaluation.to_dict() | self.details


def judge_period(
    fitted: Fitted,
    period: LoggedPeriod,
    *,
    shown: int | None = None,
    policy: OwnPolicy | None = None,
    reward_function: RewardFunction | None = None,
    gamma: float | None = None,
    effort: float = 1.0,
) -> Findings:
    """A myopic model is judged on the long term like any other."""
    scorer, rule = fitted.scorer, fitted.rule
    shown = shown or scorer.departure or PAGE
    chooser = list_chooser(scorer, shown) if policy is None else _own(policy, period, fitted)
    outcomes = rule.outcomes(period.log.timeline, period.end, reward_function, period.log.metrics)
    gamma = gamma or fitted.settings["gamma"] or USUAL_GAMMA
    logged = logged_steps(period, scorer, chooser, rule, outcomes, gamma, effort)

    unknown = float((logged.item >= len(scorer.catalogue)).mean())
    days = rule.churn_horizon / (24 * HOUR)
    if unknown > 0.5:
        detail = f"{unknown:.0%} of the events are on items that the model does not know"
        remedy = "Check --item-column, or fit again on a more recent log."
        evaluation, values = Judgement(cannot_tell("unknown items", detail, remedy), None)
    elif logged.steps is None:
        detail = f"the period is shorter than the {days:.3g} days that it takes to see who returns"
        remedy = (
            f"Evaluate on a later log that spans {3 * days:.3g} days or more, or fit with a "
            "shorter --churn-days or a larger held_out."
        )
        evaluation, values = Judgement(cannot_tell("log too short", detail, remedy), None)
    else:
        evaluation, values = judge(logged.steps)

    notes = [*period.notes, *evaluation.notes]
    if policy is None:
        places = "the first place" if shown == 1 else f"one of the first {shown} places"
        notes.insert(0, f"The served list is judged as if each request showed {places} of it.")
    if period.propensity is None:
        notes.append(_ESTIMATED)
    if logged.sampled_share < 1:
        notes.append(f"Users were sampled, with {logged.sampled_share:.1%} of the period's events.")
    evaluation = replace(
        evaluation,
        propensities="estimated" if period.propensity is None else "logged",
        guardrails=guardrails(logged, values) | dict(evaluation.guardrails),
        notes=tuple(notes),
    )
    details = {"return_curve": return_curve(logged, values), "items": item_shifts(logged, fitted)}
    return Findings(evaluation, details)


def _own(policy: OwnPolicy, period: LoggedPeriod, fitted: Fitted) -> Chooser:
    items, timeline = fitted.scorer.catalogue.ids.to_list(), period.log.timeline

    def choose(rows: np.ndarray, _: StateBatch) -> tuple[np.ndarray, np.ndarray]:
        time = pl.Series(timeline.time[rows]).cast(pl.Datetime("us", "UTC"))
        requests = pl.DataFrame({"user": period.user_ids.gather(timeline.user[rows]), "time": time})
        if period.events.context is not None:
            context = period.events.context[period.source[rows]].drop("user", "time", strict=False)
            requests = requests.hstack(context)
        chances = item_chances(policy(requests, items), len(rows), len(items))
        return chances, best_columns(chances, min(PAGE, len(items)))

    return choose
