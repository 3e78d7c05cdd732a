"""Signals that are zero for all but a few items: those the user has had, and their neighbours."""

from typing import NamedTuple

import numpy as np
from numba import njit

from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS
from longgame.state.pooled import Requests, read_only
from longgame.state.relevance.neighbours import MOST_NEIGHBOURS, ItemStatistics
from longgame.state.relevance.windows import liking_of

REPEATS = (
    "had before",
    "times had",
    "history's length",
    "had lately",
    "had last",
    "had this session",
    "time since had",
    "due",
    "too soon",
    "liked",
    "had and popular",
)
NEIGHBOURS = (
    "follows the last",
    "follows the latest",
    "near the last",
    "near the latest",
    "strong neighbour",
    "popular neighbour",
)
PERSONAL = (*REPEATS, *NEIGHBOURS)
HISTORY = 512  # events in which repeats are looked for
_SOURCES = 30  # events whose neighbours count
_LAST_DECAY, _LATEST_DECAY, _HAD_DECAY = 0.5, 0.9, 0.85
_HOUR = 3600.0 * MICROSECONDS
_SIGNALS, _FIRST_NEIGHBOUR = len(PERSONAL), len(REPEATS)
_SLOTS = 8192  # of the hash table; over twice the most items that a request can touch


class Personal(NamedTuple):
    """Request r's items are entries `offsets[r]` to `offsets[r + 1]`."""

    offsets: np.ndarray
    items: np.ndarray
    signals: np.ndarray  # (entries, len(PERSONAL))

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def entries_of(self, items: np.ndarray) -> np.ndarray:
        """The entry of each of `items`, which has a row a request, or -1."""
        return _find(self.offsets, self.items, read_only(items.astype(np.int64, copy=False)))


def personal_signals(
    timeline: Timeline, requests: Requests, statistics: ItemStatistics, feedback_scale: np.ndarray
) -> Personal:
    """It takes up to 200 kB a request, so pass a few hundred at a time."""
    start, opening, end, now = (read_only(np.asarray(column, np.int64)) for column in requests)
    lengths = np.minimum(end - start, HISTORY)
    room = lengths
    if len(statistics.offsets) > 1:
        room = room + MOST_NEIGHBOURS * np.minimum(lengths, _SOURCES)
    # Only the rows that are read are converted, which also gives Numba one set of types.
    bounds = np.concatenate([[0], lengths.cumsum()])
    rows = np.arange(bounds[-1]) + np.repeat(end - bounds[1:], lengths)
    offsets, items = np.zeros(len(end) + 1, np.int64), np.empty(room.sum(), np.int64)
    signals = np.empty((len(items), _SIGNALS), np.float32)
    _collect(
        timeline.item[rows].astype(np.int64, copy=False),
        timeline.time[rows].astype(np.int64, copy=False),
        liking_of(timeline.feedback[rows], feedback_scale),
        bounds,
        bounds[1:] - (end - opening),
        now,
        ItemStatistics(*map(read_only, statistics)),
        Personal(offsets, items, signals),
    )
    return Personal(offsets, items[: offsets[-1]], signals[: offsets[-1]])


@njit(cache=True, inline="always")
def _slot(table: np.ndarray, items: np.ndarray, first: int, item: int) -> int:
    """Where the item's entry is, or would go. Entries before `first` are an earlier request's."""
    slot = (item * 40503) & (_SLOTS - 1)
    while table[slot] >= first and items[table[slot]] != item:
        slot = (slot + 1) & (_SLOTS - 1)
    return slot


@njit(cache=True)
def _find(offsets: np.ndarray, items: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    table, found = np.full(_SLOTS, -1, np.int32), np.empty(wanted.shape, np.int64)
    for request in range(len(wanted)):
        first = offsets[request]
        for entry in range(first, offsets[request + 1]):
            table[_slot(table, items, first, items[entry])] = entry
        for place in range(wanted.shape[1]):
            entry = table[_slot(table, items, first, wanted[request, place])]
            found[request, place] = entry if entry >= first else -1
    return found


@njit(cache=True, fastmath=True, error_model="numpy")
def _collect(
    item: np.ndarray,
    time: np.ndarray,
    liking: np.ndarray,
    bounds: np.ndarray,
    opening: np.ndarray,
    now: np.ndarray,
    statistics: ItemStatistics,
    out: Personal,
) -> None:
    offsets, items, signals = out
    table = np.full(_SLOTS, -1, np.int32)
    newest, oldest = np.empty(HISTORY, np.int64), np.empty(HISTORY, np.int64)
    count = 0
    for request in range(len(now)):
        start, end, first = bounds[request], bounds[request + 1], count
        steps, fading = 0, 1.0
        for row in range(end - 1, start - 1, -1):
            if row < end - 1 and time[row] != time[row + 1]:
                steps, fading = steps + 1, max(fading * _HAD_DECAY, 1e-9)
            if item[row] < 0:
                continue
            slot = _slot(table, items, first, item[row])
            entry = table[slot]
            if entry < first:
                entry, count = count, count + 1
                table[slot], items[entry], newest[entry - first] = entry, item[row], time[row]
                for signal in range(_SIGNALS):
                    signals[entry, signal] = 0
                signals[entry, 0], signals[entry, 4] = 1, steps == 0
                signals[entry, 5], signals[entry, 9] = row >= opening[request], liking[row]
            elif oldest[entry - first] == time[row]:
                continue  # twice in one basket is once
            oldest[entry - first] = time[row]
            signals[entry, 1] += 1
            signals[entry, 3] += fading

        length = np.log(np.float32(steps + 1))
        for entry in range(first, count):
            times, since = signals[entry, 1], max(now[request] - newest[entry - first], 0) + 1.0
            period = float(newest[entry - first] - oldest[entry - first])
            if items[entry] < len(statistics.period):
                signals[entry, 10] = statistics.popularity[items[entry]]
                if times == 1:
                    period = statistics.period[items[entry]]
            ratio = since / (period / max(times - 1, 1) + 1)
            signals[entry, 1], signals[entry, 2] = np.log(times), length
            signals[entry, 3] = np.sqrt(signals[entry, 3])
            signals[entry, 6] = np.log(np.float32(1 + since / _HOUR)) / 4
            signals[entry, 7] = (2 * ratio / (1 + ratio * ratio)) ** 4 * (times > 1)
            signals[entry, 8] = 1 / (1 + 4 * ratio * ratio)

        if len(statistics.offsets) > 1:
            sources = max(start, end - _SOURCES)
            count = _spread(
                item[sources:end], time[sources:end], statistics, table, first, count, out
            )
        offsets[request + 1] = count


@njit(cache=True, fastmath=True, error_model="numpy")
def _spread(
    item: np.ndarray,
    time: np.ndarray,
    statistics: ItemStatistics,
    table: np.ndarray,
    first: int,
    count: int,
    out: Personal,
) -> int:
    """Adds up the neighbours of one request's latest events, and returns the entries now used."""
    _, items, signals = out
    last, latest, last_total, latest_total = 1.0, 1.0, 0.0, 0.0
    for row in range(len(item) - 1, -1, -1):
        if row < len(item) - 1 and time[row] != time[row + 1]:
            last, latest = last * _LAST_DECAY, latest * _LATEST_DECAY
        if not 0 <= item[row] < len(statistics.offsets) - 1:
            continue
        last_total, latest_total = last_total + last, latest_total + latest
        for pair in range(statistics.offsets[item[row]], statistics.offsets[item[row] + 1]):
            slot = _slot(table, items, first, statistics.neighbours[pair])
            entry = table[slot]
            if entry < first:
                entry, count = count, count + 1
                table[slot], items[entry] = entry, statistics.neighbours[pair]
                for signal in range(_SIGNALS):
                    signals[entry, signal] = 0
            for kind in range(2):
                strength = statistics.strengths[pair, kind]
                signals[entry, _FIRST_NEIGHBOUR + 2 * kind] += last * strength
                signals[entry, _FIRST_NEIGHBOUR + 2 * kind + 1] += latest * strength
    for entry in range(first, count):
        strength = 0.0
        for kind in range(4):
            total = latest_total if kind % 2 else last_total
            mean = signals[entry, _FIRST_NEIGHBOUR + kind] / (total + 1e-9)
            signals[entry, _FIRST_NEIGHBOUR + kind] = 4 * np.sqrt(mean)
            strength += mean
        # These two let the blend bend the curve, and trust a rare neighbour more or less.
        signals[entry, _FIRST_NEIGHBOUR + 4] = 4 * strength
        if strength > 0:
            popularity = statistics.popularity[items[entry]]
            signals[entry, _FIRST_NEIGHBOUR + 5] = 2 * np.sqrt(strength) * popularity
    return count
