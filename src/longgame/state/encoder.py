"""The user's state at a request. Training, judging and serving all get it from `StateEncoder`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.data.timeline import Timeline
from longgame.state.features import FeatureEncoder
from longgame.state.pooled import PooledEncoder, Requests
from longgame.state.relevance import Encoded, Relevance
from longgame.state.text import TextEncoder


class StateBatch(NamedTuple):
    """Requests ready to be answered, one row each, with the histories that lead up to them."""

    timeline: Timeline
    requests: Requests
    pooled: np.ndarray  # (requests, kinds, item dimensions)
    counts: np.ndarray
    user: np.ndarray  # features
    context: np.ndarray
    sequence: Encoded | None  # None in a model of format 1

    @property
    def size(self) -> int:
        return len(self.counts)

    def select(self, which: np.ndarray | slice) -> "StateBatch":
        arrays = self.pooled[which], self.counts[which], self.user[which], self.context[which]
        sequence = None if self.sequence is None else self.sequence.select(which)
        return StateBatch(self.timeline, self.requests.select(which), *arrays, sequence)


class Layout(NamedTuple):
    """Where the parts of a state vector lie."""

    slow: tuple[int, ...]
    fast: tuple[int, ...]
    pooled: tuple[int, ...]  # the start of each pooled embedding


@dataclass(frozen=True, eq=False)
class StateEncoder:
    pooled: PooledEncoder
    item: FeatureEncoder
    user: FeatureEncoder
    context: FeatureEncoder
    text: TextEncoder | None = None
    relevance: Relevance | None = None

    def encode(
        self,
        timeline: Timeline,
        requests: Requests,
        item_vectors: np.ndarray,
        user: np.ndarray,
        context: np.ndarray,
    ) -> StateBatch:
        """`user` and `context` are encoded features, one row a request."""
        pooled, counts = self.pooled.encode(timeline, requests, item_vectors)
        sequence = None
        if self.relevance is not None:
            sequence = self.relevance.encode(timeline, requests, user, context)
        return StateBatch(timeline, requests, pooled, counts, user, context, sequence)

    def described(self, table: pl.DataFrame) -> np.ndarray:
        """Items as the sequence model knows them: their features, then their text."""
        parts = [self.item.encode(table, table.height)]
        if self.text is not None:
            parts.append(self.text.encode(texts_of(table)))
        return np.hstack(parts)

    def vectors(self, batch: StateBatch) -> np.ndarray:
        """The states as an actor or a critic takes them."""
        blocks = self.pooled.flat(batch.pooled, batch.counts, batch.user, batch.context)
        if batch.sequence is not None:
            both = batch.sequence.slow, batch.sequence.fast
            # At about the length of a pooled embedding, so that neither drowns the other.
            blocks += [each / np.sqrt(np.float32(each.shape[1])) for each in both]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def layout(self, size: int) -> Layout:
        """Of `vectors` with `size` columns."""
        slow, pooled = self.pooled.slow_size, self.pooled.size
        middle = (pooled + size) // 2
        return Layout(
            slow=(*range(slow), *range(pooled, middle)),
            fast=(*range(slow, pooled), *range(middle, size)),
            pooled=self.pooled.memories,
        )


def texts_of(items: pl.DataFrame) -> list[str | None]:
    """Each item's title and description, as one text."""
    names = [name for name in items.columns if name.lower() in ("title", "description")]
    if not names:
        return [None] * items.height
    joined = pl.concat_str(pl.col(names).cast(pl.String), separator=". ", ignore_nulls=True)
    return items.select(joined).to_series().to_list()
