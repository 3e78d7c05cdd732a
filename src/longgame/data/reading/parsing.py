"""From a log's cells to typed rows, leaving out and counting those that cannot be used."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.reading.cells import CONTEXT, METRIC, Cells
from longgame.data.reading.contents import placeholder_ids, usual_period
from longgame.data.reading.feedback import to_feedback, to_propensities, unreadable_feedback
from longgame.data.reading.log_files import Part
from longgame.data.reading.options import ReadOptions
from longgame.data.reading.remarks import Note
from longgame.data.reading.rows import Rows
from longgame.io.ids import encode_ids
from longgame.io.messages import listed, option, quoted
from longgame.io.numbers import (
    as_feature,
    find_decimal_mark,
    finite_float32,
    to_numbers,
    unreadable,
)
from longgame.io.period import Period
from longgame.io.times import TimeStyle, to_times

# A few bad cells are slips, such as a totals row. More mean that the column is being misread.
_SLIPS_ALLOWED = 2
_SHARE_OF_SLIPS_ALLOWED = 0.1
_MOST_UNKNOWN_WORDS = 200
_LAST_POSITION = 2**15 - 2


def parse_rows(widest: Part, cells: Cells, options: ReadOptions) -> Rows:
    """The rows of one log. Those outside the period are left out, and are not counted as read.

    This empties `cells`, to spare memory.
    """
    is_dump = widest.is_dump
    if is_dump:
        options = replace(options, style=TimeStyle(), decimal_mark=None)
    columns = replace(widest.columns, decimal_mark=options.decimal_mark)
    rows = Rows(pl.DataFrame(), {}, columns, len(cells["item"]), notes=list(widest.notes))
    times, is_garbled = _read_times(cells.pop("time"), options, rows)
    if options.period:
        is_inside = pl.select(options.period.holds(pl.lit(times)).fill_null(False)).to_series()
        times, is_garbled = times.filter(is_inside), is_garbled.filter(is_inside)
        cells |= {role: column.filter(is_inside) for role, column in cells.items()}
        rows.count = len(times)
        if not rows.count:
            return rows

    values, faults = {}, {}
    for role in ("user", "item"):
        if role in cells:
            values[role] = _read_ids(cells.pop(role), role, is_dump, rows)
            faults[f"no {role}"] = values[role].is_null()
    faults |= {"unreadable time": is_garbled, "no time": times.is_null()}
    faults["a stray time"] = _stray_times(times, options, rows)
    is_usable = _usable_rows(faults, rows)
    if rows.dropped and not is_usable.any():
        if options.shard is None:
            raise nothing_usable(rows.dropped, rows.columns)
        return rows
    rows.frame = pl.DataFrame(values | {"time": times})
    del values, faults, times
    if rows.dropped:
        rows.frame = rows.frame.filter(is_usable)
        cells |= {role: column.filter(is_usable) for role, column in cells.items()}
        rows.forget_unused_ids()

    for role in list(cells):
        is_empty, question = not cells[role].count(), f"type of {role}"
        column = _typed(role, cells.pop(role), options, rows)
        kind = None if column is None else column.dtype
        kind = options.settled.get(question, kind)
        if not is_empty:
            options.settled[question] = kind
        if kind is not None:
            column = pl.Series(dtype=kind).clear(rows.frame.height) if column is None else column
            rows.frame = rows.frame.with_columns(column.alias(role))
        else:
            rows.columns = replace(rows.columns, **{role: None})  # type: ignore[arg-type]
    return rows


def to_measures(cells: pl.Series, decimal_mark: str | None, notes: list[str]) -> pl.Series:
    """A score or a metric as Float32."""
    return finite_float32(_numbers(cells, decimal_mark, notes))


def _numbers(cells: pl.Series, decimal_mark: str | None, notes: list[str]) -> pl.Series:
    numbers = to_numbers(cells, decimal_mark=decimal_mark, strict=False, flag="--decimal-mark")
    if len(lost := cells.filter(unreadable(cells, numbers))):
        example = f"such as {quoted(lost[0])}"
        what = f"{len(lost):,} of its cells hold text, {example}"
        if _is_misread(len(lost), numbers.count()):
            raise InputError(
                f"Column {quoted(cells.name)} should hold numbers, but {what}. Correct them or "
                "leave them empty."
            )
        opening = f"Column {quoted(cells.name)} is read as numbers, but "
        notes.append(Note(opening, len(lost), " of its cells hold text", f", {example}."))
    return numbers


def to_positions(cells: pl.Series, notes: list[str]) -> pl.Series:
    """Int16 places as written. A negative one, such as -1, is unknown."""
    numbers = _numbers(cells, None, notes)
    wrong = numbers.filter((numbers % 1 != 0) | (numbers > _LAST_POSITION))
    if len(wrong):
        raise InputError(
            f"Column {quoted(cells.name)} has the position {wrong[0]:g}, but a position is a whole "
            f"number up to {_LAST_POSITION:,}. Set {option('--position-column')} to another "
            "column or to none."
        )
    return numbers.set((numbers < 0).fill_null(False), None).cast(pl.Int16)


def _typed(role: str, cells: pl.Series, options: ReadOptions, rows: Rows) -> pl.Series | None:
    """None if the column was only a guess, and its cells do not bear that out."""
    mark = rows.columns.decimal_mark
    if role.startswith(CONTEXT):
        return _feature(cells, mark, options.settled.get(f"type of {role}"))
    if role.startswith(METRIC):
        return to_measures(cells, options.decimal_mark, rows.notes)
    if role == "feedback":
        return _read_feedback(cells, options, rows)
    if role == "propensity":
        return to_propensities(cells)
    try:
        if role == "position":
            return to_positions(cells, rows.notes)
        if role == "score":
            return to_measures(cells, options.decimal_mark, rows.notes)
        return _read_ids(cells, role, False, rows)
    except InputError:
        if getattr(options.given, role):
            raise
        return None


def _feature(cells: pl.Series, mark: str | None, settled: pl.DataType | None) -> pl.Series:
    feature = as_feature(cells, mark)
    if settled is None or feature.dtype == settled:
        return feature
    if settled == pl.String:
        return cells.cast(pl.String).str.strip_chars().replace("", None)
    return finite_float32(to_numbers(feature, decimal_mark=mark or ".", strict=False))


def _is_misread(bad: int, good: int) -> bool:
    return bad > 0 and (
        good == 0 or bad > max(_SLIPS_ALLOWED, _SHARE_OF_SLIPS_ALLOWED * (bad + good))
    )


def _read_ids(cells: pl.Series, role: str, is_literal: bool, rows: Rows) -> pl.Series:
    codes, ids = encode_ids(cells, literal=is_literal)
    rows.ids[role] = ids
    if not is_literal and (nobody := placeholder_ids(codes, ids, role)):
        codes = codes.set(codes.is_in(nobody).fill_null(False), None)
        rows.notes.append(
            f"In column {quoted(cells.name)}, {listed(ids.gather(nobody))} is taken to mean that "
            f"there is no {role}."
        )
    return codes


def _read_times(cells: pl.Series, options: ReadOptions, rows: Rows) -> tuple[pl.Series, pl.Series]:
    times, style = to_times(cells, options.settled.get("style", options.style))
    options.settled.setdefault("style", style)
    is_garbled = unreadable(cells, times)
    if is_garbled.any():
        count, row = int(is_garbled.sum()), is_garbled.arg_true()[0]
        example = f"such as {quoted(cells.slice(row, 1).cast(pl.String)[0])}"
        example += f" in row {row + 1:,}" if options.shard is None else ""
        if _is_misread(count, times.count()):
            raise InputError(
                f"Cannot read {count:,} of the {len(cells):,} times in {quoted(cells.name)}, "
                f"{example}. Write them as ISO 8601 or Unix times between 1900 and 2200, describe "
                f"them with {option('--time-format')} or --time-unit, or choose another column "
                "with --time-column."
            )
        rows.notes.append(
            Note("Rows were dropped for times that cannot be read", rest=f", {example}.")
        )
    rows.columns = replace(
        rows.columns, date_order=style.date_order, time_unit=style.unit, time_format=style.format
    )
    return times, is_garbled


def _stray_times(times: pl.Series, options: ReadOptions, rows: Rows) -> pl.Series:
    """An end that the user set is taken at their word."""
    asked, usual = options.period, options.once("usual period", lambda: usual_period(times))
    period = Period(
        usual.since if asked.since is None else None, usual.until if asked.until is None else None
    )
    is_stray = pl.select(~period.holds(pl.lit(times)).fill_null(True)).to_series()
    if is_stray.any():
        days = times.filter(is_stray).cast(pl.Datetime("us")).dt.date().unique().sort()
        rest = (
            f", on {listed(days)}. If their times are real, give --since and --until to keep them."
        )
        cause = " rows were set aside because they lie far from the rest"
        rows.notes.append(Note("", int(is_stray.sum()), cause, rest))
    return is_stray


def _usable_rows(faults: dict[str, pl.Series], rows: Rows) -> pl.Series:
    """Which rows have no fault. Each of the others is counted for its first."""
    is_usable = pl.repeat(True, rows.count, eager=True)
    dropped = {}
    for reason, is_faulty in faults.items():
        if count := int((is_usable & is_faulty).sum()):
            dropped[reason] = count
            is_usable &= ~is_faulty
    rows.dropped = dropped
    return is_usable


def nothing_usable(dropped: Mapping[str, int], columns: Columns) -> InputError:
    reasons = ", ".join(f"{count:,} with {reason}" for reason, count in dropped.items())
    names = listed(filter(None, (columns.user, columns.item, columns.time)))
    return InputError(
        f"No row of the log is usable: {reasons}. Check that {names} are the right columns, or "
        "name others with --user-column, --item-column and --time-column."
    )


def _read_feedback(cells: pl.Series, options: ReadOptions, rows: Rows) -> pl.Series | None:
    is_asked_for = bool(options.given.feedback or options.feedback_values) and len(cells) > 0
    is_asked_for &= "type of feedback" not in options.settled  # another shard has borne it out
    if cells.dtype.is_nested() and not is_asked_for:
        return None
    mark = options.decimal_mark or options.settled.get("decimal mark")
    mark = mark or find_decimal_mark(cells, "--decimal-mark")
    options.settled.setdefault("decimal mark", mark)
    feedback, words, lost = to_feedback(cells, options.feedback_values, mark)
    has_kinds = len(lost) and cells.cast(pl.String).is_in(list(words)).any()
    if options.once("misread", lambda: not has_kinds and _is_misread(len(lost), feedback.count())):
        if is_asked_for:
            raise InputError(unreadable_feedback(cells.name, lost))
        rows.notes.append(Note("No feedback is used. ", rest=unreadable_feedback(cells.name, lost)))
        return None
    if feedback.count() == 0:
        if is_asked_for and not options.given.may_be_elsewhere:
            raise InputError(
                f"Column {quoted(cells.name)} is empty. "
                f"Choose another with {option('--feedback-column')}."
            )
        return None
    if len(lost):
        advice = unreadable_feedback(cells.name, lost)
        rows.notes.append(Note("", len(lost), " events have no feedback. ", advice))
    rows.columns = replace(
        rows.columns,
        decimal_mark=mark,
        feedback_values=tuple(sorted(words.items())),
        unknown_words=tuple(lost.unique().sort().head(_MOST_UNKNOWN_WORDS if has_kinds else 0)),
    )
    return feedback
