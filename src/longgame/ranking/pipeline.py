"""The one way from requests to lists, which recommending, judging and serving all take.

candidates → relevance + strength × value → rules → a list, with its probabilities
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longgame.core.errors import InputError
from longgame.ranking.candidates import BARRED, Candidates, Query, Scorer
from longgame.ranking.placement import place
from longgame.ranking.rules import ItemCodes
from longgame.ranking.scoring import histories, seen_among
from longgame.state.encoder import StateBatch
from longgame.state.feature_context import chunks

_SCORES_AT_ONCE, _REQUESTS_AT_ONCE = 4_000_000, 256


class Ranking(NamedTuple):
    """One row a request, best first. Places with no item left to fill them hold −1."""

    items: np.ndarray
    scores: np.ndarray
    values: np.ndarray
    probability: np.ndarray  # of the item's place, given those above it


class Ranked(NamedTuple):
    """A ranking with what it was made from: `columns` are the listed items' among `candidates`."""

    ranking: Ranking
    candidates: Candidates
    columns: np.ndarray


def rank(scorer: Scorer, batch: StateBatch, query: Query) -> Ranking:
    """The lists for any number of requests."""
    parts = [rank_together(scorer, *part).ranking for part in batches(scorer, batch, query)]
    return Ranking(*map(np.concatenate, zip(*parts, strict=True)))


def batches(scorer: Scorer, batch: StateBatch, query: Query) -> Iterator[tuple[StateBatch, Query]]:
    """Few enough requests at a time to score all of their candidates."""
    width = len(scorer.catalogue) if query.among is None else 50 * query.among.shape[1]
    size = next((n for n in (_REQUESTS_AT_ONCE, 32) if n * width <= _SCORES_AT_ONCE), 8)
    names = "among", "scores", "excluded", "uniforms", "trials"
    arrays = {name: rows for name in names if (rows := getattr(query, name)) is not None}
    for part in chunks(batch.size, size):
        yield batch.select(part), replace(query, **{name: arrays[name][part] for name in arrays})


def rank_together(scorer: Scorer, batch: StateBatch, query: Query) -> Ranked:
    """The lists for one of `batches`."""
    candidates = permitted(scorer.candidates(batch, query), batch, query)
    strength = scorer.strength if query.strength is None else query.strength
    score = candidates.relevance + strength * candidates.value
    temperature = scorer.temperature if query.temperature is None else query.temperature
    columns, probability = place(
        candidates,
        score,
        query.rules,
        query.k,
        temperature=0 if query.uniforms is None else temperature,
        uniforms=query.uniforms,
    )
    cells = np.arange(len(columns))[:, None], columns
    scores, tier = score[cells].astype(np.float64), candidates.tier[cells]
    # Scores still fall where a list passes from one tier to the next.
    rises = np.diff(scores, axis=1)
    rises = np.where((np.diff(tier, axis=1) > 0) & (rises > 0), rises + 1, 0)
    scores[:, 1:] -= rises.cumsum(axis=1)
    items = np.where(columns >= 0, candidates.items[cells], -1)
    return Ranked(Ranking(items, scores, candidates.value[cells], probability), candidates, columns)


def uncertainty(scorer: Scorer, ranked: Ranked) -> np.ndarray | None:
    """The standard deviations of the listed items' values, if the scorer has a value model."""
    if scorer.value is None or (pairs := ranked.candidates.pairs) is None:
        return None
    return scorer.value.sds(pairs.at(ranked.columns))


def require_pins(codes: ItemCodes, batch: StateBatch, query: Query) -> None:
    """Refuse a request whose user may not see an item that it pins."""
    pinned = query.rules.pinned
    if len(pinned) and len(seen := pinned[~allowed(pinned[None], batch, query)[0]]):
        raise InputError(
            f"The rules contradict each other: pin has {codes.ids(seen)[0]!r}, which "
            "exclude_seen rules out."
        )


def permitted(candidates: Candidates, batch: StateBatch, query: Query) -> Candidates:
    """Bars what the rules exclude, whatever the scorer made of them."""
    is_allowed = allowed(candidates.items, batch, query)
    return candidates._replace(tier=np.where(is_allowed, candidates.tier, BARRED))


def allowed(items: np.ndarray, batch: StateBatch, query: Query) -> np.ndarray:
    is_allowed = query.rules.allows(items)
    if query.rules.exclude_seen:
        is_allowed &= seen_among(*histories(batch), items.astype("i4")) == 0
    if query.excluded is not None:
        for row in np.flatnonzero((query.excluded >= 0).any(axis=1)):
            is_allowed[row] &= ~np.isin(items[row], query.excluded[row])
    return is_allowed
