"""Lists that explore: sampled, and following the value function that each user has drawn."""

from dataclasses import replace

import numpy as np

from longgame.live.arms import Lists
from longgame.live.catalogue import LiveCatalogue
from longgame.live.draws import NO_DRAW, noise, noise_names
from longgame.live.jobs import Group
from longgame.ranking.pipeline import rank_together, uncertainty
from longgame.ranking.placement import place
from longgame.value.features import Pairs
from longgame.value.model import ValueModel

_RARE_BELOW, _TRIALS, _POOL = 20, 2, 256
_SHARED_NAME = 2**32  # no item's
_OTHER_DRAWS = 3


class Explorer:
    def __init__(self, catalogue: LiveCatalogue, exploration: float) -> None:
        self._catalogue, self._exploration = catalogue, exploration

    def lists(self, group: Group, draws: np.ndarray, uniforms: np.ndarray) -> Lists:
        scorer, shifts = self._catalogue.fitted.scorer, []

        def drawn(model: ValueModel, pairs: Pairs) -> np.ndarray:
            names = self._names(group, pairs.items)
            others = (np.full(len(draws), n + 1) for n in range(_OTHER_DRAWS))
            shifts.extend(_errors(model, pairs, each, names) for each in (draws, *others))
            return model.values(pairs) + shifts[0]

        query = replace(group.query, uniforms=uniforms, draw=drawn)
        if query.scores is None and query.strength != 0:
            query = replace(query, trials=self._trials(group, draws))
        ranked = rank_together(scorer, group.batch, query)
        items, _, values, probability = ranked.ranking
        strength = scorer.strength if query.strength is None else query.strength
        if not shifts:
            return Lists(items, probability, probability, strength=strength)
        candidates, columns = ranked.candidates, ranked.columns
        mean = candidates.relevance + strength * (candidates.value - shifts[0])
        chances = [
            place(
                candidates,
                mean + strength * shift,
                query.rules,
                query.k,
                temperature=scorer.temperature,
                given=columns,
            ).probability.cumprod(axis=1)
            for shift in (0, *shifts)
        ]
        joint = (1 - self._exploration) * chances[0] + self._exploration * np.mean(chances[1:], 0)
        above = np.pad(joint[:, :-1], [(0, 0), (1, 0)], constant_values=1)
        values = values - np.take_along_axis(shifts[0], columns, 1)
        sds = uncertainty(scorer, ranked)
        return Lists(items, probability, joint / np.maximum(above, 1e-300), values, sds, strength)

    def _names(self, group: Group, items: np.ndarray) -> np.ndarray:
        names, known = self._catalogue.names.take(items, mode="clip"), len(self._catalogue)
        for row in np.flatnonzero((items >= known).any(axis=1)):
            is_unknown = items[row] >= known
            unknown = noise_names(group.jobs[row].codes.unknown)
            names[row, is_unknown] = unknown[items[row, is_unknown] - known]
        return names

    def _trials(self, group: Group, draws: np.ndarray) -> np.ndarray | None:
        """Each draw's own few among the unfamiliar items."""
        catalogue, among = self._catalogue, group.query.among
        if among is None:
            pool = np.flatnonzero(catalogue.offered & (catalogue.logged < _RARE_BELOW))
            pool = pool[np.lexsort((catalogue.names[pool], catalogue.logged[pool]))][:_POOL]
            among = np.tile(pool, (len(draws), 1))
        is_rare = (among >= len(catalogue)) | (
            catalogue.logged.take(among, mode="clip") < _RARE_BELOW
        )
        is_open = is_rare & (among >= 0) & (draws != NO_DRAW)[:, None]
        if not is_open.any():
            return None
        luck = np.where(is_open, noise(draws, ~self._names(group, among), 1)[..., 0], -np.inf)
        best = np.argsort(-luck, axis=1)[:, :_TRIALS]
        return np.take_along_axis(np.where(is_open, among, -1), best, 1)


def _errors(model: ValueModel, pairs: Pairs, draws: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Each draw's values, less the posterior mean's."""
    belief, features = model.belief, model.features
    shared = noise(draws, np.full((len(draws), 1), _SHARED_NAME), belief.errors.shape[1])[:, 0]
    has_no_slot = features.slot[features.known(pairs.items)] < 0
    own = belief.unseen_sd * noise(draws, names, 1)[..., 0] * has_no_slot
    return model.values(pairs, shared @ belief.errors.T) + own
