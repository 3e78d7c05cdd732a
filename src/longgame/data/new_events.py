"""What one user did since the log ended, read as the log was."""

from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.cells import joined_time
from longgame.data.event_log import Columns
from longgame.data.feedback import to_feedback, unreadable_feedback
from longgame.io.column_names import UsualNames, find_column
from longgame.io.ids import to_id, to_ids
from longgame.io.messages import listed, quoted
from longgame.io.numbers import unreadable
from longgame.io.sources import Source
from longgame.io.tables import open_tables
from longgame.io.times import TimeStyle, to_times

_SCHEMA = {"item": pl.String, "time": pl.Int64, "feedback": pl.Float32}


def read_new_events(
    source: Source, columns: Columns, user: str, *, encoding: str = "utf-8"
) -> pl.DataFrame:
    """The user's events in the log's order: item, time, feedback and, if both have it, session.

    `source` has the log's columns, or ones called user, item, time and feedback. Without a user
    column, every row is the user's. Rows that lack an item or a time are left out, as in a log.
    """
    tables = open_tables(source, encoding) if source is not None else []
    frames = [
        _one_users(rows, columns, user) for table in tables if (rows := table.collect()).height
    ]
    events = pl.concat([pl.DataFrame(schema=_SCHEMA), *frames], how="diagonal")
    events = events.drop_nulls(["item", "time"])
    if "session" not in events:
        return events.sort("time", "item", "feedback")
    start, end = pl.min("time").over("session"), pl.max("time").over("session")
    return events.sort("time", start, end, "session", "item", "feedback")


def _one_users(rows: pl.DataFrame, columns: Columns, user: str) -> pl.DataFrame:
    def find(role: str, usual: UsualNames = ()) -> str | None:
        own = getattr(columns, role)
        if own is None:
            return None
        # A name made up for a column that had none must not be found in an unnamed index column.
        if own.startswith("column_") and role in rows.columns:
            return role
        if own in rows.columns:
            return own
        return find_column(rows, role, [own, role, *usual], required=False)

    item, time = find("item", ["item_id"]), find("time", ["timestamp"])
    if item is None or time is None:
        raise InputError(
            f"The new events need the log's columns {listed([columns.item, columns.time])} (or "
            f"'item' and 'time'), but they have {listed(rows.columns)}."
        )
    if name := find("user", ["user_id"]):
        rows = rows.filter(to_ids(rows[name]) == to_id(user))
    if date := find("date"):
        rows = rows.with_columns(joined_time(date, time).alias(time))
    events = {"item": to_ids(rows[item]), "time": _times(rows[time], columns)}
    if name := find("feedback", ["rating"]):
        values = dict(columns.feedback_values)
        events["feedback"], _, lost = to_feedback(rows[name], values, columns.decimal_mark)
        if len(lost):
            raise InputError(unreadable_feedback(name, lost))
    if name := find("session"):
        events["session"] = to_ids(rows[name])
    return pl.DataFrame(events)


def _times(cells: pl.Series, columns: Columns) -> pl.Series:
    style = TimeStyle(columns.date_order, columns.time_unit, columns.time_format)
    times, _ = to_times(cells, style)
    if style.format and times.has_nulls():
        times = times.fill_null(
            to_times(cells.set(times.is_not_null(), None), replace(style, format=None))[0]
        )
    if len(lost := cells.filter(unreadable(cells, times))):
        raise InputError(
            f"A new event has the time {quoted(lost[0])}, which cannot be read. "
            "Write it as the log does, or in ISO 8601."
        )
    return times
