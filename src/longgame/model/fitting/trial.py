"""Lists made just before some late events, to see what a strength costs and what it would show.

Only which items came next is used, never their rewards, so those can still judge the result.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longgame.model.fitting.prepare import Prepared
from longgame.ranking.candidates import BARRED, PAGE, SHORTLIST, Candidates, Query
from longgame.ranking.pipeline import batches, permitted
from longgame.ranking.placement import place
from longgame.ranking.rules import Rules
from longgame.ranking.scorer import ValueScorer
from longgame.state.feature_context import FeatureContext, some_rows
from longgame.value.features import Pairs
from longgame.value.model import ValueModel

_MOST_SCORES = 100_000_000
_MOST_EVENTS = {True: 6_000, False: 2_000}  # by whether they are people's own choices
_RESERVE = 0.25  # of the room under the floor, kept back because later periods differ
_RARE, _MOST_FIRST_PLACES = 0.001, 0.1  # a share of the events, and of the lists
_TEMPERATURES, _SAMPLING_COST = (1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1), 0.05
_CLEAR_OF_CHANCE = 1.5


@dataclass(frozen=True, eq=False)
class Trial:
    candidates: Candidates
    item: np.ndarray  # that came next
    user: np.ndarray
    is_rare: np.ndarray  # by item

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        log: FeatureContext,
        scorer: ValueScorer,
        start: int,
        rows: np.ndarray,
    ) -> "Trial":
        """Before the events at `rows`, among the items that were known at `start`."""
        timeline, count = log.timeline, len(scorer.catalogue)
        rows = some_rows(
            rows, int(np.clip(_MOST_SCORES // count, 300, _MOST_EVENTS[prepared.is_chosen]))
        )
        unknown = np.arange(np.searchsorted(prepared.known_from, start), count)
        whole = log.before(rows, scorer.catalogue.vectors), Query(rules=Rules(unknown))
        parts = [permitted(scorer.candidates(*part), *part) for part in batches(scorer, *whole)]
        *columns, pairs = zip(*parts, strict=True)
        joined = None if pairs[0] is None else Pairs(*map(np.concatenate, zip(*pairs, strict=True)))
        candidates = Candidates._make([*map(np.concatenate, columns), joined])
        is_rare = np.bincount(timeline.item, minlength=count) < _RARE * len(timeline)
        return cls(candidates, timeline.item[rows], timeline.user[rows], is_rare)

    def hits(self, strength: float, places: int = 0, noise: np.ndarray | float = 0.0) -> np.ndarray:
        """Whether each event's item was on the first page, with `places` of the policy's slots."""
        items, tier = self.candidates.items, self._tier(places)
        score = self.candidates.relevance + strength * self.candidates.value + noise
        is_it = (items == self.item[:, None]) & (tier < BARRED)
        own = np.arange(len(items))[:, None], is_it.argmax(axis=1)[:, None]
        is_ahead = (tier < tier[own]) | ((tier == tier[own]) & (score > score[own]))
        return is_it.any(axis=1) & (is_ahead.sum(axis=1) < PAGE)

    def keeps_relevance(self, floor: float, strength: float, places: int = 0) -> bool:
        """Whether the hit rate clears the floor by a standard error, and no rare item leads many
        lists. A floor means nothing where relevance does no better than chance."""
        if not floor or self._plain.mean() < _CLEAR_OF_CHANCE * min(PAGE / len(self.is_rare), 0.5):
            return True
        share = 1 - (1 - floor) * (1 - _RESERVE)
        surplus = self.hits(strength, places) - share * self._plain
        totals = np.bincount(np.unique(self.user, return_inverse=True)[1], surplus)
        if totals.sum() < np.sqrt(len(totals)) * totals.std():
            return False
        return self._rare_leads(strength) <= max(_MOST_FIRST_PLACES, self._rare_leads(0))

    def temperature(self, strength: float, places: int) -> float:
        """The highest at which sampling costs no more than about 5% of the hit rate."""
        noise = np.random.default_rng(0).gumbel(size=(3, *self.candidates.items.shape))
        wanted = (1 - _SAMPLING_COST) * self.hits(strength, places).mean()
        for temperature in _TEMPERATURES:
            if np.mean([self.hits(strength, places, temperature * g) for g in noise]) >= wanted:
                break
        return temperature

    def shifts(self, value: ValueModel, strengths: Iterable[float]) -> np.ndarray:
        """By strength, how far the mean φ of what is seen of a sorted list moves from that at 0."""
        pairs, features = self.candidates.pairs, value.features
        assert pairs is not None
        values, means = value.values(pairs), []
        for each in (0, *strengths):
            columns = self._listed(self.candidates.relevance + each * values, len(value.attention))
            shown = pairs.at(columns)
            attention = value.attention[: columns.shape[1]].astype("f4")
            slot = features.slot[features.known(shown.items)]
            own = np.bincount(
                slot.ravel() + 1, np.tile(attention, len(slot)), features.size - features.shared + 1
            )
            means.append(np.append(features.mixed(shown, attention).mean(0), own[1:] / len(slot)))
        return np.array(means[1:]) - means[0]

    @cached_property
    def _plain(self) -> np.ndarray:
        return self.hits(0)

    def _tier(self, places: int) -> np.ndarray:
        tier = self.candidates.tier
        return np.where((tier < 0) & (tier >= tier.min() + places), SHORTLIST, tier)

    def _listed(self, score: np.ndarray, k: int) -> np.ndarray:
        return place(self.candidates._replace(tier=self._tier(0)), score, Rules(), k).columns

    def _rare_leads(self, strength: float) -> float:
        """The largest share of first places that one rare item gets."""
        first = self._listed(self.candidates.relevance + strength * self.candidates.value, 1)
        items = np.take_along_axis(self.candidates.items, first, 1).ravel()
        counts = np.bincount(items.clip(0), minlength=len(self.is_rare))
        return float((counts * self.is_rare).max() / len(items))
