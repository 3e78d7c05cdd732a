"""From states to ranked lists.

The policy's own order is by its logits, with the best `candidates` then put in the critic's order.
It fills the first `departure` places of a list, and the reconstructed behaviour fills the rest.
A place costs at most about a tenth of the first page's hits, so the top of the list can serve the
long term even where the log's own top ten is all bait. At a whole page, it fills every place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from longgame.offline.trained import Trained
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.index import SPARE, ItemIndex
from longgame.ranking.scoring import best_columns, best_shortlisted, mark_seen, shift_seen
from longgame.state.feature_context import StateBatch
from longgame.state.pooled import read_only

PAGE = 10  # the hit rate's cut-off
REQUESTS_AT_ONCE, _SCORES_AT_ONCE = 1024, 4_000_000
_LAST = -1e4  # puts an item behind all others without removing it


class Repeats(NamedTuple):
    """How much likelier the log is to show an item again, as logs of odds, and what is allowed."""

    earlier: float = 0.0
    this_session: float = 0.0
    allowed: bool = True
    allowed_in_session: bool = False

    def logged(self) -> np.ndarray:
        return np.array([0, self.earlier, self.this_session], np.float32)

    def served(self, keep_all: bool) -> np.ndarray:
        """An item of this session, even if allowed, goes last unless users like instant repeats."""
        barred = _LAST if keep_all else -np.inf
        again = self.this_session if self.allowed_in_session else _LAST
        return np.array([0, self.earlier, again] if self.allowed else [0, barred, barred], "f4")


class Ranking(NamedTuple):
    """One row a request, best first. Places with no item left to fill them hold −1."""

    items: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Ranker:
    policy: Trained
    behaviour: Trained  # the policy itself, where that reconstructs the behaviour
    catalogue: Catalogue
    repeats: Repeats
    departure: int
    candidates: int
    trend: float = 0.0  # the share of a list's behaviour score that is recent popularity alone
    index: ItemIndex | None = None

    def rank(
        self,
        situations: StateBatch,
        k: int,
        *,
        among: np.ndarray | None = None,
        without: np.ndarray | None = None,
    ) -> Ranking:
        """The top `k`. Given positions to choose `among`, seen ones go last instead of going."""
        parts = _slices(len(situations.states), REQUESTS_AT_ONCE)
        return stacked([self._rank(situations.select(rows), k, among, without) for rows in parts])

    def batches(self, situations: StateBatch) -> Iterator[StateBatch]:
        """Few enough at a time to score the whole catalogue for each."""
        return map(situations.select, self._scored_together(len(situations.states)))

    def _scored_together(self, requests: int) -> Iterator[slice]:
        fitting = (n for n in (1024, 256) if n * len(self.catalogue) <= _SCORES_AT_ONCE)
        return _slices(requests, next(fitting, 32))

    def queries(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What lists multiply the items' keys by: the policy's query, and the behaviour's."""
        own, shift = self.policy.propose(states)
        logged = own if self.behaviour is self.policy else self.behaviour.propose(states).behaviour
        policy = shift if own is None else self._with_trend(own) + shift
        return np.asarray(policy), self._with_trend(logged)

    def _with_trend(self, query: Any) -> np.ndarray:
        mixed = (1 - self.trend) * np.asarray(query)
        mixed[:, self.catalogue.vectors.shape[1]] += self.trend
        return mixed

    def scores(self, situations: StateBatch, query: np.ndarray, seen: np.ndarray) -> np.ndarray:
        scores = query @ self.catalogue.keys
        self.shift_seen(scores, situations, seen)
        return scores

    def shift_seen(self, scores: np.ndarray, situations: StateBatch, shifts: np.ndarray) -> None:
        shift_seen(scores, *_pasts(situations), shifts)

    def seen(self, situations: StateBatch) -> np.ndarray:
        return mark_seen(*_pasts(situations), len(self.catalogue))

    def logged_chances(self, situations: StateBatch) -> np.ndarray:
        """The reconstructed behaviour's probability of each item. Call it on `batches`."""
        query = np.asarray(self.behaviour.propose(situations.states).behaviour)
        chances = self.scores(situations, query, self.repeats.logged())
        chances -= chances.max(axis=1, keepdims=True)
        np.exp(chances, out=chances)
        return np.divide(chances, chances.sum(axis=1, keepdims=True), out=chances)

    def values(self, states: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Each state's values of some items, in the reward's units, less a constant."""
        learnt = self.policy.value(states, self.catalogue.vectors[items])
        return learnt * self.policy.value_scale.unit + self.catalogue.effect[items]

    def _rank(
        self, situations: StateBatch, k: int, among: np.ndarray | None, without: np.ndarray | None
    ) -> Ranking:
        def best(query: Any, count: int) -> Ranking:
            if self.index is not None and among is None:
                return self._search(self.index, situations, query, count, without)
            return stacked(
                [
                    self._exact(situations.select(rows), query[rows], count, among, without)
                    for rows in self._scored_together(len(query))
                ]
            )

        own, logged = self.queries(situations.states)
        lead = k if self.departure >= PAGE else min(k, self.departure)
        if lead:
            items, scores = best(own, max(lead, self.candidates))
            if self.candidates > 1:
                page = np.s_[:, : self.candidates]
                self._select(situations.states, items[page], scores[page])
            ranking = Ranking(items[:, :lead], scores[:, :lead])
        if lead < k:
            ranking = led_by(ranking, best(logged, k)) if lead else best(logged, k)
        return Ranking(np.where(np.isfinite(ranking.scores), ranking.items, -1), ranking.scores)

    def _exact(
        self,
        situations: StateBatch,
        query: np.ndarray,
        count: int,
        among: np.ndarray | None,
        without: np.ndarray | None,
    ) -> Ranking:
        scores = self.scores(situations, query, self.repeats.served(keep_all=among is not None))
        if without is not None:
            scores[:, without] = -np.inf
        if among is not None:
            scores = np.ascontiguousarray(scores[:, among])
        columns = best_columns(scores, min(count, scores.shape[1]))
        scores = scores[np.arange(len(scores))[:, None], columns].astype(np.float64)
        return Ranking(columns if among is None else among[columns], scores)

    def _search(
        self,
        index: ItemIndex,
        situations: StateBatch,
        query: np.ndarray,
        count: int,
        without: np.ndarray | None,
    ) -> Ranking:
        shortlists, keys = index.shortlist(query, count + SPARE), self.catalogue.keys
        rules = self.repeats.served(False), np.empty(0, np.int32) if without is None else without
        items, scores = best_shortlisted(
            shortlists, query, keys, *_pasts(situations), *rules, count
        )
        # Where seen and excluded items use up the shortlist, better ones may lie beyond it.
        edge = (query * keys[:, shortlists[:, -1]].T).sum(axis=1)
        short = np.flatnonzero((scores[:, -1] < edge) | (shortlists[:, -1] < 0))
        for rows in (short[start : start + 32] for start in range(0, len(short), 32)):
            items[rows], scores[rows] = self._exact(
                situations.select(rows), query[rows], count, None, without
            )
        return Ranking(items, scores)

    def _select(self, states: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
        """Reorder in place by value. The scores become values, lifted to stay above the rest's."""
        width = items.shape[1]
        # Always the same width, since each new one would be compiled.
        values = self.values(states, items[:, np.arange(self.candidates) % width])[:, :width]
        is_open = scores > _LAST / 2
        lowest = np.where(is_open, scores, -_LAST).min(axis=1, keepdims=True)
        scores[:] = np.where(is_open, lowest + values - values.min(axis=1, keepdims=True), scores)
        order = np.argsort(-scores, axis=1, kind="stable")
        rows = np.arange(len(order))[:, None]
        items[:], scores[:] = items[rows, order], scores[rows, order]


def led_by(first: Ranking, rest: Ranking) -> Ranking:
    """`first`, then those of `rest` that it lacks, to the length of `rest`. Scores still fall."""
    is_open = first.scores > _LAST / 2
    lowest = np.where(is_open, first.scores, -_LAST).min(axis=1, keepdims=True)
    lifted = first.scores - lowest + np.maximum(rest.scores[:, :1], _LAST) + 1
    is_taken = ((rest.items[:, :, None] == first.items[:, None]) & is_open[:, None]).any(axis=2)
    items = np.hstack([rest.items, first.items])
    scores = np.hstack(
        [np.where(is_taken, -np.inf, rest.scores), np.where(is_open, lifted, -np.inf)]
    )
    order = np.argsort(-scores, axis=1, kind="stable")[:, : rest.items.shape[1]]
    rows = np.arange(len(order))[:, None]
    return Ranking(items[rows, order], scores[rows, order])


def stacked(parts: list[Ranking]) -> Ranking:
    return parts[0] if len(parts) == 1 else Ranking(*map(np.concatenate, zip(*parts, strict=True)))


def _slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, max(length, 1), size))


def _pasts(situations: StateBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    start, opening, end, _ = map(read_only, situations.requests)
    return read_only(situations.timeline.item), start, opening, end
