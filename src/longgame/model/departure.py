"""Choosing, on the validation period, how a list treats seen items and trends, and its departure.

Only which items came next is used, never their rewards, so those can still judge the result.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from longgame.model.prepare import Prepared
from longgame.model.settings import LogSettings
from longgame.ranking.ranker import PAGE, Ranker, Ranking, Repeats, led_by
from longgame.ranking.scoring import best_columns
from longgame.state.feature_context import StateBatch, some_rows

_INSTANT_REPEAT_ODDS = 3.0
_MARGIN = 1.0  # standard errors by which the floor must be cleared
_RESERVE = 0.25  # of the room under the floor, kept back because later periods differ
_TRENDS, _TREND_MARGIN = (0.25, 0.5, 0.75), 3.0
_MOST_EVENTS, _MOST_SCORES = 12_000, 500_000_000


class Trial(NamedTuple):
    """Logged events, and the situations just before them."""

    situations: StateBatch
    item: np.ndarray
    user: np.ndarray

    @classmethod
    def of(cls, prepared: Prepared, ranker: Ranker, start: int, stop: int) -> "Trial":
        timeline = prepared.whole.timeline
        rows = np.flatnonzero((timeline.time >= start) & (timeline.time < stop))
        rows = some_rows(
            rows, int(np.clip(_MOST_SCORES // len(ranker.catalogue), 500, _MOST_EVENTS))
        )
        situations = prepared.whole.before(rows, ranker.catalogue.vectors)
        return cls(situations, timeline.item[rows], timeline.user[rows])

    def hits(self, ranking: Ranking) -> np.ndarray:
        return (ranking.items == self.item[:, None]).any(axis=1)

    def clears(self, surplus: np.ndarray, margin: float) -> bool:
        """Whether the events' total is `margin` standard errors above zero, clustered by user."""
        totals = np.bincount(np.unique(self.user, return_inverse=True)[1], surplus)
        return bool(totals.sum() >= margin * np.sqrt(len(totals)) * totals.std())


@dataclass(frozen=True)
class HitRates:
    """The share of a period's events whose item was in the top ten just before."""

    events: int
    served: float
    behaviour: float
    recent_popularity: float


def as_logged(ranker: Ranker) -> Ranker:
    """The reconstructed behaviour alone."""
    return replace(ranker, departure=0)


def calibrated(ranker: Ranker, prepared: Prepared, settings: LogSettings) -> Ranker:
    split = prepared.split
    trial = Trial.of(prepared, ranker, split.validation, max(split.test, split.validation + 1))
    earlier, this_session = _repeat_odds(ranker, trial)
    instant = bool(this_session > np.log(_INSTANT_REPEAT_ODDS))
    ranker = replace(ranker, repeats=Repeats(earlier, this_session, prepared.repeats, instant))
    ranker = replace(ranker, trend=_best_trend(ranker, trial))
    if settings.departure is not None:
        return replace(ranker, departure=settings.departure)

    logged = as_logged(ranker).rank(trial.situations, PAGE)
    own = replace(ranker, departure=PAGE).rank(trial.situations, PAGE)
    share = settings.hit_rate_floor and 1 - (1 - settings.hit_rate_floor) * (1 - _RESERVE)
    floor = share * trial.hits(logged)
    for places in range(PAGE, 0, -1):
        served = led_by(Ranking(own.items[:, :places], own.scores[:, :places]), logged)
        # A place drops the behaviour's least likely item, so on average it costs under 1 / PAGE.
        is_cheap = places <= round(PAGE * (1 - settings.hit_rate_floor), 6) - 1
        if is_cheap or not floor.any() or trial.clears(trial.hits(served) - floor, _MARGIN):
            return replace(ranker, departure=places)
    return as_logged(ranker)


def hit_rates(ranker: Ranker, prepared: Prepared) -> HitRates:
    """On the test period, with the catalogue and popularity frozen at its start."""
    split, timeline = prepared.split, prepared.whole.timeline
    ranker = replace(ranker, catalogue=prepared.catalogue_at(split.test))
    trial = Trial.of(prepared, ranker, split.test, split.end + 1)
    is_past = timeline.time < split.test
    is_recent = is_past & (timeline.time >= np.quantile(timeline.time[is_past], 0.9))
    counts = np.bincount(timeline.item[is_recent], minlength=len(ranker.catalogue)).astype("f4")
    popular = []
    for part in ranker.batches(trial.situations):
        barred = (ranker.seen(part) > 0) & (not ranker.repeats.allowed)
        popular.append(best_columns(np.where(barred, -1, counts), min(PAGE, len(counts))))
    return HitRates(
        events=len(trial.item),
        served=float(trial.hits(ranker.rank(trial.situations, PAGE)).mean()),
        behaviour=float(trial.hits(as_logged(ranker).rank(trial.situations, PAGE)).mean()),
        recent_popularity=float((np.vstack(popular) == trial.item[:, None]).any(axis=1).mean()),
    )


def _best_trend(ranker: Ranker, trial: Trial) -> float:
    """Item vectors remember what was popular in training, so where fashions pass they lag."""
    chosen, hits = 0.0, trial.hits(as_logged(ranker).rank(trial.situations, PAGE)).astype(int)
    plain = hits
    for trend in _TRENDS:
        tried = trial.hits(replace(ranker, departure=0, trend=trend).rank(trial.situations, PAGE))
        if tried.sum() <= hits.sum():
            break
        chosen, hits = trend, tried
    return chosen if chosen and trial.clears(hits - plain, _TREND_MARGIN) else 0.0


def _repeat_odds(ranker: Ranker, trial: Trial) -> tuple[float, float]:
    """The shifts for seen items that make the behaviour expect as many repeats as there were."""
    masses, kinds, done = [], [], 0
    for part in ranker.batches(trial.situations):
        chances, seen = ranker.logged_chances(part), ranker.seen(part)
        masses.append(
            np.column_stack([chances.sum(axis=1, where=seen == kind) for kind in range(3)])
        )
        items = trial.item[done : done + len(seen)]
        is_known = items < len(ranker.catalogue)
        kinds.append(np.where(is_known, seen[np.arange(len(seen)), items * is_known], 0))
        done += len(seen)
    mass, observed = np.vstack(masses), np.bincount(np.concatenate(kinds), minlength=3)
    odds = np.ones(3)
    for _ in range(50):
        expected = (mass * odds / (mass @ odds)[:, None]).sum(axis=0)
        odds *= (observed + 1) / (expected + odds)
        odds /= odds[0]
    return float(np.log(odds[1])), float(np.log(odds[2]))
