"""What a fit works out from a log before any training: its catalogue, features and rewards."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import EventLog
from longgame.data.timeline import Split, Timeline
from longgame.model.settings import LogSettings
from longgame.ranking.candidates import Repeats
from longgame.ranking.catalogue import Catalogue, as_text
from longgame.state.encoder import StateEncoder, texts_of
from longgame.state.feature_context import FeatureContext
from longgame.state.features import FeatureEncoder
from longgame.state.item_embeddings import item_embeddings
from longgame.state.pooled import PooledEncoder
from longgame.state.popularity import popularity_at
from longgame.state.text import TextEncoder
from longgame.value.choices import FOLDS
from longgame.value.rewards import Outcomes, RewardFunction, RewardRule

if TYPE_CHECKING:
    from longgame.model.fitting.launch import Launch

_FEWEST_TRAINING_EVENTS = 10
_REPEAT_SHARE = 0.02  # below it, repeats are slips such as a changed rating
_IGNORED_SHARE = 0.2  # of events with no feedback, beyond which people did not choose them
_MOST_ATTRIBUTES = 32


class SideTables(NamedTuple):
    """Tables with an `id` column, as `read_side_table` gives them."""

    items: pl.DataFrame | None = None
    users: pl.DataFrame | None = None
    item_vectors: pl.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """Items are coded in order of becoming known, so an earlier catalogue is a prefix of this."""

    split: Split
    log: FeatureContext
    catalogue: Catalogue  # as of the log's end, with no effects yet
    known_from: np.ndarray  # by item, rising
    embedding_dims: int
    described: np.ndarray  # by item, for the sequence model
    rule: RewardRule
    function: RewardFunction | None
    outcomes: Outcomes
    watched_until: np.ndarray | int  # for each session, or for all
    launch: "Launch | None"
    repeats: Repeats
    is_chosen: bool  # whether the log records people's own choices, and not what they were shown
    fold: np.ndarray  # by user


def prepare(
    events: EventLog,
    settings: LogSettings,
    tables: SideTables,
    function: RewardFunction | None = None,
    launch: "Launch | None" = None,
) -> Prepared:
    timeline = Timeline.of(events)
    split = Split.of(timeline.time, settings.held_out)
    reward = _checked_reward(events, settings, function)
    _check(events, timeline, split, settings, reward)

    features = _features_of(tables.items)
    item_encoder, text = FeatureEncoder.of(features), None
    if tables.items is not None:
        text = TextEncoder.of(texts_of(tables.items), settings.text_encoder)
    known = [table["id"] for table in (tables.item_vectors,) if table is not None]
    if tables.items is not None and (item_encoder.size or (text and text.size)):
        known.append(tables.items["id"])
    item_ids, known_from, codes = _order_items(events, timeline, split, known)
    timeline, count = timeline.with_items(codes), len(item_ids)
    items = item_ids.to_frame("id")
    if tables.items is not None:
        items = items.join(tables.items, "id", "left", maintain_order="left")

    given = np.empty((count, 0), np.float32)
    if tables.item_vectors is None:
        embedding = item_embeddings(timeline, count, settings.item_dims)
    else:
        embedding = given = _given_vectors(tables.item_vectors, item_ids)
    no_effect = np.zeros(count, np.float32)
    vectors = np.column_stack([embedding, item_encoder.encode(items, count), no_effect])
    popularity = popularity_at(timeline, count, np.array([split.end + 1]), len(timeline))[0]

    user_encoder, context_encoder = map(
        FeatureEncoder.of, (_features_of(tables.users), events.context)
    )
    pooled = PooledEncoder.of(timeline, vectors.shape[1], user_encoder.size, context_encoder.size)
    encoder = StateEncoder(pooled, item_encoder, user_encoder, context_encoder, text)
    user_features = user_encoder.encode_ids(tables.users, events.user_ids)
    log = in_context(events, timeline, encoder, user_features, slice(None))
    rule = RewardRule.of(timeline, reward, settings.churn_days, settings.paper_rewards, log.metrics)
    watched = launch.watched_until(timeline, split.end, rule.churn_horizon) if launch else split.end
    outcomes = rule.outcomes(timeline, watched, function, log.metrics)
    if settings.churn_days and not outcomes.uncensored.any():
        raise InputError(
            f"The log is too short: no session is followed by the {settings.churn_days:.3g} days "
            "that it takes to tell whether its user has left. Use a longer log, or a shorter "
            "--churn-days (churn_days= in Python)."
        )
    return Prepared(
        split=split,
        log=log,
        catalogue=Catalogue(item_ids, vectors, no_effect, popularity, _attributes(items)),
        known_from=known_from,
        embedding_dims=embedding.shape[1],
        described=np.hstack([encoder.described(items), given], dtype="f4"),
        rule=rule,
        function=function,
        outcomes=outcomes,
        watched_until=watched,
        launch=launch,
        repeats=_repeats(timeline, settings.repeats),
        is_chosen=settings.log_kind == "choices"
        if settings.log_kind
        else _is_chosen(events, timeline),
        fold=np.random.default_rng(0).permutation(len(events.user_ids)) % FOLDS,
    )


def in_context(
    events: EventLog,
    timeline: Timeline,
    encoder: StateEncoder,
    user_features: np.ndarray,
    rows: np.ndarray | slice,
) -> FeatureContext:
    """`timeline`, with the other columns of the log's `rows`, which go row for row with it."""
    table, metrics = events.events, events.metrics
    return FeatureContext(
        timeline,
        encoder,
        user_features,
        encoder.context.encode(events.context, len(events))[rows],
        {} if metrics is None else {each.name: each.to_numpy()[rows] for each in metrics},
        table["position"].fill_null(1).to_numpy()[rows] if "position" in table else None,
        table["score"].to_numpy()[rows] if "score" in table else None,
    )


def _checked_reward(
    events: EventLog, settings: LogSettings, function: RewardFunction | None
) -> str | Mapping[str, float]:
    reward, columns = settings.reward, events.columns
    if reward == "custom" and function is not None:
        reward_names: list[str] = []
    elif reward == "both":
        reward, reward_names = ("feedback", ["feedback"]) if columns.user is None else (reward, [])
    else:
        reward_names = [reward] if isinstance(reward, str) else list(reward)
        if isinstance(reward, Mapping) and not any(reward.values()):
            raise InputError("The reward needs at least one weight that is not 0.")
    known = ["return", "length", "feedback", *columns.metrics]
    for setting, names in (("reward", reward_names), ("floors", list(settings.floors or ()))):
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"The setting {setting} cannot be {unknown[0]!r}. This log has: "
                f"{', '.join(known)}. Name a metric with --metric-column (metric_columns=)."
            )
        if "feedback" in names and not columns.feedback:
            raise InputError(
                f"The {setting} is to count the feedback, but the log has no feedback column. Name "
                "one with --feedback-column (feedback_column= in Python)."
            )
    return reward


def _check(
    events: EventLog,
    timeline: Timeline,
    split: Split,
    settings: LogSettings,
    reward: str | Mapping[str, float],
) -> None:
    for noun, ids in (("user", events.user_ids), ("item", events.item_ids)):
        if len(ids) < 2:
            raise InputError(
                f"The log has only one {noun} ({ids[0]!r}), and a policy is learnt from the "
                f"differences between many. Use a fuller log, or check --{noun}-column."
            )
    names = {reward} if isinstance(reward, str) else set(reward)
    needs_returns = names & {"both", "return"} and settings.departure != 0
    if needs_returns and not np.isfinite(timeline.sessions.gap).any():
        raise InputError(
            "No user in the log returns for a second session, so there is no return time to learn "
            "from. Use a longer log or a shorter --session-gap, and check --user-column. For "
            "relevance alone, use --departure 0."
        )
    if (training := (timeline.time < split.validation).sum()) < _FEWEST_TRAINING_EVENTS:
        raise InputError(
            f"The log is too small: {training} events are left to train on once the last "
            f"{settings.held_out:.0%} by time are held out. Use a longer log."
        )


def _repeats(timeline: Timeline, given: bool | None) -> Repeats:
    """Lists repeat items only where the log does, and so shows what a repeat is worth."""
    head = timeline.select(slice(2_000_000))

    def share(within: np.ndarray) -> float:
        pairs = within.astype(np.int64) << 32 | head.item
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        return float((head.time > head.time[first][pair]).mean())

    allowed = share(head.user) >= _REPEAT_SHARE if given is None else given
    return Repeats(allowed, share(head.session) >= _REPEAT_SHARE)


def _is_chosen(events: EventLog, timeline: Timeline) -> bool:
    """A ranker's log has its requests or probabilities, or many items that got no response."""
    if {"propensity", "request", "position", "score"} & set(events.events.columns):
        return False
    return bool((timeline.feedback == 0).mean() < _IGNORED_SHARE)


def _features_of(table: pl.DataFrame | None) -> pl.DataFrame | None:
    return None if table is None else table.drop("id", "title", strict=False)


def _attributes(items: pl.DataFrame) -> pl.DataFrame:
    """The columns that rules may name: all text, and the numbers unless they are a vector."""
    table = items.drop("id", "title", strict=False)
    return as_text(table if table.width <= _MOST_ATTRIBUTES else table.select(pl.col(pl.String)))


def _order_items(
    log: EventLog, timeline: Timeline, split: Split, described: list[pl.Series]
) -> tuple[pl.Series, np.ndarray, np.ndarray]:
    """Ids in order of becoming known, when each did, and the new code of each of the log's items.

    An item that a table describes is known from the start.
    """
    always = np.iinfo(np.int64).min
    first = np.full(len(log.item_ids), split.end)
    np.minimum.at(first, timeline.item, timeline.time)
    first[first < split.validation] = always
    sources = [pl.DataFrame({"id": log.item_ids, "time": first})]
    sources += [ids.to_frame("id").with_columns(time=pl.lit(always, pl.Int64)) for ids in described]
    items = pl.concat(sources).group_by("id").min().sort("time", "id").with_row_index("code")
    codes = log.item_ids.to_frame("id").join(items, "id", "left", maintain_order="left")["code"]
    return items["id"], items["time"].to_numpy(), codes.to_numpy()


def _given_vectors(table: pl.DataFrame, ids: pl.Series) -> np.ndarray:
    """Centred, with a mean length of about 1. An item that has none gets the mean."""
    numbers = table.drop("id", "title", strict=False)
    values = numbers.select(pl.all().cast(pl.Float32, strict=False)).to_numpy()
    if not values.size or not np.isfinite(values).all():
        raise InputError(
            "The item vectors need an id column, and then only finite numbers with none missing. "
            "A table that describes items in other ways goes in --items (items= in Python)."
        )
    values = values - values.mean(axis=0)
    values /= np.sqrt((values**2).sum(axis=1).mean()) or 1
    rows = ids.to_frame("id").join(table.with_row_index("#"), "id", "left", maintain_order="left")
    return np.vstack([values, np.zeros_like(values[:1])])[rows["#"].fill_null(len(values))]
