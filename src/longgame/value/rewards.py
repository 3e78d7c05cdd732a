"""What a session earns.

    return time      min(usual gap / gap to the next session, 5); 0 if the user has left
    session length   min(length / (0.8 × usual length), 5)
    both             0.7 × return time + 0.3 × session length

The paper rounds these down and takes "usual" from the user's own means. Here it comes from the
whole training period unless `paper` is set: an item that slows a user for good also lowers that
user's own bar, which cancels most of the very harm that should be learnt.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.core.transitions import finite_array
from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS

RewardName = Literal["both", "return", "length", "feedback", "custom"]
RewardFunction = Callable[[pl.DataFrame], ArrayLike]

HOUR = 3600 * MICROSECONDS
_CAP = 5.0
_RETURN_SHARE = {"both": 0.7, "return": 1.0, "length": 0.0}
_RETURNS_WITHIN_HORIZON = 0.99
_LONGEST_HORIZON = 1 / 8  # of the training period, since that much of it stays unsettled


class Outcomes(NamedTuple):
    """One entry a session."""

    reward: np.ndarray
    left: np.ndarray  # absent beyond the churn horizon, which ends the episode
    settled: np.ndarray  # the log runs on long enough to tell, whichever way it went


@dataclass(frozen=True)
class RewardRule:
    """Times are in microseconds, and all figures come from the training period."""

    name: RewardName
    usual_gap: float
    long_gap: float
    usual_length: float
    churn_horizon: float
    paper: bool = False

    @classmethod
    def of(
        cls, training: Timeline, name: RewardName, churn_days: float | None, paper: bool
    ) -> "RewardRule":
        gaps = np.maximum(training.sessions.gap[np.isfinite(training.sessions.gap)], 1)
        if not len(gaps):
            raise InputError(
                "No user returns for a second session within the training period, so there is no "
                "return time to learn from. Use a longer log, or a shorter --session-gap."
            )
        median, long, longest = np.quantile(gaps, [0.5, 0.75, _RETURNS_WITHIN_HORIZON]).tolist()
        span = float(np.ptp(training.time))
        horizon = max(min(2 * longest, _LONGEST_HORIZON * span), min(2 * median, span / 2))
        if churn_days is not None:
            horizon = churn_days * 24 * HOUR
        return cls(name, median, long, float(training.sessions.length.mean()), horizon, paper)

    def outcomes(
        self, timeline: Timeline, end: int, function: RewardFunction | None = None
    ) -> Outcomes:
        """The outcomes of a timeline that is observed until `end`."""
        sessions = timeline.sessions
        left = sessions.gap > self.churn_horizon
        settled = timeline.time[sessions.last] + self.churn_horizon <= end
        feedback = np.add.reduceat(np.nan_to_num(timeline.feedback), sessions.first, dtype="f8")
        if self.name == "custom":
            return Outcomes(_own_rewards(function, timeline, feedback, left), left, settled)
        if self.name == "feedback":
            return Outcomes(feedback, left, settled)

        usual = None
        if self.paper:
            user = timeline.user[sessions.first]
            usual_gap = np.minimum(_user_means(user, sessions.gap, self.long_gap), self.long_gap)
            usual = usual_gap, _user_means(user, sessions.length, self.usual_length)
        return Outcomes(self.reward(sessions.gap, sessions.length, usual), left, settled)

    def reward(
        self,
        gap: np.ndarray,
        length: np.ndarray,
        usual: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """For the rules that depend on a session's length and the gap after it."""
        usual_gap, usual_length = usual or (self.usual_gap, self.usual_length)
        soon = np.where(gap > self.churn_horizon, 0, usual_gap / np.maximum(gap, 1))
        parts = np.minimum([soon, length / (0.8 * usual_length)], _CAP)
        share = _RETURN_SHARE[self.name]
        return np.array([share, 1 - share]) @ (np.floor(parts) if self.paper else parts)


def _user_means(user: np.ndarray, values: np.ndarray, otherwise: float) -> np.ndarray:
    known = np.isfinite(values)
    counts = np.bincount(user, known)
    totals = np.bincount(user, np.where(known, values, 0))
    return np.where(counts > 0, totals / np.maximum(counts, 1), otherwise)[user]


def _own_rewards(
    function: RewardFunction | None, timeline: Timeline, feedback: np.ndarray, left: np.ndarray
) -> np.ndarray:
    if function is None:
        raise InputError(
            "This model was fitted with a reward function, which is code and so is not saved. "
            "Call it from Python and pass the same function as reward=."
        )
    sessions = timeline.sessions
    table = pl.DataFrame(
        {
            "events": sessions.length,
            "minutes": (timeline.time[sessions.last] - timeline.time[sessions.first]) / HOUR * 60,
            "feedback": feedback,
            "hours_to_return": np.where(left, np.inf, sessions.gap / HOUR),
            "left": left,
        }
    )
    result = function(table)
    if isinstance(result, pl.Expr):
        result = table.select(result).to_series()
    reward = finite_array("The reward function's result", result)
    if reward.shape != (table.height,):
        raise InputError(
            f"The reward function must return one number for each of the {table.height:,} "
            f"sessions that it is given; its result has shape {reward.shape}."
        )
    return reward.astype(np.float64)
