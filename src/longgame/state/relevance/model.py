"""The trained relevance model. It answers with NumPy and Numba alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance.blend import Blend, in_blocks
from longgame.state.relevance.feedback import Head, HeadWeights
from longgame.state.relevance.neighbours import ItemStatistics
from longgame.state.relevance.sequence import DIMS, SequenceWeights, item_vectors, states
from longgame.state.relevance.windows import blocks, read_windows

_PAIRS_AT_ONCE = 16_384
_BLEND_ARRAYS = ("weights", "times", "prior", "unseen")


class Encoded(NamedTuple):
    """Requests as the sequence model sees them, a row each."""

    slow: np.ndarray  # the state at the session's opening
    fast: np.ndarray  # the state now
    side: np.ndarray  # user features and context

    def select(self, rows: np.ndarray | slice) -> "Encoded":
        return Encoded(*(column[rows] for column in self))


class Expected(NamedTuple):
    """The feedback if a user has an item now."""

    now: np.ndarray  # the item's own
    later: np.ndarray  # the fading mean over the next eight events, going on as in the log


@dataclass(frozen=True, eq=False)
class Relevance:
    """Which item comes next, and the feedback that it would get.

    In every method, an item code below 0 or beyond the catalogue is an unknown item.
    """

    weights: SequenceWeights
    vectors: np.ndarray  # (items, DIMS)
    feedback_scale: np.ndarray  # centre and unit
    ranking: Blend
    behaviour: Blend  # no neighbours, which would remember the logged events; trend over time
    heads: tuple[Head, ...]  # one for each half of the users, or none

    @property
    def n_items(self) -> int:
        return len(self.vectors)

    def encode(
        self, timeline: Timeline, requests: Requests, user_features: np.ndarray, context: np.ndarray
    ) -> Encoded:
        """The states of requests.

        Args:
            timeline: The events that `requests` point into.
            requests: The moments of asking.
            user_features: A row a request.
            context: A row a request. The slow state does not read it.

        Returns:
            The slow and fast states.
        """
        start, opening, end, now = requests
        side = np.concatenate([user_features, context], axis=1, dtype=np.float32)
        plain = np.concatenate([user_features, np.zeros_like(context)], axis=1, dtype=np.float32)
        opened = np.array(now)
        opened[opening < end] = timeline.time[opening[opening < end]]
        pairs = zip((start, opening, opening, opened), requests, strict=True)
        both = Requests(*map(np.concatenate, pairs))
        sides = np.concatenate([plain, side])
        found = encode(self.weights, self.vectors, self.feedback_scale, timeline, both, sides)
        return Encoded(found[: len(now)], found[len(now) :], side)

    def scores(
        self,
        encoded: Encoded,
        timeline: Timeline,
        requests: Requests,
        items: np.ndarray | None = None,
    ) -> np.ndarray:
        """Log-probabilities of being the next logged item, up to a constant for each request.

        Args:
            encoded: What `encode` gave for `requests`.
            timeline: The events that `requests` point into.
            requests: The moments of asking.
            items: A row of item codes for each request, or None for the whole catalogue.

        Returns:
            A row of scores for each request, with the trend as it stood when the model was made.
        """
        return self.ranking.scores(encoded.fast, self.vectors, timeline, requests, items)

    def retrieval(self, encoded: Encoded) -> np.ndarray:
        """Queries whose product with `keys` is the score without repeats and neighbours."""
        ones = np.ones((len(encoded.fast), 1), np.float32)
        return np.concatenate([self.ranking.weights[0] * encoded.fast, ones], axis=1)

    @cached_property
    def keys(self) -> np.ndarray:
        """A column an item."""
        return np.column_stack([self.vectors, self.ranking.prior[-1]]).T

    def draws(
        self,
        encoded: Encoded,
        timeline: Timeline,
        requests: Requests,
        count: int,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Items that the logged behaviour might have given, with the trend of each request's time.

        Args:
            encoded: What `encode` gave for `requests`.
            timeline: The events that `requests` point into.
            requests: The moments of asking.
            count: Draws for each request, with replacement.
            random: The source of the draws.

        Returns:
            A row of item codes for each request.
        """
        return self.behaviour.draws(encoded.fast, self.vectors, timeline, requests, count, random)

    def feedback(
        self,
        encoded: Encoded,
        timeline: Timeline,
        requests: Requests,
        items: np.ndarray,
        half: np.ndarray | None = None,
    ) -> Expected:
        """The expected standardised feedback, or zeros if the log had no feedback.

        Args:
            encoded: What `encode` gave for `requests`.
            timeline: The events that `requests` point into.
            requests: The moments of asking.
            items: A row of item codes for each request.
            half: The half that each request's user was in. The head that was trained on the
                other half answers. With None, the two heads are averaged.

        Returns:
            Two arrays shaped like `items`.
        """
        expected = np.zeros((*items.shape, 2), np.float32)
        if not self.heads or not items.size:
            return Expected(expected[..., 0], expected[..., 1])
        groups = [(np.arange(len(items)), self.heads)]
        if half is not None:
            groups = [(np.flatnonzero(half != own), self.heads[own : own + 1]) for own in (0, 1)]
        for rows, heads in groups:
            asked = requests.select(rows)
            for block in blocks(asked):
                size = max(_PAIRS_AT_ONCE // (block.members.shape[1] * items.shape[1]), 1)
                for chunks in map(block.select, in_blocks(len(block.first), size)):
                    members, real = rows[chunks.members], chunks.members >= 0
                    past, windows = read_windows(
                        timeline, asked, encoded.side[members], chunks, self.feedback_scale
                    )
                    past, wanted = (known(codes, self.n_items) for codes in (past, items[members]))
                    total = np.sum([head.predict(past, windows, wanted) for head in heads], axis=0)
                    expected[members[real]] = total[real] / len(heads)
        return Expected(expected[..., 0], expected[..., 1])

    def with_new_items(self, features: np.ndarray) -> "Relevance":
        """The same model with more items, each given by a row of features and having no events."""
        padded = np.zeros((len(features), len(self.weights.features)), np.float32)
        padded[:, : features.shape[1]] = features
        new = item_vectors(self.weights, np.float32(0), padded)
        return replace(
            self,
            vectors=np.concatenate([self.vectors, new]),
            ranking=self.ranking.with_new_items(len(new)),
            behaviour=self.behaviour.with_new_items(len(new)),
            heads=tuple(head.with_new_items(padded) for head in self.heads),
        )

    def to_saved(self, prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"vectors": self.vectors, "feedback_scale": self.feedback_scale}
        arrays |= _named("sequence", self.weights) | _named("statistics", self.ranking.statistics)
        for name, blend in (("ranking", self.ranking), ("behaviour", self.behaviour)):
            arrays |= {f"{name}.{field}": getattr(blend, field) for field in _BLEND_ARRAYS}
        for number, head in enumerate(self.heads):
            arrays |= _named(f"head{number}", head.weights)
            arrays |= {f"head{number}.vectors": head.vectors, f"head{number}.bounds": head.bounds}
        named = {f"{prefix}.{name}": np.ascontiguousarray(array) for name, array in arrays.items()}
        return {"heads": len(self.heads)}, named

    @classmethod
    def from_saved(
        cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str
    ) -> "Relevance":
        def read(part: str, fields: tuple[str, ...]) -> dict[str, np.ndarray]:
            return {field: arrays[f"{prefix}.{part}.{field}"] for field in fields}

        scale = arrays[f"{prefix}.feedback_scale"]
        statistics = ItemStatistics(**read("statistics", ItemStatistics._fields))
        ranking, behaviour = (
            Blend(**read(name, _BLEND_ARRAYS), statistics=its, feedback_scale=scale)
            for name, its in (
                ("ranking", statistics),
                ("behaviour", statistics.without_neighbours()),
            )
        )
        heads = tuple(
            Head(
                HeadWeights(**read(name, HeadWeights._fields)), **read(name, ("vectors", "bounds"))
            )
            for name in (f"head{number}" for number in range(meta["heads"]))
        )
        weights = SequenceWeights(**read("sequence", SequenceWeights._fields))
        return cls(weights, arrays[f"{prefix}.vectors"], scale, ranking, behaviour, heads)


def known(codes: np.ndarray, n_items: int) -> np.ndarray:
    """Item codes, with -1 for every unknown one."""
    return np.where((codes >= 0) & (codes < n_items), codes, -1)


def encode(
    weights: SequenceWeights,
    vectors: np.ndarray,
    feedback_scale: np.ndarray,
    timeline: Timeline,
    requests: Requests,
    side: np.ndarray,
) -> np.ndarray:
    """A state a request. A run of equal requests, such as a basket's, is worked out once."""
    fresh = np.ones(len(side), bool)
    fresh[1:] = (side[1:] != side[:-1]).any(1)
    for column in requests:
        fresh[1:] |= column[1:] != column[:-1]
    requests, side = requests.select(fresh), side[fresh]
    found = np.empty((len(side), DIMS), np.float32)
    for chunks in blocks(requests):
        past, windows = read_windows(
            timeline, requests, side[chunks.members], chunks, feedback_scale
        )
        past, real = known(past, len(vectors)), chunks.members >= 0
        inputs = vectors[past]
        inputs[past < 0] = 0
        found[chunks.members[real]] = states(np, weights, inputs, windows)[real]
    return found[fresh.cumsum() - 1]


def _named(part: str, fields: Any) -> dict[str, np.ndarray]:
    return {f"{part}.{name}": array for name, array in fields._asdict().items()}
