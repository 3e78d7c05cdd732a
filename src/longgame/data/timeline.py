"""The event table as arrays, with its sessions and its split by time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longgame.data.event_log import EventLog


@dataclass(frozen=True, eq=False)
class Timeline:
    """Events by user, then time. `session` rises down the table, and `feedback` may hold NaN.

    In an impression log, `passed_over` marks the rows that were shown and not taken.
    """

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    session: np.ndarray
    feedback: np.ndarray
    passed_over: np.ndarray | None = None

    @classmethod
    def of(cls, log: EventLog) -> "Timeline":
        events = log.events
        user, item, time, session = (
            events[name].to_numpy() for name in ("user", "item", "time", "session")
        )
        feedback = np.full(len(log), np.nan, np.float32)
        if log.columns.feedback:
            feedback = events["feedback"].to_numpy()
        passed_over = events["passed_over"].to_numpy() if "passed_over" in events else None
        return cls(user, item, time, session, feedback, passed_over)

    def __len__(self) -> int:
        return len(self.item)

    def select(self, rows: np.ndarray | slice) -> "Timeline":
        return Timeline(
            self.user[rows],
            self.item[rows],
            self.time[rows],
            self.session[rows],
            self.feedback[rows],
            None if self.passed_over is None else self.passed_over[rows],
        )

    def with_items(self, positions: np.ndarray) -> "Timeline":
        """The same events, with each item code replaced by its place in another catalogue."""
        return replace(self, item=positions.astype(np.int32)[self.item])

    @cached_property
    def sessions(self) -> "Sessions":
        first = np.flatnonzero(np.diff(self.session, prepend=-1))
        last = np.append(first[1:], len(self)) - 1
        began, ended, length = self.time[first], self.time[last], last - first + 1
        if self.passed_over is not None and len(taken := np.flatnonzero(~self.passed_over)):
            since, until = np.searchsorted(taken, first), np.searchsorted(taken, last, "right")
            length = until - since
            began = np.where(length, self.time[taken[np.minimum(since, len(taken) - 1)]], began)
            ended = np.where(length, self.time[taken[until - 1]], ended)
        gap = np.full(len(first), np.inf)
        returns = np.flatnonzero(self.user[first[1:]] == self.user[first[:-1]])
        gap[returns] = began[returns + 1] - ended[returns]
        return Sessions(first, last, gap, length, ended)

    @cached_property
    def ties(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first row at its session and time, and the one after the last."""
        opens = (np.diff(self.session, prepend=-1) != 0) | (np.diff(self.time, prepend=0) != 0)
        bounds, number = np.append(np.flatnonzero(opens), len(self)), opens.cumsum()
        return bounds[number - 1], bounds[number]

    def session_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.sessions.first, rows, side="right") - 1


class Sessions(NamedTuple):
    first: np.ndarray  # rows
    last: np.ndarray
    gap: np.ndarray  # microseconds until the user's next session; infinite if none is seen
    length: np.ndarray  # without the items that were passed over
    ended: np.ndarray  # the time of the last of those

    @property
    def rows(self) -> np.ndarray:
        return self.last - self.first + 1


class Split(NamedTuple):
    """Training is before `validation`, and the test period runs from `test` to `end` inclusive."""

    validation: int
    test: int
    end: int

    @classmethod
    def of(cls, time: np.ndarray, held_out: float) -> "Split":
        """The last `held_out` of the events, in two halves. Events at one time stay together."""
        shares = [1 - held_out, 1 - held_out / 2]
        validation, test = np.quantile(time, shares, method="higher").tolist()
        end = int(time.max())
        return cls(validation, test, end) if held_out else cls(end + 1, end + 1, end)
