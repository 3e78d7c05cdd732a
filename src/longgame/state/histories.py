"""What each user did up to the end of the log, and how later events join it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests


class NewEvents(NamedTuple):
    """One user's, by time. `session` labels them where the caller knows their sessions."""

    item: np.ndarray  # catalogue positions, −1 if unknown
    time: np.ndarray
    feedback: np.ndarray
    session: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Histories:
    """`user_ids` are sorted, and include users known only by their features. Times are in µs."""

    user_ids: pl.Series
    user_features: np.ndarray
    timeline: Timeline
    session_gap: int
    usual_gap: int
    end: int

    @cached_property
    def bounds(self) -> np.ndarray:
        """User u's events are the rows from `bounds[u]` to `bounds[u + 1]`."""
        codes = np.arange(len(self.user_ids) + 1, dtype=self.timeline.user.dtype)
        return np.searchsorted(self.timeline.user, codes)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {user: code for code, user in enumerate(self.user_ids)}

    def find(self, user: str) -> int | None:
        return self._codes.get(user)

    def features_of(self, code: int | None) -> np.ndarray:
        if code is None:
            return np.zeros((1, self.user_features.shape[1]), np.float32)
        return self.user_features[code : code + 1]

    def of_user(self, code: int | None, new: NewEvents | None = None) -> Timeline:
        """The user's past, with `new` merged in. Events that the log has already count once."""
        rows = slice(0) if code is None else slice(self.bounds[code], self.bounds[code + 1])
        old = self.timeline.select(rows)
        if new is None or not len(new.time):
            return old
        recent = np.searchsorted(old.time, new.time[0])
        logged = set(zip(old.item[recent:].tolist(), old.time[recent:].tolist(), strict=True))
        pairs = zip(new.item.tolist(), new.time.tolist(), strict=True)
        fresh = np.array([pair not in logged for pair in pairs]) if logged else slice(None)

        # Labels: the log's sessions from 0 up, the caller's from −2 down, and −1 for none.
        labels = np.full(len(new.time), -1) if new.session is None else -2 - new.session
        time = np.append(old.time, new.time[fresh])
        order = np.argsort(time, kind="stable")
        time, label = time[order], np.append(old.session, labels[fresh])[order]
        comparable = ((label[1:] >= 0) & (label[:-1] >= 0)) | ((label[1:] < -1) & (label[:-1] < -1))
        opens = np.where(comparable, label[1:] != label[:-1], np.diff(time) > self.session_gap)
        return Timeline(
            user=np.zeros(len(time), np.int32),
            item=np.append(old.item, new.item[fresh]).astype(np.int32)[order],
            time=time,
            session=np.append(0, opens.cumsum()).astype(np.int32),
            feedback=np.append(old.feedback, new.feedback[fresh]).astype(np.float32)[order],
        )

    def next_visit(self, timeline: Timeline, start: np.ndarray, end: np.ndarray) -> Requests:
        """Requests that open a new session, when the users are next to be expected."""
        now = np.full(len(start), self.end + 1)
        has_past = end > start
        now[has_past] = np.maximum(timeline.time[end[has_past] - 1] + self.usual_gap, self.end + 1)
        return Requests(start, end, end, now)

    def request_at(self, past: Timeline, now: int) -> Requests:
        """One user's request at `now`. It knows only of earlier events."""
        end = opening = int(np.searchsorted(past.time, now))
        if end and now - past.time[end - 1] <= self.session_gap:
            opening = int(np.searchsorted(past.session, past.session[end - 1]))
        return Requests(*np.array([[0], [opening], [end], [now]], np.int64))
