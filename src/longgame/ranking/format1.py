"""The scorer of a model saved in format 1, which gives the lists that it always gave.

Its policy's order is by its logits, with the best few then put in the critic's order. That fills
the first `departure` places of a list, and the reconstructed behaviour fills the rest.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longgame.core.errors import InputError
from longgame.offline.trained import Trained
from longgame.ranking.candidates import (
    BARRED,
    PAGE,
    SEEN,
    SHORTLIST,
    Candidates,
    Query,
    Repeats,
    relevance_of,
    with_trials,
)
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.pipeline import allowed
from longgame.ranking.scoring import best_columns, distinct, histories, shift_seen
from longgame.state.encoder import StateBatch, StateEncoder

FIT_AGAIN = "This model was saved by an earlier Longgame and holds no {}. Fit it again."
_LAST = -1e4  # its scores mark an item that goes behind all others so


@dataclass(frozen=True, eq=False)
class Format1Scorer:
    encoder: StateEncoder
    catalogue: Catalogue
    repeats: Repeats
    repeat_odds: tuple[float, float]  # logs, for an item seen earlier and one seen in this session
    policy: Trained
    imitation: Trained  # the policy itself, where that reconstructs the behaviour
    departure: int
    selected: int  # how many the critic orders
    trend: float  # the share of the behaviour's score that is recent popularity alone
    strength: float = 0.0
    temperature: float = 0.3
    value: None = None

    def candidates(self, batch: StateBatch, query: Query) -> Candidates:
        if query.strength:
            raise InputError(FIT_AGAIN.format("values for a strength to weigh"))
        pinned = np.tile(query.rules.pinned, (batch.size, 1))
        everything = np.tile(np.arange(len(self.catalogue)), (batch.size, 1))
        items = everything if query.among is None else query.among
        items = distinct(np.hstack([items, pinned], dtype="i4"))
        if query.scores is not None:
            scores = relevance_of(np.hstack([query.scores, np.full(pinned.shape, -np.inf)]))
        else:
            scores = self._list_scores(batch, items, query)
        scores = np.where(np.isinf(scores) & np.isin(items, pinned), _LAST, scores)
        tier = np.where(np.isinf(scores), BARRED, np.where(scores < _LAST / 2, SEEN, SHORTLIST))
        if query.trials is not None:
            scores = with_trials(scores, items, tier, query.trials)
        return Candidates(items, np.nan_to_num(scores, neginf=0), np.zeros(items.shape), tier)

    def behaviour(self, batch: StateBatch) -> np.ndarray:
        query = self.imitation.propose(self.encoder.vectors(batch)).behaviour
        logits = np.asarray(query) @ self.catalogue.keys
        shift_seen(logits, *histories(batch), np.array([0, *self.repeat_odds], "f4"))
        return logits

    def with_new_items(self, catalogue: Catalogue, features: np.ndarray) -> "Format1Scorer":
        return replace(self, catalogue=catalogue)

    def _list_scores(self, batch: StateBatch, items: np.ndarray, query: Query) -> np.ndarray:
        catalogue, states = self.catalogue, self.encoder.vectors(batch)
        if items.max() >= len(catalogue):
            catalogue = catalogue.with_new([""])
        rows, codes = np.arange(batch.size)[:, None], np.clip(items, 0, len(catalogue) - 1)
        is_allowed = allowed(items, batch, query)
        barred = -np.inf if query.among is None else _LAST
        again = self.repeat_odds[1] if self.repeats.allowed_in_session else _LAST
        shifts = [0, self.repeat_odds[0], again] if self.repeats.allowed else [0, barred, barred]

        def scored(vector: Any) -> np.ndarray:
            scores = vector @ catalogue.keys
            shift_seen(scores, *histories(batch), np.array(shifts, "f4"))
            return np.where(is_allowed, scores[rows, codes], -np.inf)

        own, shift = self.policy.propose(states)
        logged = own if self.imitation is self.policy else self.imitation.propose(states).behaviour
        rest = scored(self._with_trend(logged)).astype(np.float64)
        if query.strength == 0 or not self.departure:
            return rest
        policy = scored(shift if own is None else self._with_trend(own) + shift)
        best = best_columns(policy, max(self.departure, self.selected))
        policy = policy.astype(np.float64)
        if self.selected > 1:
            page = best[:, : self.selected]
            # Always the same width, since each new one would be compiled.
            asked = codes[rows, page][:, np.arange(self.selected) % page.shape[1]]
            values = self.policy.value(states, catalogue.vectors[asked])
            values = (values * self.policy.value_scale.unit + catalogue.effect[asked])[
                :, : page.shape[1]
            ]
            lifted = _lowest(policy[rows, page]) + values - values.min(axis=1, keepdims=True)
            policy[rows, page] = np.where(
                policy[rows, page] > _LAST / 2, lifted, policy[rows, page]
            )
        if self.departure >= PAGE:
            return policy
        order = np.argsort(-policy[rows, best], axis=1, kind="stable")
        lead = best[rows, order[:, : min(self.departure, query.k)]]
        first, top = policy[rows, lead], np.maximum(rest.max(axis=1, keepdims=True), _LAST)
        lifted = first - _lowest(first) + top + 1
        rest[rows, lead] = np.where(first > _LAST / 2, lifted, rest[rows, lead])
        return rest

    def _with_trend(self, query: Any) -> np.ndarray:
        mixed = (1 - self.trend) * np.asarray(query)
        mixed[:, self.catalogue.vectors.shape[1]] += self.trend
        return mixed


def _lowest(scores: np.ndarray) -> np.ndarray:
    """Of each row's items that do not go last."""
    return np.where(scores > _LAST / 2, scores, -_LAST).min(axis=1, keepdims=True)
