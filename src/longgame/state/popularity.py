"""How popular each item is, lately and over the long run, as known at given times."""

import numpy as np

from longgame.data.timeline import Timeline

_HALF_LIVES = np.array([0.015, 0.06, 1.0])  # as shares of the training period's events
_FLOOR = np.array([0.1, 0.2, 0.5])  # counts, so that an item with no events has a finite logarithm
_STEPS_A_TRAINING_PERIOD = 200
KINDS = len(_HALF_LIVES)


def popularity_at(
    timeline: Timeline, n_items: int, times: np.ndarray, training_events: int
) -> np.ndarray:
    """Shape (times, items, kinds): logs of fading counts of earlier events, against their mean.

    Age is counted in events, so that a quiet month does not wipe the slate. `times` must rise.
    """
    step = max(training_events // _STEPS_A_TRAINING_PERIOD, 1)
    ordered = np.sort(timeline.time)
    edges = np.union1d(ordered[step::step], times)
    del ordered
    slot = np.searchsorted(edges, timeline.time, side="right").astype(np.int32)
    order = np.argsort(slot.astype(np.min_scalar_type(len(edges))), kind="stable")
    pieces = np.split(timeline.item[order], np.bincount(slot, minlength=len(edges)).cumsum())

    counts = np.zeros((KINDS, n_items))
    snapshots = np.empty((len(times), n_items, KINDS), np.float32)
    for edge, items in zip(edges, pieces, strict=False):
        fade = 0.5 ** (len(items) / (2 * _HALF_LIVES * training_events))[:, None]
        counts = (counts * fade + np.bincount(items[items < n_items], minlength=n_items)) * fade
        if (wanted := times == edge).any():
            floored = counts + _FLOOR[:, None]
            # Against a typical event's item, which does not depend on the catalogue's size.
            typical = (counts * np.log(floored)).sum(1) / np.maximum(counts.sum(1), 1e-9)
            snapshots[wanted] = np.log(floored).T - typical
    return snapshots
