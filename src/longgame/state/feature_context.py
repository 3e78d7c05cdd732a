"""Histories with their features, from which any request's state can be had."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.data.timeline import Timeline
from longgame.state.features import FeatureEncoder
from longgame.state.pooled import Requests, StateEncoder


class Encoders(NamedTuple):
    state: StateEncoder
    item: FeatureEncoder
    user: FeatureEncoder
    context: FeatureEncoder


class StateBatch(NamedTuple):
    """Requests ready to be answered: their states, and the pasts that say what has been seen."""

    states: np.ndarray
    timeline: Timeline
    requests: Requests

    def select(self, which: np.ndarray | slice) -> "StateBatch":
        return StateBatch(self.states[which], self.timeline, self.requests.select(which))


@dataclass(frozen=True, eq=False)
class FeatureContext:
    timeline: Timeline
    encoders: Encoders
    user_features: np.ndarray  # by user code
    context: pl.DataFrame | None  # row for row with the timeline

    def before(self, rows: np.ndarray, vectors: np.ndarray) -> StateBatch:
        """The situations in which the events at `rows` were chosen."""
        requests = Requests.before(self.timeline, rows)
        table = None if self.context is None else self.context[rows]
        context = self.encoders.context.encode(table, len(rows))
        users = self.user_features[self.timeline.user[rows]]
        states = self.encoders.state.encode(self.timeline, requests, vectors, users, context)
        return StateBatch(states, self.timeline, requests)


def some_rows(rows: np.ndarray, most: int) -> np.ndarray:
    """All of `rows`, or the same random `most` of them every time, in order."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
