"""What followed each event, split by kind and by how soon it came.

Each kind (return time, length, feedback, a metric) is summed over a few ranges of later sessions.
Every such sum gets its own regression, so that the noise of one cannot hide an effect on another.
Leaving is the noisiest of all, so it is a kind of its own, `STAYING`, and later sessions count for
the other kinds only by how far they differ from the usual.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.value.rewards import CAP, HOUR, RewardFunction, RewardRule

AT_ONCE = -1  # as a lag: the event's own feedback or metric
STAYING = "staying"
_WAITS, _FEWEST_WAITING = 24, 0.002  # knots, and the share of sessions at which the curve ends
_FAMILIAR_EVENTS = 15
_MONTH = 30 * 24 * HOUR
_LARGEST_SHARE = 0.995  # a feedback or metric counts up to this quantile
_PER_SESSION = "return", "length", "custom"


class Outcome(NamedTuple):
    """The sum of `kind` over the sessions from `first` to `last` after the event's own, 0."""

    kind: str
    first: int
    last: int


class Observed(NamedTuple):
    """One row an event and one column an outcome. `known` is the share that is in by now.

    `trust` weighs an event's evidence. A new user's items reveal their taste, and with it how
    often they will return, which would pass for a lasting effect of those items.
    """

    sums: np.ndarray
    known: np.ndarray
    trust: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Observed":
        return Observed(*(column[rows] for column in self))


@dataclass(frozen=True)
class OutcomeRule:
    """`usual` is a session's mean of each kind, and `limits` the range in which an event counts."""

    reward: RewardRule
    sessions: int  # how many are followed
    line: tuple[float, float]  # the return reward's best fit by the log of the gap
    usual: Mapping[str, float]
    limits: Mapping[str, tuple[float, float]]
    mean_gap: float
    usual_familiarity: float
    waits: Sequence[float]
    gone: Sequence[float]  # the probability that a user away for each of `waits` will not be back

    @property
    def staying(self) -> float:
        """The probability of another session."""
        return 1 - self.gone[0]

    @classmethod
    def of(
        cls,
        reward: RewardRule,
        timeline: Timeline,
        end: np.ndarray | int,
        sessions: int,
        function: RewardFunction | None,
        metrics: Mapping[str, np.ndarray],
    ) -> "OutcomeRule":
        paid = {"feedback": timeline.feedback, **metrics}
        limits = {name: _limits(each) for name, each in paid.items() if np.isfinite(each).any()}
        is_in = reward.outcomes(timeline, end, function, metrics).uncensored
        gap = timeline.sessions.gap[is_in]
        came_back = np.isfinite(gap)
        mean_gap = float(gap[came_back].mean()) if came_back.any() else reward.usual_gap
        familiar = float(
            _familiarity(timeline, np.flatnonzero(is_in.repeat(timeline.sessions.rows))).mean()
        )
        rule = cls(
            reward, sessions, (0.0, 0.0), {}, limits, mean_gap, familiar, *_leaving(timeline, end)
        )
        # A ratio of gaps has a long tail. Its line in the log gap has the same slope, less noise.
        soon, returns = rule._log_speed(gap), reward.parts(timeline, function)["return"][is_in]
        slope = np.cov(soon, returns, bias=True)[0, 1] / max(soon.var(), 1e-9)
        rule = replace(rule, line=(float(returns.mean() - slope * soon.mean()), float(slope)))
        parts = rule.by_session(timeline, function, metrics)
        return replace(
            rule, usual={name: float(each[is_in].mean()) for name, each in parts.items()}
        )

    @cached_property
    def outcomes(self) -> list[Outcome]:
        edges = sorted({min(edge, self.sessions) for edge in (0, 1, 3, self.sessions)})
        ranges = [(first, stop - 1) for first, stop in pairwise(edges)]
        staying = [(1, 1), (2, 2 * self.sessions - 1)] * (self.sessions > 1)
        return [
            Outcome(kind, *lags)
            for kind in self.usual
            for lags in ([] if kind in _PER_SESSION else [(AT_ONCE, AT_ONCE)]) + ranges
        ] + [Outcome(STAYING, *lags) for lags in staying]

    def weights(self, kinds: Mapping[str, float], gamma: float) -> np.ndarray:
        """What each outcome counts for in a discounted sum of the weighted `kinds`."""
        by_lag = gamma ** np.arange(2 * self.sessions)
        return self._weights(kinds, by_lag, self.usual_reward(kinds) * by_lag)

    def _weights(
        self, kinds: Mapping[str, float], by_lag: np.ndarray, a_session: np.ndarray
    ) -> np.ndarray:
        """`a_session` is what it is worth that there is a session at all, by lag."""
        still_there = self.staying ** np.arange(len(by_lag))

        def weight(outcome: Outcome) -> float:
            if outcome.kind != STAYING:
                return kinds.get(outcome.kind, 0) * by_lag[_lags(outcome)].mean()
            if outcome.first == 1:  # with one more session come all that usually follow it
                return a_session[1:] @ still_there[:-1]
            return np.average(a_session[2:], weights=still_there[2:] + 1e-12)

        return np.array([weight(outcome) for outcome in self.outcomes])

    @property
    def visits_a_month(self) -> float:
        return _MONTH / self.mean_gap

    def in_a_month(self, kind: str) -> np.ndarray:
        """Weights that give 30 days' worth of one kind: visits, events, or its own units."""
        visits, lags = self.visits_a_month, np.arange(2 * self.sessions)
        within = (visits + 1 - lags).clip(0, 1)
        if kind == "return":
            # A gap that is 1% shorter gives a hundredth of a visit, if the user is still there.
            unit = self.staying ** (visits / 2) / (self.line[1] or 1)
            return self._weights({kind: unit}, (visits - lags).clip(0, 1), within)
        unit = 0.8 * self.reward.usual_length if kind == "length" else 1
        return self._weights({kind: unit}, within, unit * self.usual[kind] * within)

    def usual_reward(self, kinds: Mapping[str, float]) -> float:
        return sum(weight * self.usual.get(kind, 0) for kind, weight in kinds.items())

    def by_event(
        self, timeline: Timeline, metrics: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The feedback and each metric, with no one event counting for much."""
        paid, none = {"feedback": timeline.feedback, **metrics}, np.zeros(len(timeline))
        return {
            name: np.nan_to_num(paid.get(name, none).astype("f8")).clip(*limits)
            for name, limits in self.limits.items()
        }

    def by_session(
        self, timeline: Timeline, function: RewardFunction | None, metrics: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        sessions, exact = timeline.sessions, self.reward.parts(timeline, function)
        parts = {kind: exact[kind] for kind in _PER_SESSION if kind in exact}
        if not self.reward.paper:
            parts["return"] = self.line[0] + self.line[1] * self._log_speed(sessions.gap)
        paid = self.by_event(timeline, metrics)
        return parts | {name: np.add.reduceat(each, sessions.first) for name, each in paid.items()}

    def observe(
        self,
        timeline: Timeline,
        rows: np.ndarray,
        parts: Mapping[str, np.ndarray],
        uncensored: np.ndarray,
        metrics: Mapping[str, np.ndarray],
        end: np.ndarray | int,
    ) -> Observed:
        """What had followed the events at `rows` by `end`. `parts` are those of `by_session`."""
        session, paid = timeline.session_of(rows), self.by_event(timeline, metrics)
        ahead, is_there, is_gone = self._following(timeline, end)
        tie, after = (each[rows] for each in timeline.ties)
        first, stop = timeline.sessions.first[session], timeline.sessions.last[session] + 1
        sums, known = [], []
        for outcome in self.outcomes:
            lags = _lags(outcome)
            if outcome.kind == STAYING:
                usual = (self.staying ** (lags - 1))[:, None] * (outcome.first > 1)
                is_known = (is_there[lags] + is_gone[lags]) * (is_there[1] | (outcome.first == 1))
                terms = is_known * (is_there[lags] - usual)
            else:
                is_known = is_there[lags] & uncensored[ahead[lags]]
                usual = self.usual[outcome.kind] * (outcome.first > 0)
                terms = is_known * (parts[outcome.kind][ahead[lags]] - usual)
            total, share = terms.sum(axis=0)[session], is_known.mean(axis=0)[session]
            if outcome.kind in paid and outcome.first <= 0:
                so_far = np.append(0, paid[outcome.kind].cumsum())
                if outcome.first == 0:
                    total = (so_far[stop] - so_far[after]) * share
                elif timeline.passed_over is None:
                    total, share = paid[outcome.kind][rows], np.ones(len(rows))
                else:  # the items of a list compete, so each answers for the whole of it
                    total, share = so_far[after] - so_far[tie], np.ones(len(rows))
            elif outcome == ("length", 0, 0):
                before = _taken_before(timeline, tie) - _taken_before(timeline, first)
                total -= np.minimum(before / (0.8 * self.reward.usual_length), CAP) * share
            sums.append(total)
            known.append(share)
        familiarity = _familiarity(timeline, rows)[:, None] / self.usual_familiarity
        trust = np.where([outcome.first > 0 for outcome in self.outcomes], familiarity, 1)
        tables = np.column_stack(sums), np.column_stack(known), trust
        return Observed(*(each.astype("f4") for each in tables))

    def _following(self, timeline: Timeline, end: np.ndarray | int) -> tuple[np.ndarray, ...]:
        """By lag and session: the session then, whether there is one, and the probability that
        there is none because the user has left. An absence that has ended was not leaving."""
        sessions = timeline.sessions
        lasts = np.flatnonzero(np.isinf(sessions.gap))
        last = np.repeat(lasts, np.diff(lasts, prepend=-1))
        ahead = np.arange(2 * self.sessions)[:, None] + np.arange(len(last))
        gone = np.interp((end - sessions.ended)[last], self.waits, self.gone)
        return np.minimum(ahead, last), ahead <= last, (ahead > last) * gone

    def _log_speed(self, gap: np.ndarray) -> np.ndarray:
        usual, horizon = self.reward.usual_gap, self.reward.churn_horizon
        return np.log(usual / np.maximum(np.minimum(gap, horizon), usual / (2 * CAP)))


def _familiarity(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    """From near 0 at a user's first event to near 1 after many."""
    before = timeline.ties[0][rows] - np.searchsorted(timeline.user, timeline.user[rows])
    return (before + 0.5) / (before + _FAMILIAR_EVENTS)


def _leaving(timeline: Timeline, end: np.ndarray | int) -> tuple[list[float], list[float]]:
    """From the Kaplan-Meier curve of absences, taking those who outlast it to have left."""
    sessions = timeline.sessions
    waits = np.where(np.isinf(sessions.gap), end - sessions.ended, sessions.gap)
    order = np.argsort(waits, kind="stable")
    order = order[: max(round((1 - _FEWEST_WAITING) * len(order)), 1)]
    waiting = len(waits) - np.arange(len(order))
    away = np.append(1, np.cumprod(1 - np.isfinite(sessions.gap[order]) / waiting))
    knots = np.unique(
        len(waits) - np.geomspace(len(waits), waiting[-1] - 1 or 1, _WAITS).astype(int)
    )
    knots = knots.clip(0, len(order))
    return np.append(0, waits[order])[knots].tolist(), (
        away[-1] / np.maximum(away[knots], 1e-12)
    ).tolist()


def _lags(outcome: Outcome) -> np.ndarray:
    return np.arange(outcome.first, outcome.last + 1).clip(0)


def _limits(values: np.ndarray) -> tuple[float, float]:
    """Taken among the values other than 0, since a rare purchase is no outlier."""
    some = np.append(values[np.isfinite(values) & (values != 0)], 0)
    low = np.quantile(some, 1 - _LARGEST_SHARE, method="lower")
    return min(float(low), 0), max(float(np.quantile(some, _LARGEST_SHARE, method="higher")), 0)


def _taken_before(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    if timeline.passed_over is None:
        return rows
    return np.append(0, np.cumsum(~timeline.passed_over))[rows]
