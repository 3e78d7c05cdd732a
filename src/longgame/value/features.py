"""φ(s, i): what the value of showing an item is linear in.

    the item         a weight of its own, for the commonest items
    what it is       its embedding, its features, its popularity
    who gets it      the user's factors × the item's
    if it is taken   what it is × how much of it the user is expected to take
    what came before its likeness to recent items and to the user's taste; whether it is a repeat
    what it earns    the feedback that the sequence model predicts, now and on the next events

Columns come in groups. Each group's prior variance is learnt, so one with no signal switches off.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from longgame.state import pooled
from longgame.state.encoder import StateBatch
from longgame.state.relevance import Relevance

MOST_OWN_WEIGHTS, _FEWEST_EVENTS = 1000, 10
_USER_FACTORS, _ITEM_FACTORS = 14, 12
_RECENT, _REPEAT_WINDOW = 10, 200
_LIKENESSES = 8  # the five pooled embeddings, the last item, and the recent ones plain and liked
_EXPECTED = 3  # the feedback, its square, and the feedback on the events after it
RELATIONS = 2 * _LIKENESSES + 2 + _EXPECTED
_OUTLIER = 4.0


class Pairs(NamedTuple):
    """A row of items for each state, with all that φ needs of them."""

    items: np.ndarray  # (states, m)
    relations: np.ndarray  # (states, m, RELATIONS)
    factors: np.ndarray  # (states, user factors)

    def select(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(*(column[rows] for column in self))

    def at(self, columns: np.ndarray) -> "Pairs":
        """Some of each state's items."""
        cells = np.arange(len(columns))[:, None], columns
        return Pairs(self.items[cells], self.relations[cells], self.factors)


@dataclass(frozen=True, eq=False)
class ValueFeatures:
    """A weight vector has the `shared` columns, then one for each item that has a slot.

    `described` and `slot` have a last row that stands for any unknown item.
    """

    described: np.ndarray  # by item: embedding, features, popularity
    embedding_dims: int
    slot: np.ndarray  # by item; −1 without a weight of its own
    item_axes: np.ndarray
    user_centre: np.ndarray
    user_axes: np.ndarray
    feedback_scale: np.ndarray
    uses_feedback: bool = True

    @classmethod
    def of(
        cls,
        vectors: np.ndarray,
        embedding_dims: int,
        events: np.ndarray,
        sample: StateBatch,
        feedback_scale: np.ndarray,
        own_weights: int = MOST_OWN_WEIGHTS,
    ) -> "ValueFeatures":
        """`events` counts each item's, and `sample` holds some of the log's states."""
        share, popularity = events / events.sum(), np.log(events + _FEWEST_EVENTS)
        described = np.column_stack([vectors[:, :-1], popularity - share @ popularity])
        unknown = np.append(np.zeros(vectors.shape[1] - 1), described[:, -1].min())
        commonest = np.argsort(-events, kind="stable")[:own_weights]
        commonest = np.sort(commonest[events[commonest] >= _FEWEST_EVENTS])
        slot = np.full(len(events) + 1, -1, np.int32)
        slot[commonest] = np.arange(len(commonest))
        items = np.random.default_rng(0).choice(len(events), 5000, p=share)
        item_axes = _principal_axes(described[items, :-1], _ITEM_FACTORS)
        tastes = _tastes(sample)
        ends = np.cumsum([0, *(each.shape[1] for each in tastes)])
        scale = np.repeat([(each.var(axis=0).sum() or 1) ** -0.5 for each in tastes], np.diff(ends))
        points = np.hstack(tastes)
        return cls(
            np.vstack([described, unknown]).astype("f4"),
            embedding_dims,
            slot,
            item_axes.astype("f4"),
            points.mean(axis=0),
            (scale[:, None] * _principal_axes(points * scale, _USER_FACTORS)).astype("f4"),
            feedback_scale,
        )

    @cached_property
    def groups(self) -> dict[str, slice]:
        """The shared columns by what they describe. The level is 1 in live traffic, else 0."""
        size, factors = self.described.shape[1], self.user_axes.shape[1] + 2
        widths = {
            "embedding": self.embedding_dims,
            "features": size - self.embedding_dims - 1,
            "popularity": 1,
            "taste": factors * self.item_axes.shape[1],
            "uptake": self.nature.stop - self.nature.start,
            "history": RELATIONS - _EXPECTED,
            "feedback": _EXPECTED,
            "level": 1,
        }
        ends = np.cumsum(list(widths.values())).tolist()
        return {
            name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)
        }

    @property
    def nature(self) -> slice:
        """The columns of `described` that say what an item is: its features, if it has any."""
        start, stop = self.embedding_dims, self.described.shape[1] - 1
        return slice(start, stop) if stop > start else slice(0, start)

    def uptake(self, liking: np.ndarray) -> np.ndarray:
        """Feedback as a multiple of its mean, from standardised feedback."""
        centre, unit = self.feedback_scale
        return 1 + liking * (unit / centre if centre > 0 else 0)

    @property
    def shared(self) -> int:
        return self.groups["level"].stop

    @property
    def size(self) -> int:
        return self.shared + int(self.slot.max()) + 1

    @cached_property
    def prior_groups(self) -> np.ndarray:
        """Numbers the shared columns that have one prior variance. Each relation has its own."""
        opens = np.arange(self.shared) >= self.groups["history"].start
        opens[[group.start for group in self.groups.values()]] = True
        return opens.cumsum() - 1

    def known(self, items: np.ndarray) -> np.ndarray:
        """Rows of `described` and `slot`."""
        return np.where(items < len(self.slot) - 1, items, -1)

    def pairs(
        self,
        batch: StateBatch,
        items: np.ndarray,
        relevance: Relevance,
        half: np.ndarray | None = None,
    ) -> Pairs:
        """`half` is that of each request's user, if `relevance` was trained on them."""
        timeline, items = batch.timeline, items.astype(np.int32)
        relations = np.zeros((*items.shape, RELATIONS), np.float32)
        pools = np.zeros((len(items), _LIKENESSES, self.described.shape[1] - 1), np.float32)
        pools[:, :5] = batch.pooled[..., :-1]
        inputs = timeline.item, timeline.feedback, self.feedback_scale, *batch.requests[:3]
        _relate(*[*map(pooled.read_only, (*inputs, self.described)), items, pools, relations])
        vectors, split = self.described[self.known(items)], self.embedding_dims
        for part, columns in enumerate((slice(split), slice(split, pools.shape[2]))):
            likeness = vectors[..., columns] @ pools[..., columns].transpose(0, 2, 1)
            relations[..., part * _LIKENESSES : (part + 1) * _LIKENESSES] = likeness
        if self.uses_feedback:
            assert batch.sequence is not None
            asked = batch.sequence, timeline, batch.requests, items, half
            now, later = relevance.feedback(*asked)
            now = now.clip(-_OUTLIER, _OUTLIER)
            relations[..., -_EXPECTED:] = np.stack([now, now**2, later], axis=-1)
        tastes = (np.hstack(_tastes(batch)) - self.user_centre) @ self.user_axes
        activity = batch.counts[:, [pooled.MEAN_GAP, pooled.EVENTS_BEFORE]]
        factors = np.hstack([tastes, activity]).clip(-_OUTLIER, _OUTLIER)
        return Pairs(items, relations, factors.astype("f4"))

    def mixed(self, pairs: Pairs, shares: np.ndarray) -> np.ndarray:
        """The shared columns of Σ share × φ over each state's items."""
        described = self.described[self.known(pairs.items)]
        taken = ((shares * self._uptake(pairs))[:, None] @ described[..., self.nature])[:, 0]
        return self._columns(shares @ described, taken, shares @ pairs.relations, pairs.factors)

    def columns(self, pairs: Pairs) -> np.ndarray:
        """The shared columns of every pair: (states, m, shared)."""
        described = self.described[self.known(pairs.items)]
        taken = described[..., self.nature] * self._uptake(pairs)[..., None]
        return self._columns(described, taken, pairs.relations, pairs.factors[:, None])

    def _uptake(self, pairs: Pairs) -> np.ndarray:
        return self.uptake(pairs.relations[..., -_EXPECTED])

    def _columns(
        self, described: np.ndarray, taken: np.ndarray, relations: np.ndarray, factors: np.ndarray
    ) -> np.ndarray:
        taste = factors[..., None] * (described[..., :-1] @ self.item_axes)[..., None, :]
        taste = taste.reshape(*described.shape[:-1], factors.shape[-1] * self.item_axes.shape[1])
        return np.concatenate([described, taste, taken, relations, 0 * described[..., :1]], axis=-1)

    def values(self, pairs: Pairs, weights: np.ndarray) -> np.ndarray:
        """w · φ without building φ. `weights` is one vector, one for each state, or a stack of
        such tables, which gives a stack of values."""
        weights, items, groups = np.atleast_2d(weights), self.known(pairs.items), self.groups
        taste = weights[..., groups["taste"]]
        taste = taste.reshape(*taste.shape[:-1], pairs.factors.shape[1], -1)
        liking = (pairs.factors[:, None] @ taste)[..., 0, :] @ self.item_axes.T
        query = np.zeros((*liking.shape[:-1], self.described.shape[1]), np.float32)
        query[..., :-1] = liking
        query += weights[..., : query.shape[-1]]
        relations = weights[..., groups["history"].start : groups["feedback"].stop, None]
        described = self.described[items]
        shared = described @ query[..., None] + pairs.relations @ relations
        if_taken = described[..., self.nature] @ weights[..., groups["uptake"], None]
        shared += self._uptake(pairs)[..., None] * if_taken
        slot, rows = self.slot[items], np.arange(weights.shape[-2])[:, None]
        own = weights[..., rows, self.shared + slot]  # −1 is masked below
        return shared[..., 0] + own * (slot >= 0)


def _tastes(batch: StateBatch) -> list[np.ndarray]:
    liked = batch.pooled[:, pooled.EARLIER_LIKED] + batch.pooled[:, pooled.SESSION_LIKED]
    assert batch.sequence is not None
    earlier = batch.pooled[:, pooled.EARLIER, :-1]
    return [batch.sequence.fast, earlier, liked[:, :-1], batch.user, batch.context]


def _principal_axes(points: np.ndarray, count: int) -> np.ndarray:
    """A projection to the leading directions, scaled so that they have a mean variance of 1."""
    variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False, bias=True)))
    return axes[:, -count:] / np.sqrt(max(variance[-count:].mean(), 1e-9))


@njit(cache=True, nogil=True)
def _relate(
    item: np.ndarray,
    feedback: np.ndarray,
    feedback_scale: np.ndarray,
    starts: np.ndarray,
    openings: np.ndarray,
    ends: np.ndarray,
    described: np.ndarray,
    items: np.ndarray,
    pools: np.ndarray,
    relations: np.ndarray,
) -> None:
    """Fill in the last three of `pools`, and the two relations that count repeats."""
    n_items = len(described) - 1
    times, latest = np.zeros(n_items, np.float32), np.zeros(n_items, np.int64)
    for request in range(len(items)):
        end, oldest = ends[request], max(starts[request], ends[request] - _REPEAT_WINDOW)
        for row in range(oldest, end):
            if not 0 <= item[row] < n_items:
                continue
            times[item[row]] += 1
            latest[item[row]] = row
            if row >= end - _RECENT:
                liking = (feedback[row] - feedback_scale[0]) / feedback_scale[1]
                liking = 0.0 if np.isnan(liking) else min(max(liking, -_OUTLIER), _OUTLIER)
                is_last = row == end - 1 and row >= openings[request]
                for dim in range(pools.shape[2]):
                    pools[request, 5, dim] += is_last * described[item[row], dim]
                    pools[request, 6, dim] += described[item[row], dim] / _RECENT
                    pools[request, 7, dim] += liking * described[item[row], dim] / _RECENT
        for column, one in enumerate(items[request]):
            if 0 <= one < n_items and times[one]:
                relations[request, column, 2 * _LIKENESSES] = np.log1p(times[one])
                relations[request, column, 2 * _LIKENESSES + 1] = latest[one] >= openings[request]
        for row in range(oldest, end):
            if 0 <= item[row] < n_items:
                times[item[row]] = 0
