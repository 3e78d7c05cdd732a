"""From a user's files or frame to the event table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import polars as pl

from longgame.core.errors import InputError
from longgame.core.stages import logger
from longgame.data.cells import read_cells
from longgame.data.decisions import with_decisions
from longgame.data.event_log import DEFAULT_SESSION_GAP_MINUTES, Columns, EventLog
from longgame.data.feedback import to_feedback, to_propensities, unreadable_feedback
from longgame.data.log_files import find_parts
from longgame.data.new_events import read_new_events
from longgame.data.remarks import remarks
from longgame.data.resource_checks import require_room
from longgame.data.roles import GivenColumns
from longgame.data.sessions import in_sessions, in_sessions_by_user
from longgame.io.ids import drop_unused_ids, encode_ids
from longgame.io.messages import option, quoted
from longgame.io.numbers import as_feature, find_decimal_mark, unreadable
from longgame.io.sources import Source
from longgame.io.times import TimeStyle, to_times

__all__ = ["read_log", "read_new_events"]

# A few bad cells are slips, such as a totals row. More mean that the column is being misread.
_SLIPS_ALLOWED = 2
_SHARE_OF_SLIPS_ALLOWED = 0.1
_ROWS_WORTH_A_WORD = 2_000_000


def read_log(
    source: Source | EventLog,
    *,
    user_column: str | None = None,
    item_column: str | None = None,
    time_column: str | None = None,
    feedback_column: str | None = None,
    session_column: str | None = None,
    propensity_column: str | None = None,
    context_columns: Sequence[str] = (),
    session_gap_minutes: float = DEFAULT_SESSION_GAP_MINUTES,
    encoding: str = "utf-8",
    date_order: str | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    decimal_mark: str | None = None,
    feedback_values: Mapping[str, float] | None = None,
    decisions: Source | None = None,
    ray: str | None = None,
) -> EventLog:
    """Read a file, folder, glob, list of files, or Polars or pandas frame of events.

    Columns are found by their usual names unless they are given; "none" turns off the search for
    feedback or propensities. A session ends at a gap of more than `session_gap_minutes`, unless
    `session_column` is given. Five arguments settle what a file may leave open:
    `date_order` is "day-first" or "month-first"; `time_unit` is one of s, ms, us, ns, minutes,
    hours, days, excel and unix; `time_format` is a strftime format; `decimal_mark` is "." or ",";
    and `feedback_values` gives numbers for words, as in {"view": 1, "purchase": 5}.
    `decisions` is what `longgame dump --decisions` wrote; it adds the items that were passed over.
    `ray` is the address of a Ray cluster that will sort and split the users' events.
    """
    if isinstance(source, EventLog):
        return source if decisions is None else with_decisions(source, decisions)
    style = TimeStyle(date_order, time_unit, time_format)
    _check_settings(session_gap_minutes, decimal_mark, feedback_values or {})
    context = (context_columns,) if isinstance(context_columns, str) else tuple(context_columns)
    given = GivenColumns(
        user_column,
        item_column,
        time_column,
        feedback_column,
        session_column,
        propensity_column,
        context,
    )
    parts, notes = find_parts(source, given, encoding)
    columns = replace(parts[0].columns, decimal_mark=decimal_mark)
    require_room(rough_rows := sum(part.table.rough_height for part in parts), columns)
    if rough_rows >= _ROWS_WORTH_A_WORD:
        logger.info("Reading about %.0f million rows", rough_rows / 1e6)
    cells = read_cells(parts)
    rows = len(cells["user"])
    if rows == 0:
        raise InputError(
            f"The log is empty: {parts[0].table.label} has column names and no events. "
            "Check the export and its filters."
        )

    users, user_ids = encode_ids(cells.pop("user"))
    items, item_ids = encode_ids(cells.pop("item"))
    times, is_garbled, columns = _read_times(cells.pop("time"), style, columns, notes)
    is_usable, dropped = _usable_rows(
        {
            "no user": users.is_null(),
            "no item": items.is_null(),
            "unreadable time": is_garbled,
            "no time": times.is_null(),
        },
        columns,
    )
    values = {"user": users, "item": items, "time": times}
    del users, items, times
    if dropped:
        values = {role: column.filter(is_usable) for role, column in values.items()}
        cells = {role: column.filter(is_usable) for role, column in cells.items()}
        values["user"], user_ids = drop_unused_ids(values["user"], user_ids)
        values["item"], item_ids = drop_unused_ids(values["item"], item_ids)

    if columns.feedback:
        is_asked_for = bool(feedback_column or feedback_values)
        feedback, columns = _read_feedback(
            cells.pop("feedback"), feedback_values or {}, is_asked_for, columns, notes
        )
        values |= {} if feedback is None else {"feedback": feedback}
    if columns.propensity:
        values["propensity"] = to_propensities(cells.pop("propensity"))
    if columns.session:
        values["session"], _ = encode_ids(cells.pop("session"))
    values |= {role: as_feature(column, columns.decimal_mark) for role, column in cells.items()}

    if ray is None:
        events, merged = in_sessions(pl.DataFrame(values), session_gap_minutes)
    else:
        events, merged = in_sessions_by_user(pl.DataFrame(values), session_gap_minutes, ray)
    if merged:
        notes.append(
            f"{merged:,} sessions overlap another of their user's, and were merged into it."
        )
    features = events.select(*cells).rename(dict(zip(cells, columns.context, strict=True)))
    log = EventLog(
        events.select(
            "user", "item", "time", "session", pl.col("^(feedback|propensity)$")
        ).rechunk(),
        user_ids.alias("user"),
        item_ids.alias("item"),
        columns,
        rows,
        float(session_gap_minutes),
        features if columns.context else None,
        dropped,
    )
    log = replace(log, notes=(*notes, *remarks(log)))
    return log if decisions is None else with_decisions(log, decisions)


def _check_settings(gap: float, decimal_mark: str | None, values: Mapping[str, float]) -> None:
    if not (isinstance(gap, Real) and 0 <= float(gap) < math.inf):
        raise InputError(
            f"{option('--session-gap')} must be a number of minutes, 0 or more, not {quoted(gap)}."
        )
    if decimal_mark not in (None, ".", ","):
        raise InputError(f"{option('--decimal-mark')} is '.' or ',', not {quoted(decimal_mark)}.")
    for word, value in values.items():
        if not (isinstance(word, str) and isinstance(value, Real) and math.isfinite(value)):
            raise InputError(
                f"{option('--feedback-value')} pairs text with a finite number, "
                f"not {word!r} with {value!r}."
            )


def _is_misread(bad: int, good: int) -> bool:
    return bad > 0 and (
        good == 0 or bad > max(_SLIPS_ALLOWED, _SHARE_OF_SLIPS_ALLOWED * (bad + good))
    )


def _read_times(
    cells: pl.Series, style: TimeStyle, columns: Columns, notes: list[str]
) -> tuple[pl.Series, pl.Series, Columns]:
    times, style = to_times(cells, style)
    is_garbled = unreadable(cells, times)
    if is_garbled.any():
        count, row = int(is_garbled.sum()), is_garbled.arg_true()[0]
        example = f"such as {quoted(cells[row])} in row {row + 1:,}"
        if _is_misread(count, times.count()):
            raise InputError(
                f"Cannot read {count:,} of the {len(cells):,} times in {quoted(cells.name)}, "
                f"{example}. Write them as ISO 8601 or Unix times between 1900 and 2200, describe "
                f"them with {option('--time-format')} or --time-unit, or choose another column "
                "with --time-column."
            )
        notes.append(f"Rows were dropped for times that cannot be read, {example}.")
    settled = replace(
        columns, date_order=style.date_order, time_unit=style.unit, time_format=style.format
    )
    return times, is_garbled, settled


def _usable_rows(
    faults: dict[str, pl.Series], columns: Columns
) -> tuple[pl.Series, dict[str, int]]:
    """Which rows have no fault, and how many are dropped for each. A row counts for its first."""
    is_usable = pl.repeat(True, len(faults["no user"]), eager=True)
    dropped = {}
    for reason, is_faulty in faults.items():
        if count := int((is_usable & is_faulty).sum()):
            dropped[reason] = count
            is_usable &= ~is_faulty
    if not is_usable.any():
        reasons = ", ".join(f"{count:,} with {reason}" for reason, count in dropped.items())
        raise InputError(
            f"No row of the log is usable: {reasons}. Check that {quoted(columns.user)}, "
            f"{quoted(columns.item)} and {quoted(columns.time)} are the right columns, or name "
            "others with --user-column, --item-column and --time-column."
        )
    return is_usable, dropped


def _read_feedback(
    cells: pl.Series,
    values: Mapping[str, float],
    is_asked_for: bool,
    columns: Columns,
    notes: list[str],
) -> tuple[pl.Series | None, Columns]:
    if cells.dtype.is_nested() and not is_asked_for:
        return None, replace(columns, feedback=None)
    mark = columns.decimal_mark or find_decimal_mark(cells, "--decimal-mark")
    feedback, words, lost = to_feedback(cells, values, mark)
    if _is_misread(len(lost), feedback.count()):
        if is_asked_for:
            raise InputError(unreadable_feedback(cells.name, lost))
        notes.append(f"No feedback is used. {unreadable_feedback(cells.name, lost)}")
        return None, replace(columns, feedback=None)
    if feedback.count() == 0:
        if is_asked_for:
            raise InputError(
                f"Column {quoted(cells.name)} is empty. "
                f"Choose another with {option('--feedback-column')}."
            )
        return None, replace(columns, feedback=None)
    if len(lost):
        notes.append(
            f"{len(lost):,} events have no feedback, because {quoted(cells.name)} holds text such "
            f"as {quoted(lost.min())} there."
        )
    return feedback, replace(
        columns, decimal_mark=mark, feedback_values=tuple(sorted(words.items()))
    )
