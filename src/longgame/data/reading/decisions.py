"""Joining a dump's events with the lists that the service showed, to make an impression log."""

import json
from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.reading.cells import CONTEXT
from longgame.data.reading.feedback import to_propensities
from longgame.data.reading.options import ReadOptions
from longgame.data.reading.remarks import Note
from longgame.data.reading.rows import Rows, joined
from longgame.io.column_names import find_column
from longgame.io.ids import to_ids
from longgame.io.numbers import as_feature, finite_float32, to_numbers
from longgame.io.sources import Source
from longgame.io.tables import read_table
from longgame.io.times import TimeStyle, to_times


def with_decisions(rows: Rows, source: Source, options: ReadOptions) -> Rows:
    """`source` is a table such as `longgame dump --decisions` writes.

    An event that a list led to joins that list's request, which has the time of its first event.
    The list's other items were passed over, and get feedback 0. A reward that no event claims goes
    to the first item. Where the log has no feedback, its own events get 1.
    """
    shown = options.once("decisions", lambda: _shown(source, options))
    if options.shard is not None:
        shown = shown.filter(options.shard.has(shown["user"]))
    events = rows.frame
    if "feedback" not in events:
        events = events.with_columns(feedback=pl.lit(1, pl.Float32))
    claims = shown.select(
        "entry",
        user=rows.coded("user", shown["user"]),
        item=rows.coded("item", shown["item"]),
        time="event_time",
    ).drop_nulls()
    # Two lists can lead to the same item at one moment, and each has an event of its own.
    key = ["user", "item", "time"]
    turn = pl.int_range(pl.len()).over(key).alias("turn")
    if "propensity" in events:
        events = events.sort("propensity", nulls_last=True, maintain_order=True)
    events = events.with_columns(turn).join(claims.with_columns(turn), [*key, "turn"], "left")
    if claims.height and not events["entry"].count() and not options.period:
        raise InputError(
            "No event that the decisions led to is in the log. Dump both from the same store."
        )
    taken = events.drop_nulls("entry").drop("user", "item", "time", "turn")
    rows.frame = events.filter(pl.col("entry").is_null()).drop("entry", "turn")
    rows.forget_unused_ids()

    lists = shown.join(taken.with_columns(is_taken=True), "entry", "left", suffix=" logged")
    lists = lists.with_columns(
        pl.coalesce(name.removesuffix(" logged"), name)
        for name in lists.columns
        if name.endswith(" logged") and name.startswith(("propensity", CONTEXT))
    ).drop("^.* logged$")
    # The log may be one period cut from the dump.
    first, last = events.select(first=pl.min("time"), last=pl.max("time")).row(0)
    was_answered, is_taken = pl.col("event_time").is_not_null(), pl.col("is_taken").is_not_null()
    is_unclaimed = ~was_answered.any().over("request") & (pl.col("position") == 1)
    reward = pl.when(is_unclaimed).then("reward").fill_null(0).cast(pl.Float32)
    start = pl.col("event_time").filter(is_taken).min().over("request")
    lists = lists.with_columns(
        pl.col(f"^{CONTEXT}.*$").drop_nulls().first().over("request"),
        time=pl.coalesce(start, "time"),
        feedback=pl.when(is_taken).then("feedback").otherwise(reward),
        passed_over=~is_taken & (reward == 0),
    ).filter(
        is_taken | (~was_answered & pl.col("time").is_between(first, last)),
        is_taken.any().over("request") | ~was_answered.any().over("request"),
    )
    added = lists.height - taken.height
    columns = replace(
        rows.columns,
        feedback=rows.columns.feedback or "feedback",
        propensity=rows.columns.propensity or "propensity",
    )
    listed = Rows.of_ids(lists.drop("entry", "event_time", "reward", "is_taken"), columns)
    listed.count = added
    listed.notes = [Note("The decisions add ", added, " items that were shown and passed over.")]
    return joined([rows, listed])


def _shown(source: Source, options: ReadOptions) -> pl.DataFrame:
    """A row for each entry of each list that was served."""
    table = read_table(source, storage_options=options.storage_options)

    def column(name: str) -> pl.Series:
        found = find_column(table, name, [name], required=False)
        if found is None:
            raise InputError(
                f"The decisions have no column {name!r}. Give --decisions a file that "
                "`longgame dump --decisions FILE` wrote."
            )
        return table[found]

    def times(name: str) -> pl.Series:
        return to_times(column(name), TimeStyle())[0].cast(pl.Int64)

    decisions = column("decision").cast(pl.String)
    cells = {
        "request": decisions.rank("dense"),
        **{name: to_ids(column(name), literal=True) for name in ("user", "item")},
        **{name: times(name) for name in ("time", "event_time")},
        "position": to_numbers(column("position")).cast(pl.Int16, strict=False),
        "reward": to_numbers(column("reward")),
        "propensity": to_propensities(column("probability")),
    }
    if "score" in table and table["score"].count():
        cells["score"] = finite_float32(to_numbers(table["score"]))
    if "context" in table:
        cells |= _context(table["context"], options.given.context)
    was_served = column("served").cast(pl.String).str.to_lowercase().is_in(["true", "1"])
    rows = pl.DataFrame(cells).filter(was_served).drop_nulls(["request", "user", "item", "time"])
    return rows.sort("request", "position").with_row_index("entry")


def _context(cells: pl.Series, wanted: tuple[str, ...]) -> dict[str, pl.Series]:
    """A column for each key of the JSON objects, or for those `wanted` if any are."""
    cells = cells.cast(pl.String)
    texts = cells.drop_nulls().unique()
    try:
        records = [dict(json.loads(text) or {}) for text in texts]
    except (ValueError, TypeError) as error:
        raise InputError(
            "The decisions' column 'context' should hold JSON objects. Give --decisions a file "
            "that `longgame dump --decisions FILE` wrote."
        ) from error
    features = {}
    for key in sorted({key for record in records for key in record}):
        if key in wanted or not wanted:
            values = pl.Series([_as_text(record.get(key)) for record in records], dtype=pl.String)
            features[CONTEXT + key] = as_feature(cells.replace_strict(texts, values, default=None))
    return features


def _as_text(value: object) -> str | None:
    if isinstance(value, list):
        return "|".join(map(str, value))
    return None if value is None else str(value)
