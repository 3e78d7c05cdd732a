"""One log-linear model over the sequence model's score, the trend and the personal signals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance.neighbours import ItemStatistics
from longgame.state.relevance.personal import PERSONAL, Personal, personal_signals
from longgame.state.relevance.trend import TREND, Trend, snapshot_of

SIGNALS = ("sequence", *TREND, *PERSONAL)
_TREND, _PERSONAL = slice(1, 1 + len(TREND)), slice(1 + len(TREND), None)
_REQUESTS_AT_ONCE = 128
_POOL = 2048  # items that stand for the catalogue in a block's draws


@dataclass(frozen=True, eq=False)
class Blend:
    """Its `vectors` arguments have a row an item, and its `states` a row a request."""

    weights: np.ndarray  # one for each of SIGNALS
    times: np.ndarray  # of the trend's snapshots
    prior: np.ndarray  # (snapshots, items) the trend's part of the score
    unseen: np.ndarray  # (snapshots,) the same for an item with no events
    statistics: ItemStatistics
    feedback_scale: np.ndarray

    @classmethod
    def of(
        cls, weights: np.ndarray, trend: Trend, statistics: ItemStatistics, scale: np.ndarray
    ) -> "Blend":
        weights = weights.astype(np.float32)
        unseen = np.full(len(trend.times), trend.unseen() @ weights[_TREND])
        return cls(weights, trend.times, trend.signals @ weights[_TREND], unseen, statistics, scale)

    def with_new_items(self, count: int) -> "Blend":
        prior = np.concatenate([self.prior, np.repeat(self.unseen[:, None], count, 1)], axis=1)
        parts = self.unseen, self.statistics, self.feedback_scale
        return Blend(self.weights, self.times, prior, *parts)

    def personal(self, timeline: Timeline, requests: Requests) -> Personal:
        return personal_signals(timeline, requests, self.statistics, self.feedback_scale)

    def scores(
        self,
        states: np.ndarray,
        vectors: np.ndarray,
        timeline: Timeline,
        requests: Requests,
        items: np.ndarray | None,
    ) -> np.ndarray:
        """With the trend of the last snapshot. An unknown item scores as one with no events."""
        known = len(vectors)
        scores = np.empty((len(states), known if items is None else items.shape[1]), np.float32)
        for rows in in_blocks(len(states)):
            personal = self.personal(timeline, requests.select(rows))
            boosts = personal.signals @ self.weights[_PERSONAL]
            queries, block = self.weights[0] * states[rows], scores[rows]
            if items is None:
                np.matmul(queries, vectors.T, out=block)
                block += self.prior[-1]
                listed = personal.items < known
                block[personal.owners[listed], personal.items[listed]] += boosts[listed]
            else:
                listed = (items[rows] >= 0) & (items[rows] < known)
                codes = np.where(listed, items[rows], 0)
                shared = (vectors[codes] @ queries[:, :, None])[..., 0] + self.prior[-1, codes]
                block[:] = np.where(listed, shared, self.unseen[-1])
                block += np.append(boosts, np.float32(0))[personal.entries_of(items[rows])]
        return scores

    def draws(
        self,
        states: np.ndarray,
        vectors: np.ndarray,
        timeline: Timeline,
        requests: Requests,
        count: int,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Importance resampling. A request's personal items count exactly, and a pool of items,
        shared by a block of requests, stands for the rest of the catalogue."""
        drawn = np.empty((len(states), count), np.int32)
        snapshots = snapshot_of(self.times, requests.now)
        for snapshot in np.unique(snapshots):
            group = np.flatnonzero(snapshots == snapshot)
            for block in in_blocks(len(group)):
                rows = group[block]
                personal = self.personal(timeline, requests.select(rows))
                queries = self.weights[0] * states[rows]
                pool, offsets = self._pool(snapshot, random)
                logits = queries @ vectors[pool].T
                logits += offsets
                own = personal.signals @ self.weights[_PERSONAL]
                _add_shared(own, personal, queries, vectors, self.prior[snapshot], pool, logits)
                np.exp(logits, out=logits)
                np.exp(own, out=own)
                drawn[rows] = _pick(own, personal, pool, logits, random.random((len(rows), count)))
        return drawn

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.exp(self.prior - self.prior.max(1, keepdims=True), dtype=np.float64).cumsum(1)

    def _pool(self, snapshot: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A systematic sample by the prior, and each prior over the chance of being sampled."""
        prior = self.prior[snapshot]
        if len(prior) <= _POOL:
            return np.arange(len(prior)), prior
        cumulative = self._cumulative[snapshot]
        stride = cumulative[-1] / _POOL
        pool = np.searchsorted(cumulative[:-1], stride * (np.arange(_POOL) + random.random()))
        pool = pool[np.diff(pool, prepend=-1) > 0]
        mass = cumulative[pool] - np.where(pool > 0, cumulative[pool - 1], 0)
        return pool, prior[pool] - np.log((mass / stride).clip(1e-30, 1)).astype(np.float32)


def in_blocks(count: int, size: int = _REQUESTS_AT_ONCE) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))


@njit(cache=True, fastmath=True)
def _add_shared(
    own: np.ndarray,
    personal: Personal,
    queries: np.ndarray,
    vectors: np.ndarray,
    prior: np.ndarray,
    pool: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Completes the personal items' scores, takes those items out of the pool, and shifts each
    request's scores so that the highest is 0."""
    offsets, items, _ = personal
    maybe = np.zeros(1 << 16, np.bool_)  # spares most of the searches
    for item in pool:
        maybe[item & 0xFFFF] = True
    for request in range(len(queries)):
        top = np.float32(-1e30)
        for entry in range(offsets[request], offsets[request + 1]):
            item = items[entry]
            if item >= len(prior):
                own[entry] = -1e30
                continue
            score = prior[item]
            for dim in range(queries.shape[1]):
                score += queries[request, dim] * vectors[item, dim]
            own[entry] += score
            top = max(top, own[entry])
            if maybe[item & 0xFFFF]:
                place = item if len(pool) == len(prior) else np.searchsorted(pool, item)
                if place < len(pool) and pool[place] == item:
                    logits[request, place] = -1e30
        for place in range(len(pool)):
            top = max(top, logits[request, place])
        for place in range(len(pool)):
            logits[request, place] -= top
        for entry in range(offsets[request], offsets[request + 1]):
            own[entry] -= top


@njit(cache=True)
def _pick(
    own: np.ndarray, personal: Personal, pool: np.ndarray, shared: np.ndarray, uniform: np.ndarray
) -> np.ndarray:
    offsets, items, _ = personal
    drawn = np.empty(uniform.shape, np.int32)
    cumulative = np.empty(len(pool) + len(own))
    for request in range(len(uniform)):
        first, total = offsets[request], 0.0
        size = len(pool) + offsets[request + 1] - first
        for place in range(size):
            total += shared[request, place] if place < len(pool) else own[first + place - len(pool)]
            cumulative[place] = total
        for draw in range(uniform.shape[1]):
            place = np.searchsorted(cumulative[: size - 1], (1 - uniform[request, draw]) * total)
            drawn[request, draw] = (
                pool[place] if place < len(pool) else items[first + place - len(pool)]
            )
    return drawn
