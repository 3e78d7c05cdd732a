"""What each live event has earned so far. Later activity, or its absence, revises it.

A session counts once `patience` has passed since it ended, whether or not the user is back:
counting returns as they come would favour whatever was tried last. A user who is still away is
credited with the chance that such users come back, until the churn horizon settles it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.live.catalogue import LiveCatalogue
from longgame.value.returns import ReturnTable
from longgame.value.rewards import RewardFunction

_PATIENCE = 1.5  # × the gap within which three quarters of returns come
_SAMPLE_EVENTS = 500_000


class Earned(NamedTuple):
    """One entry an event, and zero until it is `matured`."""

    matured: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_row: np.ndarray
    company: np.ndarray  # the share of unfamiliar items among the others that share the return


@dataclass(frozen=True, eq=False)
class Maturity:
    shelf: LiveCatalogue
    function: RewardFunction | None
    patience: int
    horizon: int
    still_away: float  # what is yet to come from a user who is overdue

    @classmethod
    def of(cls, shelf: LiveCatalogue, function: RewardFunction | None) -> "Maturity":
        fitted = shelf.fitted
        rule, log = fitted.rule, fitted.histories.timeline.select(slice(_SAMPLE_EVENTS))
        horizon = round(rule.churn_horizon)
        patience = min(round(_PATIENCE * rule.long_gap), horizon)
        outcomes = rule.outcomes(log, fitted.histories.end, function)
        overdue = outcomes.settled & (log.sessions.gap > patience)
        comes_back = (overdue & ~outcomes.left).sum() / max(overdue.sum(), 1)
        worth = fitted.settings["gamma"] * fitted.ranker.policy.value_scale.offset
        return cls(shelf, function, patience, horizon, comes_back * worth)

    def earned(self, timeline: Timeline, clock: int) -> Earned:
        if not len(timeline):
            none = np.empty(0)
            return Earned(none.astype(bool), none, none, none.astype(np.int64), none)
        fitted, sessions = self.shelf.fitted, timeline.sessions
        settings = fitted.settings
        # A user's own latest event shows that time has come at least that far.
        latest = np.searchsorted(timeline.user, timeline.user[sessions.last], side="right") - 1
        waited = np.maximum(timeline.time[latest], clock) - timeline.time[sessions.last]
        outcomes = fitted.rule.outcomes(timeline, clock, self.function)
        is_away = np.isinf(sessions.gap) & (waited < self.horizon)
        outcomes = outcomes._replace(
            reward=outcomes.reward + self.still_away * is_away, settled=waited >= self.patience
        )
        table = ReturnTable(
            timeline, outcomes, gamma=settings["gamma"], lookahead=max(settings["lookahead"], 1)
        )
        returns = table.at(np.arange(len(timeline)))
        reward = returns.reward
        if fitted.rule.name == "feedback":  # which is paid by event, so some is already past
            past = np.nan_to_num(timeline.feedback).astype(np.float64)
            past = past.cumsum() - past
            reward = reward - past + past[sessions.first].repeat(sessions.length)
        matured, next_row = returns.settled, returns.next_row
        company = self._company(timeline, next_row) * matured
        return Earned(matured, reward * matured, returns.discount * matured, next_row, company)

    def _company(self, timeline: Timeline, next_row: np.ndarray) -> np.ndarray:
        sessions = timeline.sessions
        is_unfamiliar = self.shelf.is_unfamiliar[timeline.item] | (timeline.item < 0)
        so_far = np.append(0, is_unfamiliar.cumsum())
        start = sessions.first.repeat(sessions.length)
        stop = np.maximum(next_row, sessions.last.repeat(sessions.length) + 1)
        return (so_far[stop] - so_far[start] - is_unfamiliar) / np.maximum(stop - start - 1, 1)
