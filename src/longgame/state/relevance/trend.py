"""How popular each item is, lately and over the long run, as known at several times."""

from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline

TREND = (
    "popular now",
    "popular lately",
    "popular this season",
    "popular ever",
    "a hit lately",
    "a hit ever",
    "never had",
)
# Age is counted in events, so that a quiet month does not wipe the slate.
_HALF_LIVES = np.array([0.005, 0.02, 0.1, 2.0])  # as shares of the training period's events
_FLOOR = np.array([0.1, 0.2, 0.3, 0.5], np.float32)  # keeps the logarithm of no events finite
_HIT_SHARE = 0.002
_MOST_SNAPSHOTS = 100
_MOST_CELLS = 1_500_000


class Trend(NamedTuple):
    """Snapshot k knows the events before `times[k]`."""

    times: np.ndarray
    signals: np.ndarray  # (snapshots, items, len(TREND))

    @staticmethod
    def unseen() -> np.ndarray:
        """The signals of an item with no events."""
        return np.append(np.log(_FLOOR), np.array([0, 0, 1], np.float32))


class Arrivals(NamedTuple):
    """A log's events in the order of time."""

    time: np.ndarray
    item: np.ndarray
    n_items: int
    training_events: int

    @classmethod
    def of(cls, timeline: Timeline, n_items: int, training_end: int) -> "Arrivals":
        order = np.argsort(timeline.time, kind="stable")
        item = timeline.item[order]
        known = (item >= 0) & (item < n_items)
        time = timeline.time[order[known]]
        return cls(time, item[known], n_items, max(int(np.searchsorted(time, training_end)), 1))

    def at(self, time: int) -> Trend:
        return self._trend(np.array([time]))

    def until(self, time: int) -> Trend:
        """Snapshots up to `time`, closer at the start, where the counts change fastest."""
        events = int(np.searchsorted(self.time, time))
        count = int(np.clip(_MOST_CELLS // self.n_items, 4, _MOST_SNAPSHOTS))
        rows = (events * np.linspace(0, 1, count, endpoint=False) ** 1.5).astype(np.int64)
        return self._trend(np.union1d(self.time[rows[rows < events]], [time]))

    def _trend(self, times: np.ndarray) -> Trend:
        signals = np.empty((len(times), self.n_items, len(TREND)), np.float32)
        counts, done = np.zeros((len(_HALF_LIVES), self.n_items)), 0
        for snapshot, until in zip(signals, np.searchsorted(self.time, times), strict=True):
            # Events at one time have one age.
            age = until - np.searchsorted(self.time, self.time[done:until], side="right")
            for count, half_life in zip(counts, _HALF_LIVES * self.training_events, strict=True):
                count *= 0.5 ** ((until - done) / half_life)
                count += np.bincount(self.item[done:until], 0.5 ** (age / half_life), len(count))
            narrow = counts.T.astype(np.float32)
            snapshot[:, :4] = np.log(narrow + _FLOOR)
            # Lists are made of the head, which should not take its slopes from the long tail.
            hits = narrow[:, 1::2]
            snapshot[:, 4:6] = np.log1p(hits / (_HIT_SHARE * hits.sum(0) + 1))
            snapshot[:, -1], done = counts[-1] == 0, until
        return Trend(times, signals)


def snapshot_of(times: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The latest snapshot that knows nothing from `now` on, or else the first."""
    return np.maximum(np.searchsorted(times, now, side="right") - 1, 0)
