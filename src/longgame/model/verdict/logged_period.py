"""The stretch of a log on which a policy is judged, with the pasts that lead up to it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import EventLog
from longgame.data.timeline import Timeline
from longgame.model.fitted import Fitted
from longgame.model.fitting.prepare import in_context
from longgame.state.feature_context import FeatureContext
from longgame.state.histories import coinciding

_CHANCE_REPEATS = 0.05  # coarse times make a few events of two separate logs coincide


@dataclass(frozen=True, eq=False)
class LoggedPeriod:
    """`is_judged`, `is_decision` and `propensity` go row for row with the log's timeline."""

    log: FeatureContext
    events: EventLog
    source: np.ndarray  # each row's place in `events`
    is_judged: np.ndarray
    is_decision: np.ndarray
    propensity: np.ndarray | None
    end: int
    notes: tuple[str, ...] = ()

    @property
    def user_ids(self) -> pl.Series:
        return self.events.user_ids


def held_out_users(events: EventLog, log: FeatureContext, is_held_out: np.ndarray) -> LoggedPeriod:
    """All that some of a fit's own users did."""
    (propensity, is_decision), timeline = _propensities(events), log.timeline
    is_judged, end = is_held_out[timeline.user], int(timeline.time.max())
    return LoggedPeriod(
        log, events, np.arange(len(events)), is_judged, is_decision, propensity, end
    )


def later_period(events: EventLog, fitted: Fitted) -> LoggedPeriod:
    """All of `events`. A user whose events there follow their history in the model continues it."""
    histories, catalogue = fitted.histories, fitted.scorer.catalogue
    codes = catalogue.find(events.item_ids)
    unknown = codes < 0
    codes[unknown] = len(catalogue) + np.arange(unknown.sum())
    new, users = Timeline.of(events).with_items(codes), histories.codes(events.user_ids)
    if events.columns.user is None:  # the users of one-step logs are only numbered alike
        users[:] = -1
    old = histories.of_users(users)
    is_repeat = coinciding(old, new)
    if is_repeat.mean() > _CHANCE_REPEATS:
        last = np.datetime_as_string(np.datetime64(histories.end, "us"), "s")
        raise InputError(
            f"This log repeats {is_repeat.sum():,} events ({is_repeat.mean():.0%} of it) that the "
            "model was fitted on, and a policy cannot be judged on what it learnt from. Keep only "
            f"the events after {last} UTC; the model has the earlier histories."
        )
    first_new = new.time[np.searchsorted(new.user, np.arange(len(users)))]
    overlaps = np.bincount(old.user, old.time > first_new[old.user], len(users)) > 0
    timeline, source = histories.joined(old.select(~overlaps[old.user]), new)

    is_new, rows = source >= 0, source.clip(0)
    log = in_context(events, timeline, fitted.encoder, histories.features_of(users), rows)
    for values in log.metrics.values():
        values[~is_new] = np.nan
    propensity, is_decision = _propensities(events)
    note = f"{is_repeat.sum():,} events coincide with ones that the model has, and get no weight."
    return LoggedPeriod(
        log=log,
        events=events,
        source=rows,
        is_judged=is_new,
        is_decision=(is_decision & ~is_repeat)[rows] & is_new,
        propensity=None if propensity is None else np.where(is_new, propensity[rows], np.nan),
        end=int(new.time.max()),
        notes=(note,) if is_repeat.any() else (),
    )


def _propensities(log: EventLog) -> tuple[np.ndarray | None, np.ndarray]:
    if not log.columns.propensity or "propensity" not in log.events:
        return None, np.ones(len(log), bool)
    propensity = log.events["propensity"].to_numpy()
    return propensity, ~np.isnan(propensity)
