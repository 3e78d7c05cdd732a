"""Pooled embeddings and counts: the part of a user's state that needs no training.

    earlier sessions   mean item, mean item by feedback, counts and gaps
    this session       latest items, mean item, mean item by feedback, counts

Events that share a time know nothing of each other. Only the latest events are read, so a state
costs the same however long the history is.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import njit

from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS

SESSION_WINDOW = 64
EARLIER_WINDOW = 192
_LATEST_DECAY, _EARLIER_DECAY = 0.7, 0.97  # for each distinct time that has come since
_SLOW_COUNTS, _FAST_COUNTS = 8, 5
_OUTLIER = 6.0
# The pooled embeddings, in order.
EARLIER, EARLIER_LIKED, LATEST, SESSION, SESSION_LIKED = range(5)
MEAN_GAP, EVENTS_BEFORE = 2, 5  # two of the counts


class Requests(NamedTuple):
    """Moments of asking. Rows `start` to `end` of a timeline are the user's past at `now`.

    Rows from `opening` on belong to the current session; a new session has `opening == end`.
    """

    start: np.ndarray
    opening: np.ndarray
    end: np.ndarray
    now: np.ndarray

    @classmethod
    def before(cls, timeline: Timeline, rows: np.ndarray) -> "Requests":
        """The requests that led to logged events."""
        start = np.searchsorted(timeline.user, timeline.user[rows])
        now = timeline.time[rows]
        end = first_at_least(timeline.time, start, rows, now)
        return cls(
            start, np.minimum(timeline.sessions.first[timeline.session_of(rows)], end), end, now
        )

    def select(self, which: np.ndarray | slice) -> "Requests":
        return Requests(*(column[which] for column in self))


@njit(cache=True)
def first_at_least(
    values: np.ndarray, start: np.ndarray, end: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """A binary search within each of several sorted stretches."""
    found = np.empty(len(start), np.int64)
    for index in range(len(start)):
        low, high = np.int64(start[index]), np.int64(end[index])
        while low < high:
            middle = (low + high) // 2
            if values[middle] < wanted[index]:
                low = middle + 1
            else:
                high = middle
        found[index] = low
    return found


@dataclass(frozen=True, eq=False)
class PooledEncoder:
    """Its figures come from the training period."""

    item_dims: int
    user_dims: int
    context_dims: int
    has_feedback: bool
    feedback_scale: np.ndarray  # centre and unit
    count_scale: np.ndarray  # the same for each count

    @classmethod
    def of(
        cls, training: Timeline, item_dims: int, user_dims: int, context_dims: int
    ) -> "PooledEncoder":
        known = training.feedback[np.isfinite(training.feedback)].astype(np.float64)
        has_feedback = bool(len(known) and known.std() > 0)
        feedback = np.array([known.mean(), known.std()] if has_feedback else [0, 1], np.float32)
        raw = cls(item_dims, user_dims, context_dims, has_feedback, feedback, np.empty(0))
        rows = np.unique(np.linspace(0, len(training) - 1, 20_000).astype(np.int64))
        counts = raw._read(training, Requests.before(training, rows), np.zeros((1, 0), "f4"))[1]
        scale = np.stack([counts.mean(0), np.maximum(counts.std(0), 0.05)])
        return replace(raw, count_scale=scale)

    @property
    def slow_size(self) -> int:
        return (1 + self.has_feedback) * self.item_dims + _SLOW_COUNTS + self.user_dims

    @property
    def size(self) -> int:
        fast = (2 + self.has_feedback) * self.item_dims + _FAST_COUNTS + self.context_dims
        return self.slow_size + fast

    @property
    def memories(self) -> tuple[int, ...]:
        """Where each average of item vectors starts."""
        slow = [block * self.item_dims for block in range(1 + self.has_feedback)]
        fast = [self.slow_size + block * self.item_dims for block in range(2 + self.has_feedback)]
        return (*slow, *fast)

    def liking(self, feedback: np.ndarray) -> np.ndarray:
        """Standardised feedback, and 0 where there is none."""
        centre, unit = self.feedback_scale
        return np.nan_to_num((feedback - centre) / unit).clip(-4, 4)

    def encode(
        self, timeline: Timeline, requests: Requests, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Five embeddings and the counts, for each request. An unknown item is only counted."""
        pooled, counts = self._read(timeline, requests, vectors)
        counts = (counts - self.count_scale[0]) / self.count_scale[1]
        return pooled, counts.clip(-_OUTLIER, _OUTLIER)

    def flat(
        self, pooled: np.ndarray, counts: np.ndarray, user: np.ndarray, context: np.ndarray
    ) -> list[np.ndarray]:
        """The blocks of a state vector, slow and then fast, as `memories` describes it."""
        slow, fast = pooled[:, : 1 + self.has_feedback], pooled[:, LATEST : 4 + self.has_feedback]
        return [
            *slow.transpose(1, 0, 2),
            counts[:, :_SLOW_COUNTS],
            user,
            *fast.transpose(1, 0, 2),
            counts[:, _SLOW_COUNTS:],
            context,
        ]

    def _read(
        self, timeline: Timeline, requests: Requests, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        memory = np.zeros((len(requests.now), 5, vectors.shape[1]), np.float32)
        counts = np.zeros((len(requests.now), _SLOW_COUNTS + _FAST_COUNTS), np.float32)
        columns = timeline.item, timeline.time, timeline.session, timeline.feedback
        events = Events(*map(read_only, (*columns, self.feedback_scale)))
        _summarise(events, Requests(*map(read_only, requests)), read_only(vectors), memory, counts)
        return memory, counts


class Events(NamedTuple):
    item: np.ndarray
    time: np.ndarray
    session: np.ndarray
    feedback: np.ndarray
    feedback_scale: np.ndarray


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba would compile again for each mix of read-only and writable arrays."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@njit(cache=True)
def _summarise(
    events: Events,
    requests: Requests,
    vectors: np.ndarray,
    memories: np.ndarray,
    counts: np.ndarray,
) -> None:
    last = (-1, -1, -1)
    for index in range(len(requests.now)):
        start, opening, end = requests.start[index], requests.opening[index], requests.end[index]
        if opening > start:
            resumed = requests.now[index] if opening == end else events.time[opening]
            if (start, opening, resumed) == last:  # a session's requests share its past
                memories[index, :LATEST] = memories[index - 1, :LATEST]
                counts[index, :_SLOW_COUNTS] = counts[index - 1, :_SLOW_COUNTS]
            else:
                _earlier(events, start, opening, resumed, vectors, memories[index], counts[index])
            last = (int(start), int(opening), int(resumed))
        else:
            last = (-1, -1, -1)
        if end > opening:
            _this_session(events, opening, end, vectors, memories[index], counts[index])


@njit(cache=True)
def _earlier(
    events: Events,
    start: int,
    opening: int,
    resumed: int,
    vectors: np.ndarray,
    memory: np.ndarray,
    counts: np.ndarray,
) -> None:
    time, session, oldest = events.time, events.session, max(start, opening - EARLIER_WINDOW)
    weight, total, liking = 1.0, 0.0, 0.0
    sessions, log_gaps, log_lengths, length = 0, 0.0, 0.0, 0
    for row in range(opening - 1, oldest - 1, -1):
        if row < opening - 1 and time[row] != time[row + 1]:
            weight *= _EARLIER_DECAY
        liked = _liking(events, row)
        total, liking, length = total + weight, liking + weight * liked, length + 1
        _add(memory, 0, vectors, events.item[row], weight)
        _add(memory, 1, vectors, events.item[row], weight * liked)
        if row == oldest or session[row] != session[row - 1]:
            log_gap, log_length = _log_minutes(resumed - time[row + length - 1]), np.log1p(length)
            if sessions == 0:
                counts[0], counts[1] = log_gap, log_length
            sessions, log_gaps, log_lengths = (
                sessions + 1,
                log_gaps + log_gap,
                log_lengths + log_length,
            )
            resumed, length = time[row], 0
    _divide(memory, 0, total)
    _divide(memory, 1, np.sqrt(total * (1 + total / 8)))
    counts[2], counts[3] = log_gaps / sessions, log_lengths / sessions
    counts[4], counts[5] = np.log1p(sessions), np.log1p(opening - start)
    counts[6], counts[7] = liking / (total + 1), 1.0


@njit(cache=True)
def _this_session(
    events: Events,
    opening: int,
    end: int,
    vectors: np.ndarray,
    memory: np.ndarray,
    counts: np.ndarray,
) -> None:
    time, oldest = events.time, max(opening, end - SESSION_WINDOW)
    weight, total, liking, latest, ties = 1.0, 0.0, 0.0, 0.0, 0
    for row in range(end - 1, oldest - 1, -1):
        if row < end - 1 and time[row] != time[row + 1]:
            weight *= _LATEST_DECAY
        liked = _liking(events, row)
        total, liking = total + weight, liking + liked
        if weight == 1:
            latest, ties = latest + liked, ties + 1
        _add(memory, 2, vectors, events.item[row], weight)
        _add(memory, 3, vectors, events.item[row], 1.0)
        _add(memory, 4, vectors, events.item[row], liked)
    seen = float(end - oldest)
    _divide(memory, 2, total)
    _divide(memory, 3, seen + 2)
    _divide(memory, 4, np.sqrt((seen + 1) * (1 + seen / 8)))
    counts[8], counts[9] = np.log1p(end - opening), 1.0
    counts[10], counts[11] = liking / (seen + 1), latest / ties
    counts[12] = _log_minutes(time[end - 1] - time[oldest])


@njit(cache=True)
def _log_minutes(duration: int) -> float:
    return np.log1p(max(duration, 0) / (60.0 * MICROSECONDS))


@njit(cache=True)
def _liking(events: Events, row: int) -> float:
    standard = (events.feedback[row] - events.feedback_scale[0]) / events.feedback_scale[1]
    return 0.0 if np.isnan(standard) else min(max(standard, -4.0), 4.0)


@njit(cache=True)
def _add(memory: np.ndarray, block: int, vectors: np.ndarray, item: int, weight: float) -> None:
    if 0 <= item < len(vectors) and weight != 0:
        narrow = np.float32(weight)
        for dim in range(vectors.shape[1]):
            memory[block, dim] += narrow * vectors[item, dim]


@njit(cache=True)
def _divide(memory: np.ndarray, block: int, total: float) -> None:
    for dim in range(memory.shape[1]):
        memory[block, dim] /= total
