"""What a log says of pairs of items: which follow each other, and how soon one is had again."""

from typing import NamedTuple

import numpy as np
from numba import njit

from longgame.data.timeline import Timeline

MOST_NEIGHBOURS = 100
_REACH = 40  # events either side
_NEXT_DECAY, _NEAR_DECAY = 0.6, 0.93
_SHRINK = 3.0  # events added to each item's count, so that one chance meeting says little
_MOST_EVENTS = 1_000_000
_MOST_PAIRS = 5_000_000


class ItemStatistics(NamedTuple):
    """Item i's neighbours are entries `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    neighbours: np.ndarray
    strengths: np.ndarray  # (entries, 2): as what comes next, and as what comes near
    popularity: np.ndarray  # by item, the logarithm of its events against a typical event's item
    period: np.ndarray  # by item, the usual time until a user has it again

    @classmethod
    def of(cls, timeline: Timeline, n_items: int, before: int) -> "ItemStatistics":
        kept = (timeline.time < before) & (timeline.item >= 0) & (timeline.item < n_items)
        if kept.sum() > _MOST_EVENTS:
            latest = np.flatnonzero(kept)
            kept[latest[np.argpartition(timeline.time[latest], -_MOST_EVENTS)[:-_MOST_EVENTS]]] = 0
        user, item, time = (
            column[kept].astype(np.int64)
            for column in (timeline.user, timeline.item, timeline.time)
        )
        counts = np.bincount(item, minlength=n_items)
        by_item = np.argsort(item, kind="stable")
        most = int(np.clip(_MOST_PAIRS // max(int((counts > 0).sum()), 1), 5, MOST_NEIGHBOURS))
        popularity = np.log1p(counts) - np.log1p(counts) @ counts / max(len(item), 1)
        return cls(
            *_neighbours(user, item, time, by_item, counts, most),
            popularity.astype(np.float32),
            _periods(user[by_item], item[by_item], time[by_item], n_items),
        )

    def without_neighbours(self) -> "ItemStatistics":
        return self._replace(offsets=self.offsets[:1])


def _periods(user: np.ndarray, item: np.ndarray, time: np.ndarray, n_items: int) -> np.ndarray:
    """Geometric means, shrunk to that of all items. The events are by item, user and time."""
    again = (np.diff(item) == 0) & (np.diff(user) == 0) & (np.diff(time) > 0)
    gaps, items = np.log(np.diff(time)[again]), item[1:][again]
    usual = gaps.mean() if len(gaps) else 0.0
    sums, counts = np.bincount(items, gaps, n_items), np.bincount(items, minlength=n_items)
    return np.exp((sums + _SHRINK * usual) / (counts + _SHRINK)).astype(np.float32)


@njit(cache=True)
def _neighbours(
    user: np.ndarray,
    item: np.ndarray,
    time: np.ndarray,
    by_item: np.ndarray,
    counts: np.ndarray,
    most: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cosines of fading counts of meetings, one item at a time so that memory stays small."""
    room = np.minimum(2 * _REACH * counts, most).sum()
    offsets = np.zeros(len(counts) + 1, np.int64)
    neighbours, strengths = np.empty(room, np.int32), np.empty((room, 2), np.float32)
    sums, met = np.zeros((len(counts), 2)), np.empty(len(counts), np.int64)
    position = 0
    for source in range(len(counts)):
        found = 0
        for row in by_item[position : position + counts[source]]:
            for way in (-1, 1):
                following, near, other = 1.0, 1.0, row + way
                while 0 <= other < len(item) and abs(other - row) <= _REACH:
                    if user[other] != user[row]:
                        break
                    target = item[other]
                    if target != source:
                        if sums[target, 1] == 0:
                            met[found], found = target, found + 1
                        sums[target, 1] += near
                        if time[other] > time[row]:
                            sums[target, 0] += following
                    if time[other] > time[row]:
                        following *= _NEXT_DECAY
                    near, other = near * _NEAR_DECAY, other + way
        position += counts[source]
        order = np.empty(found)
        for index in range(found):
            target = met[index]
            scale = ((counts[source] + _SHRINK) * (counts[target] + _SHRINK)) ** -0.5
            sums[target, 0] *= scale
            sums[target, 1] *= scale
            order[index] = -sums[target, 0] - sums[target, 1]
        entry = offsets[source]
        for index in np.argsort(order)[:most]:
            neighbours[entry] = met[index]
            strengths[entry, 0], strengths[entry, 1] = sums[met[index], 0], sums[met[index], 1]
            entry += 1
        offsets[source + 1] = entry
        for index in range(found):
            sums[met[index], 0] = sums[met[index], 1] = 0
    return offsets, neighbours[: offsets[-1]].copy(), strengths[: offsets[-1]].copy()
