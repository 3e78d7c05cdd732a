"""What passes along the pipeline: a query in, and candidates with their scores on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from longgame.ranking.catalogue import Catalogue
from longgame.ranking.rules import Rules
from longgame.state.encoder import StateBatch, StateEncoder
from longgame.value.features import Pairs
from longgame.value.model import ValueModel

PAGE = 10  # the hit rate's cut-off
# A list takes from the lowest tier that has anything left. The policy's own slots are below 0.
SHORTLIST, REST, SEEN, BARRED = range(4)
_TRIAL_HANDICAP = 1.0  # against the most relevant item


@dataclass(frozen=True, eq=False)
class Query:
    """What is asked for a batch of requests. Arrays have a row for each request.

    Items are catalogue positions. One past the catalogue's end is unknown, and −1 is padding.
    """

    k: int = PAGE
    among: np.ndarray | None = None  # the caller's candidates; by default they are retrieved
    scores: np.ndarray | None = None  # the caller's, for `among`
    strength: float | None = None  # by default the scorer's own
    rules: Rules = field(default_factory=Rules)
    excluded: np.ndarray | None = None  # beyond those that the rules exclude for everyone
    uniforms: np.ndarray | None = None  # one for each place, to sample the list by
    temperature: float | None = None
    draw: Callable[[ValueModel, Pairs], np.ndarray] | None = None  # in place of the mean values
    trials: np.ndarray | None = None  # unfamiliar items, let in as if they were relevant


class Candidates(NamedTuple):
    """One row a request. A place is filled by relevance + strength × value, within its tier."""

    items: np.ndarray
    relevance: np.ndarray
    value: np.ndarray
    tier: np.ndarray
    pairs: Pairs | None = None  # for whatever else the value model is to say of them


class Repeats(NamedTuple):
    """Whether an item that the user has had may be shown again, and within the same session."""

    allowed: bool = True
    allowed_in_session: bool = False


class Scorer(Protocol):
    """Gives the pipeline its candidates, with their relevance and value."""

    @property
    def encoder(self) -> StateEncoder: ...

    @property
    def catalogue(self) -> Catalogue: ...

    @property
    def repeats(self) -> Repeats: ...

    @property
    def strength(self) -> float: ...

    @property
    def temperature(self) -> float: ...

    @property
    def departure(self) -> int:
        """How many first places the policy fills with its own best."""

    @property
    def value(self) -> ValueModel | None: ...

    def candidates(self, batch: StateBatch, query: Query) -> Candidates:
        """The query's own in their order and then its pinned items, or else enough retrieved."""

    def behaviour(self, batch: StateBatch) -> np.ndarray:
        """The logits with which the logged behaviour would show each item of the catalogue."""

    def with_new_items(self, catalogue: Catalogue, features: np.ndarray) -> "Scorer":
        """For a longer catalogue. `features` describe its new items to the sequence model."""


def with_trials(
    relevance: np.ndarray, items: np.ndarray, tier: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    """The items on trial count as nearly as relevant as the best."""
    is_tried = (items[..., None] == trials[:, None]).any(axis=2) & (tier < SEEN)
    best = np.where(tier < SEEN, relevance, -np.inf).max(axis=1, keepdims=True)
    return np.where(is_tried, np.maximum(relevance, best - _TRIAL_HANDICAP), relevance)


def relevance_of(
    scores: np.ndarray, knots: np.ndarray | None = None, appeal: np.ndarray | None = None
) -> np.ndarray:
    """A caller's scores as logits, in the same order. −inf is padding.

    They follow the curve that the log showed, if most lie in its range. Otherwise only their ranks
    count, as if each item's share of attention fell in proportion to its rank.
    """
    order = np.argsort(-scores, axis=1, kind="stable")
    falling = np.take_along_axis(scores, order, 1)
    is_lower = np.ones(scores.shape, bool)
    is_lower[:, 1:] = falling[:, 1:] < falling[:, :-1]
    ranks = np.empty(scores.shape)
    places = np.maximum.accumulate(is_lower * np.arange(1, scores.shape[1] + 1), axis=1)
    np.put_along_axis(ranks, order, places, 1)
    if knots is None or appeal is None or not len(knots):
        return -np.log(ranks)
    is_inside = (scores >= knots[0]) & (scores <= knots[-1])
    is_familiar = 2 * is_inside.sum(axis=1) >= np.isfinite(scores).sum(axis=1)
    # Beyond the curve's ends it is flat, and there the ranks keep the order.
    curved = np.interp(scores, knots, appeal) - 1e-3 * np.log(ranks)
    return np.where(is_familiar[:, None], curved, -np.log(ranks))
