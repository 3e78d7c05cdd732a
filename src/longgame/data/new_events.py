"""What one user did since the log ended, read as the log was."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.reading.cells import joined_time
from longgame.data.reading.feedback import to_feedback, unreadable_feedback
from longgame.io.column_names import UsualNames, find_column
from longgame.io.ids import to_id, to_ids
from longgame.io.messages import listed, quoted
from longgame.io.numbers import unreadable
from longgame.io.sources import Source
from longgame.io.tables import open_tables
from longgame.io.times import MICROSECONDS, UNIX, TimeStyle, to_times

_SCHEMA = {"item": pl.String, "time": pl.Int64, "feedback": pl.Float32}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?")
# Microseconds from 1985 to 2030. Above them lie dates written as digits, such as 2024013112.
_RECENT = (5 * 10**14, 19 * 10**14)


def read_new_events(
    source: Source, columns: Columns, user: str, *, encoding: str = "utf-8"
) -> pl.DataFrame:
    """One user's events, in the log's order.

    Args:
        source: A file, a frame or a list of dictionaries, with the log's columns or ones called
            user, item, time and feedback. Without a user column, every row is the user's.
        columns: How the log was read.
        user: Whose events to keep.
        encoding: The encoding of text files.

    Returns:
        The columns item, time, feedback and, if both have it, session. Rows that lack an item or a
        time are left out, as in a log. Items that were shown and passed over are kept.
    """
    if isinstance(source, list | tuple) and (plain := _plain(source, columns, user)) is not None:
        return plain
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


def _plain(records: Sequence[Any], columns: Columns, user: str) -> pl.DataFrame | None:
    """The same without a query, which takes far longer than a few records do. None if in doubt."""
    roles = {"user": "user", "item": "item", "time": "time"}
    roles |= {"feedback": "feedback"} if columns.feedback else {}
    own = {name: role for role in roles if (name := getattr(columns, role))}
    unused = {columns.request, columns.position, columns.score, columns.propensity}
    unused |= {*columns.context, *columns.metrics, "request", "position", "score", "metrics"}
    if columns.session or columns.date or not all(type(record) is dict for record in records):
        return None
    keys = list(records[0]) if records else ["item", "time"]
    key_of = {own.get(key) or roles.get(key): key for key in keys}
    others = [key for key in keys if key not in own and key not in roles]
    if not ({"item", "time"} <= key_of.keys() and unused.issuperset(others)):
        return None
    if len(key_of) - bool(others) != len(keys) - len(others):
        return None  # two keys for one role
    words, user, events = dict(columns.feedback_values), to_id(user), []
    for record in records:
        if record.keys() != records[0].keys():
            return None
        who = record[key_of["user"]] if "user" in key_of and columns.user else user
        item, time = record[key_of["item"]], _plain_time(record[key_of["time"]], columns)
        feedback: Any = record[key_of["feedback"]] if "feedback" in key_of else None
        if type(feedback) is str:
            feedback = words.get(feedback, feedback)
        elif words and feedback is not None:
            return None
        is_number = type(feedback) in (int, float) and abs(feedback) < 1e38
        if time is None or not (is_number or feedback is None):
            return None
        if type(item) not in (str, int) or type(who) not in (str, int):
            return None
        if to_id(who) == user and (item := to_id(item)):
            events.append((time, item, feedback is not None, feedback))
    events.sort()
    return pl.DataFrame(
        [
            pl.Series(name, [event[place] for event in events], kind)
            for (name, kind), place in zip(_SCHEMA.items(), (1, 0, 3), strict=True)
        ]
    )


def _plain_time(cell: object, columns: Columns) -> int | None:
    if columns.time_format:
        return None
    if type(cell) is str and _ISO.fullmatch(cell):
        with contextlib.suppress(ValueError):
            cell = datetime.fromisoformat(cell)
    if type(cell) is datetime and 1970 <= cell.year < 2199:
        return (cell.replace(tzinfo=cell.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if isinstance(cell, int | float) and columns.time_unit in (None, UNIX):
        for scale in (MICROSECONDS, 1_000, 1):
            if _RECENT[0] < cell * scale < _RECENT[1]:
                return round(cell * scale)
    return None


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
        rows = rows.filter(to_ids(rows[name], literal=True) == to_id(user))
    if date := find("date"):
        rows = rows.with_columns(joined_time(date, time).alias(time))
    events = {"item": to_ids(rows[item], literal=True), "time": _times(rows[time], columns)}
    if name := find("feedback", ["rating"]):
        values = dict(columns.feedback_values)
        events["feedback"], _, lost = to_feedback(rows[name], values, columns.decimal_mark)
        if len(lost := lost.filter(~lost.is_in(columns.unknown_words))):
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
