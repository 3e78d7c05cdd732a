"""The seam in a refit's log, where the original log ends and the service's traffic takes over.

Two things change there that no item caused. Users may drop out of sight, because the service
started weeks later or gets only some of them. And the policy changes, which moves everyone's
outcomes at once, and would be credited to whatever the new policy shows more of.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.evaluation.verdict import FEWEST_USERS
from longgame.model.fitted import Fitted
from longgame.model.verdict.step import NEARLY_CERTAIN, Step

_FLAWS = "poor overlap", "negative control"
_LEAST_SEEN = 0.5  # of the users who would usually have been back


class Launch(NamedTuple):
    """`time` is the original log's end, and `is_sound` whether that log can vouch for a step."""

    time: int
    is_sound: bool = True

    @classmethod
    def of(cls, model: Fitted) -> "Launch":
        """That of the first model in a line of refits, each of which hands it on."""
        if known := model.report.get("refit", {}).get("launch"):
            return cls(*known)
        obstacle = model.report.get("step", {}).get("obstacle")
        return cls(int(model.histories.end), obstacle not in _FLAWS)

    def watched_until(self, timeline: Timeline, end: int, horizon: float) -> np.ndarray | int:
        """For each session, until when a return would have been seen. Usually that is `end`."""
        window = min(horizon, end - self.time)
        before, after = (_share_back(timeline, self.time - n * window, window) for n in (1, 0))
        if window <= 0 or after >= _LEAST_SEEN * before:
            return end
        return np.where(timeline.sessions.ended <= self.time, self.time, end)

    def levelled(self, residuals: np.ndarray, known: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Less their mean on each side of the launch. `known` is the share of each that is in."""
        levelled = residuals.copy()
        for side in (time <= self.time, time > self.time):
            level = residuals[side].sum(axis=0) / np.maximum(known[side].sum(axis=0), 1e-9)
            levelled[side] -= known[side] * level
        return levelled

    def judging(self, step: Step) -> Step:
        """The step, judged on the traffic alone if the original log cannot vouch for one.

        Sampled traffic is spared the negative control. It would fail it with no hidden cause, since
        a held draw shows a user the same good items in one session after another.
        """
        period, rows = step.period, step.choices.rows
        is_traffic, table = period.log.timeline.time > self.time, period.events.events
        propensity = table["propensity"].to_numpy() if "propensity" in table else None
        is_sampled = is_traffic & (propensity is not None and propensity < NEARLY_CERTAIN)
        is_randomised = len(np.unique(step.choices.user[is_sampled[rows]])) >= FEWEST_USERS
        period = replace(period, is_decision=is_traffic | self.is_sound)
        if self.is_sound:
            return replace(step, period=period, is_randomised=is_randomised)
        own = is_traffic[rows] if is_randomised else slice(None)
        return replace(
            step,
            period=replace(period, propensity=propensity),
            choices=step.choices.select(own),
            residuals=step.residuals[own],
            values=step.values[own],
            item_values=step.item_values[own],
            is_randomised=is_randomised,
        )


def _share_back(timeline: Timeline, moment: float, window: float) -> float:
    """Of the users who came in the `window` before a moment, those who came in the one after."""
    earlier, later = (
        np.unique(timeline.user[(start < timeline.time) & (timeline.time <= start + window)])
        for start in (moment - window, moment)
    )
    return float(np.isin(earlier, later).sum() / max(len(earlier), 1))
