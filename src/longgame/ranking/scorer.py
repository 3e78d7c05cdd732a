"""Candidates and their scores, by ResAct's three steps.

reconstruct   the sequence model's relevance, or the caller's scores, shortlists the catalogue
correct       the residual lifts valuable items from anywhere in it onto the shortlist
select        the value posterior, with the critic where it has earned a say, values each one
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from longgame.offline.trained import Trained
from longgame.ranking.candidates import (
    BARRED,
    PAGE,
    REST,
    SEEN,
    SHORTLIST,
    Candidates,
    Query,
    Repeats,
    relevance_of,
    with_trials,
)
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.index import ItemIndex
from longgame.ranking.pipeline import allowed
from longgame.ranking.scoring import (
    SEEN_THIS_SESSION,
    best_columns,
    distinct,
    histories,
    seen_among,
    shift_seen,
)
from longgame.state.encoder import StateBatch, StateEncoder
from longgame.state.relevance import Relevance
from longgame.value.features import Pairs
from longgame.value.model import ValueModel
from longgame.value.positions import Positions

MOST_RELEVANT, _MOST_VALUABLE = 64, 22
SEARCHED, _LATEST = 256, 64  # with an index: the items that it finds, and the user's own


@dataclass(frozen=True, eq=False)
class ValueScorer:
    encoder: StateEncoder
    catalogue: Catalogue
    repeats: Repeats
    positions: Positions
    value: ValueModel | None = None
    policy: Trained | None = None
    critic_weight: float = 0.0
    strength: float = 0.0
    temperature: float = 1.0
    departure: int = 0
    index: ItemIndex | None = None

    def candidates(self, batch: StateBatch, query: Query) -> Candidates:
        strength = self.strength if query.strength is None else query.strength
        slots = 0 if query.strength == 0 else self.departure
        pinned = np.tile(query.rules.pinned, (batch.size, 1))
        if query.among is None:
            items, relevance, tier = self._retrieve(batch, query, strength, slots, pinned)
        else:
            items = distinct(np.hstack([query.among, pinned], dtype="i4"))
            tier = np.full(items.shape, SHORTLIST)
            if query.scores is None:
                relevance = self._relevance(batch, items)
            else:
                scores = np.hstack([query.scores, np.full(pinned.shape, -np.inf)])
                relevance = relevance_of(scores, self.positions.knots, self.positions.appeal)
        if query.scores is None:
            tier = np.where(self._goes_last(batch, items), SEEN, tier)
        tier = np.where(items < 0, BARRED, tier)
        if query.trials is not None:
            relevance = with_trials(relevance, items, tier, query.trials)
        value, pairs = self._values(batch, items, query)
        candidates = Candidates(items, relevance, value, tier, pairs)
        return self._with_slots(candidates, batch, query, slots) if slots else candidates

    def behaviour(self, batch: StateBatch) -> np.ndarray:
        assert batch.sequence is not None
        model, past = self.relevance, (batch.timeline, batch.requests)
        return model.behaviour.scores(batch.sequence.fast, model.vectors, *past, None)

    def with_new_items(self, catalogue: Catalogue, features: np.ndarray) -> "ValueScorer":
        encoder = replace(self.encoder, relevance=self.relevance.with_new_items(features))
        value = self.value and self.value.with_new_items(catalogue.vectors[len(self.catalogue) :])
        return replace(self, encoder=encoder, catalogue=catalogue, value=value, index=None)

    @property
    def relevance(self) -> Relevance:
        assert self.encoder.relevance is not None
        return self.encoder.relevance

    def critic(self, batch: StateBatch, items: np.ndarray) -> np.ndarray:
        """The critic's values in the reward's units, less a constant for each request."""
        assert self.policy is not None
        width = items.shape[1]
        padded = np.pad(items, [(0, 0), (0, max(8, 1 << (width - 1).bit_length()) - width)])
        is_known = (padded >= 0) & (padded < len(self.catalogue))
        vectors = self.catalogue.vectors[padded * is_known] * is_known[..., None]
        advantages = self.policy.apply(_advantages, self.encoder.vectors(batch), vectors)
        return advantages[:, :width] * self.policy.value_scale.unit

    def _relevance(self, batch: StateBatch, items: np.ndarray | None) -> np.ndarray:
        model, items = (self.relevance, None) if items is None else self._knowing(items)
        assert batch.sequence is not None
        return model.scores(batch.sequence, batch.timeline, batch.requests, items)

    def _knowing(self, items: np.ndarray) -> tuple[Relevance, np.ndarray]:
        """A sequence model that has all of `items`, and their codes in it."""
        if items.max() < len(self.catalogue):
            return self.relevance, np.maximum(items, 0)
        return self._with_blank, np.clip(items, 0, len(self.catalogue))

    @cached_property
    def _with_blank(self) -> Relevance:
        return self.relevance.with_new_items(np.zeros((1, 0), "f4"))

    def _values(
        self, batch: StateBatch, items: np.ndarray, query: Query
    ) -> tuple[np.ndarray, Pairs | None]:
        values, pairs = np.zeros(items.shape, np.float32), None
        if self.value is not None:
            pairs = self.value.features.pairs(batch, items, self.relevance)
            values = (query.draw or ValueModel.values)(self.value, pairs)
        if self.critic_weight:
            values = values + self.critic_weight * self.critic(batch, items)
        return values, pairs

    def _goes_last(self, batch: StateBatch, items: np.ndarray) -> np.ndarray:
        if self.repeats.allowed and self.repeats.allowed_in_session:
            return np.zeros(items.shape, bool)
        seen = seen_among(*histories(batch), items)
        return seen == SEEN_THIS_SESSION if self.repeats.allowed else seen > 0

    def _retrieve(
        self, batch: StateBatch, query: Query, strength: float, slots: int, pinned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shortlist, then the most relevant of the rest, as many as the list could need."""
        pool, relevance, barred = self._pool(batch, query)
        open_ = relevance + barred
        needed = open_.shape[1] if query.rules.limits else query.k + (query.rules.max_shift or 0)
        relevant = best_columns(open_, max(MOST_RELEVANT, needed))
        short = [relevant[:, :MOST_RELEVANT]]
        if open_.shape[1] > MOST_RELEVANT and (strength or slots):
            if self.value is not None:
                lift = np.float32(strength) * self.value.item_values
                short.append(
                    best_columns(open_ + (lift if pool is None else lift[pool]), _MOST_VALUABLE)
                )
            if self.policy is not None and pool is None:
                proposed = self._proposals(batch) @ self.catalogue.keys
                short.append(best_columns(proposed + barred, max(self._selected, slots)))
        columns = np.hstack([*short, relevant[:, MOST_RELEVANT:]])
        rows = np.arange(batch.size)[:, None]
        items = columns if pool is None else pool[rows, columns]
        items = np.where(np.isinf(open_[rows, columns]), -1, items)
        if pool is not None and ((items >= 0).sum(axis=1) < query.k).any():
            return replace(self, index=None)._retrieve(batch, query, strength, slots, pinned)

        added = pinned if query.trials is None else np.hstack([pinned, query.trials])
        relevance = relevance[rows, columns]
        if added.size:
            relevance = np.hstack([self._relevance(batch, added), relevance])
        items = distinct(np.hstack([added, items], dtype="i4"))
        if query.trials is not None and not self.repeats.allowed:
            items[(seen_among(*histories(batch), items) > 0) & ~np.isin(items, pinned)] = -1
        shortlisted = added.shape[1] + sum(part.shape[1] for part in short)
        tier = np.where(np.arange(items.shape[1]) < shortlisted, SHORTLIST, REST)
        return items, relevance, np.tile(tier, (batch.size, 1))

    def _pool(
        self, batch: StateBatch, query: Query
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """Where to retrieve from (None for everything), its relevance, and −inf for the barred."""
        rules, bars_seen = query.rules, query.rules.exclude_seen or not self.repeats.allowed
        if self.index is not None and rules.limits is None:
            assert batch.sequence is not None
            rows = batch.requests.end[:, None] - 1 - np.arange(_LATEST)
            own = np.where(
                rows >= batch.requests.start[:, None], batch.timeline.item[rows.clip(0)], -1
            )
            found = self.index.shortlist(self.relevance.retrieval(batch.sequence), SEARCHED)
            pool = distinct(np.hstack([found, own], dtype="i4"))
            is_open = allowed(
                pool, batch, replace(query, rules=replace(rules, exclude_seen=bars_seen))
            )
            return pool, self._relevance(batch, pool), np.where(is_open, 0, -np.inf).astype("f4")
        relevance = self._relevance(batch, None)
        barred = np.zeros_like(relevance)
        if len(rules.exclude) or rules.matching is not None:
            barred[:, ~rules.allows(np.arange(len(self.catalogue)))] = -np.inf
        if query.excluded is not None:
            row, column = np.nonzero((query.excluded >= 0) & (query.excluded < barred.shape[1]))
            barred[row, query.excluded[row, column]] = -np.inf
        if bars_seen:
            shift_seen(barred, *histories(batch), np.array([0, -np.inf, -np.inf], "f4"))
        elif not self.repeats.allowed_in_session:  # so that they take no room on the shortlist
            shift_seen(barred, *histories(batch), np.array([0, 0, -1e3], "f4"))
        return None, relevance, barred

    def _proposals(self, batch: StateBatch) -> np.ndarray:
        """The actor's query, which multiplies the catalogue's keys."""
        assert self.policy is not None
        own, shift = self.policy.propose(self.encoder.vectors(batch))
        return np.asarray(shift if own is None else own + shift)

    @property
    def _selected(self) -> int:
        """How many of the actor's favourites the value selects among."""
        if self.policy is None or self.policy.nets.critic is None:
            return 1
        if self.value is None:
            return self.policy.algorithm.candidates
        return getattr(self.policy.algorithm.settings, "candidates", PAGE)

    def _with_slots(
        self, candidates: Candidates, batch: StateBatch, query: Query, slots: int
    ) -> Candidates:
        """The policy's own best lead the list: of the actor's favourites, the most valuable."""
        items, rows = candidates.items, np.arange(batch.size)[:, None]
        is_open = (candidates.tier == SHORTLIST) & allowed(items, batch, query)
        is_open &= ~np.isin(items, query.rules.pinned)
        liking = candidates.value
        if self.policy is not None:
            keys = self.catalogue.keys.T[np.clip(items, 0, len(self.catalogue) - 1)]
            liking = (keys @ self._proposals(batch)[..., None])[..., 0]
        order = np.argsort(np.where(is_open, -liking, np.inf), axis=1, kind="stable")
        best = order[:, : max(self._selected, slots)]
        if self._selected > 1:
            values = np.where(is_open, candidates.value, -np.inf)[rows, best]
            best = best[rows, np.argsort(-values, axis=1, kind="stable")]
        best, tier = best[:, :slots], candidates.tier.copy()
        places = np.arange(best.shape[1]) - slots
        tier[rows, best] = np.where(is_open[rows, best], places, tier[rows, best])
        return candidates._replace(tier=tier)


def _advantages(algorithm: Any, nets: Any, _: Any, states: jax.Array, vectors: jax.Array) -> Any:
    """Any method's critic, against an item of which nothing is known."""
    critic = getattr(nets.critic, "q", nets.critic)
    blank = jax.numpy.zeros_like(vectors[:, :1])
    values = critic(states[:, None], jax.numpy.concatenate([blank, vectors], axis=1))
    values = values.mean(0) if values.ndim == 3 else values
    return values[:, 1:] - values[:, :1]
