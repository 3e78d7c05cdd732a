"""A store's contents as logs that `fit` and `evaluate` read."""

from typing import NamedTuple

import polars as pl

from longgame.live.clock import plausible_span
from longgame.live.store.frames import METRIC_PREFIX, reading, tidy_ids, with_metric_columns

_UTC = pl.Datetime("us", "UTC")
_EVENTS = "position user item time feedback decision metrics"
_DECISIONS = (
    "id position user time model draw arm shown shadow marginals scores strength context "
    "user_features"
)
_LISTED = (
    "decision user time item position probability model draw arm served event_time reward context "
    "marginal_probability score strength user_features"
)
_LAST = 2**62  # the position of a decision whose user has done nothing since


class Dump(NamedTuple):
    """`events` has a row an event, and `decisions` a row for each item of each list."""

    events: pl.DataFrame
    decisions: pl.DataFrame


def dump(store: str) -> Dump:
    """Read a store as of one moment. It may be in use, and is not changed.

    Args:
        store: The store's URL.

    Returns:
        Two Polars frames. `events` is a log that `fit` reads, with a column `metrics.NAME` for each
        metric. `decisions` has a row for every item of every list.
    """
    with reading(store) as tables:
        events = tables.frame("events", *_EVENTS.split())
        rewards = tables.frame("rewards", "decision", "value")
        decisions = tables.frame("decisions", *_DECISIONS.split()).rename({"id": "decision"})
    events = with_metric_columns(events)
    decisions = decisions.with_row_index("serial").with_columns(pl.col("position").fill_null(_LAST))
    rewards = rewards.group_by("decision").agg(reward=pl.sum("value"))
    shown = _item_rows(decisions, "shown", marginal_probability="marginals", score="scores")
    metrics = pl.selectors.starts_with(METRIC_PREFIX)

    is_paid = pl.col("decision").is_first_distinct() & pl.col("reward").is_not_null()
    paid = pl.col("feedback").fill_null(0) + pl.col("reward")
    log = (
        events.join(rewards, "decision", "left", maintain_order="left")
        .with_columns(feedback=pl.when(is_paid).then(paid).otherwise("feedback"))
        .join(
            shown.select("decision", "item", propensity="probability").unique(["decision", "item"]),
            ["decision", "item"],
            "left",
        )
        .sort("time", "position")
        .select("user", "item", pl.col("time").cast(_UTC), "feedback", "propensity", metrics)
    )

    taken = events.group_by("decision", "item").agg(event_time=pl.min("time").cast(_UTC))
    lists = pl.concat(
        [
            shown.join(taken, ["decision", "item"], "left").with_columns(served=True),
            _item_rows(decisions, "shadow").with_columns(served=False),
        ],
        how="diagonal",
    )
    # With no draw to be given, the two probabilities are one.
    undrawn = pl.when(pl.col("draw").is_null()).then("probability")
    table = (
        _on_the_events_clock(decisions.drop("shown", "shadow"), events)
        .join(rewards, "decision", "left")
        .join(lists, "decision")
        .sort("time", "serial", ~pl.col("served"), "place")
        .with_columns(pl.col("time").cast(_UTC), position="place")
        .with_columns(pl.col("marginal_probability").fill_null(undrawn))
    )
    return Dump(log, table.select(_LISTED.split()))


def _item_rows(decisions: pl.DataFrame, column: str, **alongside: str) -> pl.DataFrame:
    """`alongside` names columns of JSON lists that have a number for each item."""
    # Polars' lists have one type, so the chances are read as text.
    pairs = pl.col(column).str.json_decode(pl.List(pl.List(pl.String)))
    rows = decisions.select("decision", *alongside.values(), pair=pairs).filter(
        pl.col("pair").list.len() > 0
    )
    rows = rows.with_columns(place=pl.int_ranges(1, pl.col("pair").list.len() + 1))
    rows = rows.with_columns(pl.col(alongside.values()).str.json_decode(pl.List(pl.Float64)))
    numbers = {
        name: pl.col(source).list.get(pl.col("place") - 1, null_on_oob=True)
        for name, source in alongside.items()
    }
    rows = rows.explode("pair", "place").select(
        "decision",
        "place",
        item=pl.col("pair").list.get(0),
        probability=pl.col("pair").list.get(1).cast(pl.Float64),
        **numbers,
    )
    return rows.with_columns(tidy_ids(rows["item"]))


def _on_the_events_clock(decisions: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Hold each decision between its user's events either side, in case they use another clock."""
    if events.is_empty():
        return decisions
    events = events.filter(pl.col("time").is_between(*plausible_span(events)))
    decisions = decisions.sort("position")
    for name in ("before", "after"):
        nearest = events.select("position", "user", pl.col("time").alias(name))
        decisions = decisions.join_asof(
            nearest,
            on="position",
            by="user",
            strategy="backward" if name == "before" else "forward",
            check_sortedness=False,
        )
    answered = events.group_by("decision").agg(answered=pl.min("time"))
    first, last = events.select(first=pl.min("time"), last=pl.max("time")).row(0)
    is_on_their_clock = pl.col("time").is_between(first, last)
    guess = (
        pl.when(is_on_their_clock).then("time").otherwise(pl.coalesce("after", "before", "time"))
    )
    earliest = pl.max_horizontal(guess, "before", first)
    time = pl.min_horizontal(earliest, pl.coalesce("answered", "after"), last)
    return decisions.join(answered, "decision", "left").with_columns(time=time)
