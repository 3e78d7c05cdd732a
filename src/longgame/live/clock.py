"""How far time has come, by the events themselves.

Absence is judged by this and not by the wall, so a backlog, an outage or a replay never reads as
everyone leaving. Any one device's clock may be wrong, so a time counts only once several users have
reached it.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

DAY = 86_400_000_000
CLOCK_EVENTS = 500
_YEAR = 365 * DAY
_WITNESSES = 3  # users
_STRAY_SHARE = 0.01  # of the users, whose clocks may all be wrong


def event_clock(events: Sequence[tuple[int, str]]) -> int:
    """From the times and users of the latest events to arrive, in order of arrival.

    It holds back by as much as events are arriving out of order.
    """
    if not events:
        return 0
    by_time = sorted(events)
    latest = sorted({user: time for time, user in by_time}.values())
    vouched = min(latest[-_WITNESSES:][0], by_time[-2:][0][0])
    times = np.minimum([time for time, _ in events], vouched)
    return int(vouched - np.quantile(np.maximum.accumulate(times) - times, 0.9, method="lower"))


def reached(events: pl.DataFrame) -> int | None:
    """The latest `time` that several of a table's users have reached."""
    return events.group_by("user").agg(pl.max("time"))["time"].top_k(_WITNESSES).min()  # type: ignore[return-value]


def plausible_span(events: pl.DataFrame) -> tuple[int, int]:
    """The times outside of which an event is a stray: far from those of nearly every user."""
    ends = events.group_by("user").agg(first=pl.min("time"), last=pl.max("time"))
    if ends.height < 2 * _WITNESSES:
        return -(2**62), 2**62
    witnesses = max(_WITNESSES, int(_STRAY_SHARE * ends.height))
    first, last = ends.select(
        pl.col("first").bottom_k(witnesses).max(), pl.col("last").top_k(witnesses).min()
    ).row(0)
    slack = max(30 * DAY, last - first)
    return first - slack, last + slack


class Strays:
    """Tells which events are dated far in the future, where they would stay their user's latest.

    `known` is a time that has surely come, and `latest` reads the last events to arrive.
    """

    def __init__(self, known: int, latest: Callable[[], Sequence[tuple[int, str]]]) -> None:
        self._known, self._latest = known, latest

    def may_be_one(self, time: int) -> bool:
        return time > self._known + _YEAR

    def corrected(self, user: list[str], time: list[int]) -> list[int]:
        """In order of arrival. A stray takes the time of its user's event before it, or after."""
        if not self.may_be_one(max(time, default=0)):
            return time
        by_user = sorted({name: at for at, name in sorted(self._latest())}.values())
        is_vouched = len(by_user) >= _WITNESSES
        clock = by_user[-_WITNESSES] if is_vouched else self._known
        self._known = max(self._known, clock)
        # With too few users to ask, the caller may well be a test with a clock of its own.
        is_stray = np.array(time) > self._known + (1 if is_vouched else 25) * _YEAR
        if not is_stray.any():
            return time
        kept = pl.when(~pl.col("is_stray")).then("time")
        nearest = kept.forward_fill().backward_fill().over("user").fill_null(clock)
        table = pl.DataFrame({"user": user, "time": time, "is_stray": is_stray})
        return table.select(nearest).to_series().to_list()
