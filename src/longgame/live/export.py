"""A store's contents as logs that `fit` and `evaluate` read."""

from typing import NamedTuple

import polars as pl

from longgame.live.tables import read_frame, snapshot

_UTC = pl.Datetime("us", "UTC")


class Dump(NamedTuple):
    """`events` has a row an event, and `decisions` a row for each item of each list."""

    events: pl.DataFrame
    decisions: pl.DataFrame


def dump(store: str) -> Dump:
    """Read the store at a URL, as of one moment. It may be in use."""
    with snapshot(store) as database:
        events = read_frame(database, "events", "user", "item", "time", "feedback", "decision")
        rewards = read_frame(database, "rewards", "decision", "value")
        columns = "id", "user", "time", "model", "draw", "arm", "shown", "shadow", "context"
        decisions = read_frame(database, "decisions", *columns).rename({"id": "decision"})
    rewards = rewards.group_by("decision").agg(reward=pl.sum("value"))
    shown = _item_rows(decisions, "shown")

    is_paid = pl.col("decision").is_first_distinct() & pl.col("reward").is_not_null()
    paid = pl.col("feedback").fill_null(0) + pl.col("reward")
    log = (
        events.join(rewards, "decision", "left", maintain_order="left")
        .with_columns(feedback=pl.when(is_paid).then(paid).otherwise("feedback"))
        .join(
            shown.select("decision", "item", propensity="probability"), ["decision", "item"], "left"
        )
        .sort("time", "position")
        .select("user", "item", pl.col("time").cast(_UTC), "feedback", "propensity")
    )

    taken = events.group_by("decision", "item").agg(event_time=pl.min("time").cast(_UTC))
    lists = pl.concat(
        [
            shown.join(taken, ["decision", "item"], "left").with_columns(served=True),
            _item_rows(decisions, "shadow").with_columns(served=False),
        ],
        how="diagonal",
    )
    table = (
        _on_the_events_clock(decisions.drop("shown", "shadow"), events)
        .join(rewards, "decision", "left")
        .join(lists, "decision")
        .sort("time", "position", ~pl.col("served"), "place")
        .with_columns(pl.col("time").cast(_UTC), position="place")
    )
    order = "decision user time item position probability model draw arm served event_time reward"
    return Dump(log, table.select(*order.split(), "context"))


def _item_rows(decisions: pl.DataFrame, column: str) -> pl.DataFrame:
    # Polars' lists have one type, so the chances are read as text.
    pairs = pl.col(column).str.json_decode(pl.List(pl.List(pl.String)))
    rows = decisions.select("decision", pair=pairs).filter(pl.col("pair").list.len() > 0)
    rows = rows.with_columns(place=pl.int_ranges(1, pl.col("pair").list.len() + 1))
    return rows.explode("pair", "place").select(
        "decision",
        "place",
        item=pl.col("pair").list.get(0),
        probability=pl.col("pair").list.get(1).cast(pl.Float64),
    )


def _on_the_events_clock(decisions: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Hold each decision between its user's events either side, in case they use another clock."""
    if events.is_empty():
        return decisions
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
