"""Joining a log with the lists that were shown, so that what was passed over counts too."""

from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import EventLog
from longgame.data.feedback import to_propensities
from longgame.data.sessions import in_sessions
from longgame.io.column_names import find_column
from longgame.io.ids import encode_ids, to_ids
from longgame.io.numbers import to_numbers
from longgame.io.sources import Source
from longgame.io.tables import read_table
from longgame.io.times import TimeStyle, to_times

_KEY = ["user", "item", "time"]


def with_decisions(log: EventLog, source: Source) -> EventLog:
    """`source` is a table such as `longgame dump --decisions` writes.

    An event that a list led to gets its probability. An item that was shown and passed over becomes
    an event with feedback 0, or its decision's reward if it came first and no event claims that.
    Where the log has no feedback, its own events get 1.
    """
    shown = _shown(source)
    if log.columns.session or log.context is not None:
        raise InputError(
            "--decisions cannot go with --session-column or --context-column, since items that "
            "were passed over have neither. Leave one or the other out."
        )
    events = log.events.drop("session").with_columns(
        user=log.user_ids.gather(log.events["user"]), item=log.item_ids.gather(log.events["item"])
    )
    taken = shown.select("user", "item", "probability", time="event_time").drop_nulls()
    events = events.join(taken.unique(_KEY, keep="first"), _KEY, "left")
    if taken.height and not events["probability"].count():
        raise InputError(
            "No event that the decisions led to is in the log. Dump both from the same store."
        )
    if "feedback" not in events:
        events = events.with_columns(feedback=1.0)
    chances = [name for name in ("probability", "propensity") if name in events]
    events = events.select(*_KEY, "feedback", propensity=pl.coalesce(chances))

    # The log may be one period cut from the dump.
    in_period = pl.col("time").is_between(events["time"].min(), events["time"].max())
    is_unclaimed = pl.col("event_time").is_null().all().over("decision") & (pl.col("position") == 1)
    feedback = pl.when(is_unclaimed).then("reward").fill_null(0)
    passed_over = shown.with_columns(feedback=feedback).filter(
        pl.col("event_time").is_null(), in_period
    )
    passed_over = passed_over.select(*_KEY, "feedback", propensity="probability")
    rows = pl.concat([events, passed_over], how="vertical_relaxed")
    (users, user_ids), (items, item_ids) = encode_ids(rows["user"]), encode_ids(rows["item"])
    rows = rows.with_columns(
        pl.col("feedback", "propensity").cast(pl.Float32), user=users, item=items
    )
    joined = in_sessions(rows, log.session_gap_minutes)[0]
    note = f"{passed_over.height:,} items that were shown and passed over count as events."
    return replace(
        log,
        events=joined.select(*_KEY, "session", "feedback", "propensity").rechunk(),
        user_ids=user_ids.alias("user"),
        item_ids=item_ids.alias("item"),
        columns=replace(
            log.columns,
            feedback=log.columns.feedback or "feedback",
            propensity=log.columns.propensity or "propensity",
        ),
        rows=log.rows + passed_over.height,
        notes=(*log.notes, note),
    )


def _shown(source: Source) -> pl.DataFrame:
    table = read_table(source)

    def column(name: str) -> pl.Series:
        found = find_column(table, name, [name], required=False)
        if found is None:
            raise InputError(
                f"The decisions have no column {name!r}. Give --decisions a file that "
                "`longgame dump --decisions FILE` wrote."
            )
        return table[found]

    def times(name: str) -> pl.Series:
        cells = column(name)
        return to_times(cells, TimeStyle(None, None, None))[0] if cells.count() else cells

    rows = pl.DataFrame(
        {
            **{name: to_ids(column(name)) for name in ("decision", "user", "item")},
            **{name: times(name).cast(pl.Int64) for name in ("time", "event_time")},
            **{name: to_numbers(column(name)) for name in ("position", "reward")},
            "probability": to_propensities(column("probability")),
        }
    )
    was_served = column("served").cast(pl.String).str.to_lowercase().is_in(["true", "1"])
    return rows.filter(was_served).drop_nulls(_KEY)
