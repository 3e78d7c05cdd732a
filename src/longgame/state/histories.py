"""What each user did up to the end of the log, and how later events join it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.core.mapped import blocks
from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests, first_at_least, read_only

_MOST_HASHED = 250_000  # users; more would take too much memory, and are found by bisection


class Joined(NamedTuple):
    timeline: Timeline
    source: np.ndarray  # each row's place among the new events, or −1 for an earlier one


@dataclass(frozen=True, eq=False)
class Histories:
    """`user_ids` are sorted, and include users known only by their features. Times are in µs.

    A large timeline is mapped from disk. Read some users' rows, or go through it in `blocks`.
    """

    user_ids: pl.Series
    user_features: np.ndarray
    timeline: Timeline
    session_gap: int
    usual_gap: int
    end: int

    @cached_property
    def bounds(self) -> np.ndarray:
        """User u's events are the rows from `bounds[u]` to `bounds[u + 1]`."""
        return np.append(0, _counts(self.timeline.user, len(self.user_ids)).cumsum())

    def item_events(self, size: int) -> np.ndarray:
        """How many events each item has, in an array of `size` entries."""
        return _counts(self.timeline.item, size)

    def item_totals(self, size: int, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The same, but the sum of a function of the events' feedback."""
        pairs = zip(blocks(self.timeline.item), blocks(self.timeline.feedback), strict=True)
        return sum((np.bincount(item, of(each), size) for item, each in pairs), np.zeros(size))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {user: code for code, user in enumerate(self.user_ids)}

    def find(self, user: str) -> int | None:
        if len(self.user_ids) <= _MOST_HASHED:
            return self._codes.get(user)
        code = bisect_left(self.user_ids, user)
        return code if code < len(self.user_ids) and self.user_ids[code] == user else None

    def codes(self, users: Iterable[str]) -> np.ndarray:
        """With −1 for a user who is not known."""
        if isinstance(users, pl.Series):
            places = self.user_ids.search_sorted(users).clip(0, len(self.user_ids) - 1)
            return np.where(self.user_ids.gather(places) == users, places.cast(pl.Int64), -1)
        return np.array([-1 if (at := self.find(user)) is None else at for user in users], np.int64)

    def features_of(self, codes: np.ndarray) -> np.ndarray:
        return self.user_features[codes] * (codes >= 0)[:, None]

    def of_users(self, codes: np.ndarray) -> Timeline:
        """The pasts of some users, numbered by their place in `codes`. A code of −1 has none."""
        starts = self.bounds[codes]
        counts = (self.bounds[codes + 1] - starts) * (codes >= 0)
        rows = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        user = np.arange(len(codes), dtype=np.int32).repeat(counts)
        return replace(self.timeline.select(rows), user=user)

    def only(self, codes: np.ndarray) -> "Histories":
        """Those of some users, in memory. `codes` must rise."""
        ids, features = self.user_ids.gather(codes), self.user_features[codes]
        return replace(self, user_ids=ids, user_features=features, timeline=self.of_users(codes))

    def joined(self, old: Timeline, new: Timeline) -> Joined:
        """Both sets of events in order, and in sessions. An event that is in both counts once.

        A negative session in `new` means that the caller did not say. Neighbours from one source
        keep its sessions, and any others are split by the gap.
        """
        is_fresh = ~coinciding(old, new)
        source = np.append(np.full(len(old), -1), np.flatnonzero(is_fresh))
        user, item, time, label, feedback = (
            np.append(getattr(old, name), getattr(new, name)[is_fresh])
            for name in ("user", "item", "time", "session", "feedback")
        )
        order = np.lexsort((time, user))
        user, time, label, source = user[order], time[order], label[order], source[order]
        comparable = (np.minimum(label[1:], label[:-1]) >= 0) & ~np.diff(source < 0)
        opens = np.where(comparable, np.diff(label) != 0, np.diff(time) > self.session_gap)
        session = np.append(0, (opens | (np.diff(user) != 0)).cumsum())[: len(user)]
        passed_over = None
        if new.passed_over is not None:
            passed_over = np.append(old.feedback == 0, new.passed_over[is_fresh])[order]
        narrow = user.astype("i4"), item.astype("i4")[order], time, session.astype("i4")
        return Joined(Timeline(*narrow, feedback.astype("f4")[order], passed_over), source)

    def requests(
        self, timeline: Timeline, start: np.ndarray, stop: np.ndarray, now: np.ndarray | None = None
    ) -> Requests:
        """Requests at `now` by the users whose events are the rows from `start` to `stop`.

        A request knows only of earlier events, and continues their session if it comes within the
        gap. With no time given, it opens a new session when the user is next to be expected.
        """
        if not len(timeline):
            return Requests(
                start, stop, stop, np.full(len(start), self.end + 1) if now is None else now
            )
        if now is None:
            expected = np.where(stop > start, timeline.time[stop - 1] + self.usual_gap, self.end)
            return Requests(start, stop, stop, np.maximum(expected, self.end + 1))
        end = first_at_least(read_only(timeline.time), start, stop, now)
        goes_on = (end > start) & (now - timeline.time[end - 1] <= self.session_gap)
        opening = first_at_least(read_only(timeline.session), start, end, timeline.session[end - 1])
        return Requests(start, np.where(goes_on, opening, end), end, now)


def _counts(codes: np.ndarray, size: int) -> np.ndarray:
    return sum((np.bincount(part, minlength=size) for part in blocks(codes)), np.zeros(size, "i8"))


def coinciding(old: Timeline, new: Timeline) -> np.ndarray:
    """Which new events have the user, item and time of an old one."""
    late = np.flatnonzero(old.time >= new.time.min(initial=np.iinfo(np.int64).max))
    if not len(late):
        return np.zeros(len(new), bool)
    keys = [
        pl.DataFrame({"user": each.user, "item": each.item, "time": each.time}).cast(pl.Int64)
        for each in (old.select(late), new)
    ]
    found = keys[1].with_row_index().join(keys[0], ["user", "item", "time"], "semi")
    return np.isin(np.arange(len(new)), found["index"])
