"""A trial seen through a window of time: who counts, in which phases, and their totals."""

from functools import cached_property

import numpy as np
import polars as pl

from longgame.live.clock import DAY
from longgame.live.experiment.estimator import FEWEST_USERS, Design, Estimate, cap, estimate
from longgame.live.experiment.metrics import Metric
from longgame.live.experiment.past import Pasts
from longgame.live.experiment.trial import Trial

_NEVER = 2**62
_COUNTED = {
    "events": pl.col("is_event"),
    "sessions": pl.col("opens"),
    "returns": pl.col("hours_away").is_not_null(),
    "active": pl.col("is_event") & pl.struct("code", "is_event").is_first_distinct(),
}


class Window:
    """The users who had entered before `until`, and what they did from `since` until then."""

    def __init__(self, trial: Trial, since: int | None = None, until: int | None = None) -> None:
        self.trial, users = trial, trial.users
        self.since = -_NEVER if since is None else since
        self.end = int(trial.phase_ends[-1]) if until is None else until
        until = _NEVER if until is None else until
        self._entered, self._cohort = users["entered"].to_numpy(), users["cohort"].to_numpy()
        self.has_entered = self._entered < until
        events = trial.events.filter(pl.col("time").is_between(self.since, until, closed="left"))
        self.is_empty = not (
            events.height or (self.has_entered & (self._entered >= self.since)).any()
        )
        self.design = Design(users["is_held"].to_numpy(), self._cohort, self._counts())

        codes = events["code"].to_numpy()
        age = (events["phase"].to_numpy() - self._cohort[codes]).clip(0)
        phases = self.design.counts.shape[1]
        counts = (age < phases) & self.design.counts[codes, age.clip(max=phases - 1)]
        self._events = events.filter(pl.Series(counts, dtype=pl.Boolean))
        self._slots = (codes.astype(np.int64) * phases + age)[counts]

    @cached_property
    def observations(self) -> float:
        """How far the always-valid intervals take the experiment to have come."""
        return max(float(self.total("sessions").sum()), float(self.design.counts[:, 0].sum()), 1)

    def total(self, name: str) -> np.ndarray:
        """For each user and phase."""
        counts = self.design.counts
        if name == "users":
            return counts * (np.arange(counts.shape[1]) == 0)
        values = self._events.select(_COUNTED.get(name, pl.col(name)).cast(pl.Float64).fill_null(0))
        sums = np.bincount(self._slots, values.to_series().to_numpy(), counts.size)
        return sums.reshape(counts.shape).astype(float)

    def totals(self, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        if metric.day is None:
            return self.total(metric.top), self.total(metric.bottom)
        start = self._entered + metric.day * DAY
        codes, times = self._events.filter("is_event").select("code", "time").to_numpy().T
        is_on_the_day = (times - start[codes]) // DAY == 0
        came_back = np.bincount(codes[is_on_the_day], minlength=len(start)) > 0
        # A user counts once the day is over, in the phase in which it ended.
        age = np.searchsorted(self.trial.phase_ends[:-1], start + DAY) - self._cohort
        counts = self.design.counts & (
            age.clip(0)[:, None] == np.arange(self.design.counts.shape[1])
        )
        counts &= ((start >= self.since) & (start + DAY <= self.end))[:, None]
        return 1.0 * (counts & came_back[:, None]), 1.0 * counts

    def compare(self, metric: Metric, pasts: Pasts | None) -> tuple[Estimate, int]:
        """Also gives how many users' totals were capped."""
        top, bottom = self.totals(metric)
        sizes = np.abs(top.sum(axis=1))
        is_over = sizes > (limit := cap(sizes))
        top[is_over] *= (limit / sizes[is_over])[:, None]
        if metric.day is None:
            start = np.maximum(self.trial.users["reference"].to_numpy(), self.since)
            scale = 1 + (self.end - start).clip(0) / DAY
        else:
            scale = bottom.sum(axis=1)
        covariates = pasts.covariates(metric.top, scale) if pasts else None
        return estimate(self.design, top, bottom, covariates), int(is_over.sum())

    def _counts(self) -> np.ndarray:
        """A cohort counts for as long as both of its arms have enough users who have not moved."""
        users = self.trial.users
        stays = users["last_phase"].to_numpy() - self._cohort
        is_held, last = users["is_held"].to_numpy(), np.full(users.height, -1)
        cohorts = np.unique(self._cohort[self.has_entered])
        for cohort in cohorts:
            members = self.has_entered & (self._cohort == cohort)
            arms = [np.sort(stays[members & (is_held == arm)])[::-1] for arm in (False, True)]
            if min(map(len, arms)) >= 2:
                reach = min(arm[:FEWEST_USERS][-1] for arm in arms)
                last[members] = np.minimum(stays[members], reach)
            elif len(cohorts) == 1:  # there is no interval yet, and its figures can still be shown
                last[members] = 0
        return np.arange(last.max(initial=0) + 1) <= last[:, None]
