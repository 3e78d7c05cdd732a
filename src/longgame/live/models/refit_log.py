"""The log and the side tables for a refit: what the model was fitted on, and the store's traffic.

A model keeps its log's events and what it knew of users and items, which is often all that a refit
needs. It does not keep metrics, scores, propensities or context.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.core.mapped import blocks
from longgame.core.resource_checks import memory_size
from longgame.data.event_log import EventLog
from longgame.data.read import read_log
from longgame.live.catalogue import as_cell, encode_features
from longgame.live.clock import CLOCK_EVENTS, DAY, Strays, reached
from longgame.live.store import Store, wall_clock
from longgame.live.store.frames import METRIC_PREFIX, with_metric_columns
from longgame.live.traffic import Row, activity_of, as_logged, traffic_of
from longgame.model.fitted import Fitted
from longgame.state.features import FeatureEncoder

_USERS_AT_ONCE = 5_000
_MEMORY_AN_EVENT = 400  # bytes, while the log is put together as a table of text
_OUTLIER = 2  # ranges of the usual feedback
_KEY = ["user", "item", "time"]
_CONTEXT = "context."
_TRAFFIC = {
    "user": pl.String,
    "item": pl.String,
    "time": pl.Int64,
    "feedback": pl.Float64,
    "propensity": pl.Float64,
    "request": pl.String,
    "position": pl.Int64,
    "score": pl.Float64,
    "metrics": pl.String,
    "context": pl.String,
    "user_features": pl.String,
}


def traffic_rows(store: Store, fitted: Fitted, after: int, until: int) -> list[Row]:
    """All the traffic of the users who did something between two positions, as the model's own log
    would have held it. What is dated well after everyone else's is left for a later refit."""
    known = max(wall_clock(), fitted.histories.end)
    strays = Strays(known, lambda: store.latest_times(until, CLOCK_EVENTS))
    users, rows = store.active_users(after, until), list[Row]()
    for start in range(0, len(users), _USERS_AT_ONCE):
        records = store.records(users[start : start + _USERS_AT_ONCE], until, decisions="all")
        traffic = traffic_of(records, strays, passed_over=fitted.columns.zero_is_passed_over)
        rows += as_logged(fitted, traffic)
    times = {"user": [row.user for row in rows], "time": [row.time for row in rows]}
    now = reached(pl.DataFrame(times, {"user": pl.String, "time": pl.Int64})) or 0
    latest = max(now, fitted.histories.end) + DAY
    low, high = _feedback_limits(
        fitted, pl.Series([row.feedback for row in rows], dtype=pl.Float64)
    )
    return [
        row
        if row.feedback is None or low <= row.feedback <= high
        else row._replace(feedback=min(max(row.feedback, low), high))
        for row in rows
        if row.time <= latest
    ]


def traffic_table(traffic: Sequence[Row]) -> pl.DataFrame:
    def cells(row: Row) -> tuple[Any, ...]:
        asked = row.decision
        listed = (f"live {asked.serial}", row.place) if asked and row.place else (None, None)
        features = (asked.context, asked.user_features) if asked else (None, None)
        event = row.user, row.item, row.time, row.feedback, row.probability
        return *event, *listed, row.score, row.metrics, *features

    return pl.DataFrame(list(map(cells, traffic)), _TRAFFIC, orient="row")


def _feedback_limits(fitted: Fitted, live: pl.Series) -> tuple[float, float]:
    """One huge reward must not set the scale of the next model's feedback."""
    logged = blocks(fitted.histories.timeline.feedback)
    usual = np.array([end.reduce(part, initial=0) for part in logged for end in (np.fmin, np.fmax)])
    if live.count():
        usual = np.append(usual, [live.quantile(share, "nearest") for share in (0.01, 0.99)])
    reach = _OUTLIER * (float(np.ptp(usual)) or 1)
    return float(usual.min()) - reach, float(usual.max()) + reach


def whole_log(
    fitted: Fitted, traffic: pl.DataFrame, original: EventLog | None, erased: set[str]
) -> EventLog:
    """Where several sources have an event, the one that says the most about it counts."""
    columns, gap = fitted.columns, fitted.histories.session_gap
    live = with_metric_columns(traffic).sort("user", "time", maintain_order=True)
    live = live.with_columns(_cells(live["context"], columns.context, _CONTEXT))
    opens = (pl.col("time").diff().over("user") > gap).fill_null(True)
    live = live.with_columns(session="live " + opens.cum_sum().cast(pl.String))
    earlier = _histories(fitted)
    if original is not None:
        logged = _frame_of(original)
        earlier = pl.concat([logged, earlier.join(logged, _KEY, "anti")], how="diagonal_relaxed")
    earlier = earlier.filter(~pl.col("user").is_in(list(erased))).join(live, _KEY, "anti")
    table = pl.concat([earlier, live], how="diagonal_relaxed")

    is_shown = fitted.report.get("step", {}).get("log_kind") != "choices"
    wanted = {
        "feedback": table["feedback"].count() > 0,
        "propensity": is_shown and table["propensity"].count() > 0,
        "session": columns.session,
        "request": columns.zero_is_passed_over,
        "position": columns.zero_is_passed_over,
        "score": columns.score and table["score"].count() > 0,
    }
    roles = [role for role, is_wanted in wanted.items() if is_wanted]
    metrics = [METRIC_PREFIX + name for name in columns.metrics if original is not None]
    context = [_CONTEXT + name for name in columns.context]
    # A dump's first five columns, by which its ids are taken as they stand.
    table = table.select(
        "user",
        "item",
        pl.col("time").cast(pl.Datetime("us", "UTC")),
        *(
            pl.col(role) if role in roles else pl.lit(None, pl.Float64).alias(role)
            for role in ("feedback", "propensity")
        ),
        *(role for role in roles if role not in ("feedback", "propensity")),
        *(name for name in metrics + context if name in table),
    )
    named: dict[str, Any] = {f"{role}_column": role for role in (*_KEY, *roles)}
    log = read_log(table, context_columns=context, session_gap_minutes=gap / 60e6, **named)
    # Callers go on sending events under the original log's names.
    own = replace(columns, feedback=columns.feedback or log.columns.feedback)
    own = replace(own, metrics=log.columns.metrics)
    described = None
    if log.context is not None:
        described = log.context.rename(lambda name: name.removeprefix(_CONTEXT))
    return replace(log, columns=own, context=described)


def unseen_rows(fitted: Fitted, traffic: Sequence[Row]) -> int:
    users = sorted({row.user for row in traffic})
    return int((~activity_of(fitted, users, traffic, set(), whole=True).is_modelled).sum())


def lacking(fitted: Fitted, *, has_log: bool, has_items: bool) -> str | None:
    """What a whole fit would need, and does not have."""
    if _MEMORY_AN_EVENT * (events := len(fitted.histories.timeline)) > memory_size():
        return (
            f"The model's {events:,} events are too many to fit again in this machine's memory. "
            "For a whole fit, run fit on the log and a dump of the store, and promote the result."
        )
    counted = {*fitted.rule.weights, *(fitted.settings.get("floors") or ())}
    if not has_log and (needed := counted & {*fitted.columns.metrics}):
        return (
            f"The model's reward counts {min(needed)!r}, and a model does not keep its log's "
            "metrics. For a whole fit, give the original log with --log."
        )
    kept = fitted.scorer.catalogue.attributes.columns
    if not has_items and (lost := set(fitted.encoder.item.columns) - set(kept)):
        return (
            f"The model does not keep its items' column {min(lost)!r}. For a whole fit, give the "
            "item table with --items."
        )
    return None


def item_table(store: Store, fitted: Fitted, given: pl.DataFrame | None) -> pl.DataFrame | None:
    """The one `given`, or else the model's own, with the items that have been added since."""
    catalogue, encoder, table = fitted.scorer.catalogue, fitted.encoder.item, given
    if table is None:
        titles = pl.Series("title", [fitted.titles.get(id) for id in catalogue.names], pl.String)
        table = pl.DataFrame(
            [catalogue.ids.alias("id"), *catalogue.attributes, *[titles] * bool(fitted.titles)]
        )
    if table.width == 1:
        return None
    added = pl.DataFrame(
        store.items_after(0), {"id": pl.String, "_": pl.Int64, "json": pl.String}, orient="row"
    )
    added = added.drop_nulls("json").join(table, "id", "anti")
    added = added.select("id", *_cells(added["json"], table.drop("id").columns))
    numbers = [n for n in table.columns if n in encoder.numbers or table[n].dtype.is_numeric()]
    both = pl.concat([table.cast(pl.String), added], how="diagonal")
    return both.with_columns(pl.col(numbers).cast(pl.Float64, strict=False))


def item_vector_table(fitted: Fitted) -> pl.DataFrame | None:
    """The model's embeddings, if they were given to it and not learnt."""
    encoder, catalogue = fitted.encoder, fitted.scorer.catalogue
    dims = catalogue.vectors.shape[1] - 1 - encoder.item.size
    described = encoder.item.size + (encoder.text.size if encoder.text else 0)
    if encoder.relevance is None or len(encoder.relevance.weights.features) != described + dims:
        return None
    return pl.DataFrame(catalogue.vectors[:, :dims]).with_columns(id=catalogue.ids)


def user_table(fitted: Fitted, traffic: pl.DataFrame) -> pl.DataFrame | None:
    """Users' features as the model encodes them, since it keeps them in no other form."""
    encoder, histories = fitted.encoder.user, fitted.histories
    if not encoder.size:
        return None
    rows = dict(zip(histories.user_ids, histories.user_features, strict=True))
    latest = traffic.drop_nulls("user_features").sort("time").unique("user", keep="last")
    for user, text in latest.select("user", "user_features").iter_rows():
        with suppress(InputError):  # it was checked against another model's columns
            rows[user] = encode_features(encoder, json.loads(text))
    names = [str(number) for number in range(encoder.size)]
    table = pl.DataFrame(np.array(list(rows.values())), names, orient="row")
    return table.with_columns(id=pl.Series(list(rows)))


def through(first: FeatureEncoder, second: FeatureEncoder) -> FeatureEncoder:
    """One encoder of the original columns, where `second` was fitted on `user_table`."""
    if not second.size:
        return second
    points = np.vstack([np.full(first.size, 1e-9), 1e-2 * np.eye(first.size)])
    names = [str(number) for number in range(first.size)]
    images = second.encode(pl.DataFrame(points, names, orient="row"), len(points)).astype("f8")
    projection = first.projection @ ((images[1:] - images[0]) / 1e-2)
    centre = first.centre - np.linalg.lstsq(projection.T, images[0], rcond=1e-6)[0]
    return replace(first, centre=centre.astype("f4"), projection=projection.astype("f4"))


def _cells(texts: pl.Series, names: Sequence[str], prefix: str = "") -> list[pl.Series]:
    """A column of text for each of some keys of JSON objects."""
    objects = {text: json.loads(text) for text in texts.drop_nulls().unique()} if names else {}
    return [
        pl.Series(
            prefix + name, [text and as_cell(objects[text].get(name)) for text in texts], pl.String
        )
        for name in names
    ]


def _histories(fitted: Fitted) -> pl.DataFrame:
    timeline, histories = fitted.histories.timeline, fitted.histories
    list_of = timeline.ties[0]  # the rows of a list share a time, and are in its order
    return pl.DataFrame(
        {
            "user": histories.user_ids.gather(timeline.user),
            "item": fitted.scorer.catalogue.ids.gather(timeline.item),
            "time": timeline.time,
            "feedback": pl.Series(timeline.feedback, nan_to_null=True),
            "session": "kept " + pl.Series(timeline.session).cast(pl.String),
            "request": "kept " + pl.Series(list_of).cast(pl.String),
            "position": np.arange(len(timeline)) - list_of + 1,
        }
    )


def _frame_of(log: EventLog) -> pl.DataFrame:
    events = log.events
    return events.drop("passed_over", strict=False).with_columns(
        *(
            each.alias(METRIC_PREFIX + each.name)
            for each in (() if log.metrics is None else log.metrics)
        ),
        *(
            each.alias(_CONTEXT + each.name).cast(pl.String)
            for each in (() if log.context is None else log.context)
        ),
        pl.col("^(session|request)$").cast(pl.String),
        user=log.user_ids.gather(events["user"]),
        item=log.item_ids.gather(events["item"]),
    )
