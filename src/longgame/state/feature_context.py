"""Histories with their features, from which the state before any logged event can be had."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from longgame.data.timeline import Timeline
from longgame.state.encoder import StateBatch, StateEncoder
from longgame.state.pooled import Requests

_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True, eq=False)
class FeatureContext:
    """`context`, `metrics`, `position` and `score` go row for row with the timeline."""

    timeline: Timeline
    encoder: StateEncoder
    user_features: np.ndarray  # by user code
    context: np.ndarray
    metrics: Mapping[str, np.ndarray] = field(default_factory=dict)
    position: np.ndarray | None = None
    score: np.ndarray | None = None  # the logging ranker's

    def before(self, rows: np.ndarray, item_vectors: np.ndarray) -> StateBatch:
        """The states in which the events at `rows` were chosen."""
        requests = Requests.before(self.timeline, rows)
        users = self.user_features[self.timeline.user[rows]]
        return self.encoder.encode(self.timeline, requests, item_vectors, users, self.context[rows])

    def select(self, rows: np.ndarray) -> "FeatureContext":
        return replace(
            self,
            timeline=self.timeline.select(rows),
            context=self.context[rows],
            metrics={name: values[rows] for name, values in self.metrics.items()},
            position=None if self.position is None else self.position[rows],
            score=None if self.score is None else self.score[rows],
        )


def chunks(length: int, size: int = _ROWS_AT_ONCE) -> Iterator[slice]:
    """Slices that cover `length` rows; an empty one if there are none."""
    return (slice(start, start + size) for start in range(0, max(length, 1), size))


def some_rows(rows: np.ndarray, most: int) -> np.ndarray:
    """All of `rows`, or the same random `most` of them every time, in order."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def some_users(user: np.ndarray, most: int) -> np.ndarray:
    """Places in a sorted column of users: all, or about `most` that belong to a random few."""
    if len(user) <= most:
        return np.arange(len(user))
    place = np.arange(len(user)) - np.searchsorted(user, user)
    kept = np.flatnonzero(place < most // 20)  # no one user takes it all
    counts = np.bincount(user[kept])
    order = np.random.default_rng(0).permutation(len(counts))
    is_drawn = np.zeros(len(order), bool)
    is_drawn[order[counts[order].cumsum() <= most]] = True
    return kept[is_drawn[user[kept]]]
