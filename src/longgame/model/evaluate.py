"""`evaluate`: is a policy better than the one that made this log?"""

from dataclasses import asdict
from typing import Any

import numpy as np

from longgame.core.errors import InputError
from longgame.core.transitions import Transitions
from longgame.data.event_log import EventLog
from longgame.data.read import read_log
from longgame.evaluation.transitions import evaluate_transitions
from longgame.evaluation.verdict import MEAN_RATIO, Evaluation
from longgame.io.sources import Source
from longgame.model.fitted import Fitted
from longgame.model.model import Model
from longgame.model.verdict.logged_period import LoggedPeriod, later_period
from longgame.model.verdict.served_list import USUAL_GAMMA, Findings, OwnPolicy, judge_period
from longgame.model.verdict.step import Step
from longgame.ranking.scorer import ValueScorer
from longgame.state.feature_context import chunks, some_users
from longgame.value.baseline import Baseline
from longgame.value.choices import FOLDS, ChoiceSource, gather
from longgame.value.rewards import RewardFunction

_SECOND_OPINION_EFFORT = 0.25


def evaluate(
    subject: Any,
    data: EventLog | Source | Transitions,
    *,
    policy: OwnPolicy | None = None,
    shown: int | None = None,
    reward: RewardFunction | None = None,
    gamma: float | None = None,
) -> Evaluation:
    """Judge a model on a later log, or any policy on transitions that it was not trained on.

    Args:
        subject: A `Model`. With transitions, anything that has `.act` or is such a function, from
            states to vectors, to item indices, or to a probability for each item.
        data: The log or the `Transitions`.
        policy: Judged in the model's place. `policy(requests, items)` gets a frame of user, time
            and context, and the item ids. It returns an index for each request, or a probability
            for each request and item.
        shown: Judge the served list, as if each request showed one of its first so many places.
            By default the verdict is on the model's step, where it has one.
        reward: The function that the model was fitted with, if any.
        gamma: The discount, for transitions. By default the policy's own, or 0.9.

    Returns:
        The verdict, with its estimates and guardrails.
    """
    if isinstance(data, Transitions) and not isinstance(subject, Model):
        if policy or shown or reward:
            raise InputError("policy=, shown= and reward= go with a model and a log.")
        return evaluate_transitions(subject, data, gamma)
    if isinstance(data, Transitions) or not isinstance(subject, Model):
        raise InputError("Judge a model from fit on a log, or a policy from train on Transitions.")
    if gamma is not None:
        raise InputError("gamma= goes with Transitions. A model is judged with its own.")
    return judge_log(
        subject._fitted, read_like(subject._fitted, data), shown, policy, reward
    ).evaluation


def judge_log(
    fitted: Fitted,
    log: EventLog,
    shown: int | None,
    policy: OwnPolicy | None = None,
    reward: RewardFunction | None = None,
) -> Findings:
    if shown is not None and not (isinstance(shown, int) and 1 <= shown <= 100):
        raise InputError(f"--shown (shown= in Python) must be from 1 to 100, not {shown!r}.")
    period = later_period(log, fitted)
    scorer = fitted.scorer
    is_stepped = scorer.value is not None and scorer.strength and not scorer.departure
    is_on_step = is_stepped and not (shown or policy)
    served = judge_period(
        fitted,
        period,
        shown=shown,
        policy=policy,
        reward_function=reward,
        effort=_SECOND_OPINION_EFFORT if is_on_step else 1.0,
    )
    found = served.evaluation
    is_unsound = found.reason in ("unknown items", "log too short") or (
        found.propensities == "logged" and found.guardrails["mean_ratio"] > MEAN_RATIO[1]
    )
    if is_unsound or not is_on_step:
        return served
    return _step_on(fitted, period, reward).findings(0, served)


def _step_on(fitted: Fitted, period: LoggedPeriod, function: RewardFunction | None) -> Step:
    scorer, log, timeline = fitted.scorer, period.log, period.log.timeline
    value, vectors = scorer.value, scorer.catalogue.vectors
    assert isinstance(scorer, ValueScorer) and value is not None
    outcomes = fitted.rule.outcomes(timeline, period.end, function, log.metrics)
    rows = np.flatnonzero(period.is_judged & np.repeat(outcomes.uncensored, timeline.sessions.rows))
    rows = rows[some_users(timeline.user[rows], fitted.settings["value_events"])]
    source = ChoiceSource(log, vectors, value.features, value.rule, value.attention, function)
    choices, leading = gather(source, rows, outcomes.uncensored, period.end)
    fold = choices.user % FOLDS
    _, residuals = Baseline.cross_fitted(choices.controls, leading, choices.observed, fold)
    values = np.vstack([value.values(choices.pairs.select(part)) for part in chunks(len(rows))])
    for part in chunks(len(rows)) if scorer.critic_weight else ():
        critic = scorer.critic(log.before(rows[part], vectors), choices.pairs.items[part])
        values[part] += scorer.critic_weight * critic
    return Step(
        period=period,
        choices=choices,
        residuals=residuals,
        values=values,
        item_values=np.append(value.item_values, 0)[value.features.known(timeline.item[rows])],
        reward=outcomes.reward,
        rule=value.rule,
        gamma=fitted.settings["gamma"] or USUAL_GAMMA,
        strengths=np.array([scorer.strength]),
        is_chosen=fitted.report["step"]["log_kind"] == "choices",
    )


def read_like(fitted: Fitted, source: EventLog | Source, **given: Any) -> EventLog:
    """Read a log as the model's own was read, or by the usual names if it has other columns."""
    own = asdict(fitted.columns)
    sessions: dict[str, Any] = {"session_gap_minutes": fitted.histories.session_gap / 60e6}
    roles = "item", "feedback", "session", "request", "position", "score"
    named = {f"{role}_column": own[role] for role in roles}
    named |= {"user_column": own["user"] or "none", "metric_columns": own["metrics"]}
    named["time_column"] = None if own["date"] else own["time"]
    styles = {
        name: own[name] for name in ("date_order", "time_unit", "time_format", "decimal_mark")
    }
    rest = {"context_columns": own["context"], "feedback_values": dict(own["feedback_values"])}
    try:
        return read_log(source, **(sessions | named | styles | rest | given))
    except InputError as first_error:
        try:
            return read_log(source, **(sessions | given))
        except InputError:
            raise first_error from None
