"""The stretch of a log on which a policy is judged, with the pasts that lead up to it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import EventLog
from longgame.data.timeline import Timeline
from longgame.model.fitted import Fitted
from longgame.model.prepare import Prepared
from longgame.state.feature_context import FeatureContext

_CHANCE_REPEATS = 0.05  # coarse times make a few events of two separate logs coincide


@dataclass(frozen=True, eq=False)
class LoggedPeriod:
    """`is_judged`, `is_decision` and `propensity` go row for row with the scene's timeline."""

    scene: FeatureContext
    user_ids: pl.Series
    is_judged: np.ndarray
    is_decision: np.ndarray
    propensity: np.ndarray | None
    end: int
    notes: tuple[str, ...] = ()


def held_out_period(log: EventLog, prepared: Prepared) -> LoggedPeriod:
    is_judged = prepared.whole.timeline.time >= prepared.split.validation
    propensity, is_decision = _propensities(log)
    return LoggedPeriod(
        prepared.whole, log.user_ids, is_judged, is_decision, propensity, prepared.split.end
    )


def later_period(log: EventLog, fitted: Fitted) -> LoggedPeriod:
    """All of `log`. A user whose events there follow their history in the model continues it."""
    histories, catalogue = fitted.histories, fitted.ranker.catalogue
    codes = catalogue.find(log.item_ids)
    unknown = codes < 0
    codes[unknown] = len(catalogue) + np.arange(unknown.sum())
    new = Timeline.of(log).with_items(codes)
    known = np.array(
        [-1 if (code := histories.find(id_)) is None else code for id_ in log.user_ids]
    )

    starts = np.where(known >= 0, histories.bounds[known], 0)
    lengths = np.where(known >= 0, histories.bounds[known + 1], 0) - starts
    old_user = np.repeat(np.arange(len(known), dtype=np.int32), lengths)
    old_rows = np.arange(len(old_user)) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    old = histories.timeline.select(old_rows)
    is_repeat = _repeats(new, old, old_user, histories.end)

    first_new = new.time[np.searchsorted(new.user, np.arange(len(known)))]
    follows = first_new >= histories.timeline.time[np.maximum(starts + lengths - 1, 0)]
    old, old_user = old.select(follows[old_user]), old_user[follows[old_user]]
    order = np.argsort(np.append(old_user, new.user), kind="stable")

    def merged(earlier: np.ndarray | float, later: np.ndarray) -> np.ndarray:
        return np.append(np.broadcast_to(earlier, len(old)).astype(later.dtype), later)[order]

    user, time, is_new = merged(old_user, new.user), merged(old.time, new.time), order >= len(old)
    at_join = is_new[1:] != is_new[:-1]
    changes = np.where(
        at_join,
        np.diff(time) > histories.session_gap,
        np.diff(merged(old.session, new.session)) != 0,
    )
    session = np.append(0, (changes | (np.diff(user) != 0)).cumsum()).astype(np.int32)
    timeline = Timeline(
        user, merged(old.item, new.item), time, session, merged(old.feedback, new.feedback)
    )

    features = histories.user_features[known] * (known >= 0)[:, None]
    context = None if log.context is None else log.context[np.maximum(order - len(old), 0)]
    propensity, is_decision = _propensities(log)
    repeats = (
        f"{is_repeat.sum():,} events coincide with ones that the model has, and get no weight."
    )
    return LoggedPeriod(
        scene=FeatureContext(timeline, fitted.encoders, features, context),
        user_ids=log.user_ids,
        is_judged=is_new,
        is_decision=merged(False, is_decision & ~is_repeat),
        propensity=None if propensity is None else merged(np.nan, propensity),
        end=int(new.time.max()),
        notes=(repeats,) if is_repeat.any() else (),
    )


def _propensities(log: EventLog) -> tuple[np.ndarray | None, np.ndarray]:
    if not log.columns.propensity:
        return None, np.ones(len(log), bool)
    propensity = log.events["propensity"].to_numpy()
    return propensity, ~np.isnan(propensity)


def _repeats(new: Timeline, old: Timeline, old_user: np.ndarray, end: int) -> np.ndarray:
    def table(user: np.ndarray, events: Timeline) -> pl.DataFrame:
        return pl.DataFrame({"user": user, "item": events.item, "time": events.time})

    rows = table(new.user, new).with_row_index()
    is_repeat = np.zeros(len(new), bool)
    is_repeat[rows.join(table(old_user, old), ["user", "item", "time"], "semi")["index"]] = True
    if is_repeat.mean() > _CHANCE_REPEATS:
        last = np.datetime_as_string(np.datetime64(end, "us"), "s")
        raise InputError(
            f"This log repeats {is_repeat.sum():,} events ({is_repeat.mean():.0%} of it) that the "
            "model was fitted on, and a policy cannot be judged on what it learnt from. Keep only "
            f"the events after {last} UTC; the model has the earlier histories."
        )
    return is_repeat
