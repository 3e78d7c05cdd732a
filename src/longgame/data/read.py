"""From a user's files or frame to the event table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import DEFAULT_SESSION_GAP_MINUTES, EventLog
from longgame.data.new_events import read_new_events
from longgame.data.reading.cells import CONTEXT, METRIC, Cells, read_cells
from longgame.data.reading.decisions import with_decisions
from longgame.data.reading.impressions import as_impressions
from longgame.data.reading.log_files import Part, find_logs
from longgame.data.reading.options import GivenColumns, ReadOptions
from longgame.data.reading.parsing import parse_rows
from longgame.data.reading.roles import METRIC_PREFIX
from longgame.data.reading.rows import Rows, joined, to_log
from longgame.io.column_names import matching
from longgame.io.messages import option, quoted
from longgame.io.period import Moment
from longgame.io.sources import Source

__all__ = ["read_log", "read_new_events"]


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
    request_column: str | None = None,
    position_column: str | None = None,
    score_column: str | None = None,
    metric_columns: Sequence[str] = (),
    clicks: Source | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    storage_options: Mapping[str, str] | None = None,
) -> EventLog:
    """Read a log of events or impressions.

    Columns are found by their usual names and their contents unless they are given. A column is
    given by its name, or by its number counted from 1; "none" turns off the search for it.

    Args:
        source: A file, folder, glob, Delta table or s3:// or gs:// address; a Polars or pandas
            frame; or a list of these.
        user_column: Who acted. With "none", each request is a user of its own.
        item_column: What they acted on or were shown. A cell may hold a list.
        time_column: When.
        feedback_column: A rating, a click, or a kind of event such as "purchase".
        session_column: Session ids, to use in place of gaps.
        propensity_column: The probability with which the item was shown.
        context_columns: Features of the request, such as the device.
        session_gap_minutes: A longer pause ends a session.
        encoding: The encoding of text files.
        date_order: "day-first" or "month-first", for dates such as 01/02/2024.
        time_unit: One of s, ms, us, ns, minutes, hours, days, excel and unix.
        time_format: A strftime format, for unusual times.
        decimal_mark: "." or ",", for numbers such as 1,234.
        feedback_values: Numbers for words, as in {"view": 1, "purchase": 5}.
        decisions: What `longgame dump --decisions` wrote. It adds the lists that were shown.
        ray: The address of a Ray cluster that will sort and split the users' events.
        request_column: Which list the item was shown in.
        position_column: Its place in that list, counted from 0 or from 1.
        score_column: The score that your ranker gave it.
        metric_columns: Outcomes to keep, such as revenue or minutes watched.
        clicks: A table of clicks, where `source` holds only impressions.
        since: Read only events at or after this time, such as "2024-03-01".
        until: Read only events before this time.
        storage_options: Settings for object storage, as Polars takes them.

    Returns:
        The events in order and in sessions, with notes on how they were read.

    Raises:
        InputError: If the log cannot be read, or could be read in two ways.
    """
    options = ReadOptions.of(locals())
    if isinstance(source, EventLog):
        if clicks is not None or options.period:
            raise InputError(
                "The log has been read already. Give clicks=, since= and until= with its files."
            )
        if decisions is None:
            return source
        options = replace(options, gap_minutes=source.session_gap_minutes)
        return finished(Rows.of_log(source), options, ray)
    return read_whole(open_log(source, options), options, ray)


class Opened(NamedTuple):
    """The logs that are to be read as one, each as its parts, and what their choice left to say."""

    logs: list[list[Part]]
    notes: list[str]


def open_log(source: Source, options: ReadOptions) -> Opened:
    logs, notes = find_logs(source, options)
    if options.clicks is not None and sum(not log[0].is_dump for log in logs) > 1:
        raise InputError("With --clicks, the files of impressions must all have the same columns.")
    return Opened(logs, notes)


def read_whole(opened: Opened, options: ReadOptions, ray: str | None) -> EventLog:
    cells = (read_cells(parts, options) for parts in opened.logs)
    if (rows := rows_of(opened, cells, options)).frame.is_empty():
        raise empty_log(opened, options)
    return finished(rows, options, ray)


def rows_of(opened: Opened, cells: Iterable[Cells], options: ReadOptions) -> Rows:
    """From each log's cells: all of them, or one shard's."""
    read, unusable = [], []
    for number, ((part, *_), its_cells) in enumerate(zip(opened.logs, cells, strict=True)):
        own = replace(options, given=part.given, settled=options.settled.setdefault(number, {}))
        if not its_cells:
            continue
        if (rows := parse_rows(part, its_cells, own)).frame.height:
            read.append(as_impressions(rows, own, None if part.is_dump else options.clicks))
        else:
            unusable.append(rows)
    rows = joined(read) if read else Rows(pl.DataFrame(), {}, opened.logs[0][0].columns, 0)
    for each in unusable:
        rows.count += each.count
        rows.dropped = dict(Counter(rows.dropped) + Counter(each.dropped))
    rows.notes = [*opened.notes, *rows.notes]
    return rows


def finished(rows: Rows, options: ReadOptions, ray: str | None = None) -> EventLog:
    if options.decisions is not None:
        rows = with_decisions(rows, options.decisions, options)
    if options.shard is not None:
        return to_log(rows, options.gap_minutes, None)
    require_found(options.given, rows.extras(CONTEXT), rows.extras(METRIC))
    log = to_log(rows, options.gap_minutes, ray)
    return replace(log, notes=tuple(map(str, log.notes)))


def empty_log(opened: Opened, options: ReadOptions) -> InputError:
    lack = "no events between --since and --until" if options.period else "no events"
    return InputError(
        f"The log is empty: {opened.logs[0][0].table.label} has column names and {lack}. "
        "Check the export and its filters."
    )


def require_found(given: GivenColumns, context: Sequence[str], metrics: Sequence[str]) -> None:
    """One file may lack a column, so long as another has it."""
    roles = ("context", given.context, context), ("metric", given.metrics, metrics)
    for role, wanted, found in roles:
        for name in wanted:
            if not (name.isdigit() or matching(found, [name, name.removeprefix(METRIC_PREFIX)])):
                raise InputError(
                    f"There is no column {quoted(name)} for the {role} in any of the files. "
                    f"Check {option(f'--{role}-column')}."
                )
