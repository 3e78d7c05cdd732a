"""From a store to what its traffic teaches.

The result depends on the model and on the store's rows alone: not on the order or the batches in
which they came, nor on restarts. So late events, resent ones and deleted users need no care here.
"""

from collections.abc import Callable, Sequence

import numpy as np

from longgame.core.stages import logger
from longgame.data.timeline import Timeline
from longgame.live.catalogue import RARE_BELOW
from longgame.live.clock import CLOCK_EVENTS, Strays, event_clock
from longgame.live.draws import noise_names
from longgame.live.learning.learnt import Learnt, with_slots
from longgame.live.learning.observing import matured, observe, settled, wanting_slots
from longgame.live.learning.responses import Responses
from longgame.live.learning.rlsvi import Slots, solve
from longgame.live.store import Store
from longgame.live.traffic import activity_of, as_logged, traffic_of
from longgame.model.fitted import Fitted
from longgame.value.rewards import RewardFunction

WINDOW = 100_000  # positions; what is older is a refit's to take in
_FEWEST_MATURED = 100


def learn(
    store: Store,
    knowing: Callable[[Sequence[str]], Fitted],
    strays: Strays,
    function: RewardFunction | None,
) -> Learnt:
    """`knowing` gives the model, once it has made room for some items."""
    marks, fitted = store.marks(), knowing([])
    since = max(marks.activity - WINDOW, 0)
    users = store.active_users(since, marks.activity)
    learnt = Learnt(marks.activity, marks.erasures)
    if not users:
        return learnt
    records = store.records(users, marks.activity, decisions="all")
    erased = store.erased_users(users)
    everything = traffic_of(records, strays, passed_over=fitted.columns.zero_is_passed_over)
    traffic = as_logged(fitted, everything)
    clock = event_clock(store.latest_times(marks.activity, CLOCK_EVENTS))

    # What the model was fitted on is in its own sums already, except for the returns of its last
    # days, which were not in then. Under nightly refits, those are all that has had time to mature.
    activity = activity_of(fitted, users, traffic, erased, whole=True)
    is_counted = activity.is_modelled & settled(fitted, activity.timeline, fitted.histories.end)
    is_recent = np.array([*(row.position > since for row in traffic), False])[activity.source]
    is_new = is_recent & ~is_counted
    fresh = [traffic[at] for at in np.sort(activity.source[is_recent & ~activity.is_modelled])]
    if len(traffic) < len(everything):  # rewards with no event, which no model's log holds
        fresh += [row for row in everything if row.received is None and row.position > since]
    first = min((row.position for row in fresh), default=marks.activity) - 1
    seen = [each for each in records.decisions if (each.position or 0) >= max(first, 1)]
    count = max(len(fresh), int(is_new.sum()))
    learnt = learnt._replace(rows=count, responses=Responses.of(fitted, fresh, seen))
    if fitted.scorer.value is None or count < _FEWEST_MATURED:
        return learnt

    slots = wanting_slots(fitted, (traffic[at].item for at in activity.source[is_new]))
    fitted = knowing(slots)
    activity, value = activity_of(fitted, users, traffic, erased, whole=True), fitted.scorer.value
    assert value is not None
    rows = _ripe(fitted, activity.timeline, is_new, clock)
    if len(rows) < _FEWEST_MATURED:
        return learnt

    features = with_slots(value.features, fitted.scorer.catalogue.find(slots))
    slotted = np.flatnonzero(features.slot >= 0)
    slotted = slotted[np.argsort(features.slot[slotted])]
    names = noise_names(fitted.scorer.catalogue.ids.gather(slotted))
    observations = observe(fitted, features, activity, traffic, rows, clock, function)
    described = Slots(names, value.events[slotted] < RARE_BELOW)
    try:
        weights, sd = solve(value, features, described, observations, fitted.settings["gamma"])
    except ValueError as error:  # which covers LinAlgError, and sums that are not finite
        logger.warning("Traffic's returns cannot be solved for, and are left out: %s", error)
        return learnt
    return learnt._replace(matured=len(rows), slots=slots, unseen_sd=sd, weights=weights)


def _ripe(fitted: Fitted, timeline: Timeline, is_new: np.ndarray, clock: int) -> np.ndarray:
    if not len(timeline):
        return np.empty(0, np.int64)
    is_in = np.repeat(matured(fitted, timeline, clock), timeline.sessions.rows)
    return np.flatnonzero(is_new & is_in & (timeline.item >= 0))
