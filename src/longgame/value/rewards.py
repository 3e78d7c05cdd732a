"""What a session earns.

    return time      min(usual gap / gap to the next session, 5); 0 if the user has left
    session length   min(length / (0.8 × usual length), 5)
    both             0.7 × return time + 0.3 × session length
    a mix            any weights on those two, the feedback and named metrics, where each of the
                     last counts as its sum over the session ÷ the usual sum

The paper rounds these down and takes "usual" from the user's own means. Here it comes from the
whole training period unless `paper` is set: an item that slows a user for good also lowers that
user's own bar, which cancels most of the very harm that should be learnt.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.core.transitions import finite_array
from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS

RewardFunction = Callable[[pl.DataFrame], ArrayLike]

HOUR = 3600 * MICROSECONDS
CAP = 5.0
_BOTH = {"return": 0.7, "length": 0.3}
_RETURNS_WITHIN_HORIZON = 0.99
_LONGEST_HORIZON = 1 / 8  # of the training period, since that much of it stays censored


class Outcomes(NamedTuple):
    """One entry a session."""

    reward: np.ndarray
    left: np.ndarray  # absent beyond the churn horizon, which ends the episode
    uncensored: np.ndarray  # the log runs on long enough to tell, whichever way it went


@dataclass(frozen=True)
class RewardRule:
    """Times are in microseconds, and all figures come from the training period."""

    name: str  # "both", "return", "length", "feedback", "custom", "mix", or a metric's
    usual_gap: float
    long_gap: float
    usual_length: float
    churn_horizon: float  # 0 where nobody returns
    paper: bool = False
    mix: Mapping[str, float] = field(default_factory=dict)  # for a unit of each part

    @classmethod
    def of(
        cls,
        training: Timeline,
        reward: str | Mapping[str, float],
        churn_days: float | None,
        paper: bool,
        metrics: Mapping[str, np.ndarray] | None = None,
    ) -> "RewardRule":
        gaps = np.maximum(training.sessions.gap[np.isfinite(training.sessions.gap)], 1)
        median, long, horizon = 24.0 * HOUR, 24.0 * HOUR, 0.0
        if len(gaps):
            shares = [0.5, 0.75, _RETURNS_WITHIN_HORIZON]
            median, long, longest = np.quantile(gaps, shares).tolist()
            span = float(np.ptp(training.time))
            horizon = max(min(2 * longest, _LONGEST_HORIZON * span), min(2 * median, span / 2))
        if churn_days is not None:
            horizon = churn_days * 24 * HOUR
        length = float(training.sessions.length.mean()) or 1.0
        rule = cls("mix", median, long, length, horizon, paper)
        if isinstance(reward, str):
            return replace(rule, name=reward)
        sums = session_sums(training, metrics)
        usual = {name: float(np.abs(values).mean()) or 1.0 for name, values in sums.items()}
        return replace(
            rule, mix={name: share / usual.get(name, 1) for name, share in reward.items()}
        )

    @property
    def weights(self) -> Mapping[str, float]:
        """What one unit of each part adds to the reward."""
        return self.mix or (_BOTH if self.name == "both" else {self.name: 1.0})

    def outcomes(
        self,
        timeline: Timeline,
        end: np.ndarray | int,
        function: RewardFunction | None = None,
        metrics: Mapping[str, np.ndarray] | None = None,
    ) -> Outcomes:
        """The outcomes of a timeline that is observed until `end`, which may be one a session."""
        parts = self.parts(timeline, function, metrics)
        if missing := [name for name in self.weights if name not in parts]:
            raise InputError(
                f"The reward counts {missing[0]!r}, which this log lacks. Name its column with "
                "--metric-column (metric_columns= in Python)."
            )
        reward = np.sum([weight * parts[name] for name, weight in self.weights.items()], axis=0)
        sessions = timeline.sessions
        left = sessions.gap > self.churn_horizon
        return Outcomes(reward, left, self.uncensored(timeline, end))

    def uncensored(self, timeline: Timeline, end: np.ndarray | int) -> np.ndarray:
        """The sessions that ended so long before `end` that a user who has left would show."""
        return timeline.sessions.ended + self.churn_horizon <= end

    def parts(
        self,
        timeline: Timeline,
        function: RewardFunction | None = None,
        metrics: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Each session's return time, length, feedback, metrics and any custom reward."""
        sessions, usual = timeline.sessions, None
        if self.paper:
            user = timeline.user[sessions.first]
            usual_gap = np.minimum(_user_means(user, sessions.gap, self.long_gap), self.long_gap)
            usual = usual_gap, _user_means(user, sessions.length, self.usual_length)
        parts = self._visit(sessions.gap, sessions.length, usual) | session_sums(timeline, metrics)
        if self.name == "custom":
            left = sessions.gap > self.churn_horizon
            parts["custom"] = _own_rewards(function, timeline, parts["feedback"], left)
        return parts

    def reward(self, gap: np.ndarray, length: np.ndarray) -> np.ndarray:
        """For the rules that depend on a session's length and the gap after it."""
        parts = self._visit(gap, length, None)
        return np.sum([weight * parts[name] for name, weight in self.weights.items()], axis=0)

    def _visit(
        self, gap: np.ndarray, length: np.ndarray, usual: tuple[np.ndarray, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        usual_gap, usual_length = usual or (self.usual_gap, self.usual_length)
        soon = np.where(gap > self.churn_horizon, 0, usual_gap / np.maximum(gap, 1))
        parts = np.minimum([soon, length / (0.8 * np.maximum(usual_length, 1e-9))], CAP)
        return dict(zip(_BOTH, np.floor(parts) if self.paper else parts, strict=True))


def session_sums(
    timeline: Timeline, metrics: Mapping[str, np.ndarray] | None
) -> dict[str, np.ndarray]:
    """Of the feedback and each metric, which go row for row with the timeline."""
    return {
        name: np.add.reduceat(np.nan_to_num(values), timeline.sessions.first, dtype="f8")
        for name, values in {"feedback": timeline.feedback, **(metrics or {})}.items()
    }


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
