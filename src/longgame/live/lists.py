"""The lists that can be served: the exploring one, the frozen one, and the logged behaviour's.

ResAct proposes candidates, a few new or rarely shown items join them, and the user's value function
selects. It fills the places that the model's own policy would, and the behaviour fills the rest.
"""

from collections.abc import Sequence

import numpy as np

from longgame.live.catalogue import LiveCatalogue
from longgame.live.draws import NO_DRAW, noise
from longgame.live.value_posterior import Head
from longgame.ranking.ranker import PAGE, Ranking, led_by
from longgame.ranking.scoring import best_columns
from longgame.state.feature_context import StateBatch

_PROVEN, _TRIALS = 8, 6  # the room for unfamiliar items: the best so far, and a draw's own picks
_SHORTLIST = 64
_TIE = 1e-5  # ties go by name and not by rounding, which varies with the batch
_OPEN = -5e3  # a score below it marks an item that the user has seen and that goes last

Among = Sequence[np.ndarray] | None  # each request's candidates, as positions


class Explorer:
    def __init__(self, head: Head) -> None:
        self.head, self.shelf = head, head.shelf
        self._shortlist: np.ndarray | None = None

    def refresh(self) -> None:
        """Call after the posterior or the shelf has changed."""
        self.head.grow()
        self.head.solve()
        self._shortlist = None

    def lists(self, situations: StateBatch, k: int, draws: np.ndarray, among: Among) -> np.ndarray:
        """Positions, best first, and −1 where no item is left."""
        self.head.grow()
        ranker, states = self.shelf.fitted.ranker, situations.states
        seen = ranker.repeats.served(keep_all=among is not None)
        own, logged = ranker.queries(states)
        scores = _scores(self.shelf, situations, own, seen, among)
        proposed = _best(scores, max(ranker.candidates, PAGE))
        room = self._room(states, scores, proposed.items, draws, among)
        items = np.hstack([proposed.items, room])
        is_open = (items >= 0) & (np.take_along_axis(scores, items, 1) > _OPEN)
        asked = np.where(is_open, items, items[:, :1])  # what cannot be shown must sway nothing
        values = self.head.values(states, asked, draws, proposed.items.shape[1])
        by_name = self.shelf.names[items].argsort(axis=1).argsort(axis=1)
        values = values - _TIE * ranker.policy.value_scale.unit * by_name
        trials = np.where(is_open, values, -np.inf)[:, -_TRIALS:]
        is_open[:, -_TRIALS:] &= np.arange(_TRIALS) == trials.argmax(axis=1)[:, None]  # one a list
        values = np.where(is_open, values, -np.inf)

        # One place beyond none, since a model that departs nowhere has the most to learn.
        lead = min(k, items.shape[1] if ranker.departure >= PAGE else max(ranker.departure, 1))
        order = np.argsort(-values, axis=1, kind="stable")[:, :lead]
        # Scores by place, since `led_by` reads a very low score as a mark.
        places = np.where(np.take_along_axis(is_open, order, 1), -np.arange(lead), -np.inf)
        first = Ranking(np.take_along_axis(items, order, 1), places)
        if ranker.departure < PAGE and k > lead:
            scores = _scores(self.shelf, situations, logged, seen, among)
        return _filled(led_by(first, _best(scores, k)))

    def _room(
        self,
        states: np.ndarray,
        scores: np.ndarray,
        proposed: np.ndarray,
        draws: np.ndarray,
        among: Among,
    ) -> np.ndarray:
        room = np.full((len(states), _PROVEN + _TRIALS), -1)
        pool = self._promising() if among is None else np.unique(np.concatenate(among))
        if not len(pool := pool[self.shelf.is_unfamiliar[pool]]):
            return room
        mean, sd, tried = self.head.prospects(pool)
        is_free = (scores[:, pool] > _OPEN) & ~(pool == proposed[:, :, None]).any(axis=1)
        rows = np.arange(len(states))[:, None]
        # A draw's trials are its own few, not the best of thousands, which would always look good.
        luck = noise(draws, np.tile(~self.shelf.names[pool], (len(draws), 1)), 1)[..., 0]
        for start, count, merit, is_fit in (
            (0, _PROVEN, mean + self.head.suits(states, pool), tried),
            (_PROVEN, _TRIALS, mean + sd * (2 + luck), draws[:, None] != NO_DRAW),
        ):
            picks = _best(np.where(is_free & is_fit, merit, -np.inf).astype(np.float32), count)
            found = np.where(np.isfinite(picks.scores), pool[picks.items], -1)
            room[:, start : start + found.shape[1]] = found
            is_free[rows, picks.items] &= found < 0
        return room

    def _promising(self) -> np.ndarray:
        """Of the unfamiliar items, those that have done best and those that yet might."""
        if self._shortlist is None:
            items = np.flatnonzero(self.shelf.is_unfamiliar & self.shelf.offered)
            items = items[np.argsort(self.shelf.names[items])]  # so that ties fall alike everywhere
            mean, sd, tried = self.head.prospects(items)
            best = np.argsort(np.where(tried, -mean, np.inf), kind="stable")[:_SHORTLIST]
            hopeful = np.argsort(-mean - 2 * sd, kind="stable")[:_SHORTLIST]
            self._shortlist = items[np.union1d(best, hopeful)]
        return self._shortlist


def frozen_lists(
    shelf: LiveCatalogue, situations: StateBatch, k: int, among: Among
) -> list[np.ndarray]:
    """Exactly what `Model.recommend` gives."""
    ranker = shelf.fitted.ranker
    if among is None:
        return list(ranker.rank(situations, k, without=np.flatnonzero(~shelf.offered)).items)
    return [
        ranker.rank(situations.select(slice(row, row + 1)), k, among=np.sort(candidates)).items[0]
        for row, candidates in enumerate(among)
    ]


def behaviour_lists(
    shelf: LiveCatalogue, situations: StateBatch, k: int, keys: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Draws without replacement from the reconstructed behaviour, and each one's chance."""
    ranker = shelf.fitted.ranker
    seen = ranker.repeats.logged() if ranker.repeats.allowed else ranker.repeats.served(False)
    query = ranker.behaviour.propose(situations.states).behaviour
    logits = _scores(shelf, situations, query, seen, None).astype(np.float64)
    gumbel = np.array([np.random.default_rng(key).gumbel(size=len(shelf)) for key in keys])
    drawn = _best((logits + gumbel).astype(np.float32), k)
    own = np.take_along_axis(logits, drawn.items, 1)
    np.put_along_axis(logits, drawn.items, -np.inf, 1)
    top = own.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):  # where too few items are left
        rest = top + np.log(np.exp(logits - top).sum(axis=1, keepdims=True))
        left = np.logaddexp.accumulate(np.hstack([own, rest])[:, ::-1], axis=1)[:, :0:-1]
        return _filled(drawn), np.exp(own - left)


def _scores(
    shelf: LiveCatalogue, situations: StateBatch, query: object, seen: np.ndarray, among: Among
) -> np.ndarray:
    scores = shelf.fitted.ranker.scores(situations, np.asarray(query), seen)
    if among is None:
        scores[:, np.flatnonzero(~shelf.offered)] = -np.inf
        return scores
    allowed = np.full_like(scores, -np.inf)
    for row, candidates in enumerate(among):
        allowed[row, candidates] = scores[row, candidates]
    return allowed


def _best(scores: np.ndarray, count: int) -> Ranking:
    columns = best_columns(scores, min(count, scores.shape[1]))
    return Ranking(columns, np.take_along_axis(scores, columns, 1).astype(np.float64))


def _filled(ranking: Ranking) -> np.ndarray:
    return np.where(np.isfinite(ranking.scores), ranking.items, -1)
