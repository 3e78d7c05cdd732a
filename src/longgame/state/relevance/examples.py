"""A log's events as training examples, sampled so that time and memory stay bounded."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance.model import known
from longgame.state.relevance.windows import (
    CHUNK_REQUESTS,
    Chunks,
    Windows,
    packed,
    read_windows,
)

BATCH_CHUNKS = 32
_MOST_EXAMPLES = 2_000_000
_MOST_SLOTS = 100_000  # items with a vector of their own, added in each phase


class Examples(NamedTuple):
    """Events to predict, and the requests that led to them."""

    rows: np.ndarray
    requests: Requests
    chunks: Chunks

    @property
    def batches(self) -> float:
        """How many make one pass."""
        return len(self.chunks.first) / BATCH_CHUNKS

    def joined(self, other: "Examples") -> "Examples":
        first = np.concatenate([self.chunks.first, other.chunks.first])
        moved = np.where(other.chunks.members < 0, -1, other.chunks.members + len(self.rows))
        return Examples(
            np.concatenate([self.rows, other.rows]),
            Requests(*map(np.concatenate, zip(self.requests, other.requests, strict=True))),
            Chunks(first, np.concatenate([self.chunks.members, moved]), self.chunks.rows),
        )


class Reading(NamedTuple):
    """One batch of examples."""

    past: np.ndarray  # (chunks, rows) item codes
    windows: Windows
    rows: np.ndarray  # (chunks, requests) the events to predict
    real: np.ndarray  # (chunks, requests) false for padding


@dataclass(frozen=True, eq=False)
class Source:
    """Everything that is learnt from."""

    timeline: Timeline
    n_items: int
    item_features: np.ndarray  # padded, with a last row of zeros for an unknown item
    user_features: np.ndarray
    context: np.ndarray
    feedback_scale: np.ndarray

    def side(self, rows: np.ndarray) -> np.ndarray:
        parts = self.user_features[self.timeline.user[rows]], self.context[rows]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def examples(self, rows: np.ndarray, random: np.random.Generator) -> Examples:
        rows = some_runs(rows, _MOST_EXAMPLES, random)
        requests = Requests.before(self.timeline, rows)
        return Examples(rows, requests, packed(requests))

    def read(self, examples: Examples, which: np.ndarray) -> Reading:
        """The chunks numbered `which`, where -1 is an empty one."""
        chunks = examples.chunks.select(which)
        chunks.members[which < 0] = -1
        rows = examples.rows[chunks.members]
        past, windows = read_windows(
            self.timeline, examples.requests, self.side(rows), chunks, self.feedback_scale
        )
        return Reading(known(past, self.n_items), windows, rows, chunks.members >= 0)

    def read_once(self, examples: Examples, most: int, rng: np.random.Generator) -> list[Reading]:
        """Up to `most` batches, with no example twice."""
        order = rng.permutation(len(examples.chunks.first))[: most * BATCH_CHUNKS]
        order = np.pad(order, (0, -len(order) % BATCH_CHUNKS), constant_values=-1)
        return [self.read(examples, which) for which in order.reshape(-1, BATCH_CHUNKS)]


def some_runs(rows: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """At most `most` of the rows, in runs, since neighbouring rows share their work."""
    if len(rows) <= most:
        return rows
    runs = random.choice(-(-len(rows) // CHUNK_REQUESTS), most // CHUNK_REQUESTS, replace=False)
    places = (np.sort(runs)[:, None] * CHUNK_REQUESTS + np.arange(CHUNK_REQUESTS)).ravel()
    return rows[places[places < len(rows)]]


def with_slots(slots: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Give rows of the item table to the commonest of `items` that have none."""
    counts = np.bincount(items, minlength=len(slots)) * (slots == 0)
    new = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_SLOTS)]
    grown = slots.copy()
    grown[new] = slots.max() + 1 + np.arange(len(new))
    return grown
