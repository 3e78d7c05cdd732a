"""The seam in a refit's log, where the original log ends and the service's traffic takes over.

Two things change there that no item caused. Users may drop out of sight, because the service
started weeks later or gets only some of them. And the policy changes, which moves everyone's
outcomes at once, and would be credited to whatever the new policy shows more of.
"""

from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline

_LEAST_SEEN = 0.5  # of the users who would usually have been back


class Launch(NamedTuple):
    """`time` is the original log's end."""

    time: int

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


def _share_back(timeline: Timeline, moment: float, window: float) -> float:
    """Of the users who came in the `window` before a moment, those who came in the one after."""
    earlier, later = (
        np.unique(timeline.user[(start < timeline.time) & (timeline.time <= start + window)])
        for start in (moment - window, moment)
    )
    return float(np.isin(earlier, later).sum() / max(len(earlier), 1))
