"""Judging a bandit on logged decisions, and starting one from them.

With π the bandit's chance of the logged action, p the log's, r the reward and q a model of it:

    IPS            mean of π/p · r
    doubly robust  mean of Σ_a π(a) q(a) + π/p · (r − q)      (Dudík, Langford and Li 2011)
    replay         the mean reward of the rows kept with chance ∝ π/p, while learning from them
                   (Li, Chu, Langford and Wang 2011)

q is a `Contextual` that has seen only the rows before, so it cannot fit a row's own luck.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.bandit import Bandit
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.contextual import ContextualBelief
from longgame.explore.beliefs.dictionaries import Contextual
from longgame.io.messages import listed
from longgame.io.numbers import as_feature
from longgame.io.sources import Source
from longgame.io.tables import find_column, read_table, to_numbers

_USUAL_NAMES = {
    "action": ["action", "arm", "item", "item_id", "variant"],
    "reward": ["reward", "outcome", "click", "clicked", "feedback"],
    "probability": ["probability", "propensity", "propensity_score", "pscore"],
}
# Replay keeps a row with chance π/p times this quantile of p, so one rare row cannot empty it.
REPLAY_QUANTILE = 0.01


class Decisions(NamedTuple):
    """`features` is each row's context as a dictionary, and `contexts` as the belief takes it."""

    actions: list[Hashable]
    rewards: np.ndarray
    features: list[dict[str, Any]]
    contexts: list[Any]


def learn_log(
    bandit: Bandit,
    source: Source,
    *,
    context_columns: Sequence[str] = (),
    action_column: str | None = None,
    reward_column: str | None = None,
    feature_columns: Sequence[str] = (),
) -> int:
    """Start a bandit from a file of past decisions: all of its rows or, if one is refused, none.

    Args:
        bandit: A bandit over listed actions. A `Contextual` one takes actions that are new to it
            and, if it had no arms, offers the log's actions from then on.
        source: A table, in any format that Longgame reads, with a row for each decision.
        context_columns: The columns that were known before each decision.
        action_column: The column of actions, if it has no usual name.
        reward_column: The column of rewards, likewise.
        feature_columns: For `Contextual`, the columns that describe each row's action.

    Returns:
        The number of rows learnt.
    """
    table = read_table(source)
    log = _decisions(bandit, table, context_columns, action_column, reward_column)
    belief = bandit.belief
    features: list[Any] | None = _features(table, feature_columns, reward_column)
    if isinstance(belief, Contextual) and features is None:
        features = [None if action in belief._features else {} for action in log.actions]
    bandit.update_batch(log.actions, log.rewards, log.contexts, features=features)
    if isinstance(belief, Contextual) and features is not None:
        belief._note_offer(dict(zip(log.actions, features, strict=True)))
        if not belief._arms.names:
            belief._arms = Arms(None, dict.fromkeys(log.actions))
    return len(log.actions)


def evaluate_log(
    bandit: Bandit,
    source: Source,
    *,
    context_columns: Sequence[str] = (),
    action_column: str | None = None,
    reward_column: str | None = None,
    probability_column: str | None = None,
    seed: int | None = 0,
) -> pl.DataFrame:
    """Estimate the mean reward that a bandit would have earned on logged decisions.

    The bandit is not changed. It chooses among the actions that appear in the log, with the
    features that it last knew them by.

    Args:
        bandit: A bandit over listed actions, which has not learnt from these rows.
        source: A table with a row for each decision, in order of time.
        context_columns: The columns that were known before each decision.
        action_column: The column of actions, if it has no usual name.
        reward_column: The column of rewards, likewise.
        probability_column: The column of the logged actions' probabilities, likewise.
        seed: Decides which rows replay keeps.

    Returns:
        A row for each `estimator`, with its `estimate`, a 95% interval from `low` to `high`, and
        the number of equally weighted `rows` that it rests on. "logged" is the log's own mean.
        "ips" and "doubly robust" judge the bandit as it is, and "replay" as it goes on learning.
    """
    table, rng = read_table(source), checks.generator(seed)
    log = _decisions(bandit, table, context_columns, action_column, reward_column)
    logged = _numbers(table, "probability", probability_column)
    for row in np.flatnonzero((logged <= 0) | (logged > 1))[:1]:
        raise InputError(
            f"The probability in row {row + 1:,} is {logged[row]:g}. It must be above 0, and at "
            "most 1."
        )
    actions = list(dict.fromkeys(log.actions))
    learner, model = copy.deepcopy(bandit), Contextual(actions)
    learner._note_offer(actions)
    bar = rng.random(len(logged)) * logged / np.quantile(logged, REPLAY_QUANTILE)
    ratios, robust, kept = np.empty(len(logged)), np.empty(len(logged)), []
    chances: Mapping[Hashable, float] = {}
    replayed: Mapping[Hashable, float] = {}
    for row, (action, reward, features, context) in enumerate(zip(*log, strict=True)):
        if context is not None or not chances:
            chances = bandit.probabilities(context, actions, draws=200)
        expected = model.predict(features)
        ratios[row] = chances.get(action, 0.0) / logged[row]
        robust[row] = sum(chance * expected[name] for name, chance in chances.items())
        robust[row] += ratios[row] * (reward - expected[action])
        model.update(action, reward, features)
        if bar[row] < 1 and (context is not None or not replayed):
            replayed = learner.probabilities(context, actions, draws=200)
        if bar[row] < min(replayed.get(action, 0.0), 1):
            learner.update(action, reward, context)
            kept.append(reward)
            replayed = {}
    effective = ratios.sum() ** 2 / (ratios @ ratios or 1)
    rows = [
        ("logged", *_interval(log.rewards), len(logged)),
        ("ips", *_interval(ratios * log.rewards), effective),
        ("doubly robust", *_interval(robust), effective),
        ("replay", *_interval(np.array(kept)), len(kept)),
    ]
    numbers = dict.fromkeys(["estimate", "low", "high", "rows"], pl.Float64)
    return pl.DataFrame(rows, schema={"estimator": pl.String, **numbers}, orient="row")


def _interval(terms: np.ndarray) -> tuple[float | None, float | None, float | None]:
    """The mean and its 95% interval, corrected for skew, as rare clicks need (Hall 1992).

    Terms that are all alike say nothing of their spread, and get no interval.
    """
    if len(terms) < 3 or not np.ptp(terms):
        return float(terms.mean()) if len(terms) else None, None, None
    mean, sd = terms.mean(), terms.std(ddof=1)
    skew = np.mean(((terms - mean) / sd) ** 3) / np.sqrt(len(terms))
    z = np.array([1.96, -1.96])
    # Hall's transform grows without bound where its cube root passes zero, so it is stopped short.
    root = np.cbrt((1 + skew * (z - skew / 6)).clip(0.05))
    reach = 3 * (root - 1) / skew if abs(skew) > 1e-6 else z
    low, high = mean - reach * sd / np.sqrt(len(terms))
    return float(mean), float(low), float(high)


def _decisions(
    bandit: Bandit,
    table: pl.DataFrame,
    context_columns: Sequence[str],
    action_column: str | None,
    reward_column: str | None,
) -> Decisions:
    if not isinstance(bandit, Bandit) or bandit.optimiser is not None:
        raise InputError(
            "A log needs a bandit over listed actions, such as Thompson(Contextual())."
        )
    belief = bandit._listed_belief()
    if table.is_empty():
        raise InputError("The log has no rows. Check that the export finished.")
    cells = table[_column(table, "action", action_column)]
    if cells.has_nulls():
        raise InputError(f"Row {cells.is_null().arg_true()[0] + 1:,} has no action. Remove it.")
    # A file gives every name as text, and the belief's own may be numbers.
    known = belief._features if isinstance(belief, Contextual) else belief._arms.names
    names = {str(name): name for name in known}
    actions = [names.get(str(cell), cell) for cell in cells.to_list()]

    given = _features(table, context_columns, reward_column)
    features = given or [{}] * len(table)
    contexts: list[Any] = [None] * len(table)  # a belief with no context leaves them to the model
    if isinstance(belief, Contextual) and given:
        contexts = features
    elif isinstance(belief, ContextualBelief):
        contexts = [list(row.values()) for row in features]
    return Decisions(actions, _numbers(table, "reward", reward_column), features, contexts)


def _features(
    table: pl.DataFrame, names: Sequence[str], reward_column: str | None
) -> list[dict[str, Any]] | None:
    wanted = [names] if isinstance(names, str) else names
    found = [find_column(table, "feature", [], given=name) for name in wanted]
    if (reward := _column(table, "reward", reward_column)) in found:
        raise InputError(f"{reward!r} is the reward, which is not known before a decision.")
    return pl.DataFrame([_feature(table[name]) for name in found]).to_dicts() or None


def _feature(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype.is_numeric() or column.dtype.is_nested():
        return column
    feature = as_feature(column)
    return to_numbers(column, strict=False) if feature.dtype.is_numeric() else feature


def _column(table: pl.DataFrame, role: str, given: str | None) -> str:
    found = find_column(table, role, _USUAL_NAMES[role], given=given, required=False)
    if found is None:
        raise InputError(
            f"Found no {role} column among {listed(table.columns)}. Name it with {role}_column=."
        )
    return found


def _numbers(table: pl.DataFrame, role: str, given: str | None) -> np.ndarray:
    values = to_numbers(table[_column(table, role, given)]).to_numpy()
    for row in np.flatnonzero(~(np.abs(values) <= checks.LARGEST_NUMBER))[:1]:
        raise InputError(f"The {role} in row {row + 1:,} is empty or infinite. Give it a number.")
    return values
