"""`evaluate`: is a policy better than the one that made this log?"""

from dataclasses import asdict
from typing import Any

from longgame.core.errors import InputError
from longgame.core.transitions import Transitions
from longgame.data.event_log import EventLog
from longgame.data.read import read_log
from longgame.evaluation.transitions import evaluate_transitions
from longgame.evaluation.verdict import Evaluation
from longgame.io.sources import Source
from longgame.model.fitted import Fitted
from longgame.model.judging import Findings, OwnPolicy, judge_period
from longgame.model.logged_period import later_period
from longgame.model.model import Model
from longgame.value.rewards import RewardFunction


def evaluate(
    subject: Any,
    data: EventLog | Source | Transitions,
    *,
    policy: OwnPolicy | None = None,
    shown: int | None = None,
    reward: RewardFunction | None = None,
    gamma: float | None = None,
) -> Evaluation:
    """Judge a `Model` on a later log, or any policy on `Transitions` that it was not trained on.

    With a model: the list is judged as if each request showed one of its first `shown` places (by
    default, those that the policy fills). `policy(requests, items)` is judged in the model's place:
    it gets a frame of user, time and context, and the item ids, and returns for each request an
    index or a probability for each item. `reward` is the function that the model was fitted with.

    With transitions: `subject` has `.act`, or is such a function, from states to vectors, to item
    indices, or to a probability for each item. `gamma` is by default the policy's own, or 0.9.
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
    return judge_period(fitted, period, shown=shown, policy=policy, reward_function=reward)


def read_like(fitted: Fitted, source: EventLog | Source, **given: Any) -> EventLog:
    """Read a log as the model's own was read, or by the usual names if it has other columns."""
    own = asdict(fitted.columns)
    sessions: dict[str, Any] = {"session_gap_minutes": fitted.histories.session_gap / 60e6}
    named = {f"{role}_column": own[role] for role in ("user", "item", "feedback", "session")}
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
