"""Lists that explore: sampled, and following the value function that each user has drawn.

    score = relevance + the item's lift + strength × (value + the draw's error)

Sampling adds noise to the scores. Under a draw, most of that noise is held with it and the list is
sampled cooler. Across users the lists are about as varied, but each user keeps to the same items
and kinds of item, which fresh noise would never let a draw do.

A few unfamiliar items are let in as if they were relevant: those that have proved themselves, and
those that the user's draw rates highly.
"""

from dataclasses import replace

import numpy as np

from longgame.live.catalogue import RARE_BELOW, LiveCatalogue
from longgame.live.draws import MEMBERS, NO_DRAW, noise, noise_names
from longgame.live.learning.learnt import Learnt
from longgame.live.lists.arms import Lists
from longgame.live.lists.jobs import Group
from longgame.live.lists.posterior import LivePosterior, probe_of
from longgame.ranking.candidates import SEEN, SHORTLIST, Candidates, Scorer
from longgame.ranking.pipeline import permitted
from longgame.ranking.placement import Placed, place
from longgame.ranking.rules import Rules

OTHER_DRAWS = 32  # the most over which a probability is averaged, to have it without the draw
_FEWEST_OTHERS, _OTHERS_SCORES = 4, 512  # with many candidates, a request affords fewer
_PROVEN, _TRIED, _POOL = 4, 2, 256
_COOLER = 0.5  # the temperature under a draw, as a share of the model's
_HELD_SD = np.pi / np.sqrt(6) * np.sqrt(1 - _COOLER**2)  # the rest of a Gumbel's spread
_KIND_NAME = 2**33  # above every item's name, and every column's
_PROMISING = 0.4  # in logits: what earns an unfamiliar item its place among the candidates


class Explorer:
    def __init__(self, catalogue: LiveCatalogue, exploration: float) -> None:
        self._catalogue, self._exploration = catalogue, exploration
        self._probe = probe_of(catalogue.fitted)
        self.adopt(Learnt())

    def adopt(self, learnt: Learnt) -> None:
        """Call after learning, and after the catalogue has changed."""
        self.posterior = LivePosterior.of(self._catalogue, learnt, self._probe)
        catalogue, scorer = self._catalogue, self.posterior.scorer
        self._size = len(catalogue)
        lift, sd = learnt.responses.at(catalogue.names)
        # The last of each stands for any unknown item.
        self._merit, sd = (
            np.append(lift, 0),
            np.hypot(sd, scorer.strength * self.posterior.unseen_sd),
        )
        self._is_rare = np.append(catalogue.logged < RARE_BELOW, True)
        if (value := scorer.value) is not None:
            # Only what traffic has shown counts, since the log knows these items too little.
            slot = value.features.slot
            own = (value.belief.mean - self.posterior.caution)[value.features.shared + slot]
            self._merit += scorer.strength * own * (slot >= 0)
        pool = np.flatnonzero(self._is_rare[:-1] & catalogue.offered)
        hope = self._merit[pool] + 2 * sd[pool] + 0.1 * (pool >= catalogue.modelled)
        self._pool = pool[np.lexsort((catalogue.names[pool], -hope.round(3)))][:_POOL]

    def lists(self, group: Group, draws: np.ndarray, uniforms: np.ndarray) -> Lists:
        """`draws` has a row of each request's own, and then `OTHER_DRAWS` rows of others."""
        if self._size != len(self._catalogue):
            self.adopt(self.posterior.learnt)
        scorer, (_, batch, query) = self.posterior.scorer, group
        strength = scorer.strength if query.strength is None else query.strength
        if query.strength != 0 and query.scores is None and query.rules.max_shift is None:
            query = replace(query, trials=self._trials(group, draws[0]))
        found = permitted(_without_slots(scorer.candidates(batch, query), scorer), batch, query)
        score = found.relevance + strength * found.value

        def placed(scores: np.ndarray, **how: np.ndarray) -> Placed:
            return place(found, scores, query.rules, query.k, temperature=scorer.temperature, **how)

        if query.strength == 0:
            columns, probability = placed(score, uniforms=uniforms)
            marginal = probability
        else:
            draws = draws[: 1 + max(_OTHERS_SCORES // score.shape[1], _FEWEST_OTHERS)]
            shift, drawn = self._shifts(group, found, draws, strength)
            mean = score + shift
            own, *others = np.where(draws[..., None] == NO_DRAW, mean, (mean + drawn) / _COOLER)
            columns, probability = placed(own, uniforms=uniforms)
            # The request's own draw is among those averaged, which keeps inverse weights unbiased.
            others[0] = np.where((draws[0] != NO_DRAW)[:, None], own, others[0])
            if _is_plain(found, query.rules, columns) and scorer.temperature:
                logits = np.array([mean, *others]) / scorer.temperature
                joint = _prefix_probabilities(logits, found.tier, columns)
            else:
                each = [placed(scores, given=columns).probability for scores in (mean, *others)]
                joint = np.cumprod(each, axis=2)
            mixed = joint[0] + self._exploration * (np.mean(joint[1:], axis=0) - joint[0])
            mixed[:, 1:] /= np.maximum(mixed[:, :-1], 1e-300)
            marginal = np.minimum(mixed, 1)

        cells = np.arange(len(columns))[:, None], columns
        items = np.where(columns >= 0, found.items[cells], -1)
        if scorer.value is None or found.pairs is None:
            return Lists(items, probability, marginal, strength=strength)
        sds = scorer.value.sds(found.pairs.at(columns))
        return Lists(items, probability, marginal, found.value[cells], sds, strength)

    def _shifts(
        self, group: Group, found: Candidates, draws: np.ndarray, strength: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """What is added to the scores with no draw, and what each row of `draws` adds to that."""
        posterior, value, pairs = self.posterior, self.posterior.scorer.value, found.pairs
        names = self._names(group, found.items)
        mean, sd = posterior.learnt.responses.at(names)
        sd = sd * self._is_rare.take(found.items, mode="clip")
        held = _HELD_SD * posterior.scorer.temperature
        own = noise(draws.ravel(), np.tile(names, (len(draws), 1)), 1).reshape(*draws.shape, -1)
        if value is None or pairs is None:
            return mean, np.hypot(sd, held) * own

        held /= np.sqrt(2)  # half of it is the item's own, and half is its kind's
        features, items = value.features, value.features.known(pairs.items)
        kinds = features.described[items, features.nature]
        liking = noise(draws.ravel(), np.full((draws.size, 1), _KIND_NAME), kinds.shape[2])
        by_kind = (kinds @ liking.reshape(*draws.shape, -1, 1))[..., 0]
        if group.query.strength is None and posterior.caution.any():
            mean = mean - strength * value.values(pairs, posterior.caution)
        sd = np.hypot(sd, strength * posterior.unseen_sd * (features.slot[items] < 0))
        errors = value.values(pairs, posterior.errors[_members(draws)])
        return mean, np.hypot(sd, held) * own + held * by_kind + strength * errors

    def _trials(self, group: Group, draws: np.ndarray) -> np.ndarray | None:
        among = group.query.among
        items = np.tile(self._pool, (len(draws), 1)) if among is None else among
        is_rare = self._is_rare.take(items, mode="clip") & (items >= 0)
        if not is_rare.any():
            return None
        posterior, names, rows = (
            self.posterior,
            self._names(group, items),
            items.clip(0, self._size),
        )
        lift, sd = posterior.learnt.responses.at(names)
        merit, strength = (
            np.where(rows < self._size, self._merit[rows], lift),
            posterior.scorer.strength,
        )
        drawn = merit.copy()
        if (value := posterior.scorer.value) is not None:
            slot = value.features.slot[rows]
            errors = posterior.errors[_members(draws)[:, None], value.features.shared + slot]
            drawn += strength * errors * (slot >= 0)
            sd = np.hypot(sd, strength * posterior.unseen_sd * (slot < 0))
        drawn += sd * noise(draws, names, 1)[..., 0]
        chosen = []
        for rating, count in ((merit, _PROVEN), (drawn, _TRIED)):
            best = np.argsort(np.where(is_rare, -rating, np.inf), axis=1, kind="stable")[:, :count]
            is_chosen = np.take_along_axis(is_rare & (rating > _PROMISING), best, 1)
            chosen.append(np.where(is_chosen, np.take_along_axis(items, best, 1), -1))
            np.put_along_axis(is_rare, best, np.take_along_axis(is_rare, best, 1) & ~is_chosen, 1)
        return np.hstack(chosen)

    def _names(self, group: Group, items: np.ndarray) -> np.ndarray:
        names = self._catalogue.names.take(items, mode="clip")
        for row in np.flatnonzero((items >= self._size).any(axis=1)).tolist():
            is_unknown = items[row] >= self._size
            unknown = noise_names(group.jobs[row].codes.unknown)
            names[row, is_unknown] = unknown[items[row, is_unknown] - self._size]
        return names


def _without_slots(found: Candidates, scorer: Scorer) -> Candidates:
    """The policy's slots lead by a margin and not by right, or they would never be sampled."""
    relevance, tier = found.relevance, found.tier
    if not (is_slot := tier < SHORTLIST).any():
        return found
    best = np.where(tier < SEEN, relevance, -np.inf).max(axis=1, keepdims=True)
    relevance = np.where(is_slot, best - tier / scorer.departure, relevance)
    return found._replace(relevance=relevance, tier=np.maximum(tier, SHORTLIST))


def _is_plain(found: Candidates, rules: Rules, columns: np.ndarray) -> bool:
    """Whether every place was drawn from all that was left of the first tier."""
    if rules.pin or rules.limits or rules.max_shift is not None or (columns < 0).any():
        return False
    return bool((np.take_along_axis(found.tier, columns, 1).max(1) == found.tier.min(1)).all())


def _prefix_probabilities(logits: np.ndarray, tier: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """That a plain list begins as `columns` does, for each length and each table of `logits`."""
    rows, is_left = np.arange(len(columns))[:, None], tier == tier.min(1)[:, None]
    listed, is_left[rows, columns] = logits[:, rows, columns], False
    rest = np.where(is_left, logits, -1e300)
    top = rest.max(axis=2, keepdims=True)
    rest = top + np.log(np.exp(rest - top).sum(axis=2, keepdims=True))
    totals = np.logaddexp.accumulate(np.concatenate([rest, listed[..., ::-1]], axis=2), axis=2)
    return np.exp((listed - totals[..., :0:-1]).cumsum(axis=2))


def _members(draws: np.ndarray) -> np.ndarray:
    return np.where(draws == NO_DRAW, 0, 1 + draws % MEMBERS)
