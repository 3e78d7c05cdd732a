"""The lists that need no exploring: the frozen model's, and those of the control arm."""

from typing import NamedTuple

import numpy as np

from longgame.live.lists.jobs import Group
from longgame.ranking.candidates import BARRED, SEEN, SHORTLIST, Candidates, Scorer
from longgame.ranking.pipeline import permitted, rank_together, uncertainty
from longgame.ranking.placement import place
from longgame.ranking.scoring import distinct, histories, seen_among


class Lists(NamedTuple):
    """One row a request, with −1 for an item where nothing was left."""

    items: np.ndarray
    probability: np.ndarray
    marginal: np.ndarray | None = None  # the probability without the held draw
    values: np.ndarray | None = None
    sds: np.ndarray | None = None
    strength: float | None = None


def frozen_lists(scorer: Scorer, group: Group) -> Lists:
    """Exactly what `Model.recommend` gives."""
    ranked = rank_together(scorer, group.batch, group.query)
    items, _, values, probability = ranked.ranking
    strength = scorer.strength if group.query.strength is None else group.query.strength
    sds = uncertainty(scorer, ranked)
    return Lists(items, probability, None, None if sds is None else values, sds, strength)


def control_lists(scorer: Scorer, group: Group, uniforms: np.ndarray) -> Lists:
    """The caller's order, or where there is none, draws from the reconstructed behaviour.

    The request's rules hold here too, since they are the caller's and not Longgame's.
    """
    jobs, batch, query = group
    if query.among is None:
        score = scorer.behaviour(batch)
        among = np.tile(np.arange(score.shape[1]), (batch.size, 1))
    elif query.scores is None:
        among = np.full_like(query.among, -1)
        for row, job in enumerate(jobs):
            given = list(dict.fromkeys(job.codes.of("candidates", job.request.offered).tolist()))
            among[row, : len(given)] = given
        score = np.zeros(among.shape)  # and ties go to the earlier
    else:
        among, score = query.among, query.scores
    pinned = np.tile(query.rules.pinned, (batch.size, 1))
    items = distinct(np.hstack([among, pinned], dtype="i4"))
    score = np.pad(score, [(0, 0), (0, pinned.shape[1])])
    tier = np.full(items.shape, SHORTLIST)
    if query.among is None and not scorer.repeats.allowed:
        is_seen = seen_among(*histories(batch), items) > 0
        tier[is_seen] = np.where(np.isin(items[is_seen], pinned), SEEN, BARRED)
    candidates = permitted(Candidates(items, score, np.zeros(items.shape), tier), batch, query)
    temperature = float(query.among is None)
    columns, probability = place(
        candidates, score, query.rules, query.k, temperature=temperature, uniforms=uniforms
    )
    return Lists(np.where(columns >= 0, np.take_along_axis(items, columns, 1), -1), probability)
