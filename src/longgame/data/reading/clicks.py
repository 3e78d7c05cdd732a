"""Joining clicks to the impressions that led to them."""

from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.reading import usual_names as usual
from longgame.data.reading.cells import METRIC
from longgame.data.reading.feedback import to_feedback, unreadable_feedback
from longgame.data.reading.options import Buckets, ReadOptions
from longgame.data.reading.parsing import to_measures, to_positions
from longgame.data.reading.remarks import Note
from longgame.data.reading.rows import Rows
from longgame.io.column_names import UsualNames, find_column, matching
from longgame.io.ids import to_ids
from longgame.io.messages import listed, option, quoted
from longgame.io.sources import Source
from longgame.io.tables import read_table
from longgame.io.times import MICROSECONDS, TimeStyle, looks_like_times, to_times

_NAMES: dict[str, UsualNames] = {
    "request": [usual.REQUEST_NAMES],
    "user": usual.USER_NAMES,
    "item": [*usual.ITEM_NAMES, ["clicked_item", "clicked_item_id"]],
    "position": [usual.POSITION_NAMES],
    "time": [*usual.TIME_NAMES, ["click_time", "clicked_at", "click_timestamp"]],
    "feedback": usual.FEEDBACK_NAMES,
}


def with_clicks(rows: Rows, source: Source, options: ReadOptions) -> Rows | None:
    """Give the shown rows their feedback: 0 unless `source` has a click on them.

    Returns the clicks that no impression led to, as events, if they say who, what and when.
    """
    is_first = "clicks" not in options.settled
    clicks = options.once("clicks", lambda: _read_clicks(source, rows, options))
    if options.shard is not None:
        clicks = clicks.filter(_is_of_shard(clicks, rows, options.shard))
    coded = clicks.with_columns(
        rows.coded(role, clicks[role]).alias(role) for role in rows.ids if role in clicks
    )
    shown = rows.frame.with_columns(feedback=pl.lit(0, pl.Float32))
    rows.frame, is_matched = credit(shown, coded, options.gap_minutes)
    rows.columns = replace(rows.columns, feedback=rows.columns.feedback or "clicks")
    if is_first and (clicks.height or options.shard) and not is_matched.any():
        raise InputError(
            "No click matches an impression. Check that both files cover the same period, and "
            "that they spell their requests, users and items alike."
        )
    rows.notes.append(Note("", int(is_matched.sum()), " clicks were joined to their impressions."))
    rest, events = clicks.filter(~is_matched), None
    if {"user", "item", "time"} <= set(rest.columns):
        rest = rest.filter(options.period.holds(pl.col("time")).fill_null(True))
        first, last = rows.frame.select(first=pl.min("time"), last=pl.max("time")).row(0)
        margin = options.gap_minutes * 60 * MICROSECONDS
        is_covered = pl.col("time").is_between(first - margin, last + margin)
        usable = rest.drop_nulls(["user", "item"]).filter(is_covered)
        if usable.height:
            events = Rows.of_ids(usable.drop("request", "position", strict=False), rows.columns)
            rows.notes.append(
                Note("", usable.height, " clicks with no impression count as events.")
            )
    if lost := rest.height - (events.count if events else 0):
        rows.notes.append(Note("", lost, " clicks match no impression, and were left out."))
    return events


def _is_of_shard(clicks: pl.DataFrame, rows: Rows, shard: Buckets) -> pl.Series:
    """A click that names no user belongs where its request is."""
    is_own = pl.repeat(False, clicks.height, eager=True)
    if "request" in clicks:
        is_own = clicks["request"].is_in(rows.ids["request"].implode()).fill_null(False)
    if "user" in clicks:
        is_own = shard.has(clicks["user"]).zip_with(clicks["user"].is_not_null(), is_own)
    return is_own


def credit(
    shown: pl.DataFrame, clicks: pl.DataFrame, gap_minutes: float
) -> tuple[pl.DataFrame, pl.Series]:
    """The shown rows with their clicks' best feedback and summed metrics; and which clicks matched.

    A click that names its request goes to that list. Another goes to the user's latest impression
    of the item, within the gap.
    """
    shown, clicks = shown.with_row_index("row"), clicks.with_row_index("click")
    shared = {name for name in clicks.columns if name in shown}
    shared = {name for name in shared if clicks[name].count() and shown[name].count()}
    matches = [pl.DataFrame(schema={"click": pl.UInt32, "row": pl.UInt32})]
    rest = clicks
    if "request" in shared:
        place = next((name for name in ("item", "position") if name in shared), None)
        keys: list[str] = [name for name in ("request", "user", place) if name in shared]
        rest = clicks.filter(pl.col("request").is_null())
        matches.append(_match(clicks.drop_nulls("request"), shown, keys, None))
    if {"user", "item"} <= shared:
        matches.append(_match(rest, shown, ["user", "item"], gap_minutes))
    matched = clicks.join(pl.concat(matches), "click")

    metrics = [name for name in clicks.columns if name.startswith(METRIC)]
    totals = matched.group_by("row").agg(
        pl.max("feedback"), *(pl.when(pl.col(n).count() > 0).then(pl.sum(n)) for n in metrics)
    )
    merged = shown.join(totals, "row", "left", suffix=" clicked", maintain_order="left")
    outcomes = [
        pl.coalesce(f"{name} clicked", name).alias(name)
        for name in ("feedback", *metrics)
        if name in shown
    ]
    names = dict.fromkeys([*shown.columns[1:], *metrics])
    is_matched = clicks["click"].is_in(matched["click"].implode())
    return merged.with_columns(outcomes).select(list(names)), is_matched


def _match(
    clicks: pl.DataFrame, shown: pl.DataFrame, keys: list[str], gap_minutes: float | None
) -> pl.DataFrame:
    targets = shown.select(*keys, "time", "row").sort("time", "row")
    if gap_minutes is None or "time" not in clicks:
        last = targets.unique(keys, keep="last")
        return clicks.select(*keys, "click").join(last, keys).select("click", "row")
    found = (
        clicks.select(*keys, "time", "click")
        .drop_nulls()
        .sort("time")
        .join_asof(
            targets,
            on="time",
            by=keys,
            tolerance=min(round(gap_minutes * 60 * MICROSECONDS), 2**62),
            check_sortedness=False,
        )
    )
    return found.select("click", "row").drop_nulls()


def _read_clicks(source: Source, rows: Rows, options: ReadOptions) -> pl.DataFrame:
    table = read_table(source, encoding=options.encoding, storage_options=options.storage_options)
    cells: dict[str, pl.Series] = {}
    for role, names in _NAMES.items():
        own = getattr(options.given, role) if role == "feedback" else getattr(rows.columns, role)
        if role in ("request", "position", "user") and not own:
            continue
        free = [name for name in table.columns if name not in (c.name for c in cells.values())]
        if name := find_column(free, f"clicks' {role}", [own or "", *names], required=False):
            cells[role] = table[name]
    if "time" not in cells:
        used = [column.name for column in cells.values()]
        times = [c for c in table if c.name not in used and looks_like_times(c.head(200))]
        cells |= {"time": times[0]} if len(times) == 1 else {}
    is_single = "request" in rows.frame and rows.frame["request"].is_unique().all()
    by_request = "request" in cells and (is_single or cells.keys() & {"item", "position"})
    if not (by_request or {"user", "item"} <= cells.keys()):
        raise InputError(
            f"The clicks have the columns {listed(table.columns)}. To be joined to impressions, "
            "they need the request and the item, or the user and the item, under the log's names. "
            f"If the log has requests, name them with {option('--request-column')}."
        )

    clicks: dict[str, pl.Series] = {
        role: to_ids(cells[role]) for role in ("request", "user", "item") if role in cells
    }
    if "position" in cells:
        clicks["position"] = to_positions(cells["position"], rows.notes)
    if "time" in cells:
        clicks["time"] = _times(cells["time"], rows)
    clicks["feedback"] = pl.repeat(1, table.height, dtype=pl.Float32, eager=True)
    if "feedback" in cells and options.given.feedback != "none":
        values, _, lost = to_feedback(cells["feedback"], options.feedback_values, None)
        clicks["feedback"] = values.fill_null(1)
        if len(lost):
            advice = unreadable_feedback(cells["feedback"].name, lost)
            rows.notes.append(f"{len(lost):,} clicks count as 1. {advice}")
    for metric in options.given.metrics:
        for name in matching(table.columns, [metric])[:1]:
            own_name = next(iter(matching(rows.extras(METRIC), [metric])), name)
            clicks[METRIC + own_name] = to_measures(table[name], options.decimal_mark, rows.notes)
    return pl.DataFrame(clicks).filter(pl.col("feedback") != 0)


def _times(cells: pl.Series, rows: Rows) -> pl.Series:
    columns = rows.columns
    for time_format in dict.fromkeys([columns.time_format, None]):
        times, _ = to_times(cells, TimeStyle(columns.date_order, columns.time_unit, time_format))
        if times.count() >= cells.count() / 2:
            return times
    raise InputError(
        f"Cannot read the clicks' times in {quoted(cells.name)}. Write them as the log does, or "
        "in ISO 8601."
    )
