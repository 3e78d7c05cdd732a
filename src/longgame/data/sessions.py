"""Putting events in order and splitting them into sessions."""

import polars as pl

from longgame.core.cluster import spread
from longgame.io.times import MICROSECONDS

_EVENTS_A_PARTITION, _FEWEST_PARTITIONS = 2_000_000, 8


def in_sessions_by_user(
    events: pl.DataFrame, gap_minutes: float, ray: str
) -> tuple[pl.DataFrame, int]:
    """`in_sessions` on a cluster. Each task gets a range of users, so the parts join in order."""
    count = max(events.height // _EVENTS_A_PARTITION, _FEWEST_PARTITIONS)
    share = pl.col("user").cast(pl.Int64) * count // (pl.max("user") + 1)
    parts = events.with_columns(part=share).partition_by("part", as_dict=True, include_key=False)
    tasks = (parts.pop(key) for key in sorted(parts))
    done, sessions, merged = [], 0, 0
    for part, overlaps in spread(ray, in_sessions, tasks, gap_minutes):
        done.append(part.with_columns(pl.col("session") + sessions))
        sessions, merged = done[-1]["session"][-1] + 1, merged + overlaps
    return pl.concat(done), merged


def in_sessions(events: pl.DataFrame, gap_minutes: float) -> tuple[pl.DataFrame, int]:
    """Sort events and number their sessions. Also gives how many overlapping ones were merged.

    Where a `session` column names the sessions, the gap splits only the events that it leaves out.
    Where there is a `passed_over` column, sessions are made from the other rows alone.
    Every column takes part in the order, so that ties do not depend on the source's order.
    """
    if "passed_over" not in events.columns:
        return _in_sessions(events, gap_minutes)
    taken, merged = _in_sessions(events.filter(~pl.col("passed_over")), gap_minutes)
    passed_over = _with_nearest_session(events.filter("passed_over"), taken, gap_minutes)
    rows = pl.concat([taken, passed_over.select(taken.columns)], rechunk=True)
    rows = rows[_order(rows, ["user", "time", "session", *_within_a_moment(rows)])]
    user, session = pl.col("user"), pl.col("session")
    starts = user.ne_missing(user.shift()) | session.ne_missing(session.shift())
    return rows.with_columns(session=_numbered(starts)), merged


def _with_nearest_session(
    rows: pl.DataFrame, taken: pl.DataFrame, gap_minutes: float
) -> pl.DataFrame:
    """The session within the gap, else the previous, else the next; null if the user has none."""
    rows = rows.drop("session", strict=False).sort("time")
    for side in ("previous", "next"):
        rows = rows.join_asof(
            taken.select("user", "time", **{side: "session", f"{side}_time": "time"}),
            on="time",
            by="user",
            strategy="backward" if side == "previous" else "forward",
            check_sortedness=False,
        )

    def if_near(side: str) -> pl.Expr:
        pause = (pl.col(f"{side}_time") - pl.col("time")).abs()
        return pl.when(pause <= _microseconds(gap_minutes)).then(side)

    nearest = pl.coalesce(if_near("previous"), if_near("next"), "previous", "next")
    return rows.with_columns(session=nearest)


def _within_a_moment(events: pl.DataFrame) -> list[str]:
    first = [name for name in ("request", "position", "item") if name in events.columns]
    return first + [n for n in events.columns if n not in ("user", "time", "session", *first)]


def _microseconds(minutes: float) -> int:
    return min(round(minutes * 60 * MICROSECONDS), 2**62)


def _in_sessions(events: pl.DataFrame, gap_minutes: float) -> tuple[pl.DataFrame, int]:
    if events.is_empty():
        return events.with_columns(session=pl.lit(None, pl.Int32)), 0
    rest = _within_a_moment(events)
    user, time, name = pl.col("user"), pl.col("time"), pl.col("session")
    new_user = (user != user.shift()).fill_null(True)
    long_gap = time.diff() > _microseconds(gap_minutes)
    if "session" not in events.columns:
        events = events.rechunk()
        events = events[_order(events, ["user", "time", *rest])]
        return events.with_columns(session=_numbered(new_user | long_gap)), 0

    start, end = time.min().over(user, name), time.max().over(user, name)
    events = events.sort(user, time, start, end, name, *rest).with_row_index("row")
    row = pl.col("row")
    last_row = pl.when(name.is_null()).then(row).otherwise(row.max().over(user, name))
    events = events.with_columns(is_open=(last_row.cum_max().shift() >= row).fill_null(False))
    both_named = name.is_not_null() & name.shift().is_not_null()
    starts = ~pl.col("is_open") & (new_user | both_named | long_gap)
    merged = pl.col("is_open") & name.is_not_null() & pl.struct(user, name).is_first_distinct()
    return (
        events.with_columns(session=_numbered(starts)).drop("row", "is_open"),
        events.select(merged.sum()).item(),
    )


def _order(events: pl.DataFrame, by: list[str]) -> pl.Series:
    """One number sorts several times faster, so only its ties are sorted by every column."""
    user, time = pl.col("user").cast(pl.Int64), pl.col("time") - pl.min("time")
    users, span = events.select(user.max() + 1, time.max() + 1).row(0)
    slots = min(span, 2**62 // users)
    slot_length = (span + slots - 1) // slots
    key = events.select(user * slots + time // slot_length).to_series()
    order = key.arg_sort()
    repeats = key.gather(order).diff() == 0
    tied = (repeats | repeats.shift(-1)).arg_true()
    rows = order.gather(tied)
    return order.scatter(tied, rows.gather(events[rows].select(pl.arg_sort_by(by)).to_series()))


def _numbered(starts: pl.Expr) -> pl.Expr:
    return starts.cast(pl.Int32).cum_sum() - 1
