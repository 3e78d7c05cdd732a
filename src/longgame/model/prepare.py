"""Everything that training needs from a log, worked out from the training period alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import EventLog
from longgame.data.timeline import Split, Timeline
from longgame.model.effects import measure_effects
from longgame.model.settings import LogSettings
from longgame.ranking.catalogue import Catalogue
from longgame.state.feature_context import Encoders, FeatureContext
from longgame.state.features import FeatureEncoder
from longgame.state.item_embeddings import item_embeddings, placed_vectors
from longgame.state.pooled import StateEncoder
from longgame.state.popularity import popularity_at
from longgame.value.returns import ReturnTable
from longgame.value.rewards import HOUR, RewardFunction, RewardRule

_FEWEST_TRAINING_EVENTS = 10
_REPEAT_SHARE = 0.02  # below it, repeats are slips such as a changed rating
_EFFECT_SPREAD = 0.4  # of the effect's coordinate, beside taste vectors of length 1


class SideTables(NamedTuple):
    """Tables with an `id` column, as `read_side_table` gives them."""

    items: pl.DataFrame | None = None
    users: pl.DataFrame | None = None
    item_vectors: pl.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """Items are coded in order of becoming known, so each catalogue is a prefix of the next."""

    split: Split
    whole: FeatureContext
    training: FeatureContext
    rule: RewardRule
    returns: ReturnTable
    repeats: bool  # whether users have items again
    item_ids: pl.Series
    known_from: np.ndarray  # by item code, rising
    taste_dims: int  # those learnt from the log, which lead the vectors
    vectors: np.ndarray  # as of the end of training; later items have only their features
    effect: np.ndarray
    usual_liking: np.ndarray  # each item's effect on standardised feedback
    liking_value: float  # what one unit more of that goes with, in return

    @property
    def training_items(self) -> int:
        return int(np.searchsorted(self.known_from, self.split.validation))

    def catalogue_at(self, time: int) -> Catalogue:
        """The catalogue as it stood just before `time`."""
        count = int(np.searchsorted(self.known_from, time))
        timeline = self.whole.timeline
        past = timeline if time > self.split.end else timeline.select(timeline.time < time)
        vectors = self.vectors[:count].copy()
        if self.taste_dims and time > self.split.validation:
            taste = vectors[:, : self.taste_dims]
            taste[:] = placed_vectors(past, taste, np.abs(taste).sum(axis=1) == 0)
        popularity = popularity_at(past, count, np.array([time]), len(self.training.timeline))[0]
        return Catalogue(self.item_ids[:count], vectors, self.effect[:count], popularity)


def prepare(
    log: EventLog,
    settings: LogSettings,
    gamma: float,
    tables: SideTables,
    reward_function: RewardFunction | None = None,
    ray: str | None = None,
) -> Prepared:
    timeline = Timeline.of(log)
    split = Split.of(timeline.time, settings.held_out)
    is_training = timeline.time < split.validation
    _check(log, timeline, is_training, settings)

    item_table, user_table = _features_of(tables.items), _features_of(tables.users)
    item_encoder = FeatureEncoder.of(_without_id(item_table))
    described = [table["id"] for table in (tables.item_vectors,) if table is not None]
    described += [item_table["id"]] if item_table is not None and item_encoder.size else []
    item_ids, known_from, codes = _order_items(log, timeline, split, described)
    timeline = timeline.with_items(codes)
    training = timeline.select(is_training)
    known = int(np.searchsorted(known_from, split.validation))

    if tables.item_vectors is None:
        taste = item_embeddings(training, known, settings.item_dims)
        taste = np.pad(taste, [(0, len(item_ids) - known), (0, 0)])
    else:
        taste = _given_vectors(tables.item_vectors, item_ids)
    no_effect = np.zeros(len(item_ids), np.float32)
    vectors = np.column_stack([taste, item_encoder.encode_ids(item_table, item_ids), no_effect])

    context = None if log.context is None else log.context.filter(is_training)
    user_encoder, context_encoder = map(FeatureEncoder.of, (_without_id(user_table), context))
    state = StateEncoder.of(training, vectors.shape[1], user_encoder.size, context_encoder.size)
    encoders = Encoders(state, item_encoder, user_encoder, context_encoder)
    user_features = user_encoder.encode_ids(user_table, log.user_ids)

    rule = RewardRule.of(training, settings.reward, settings.churn_days, settings.paper_rewards)
    outcomes = rule.outcomes(training, split.validation, reward_function)
    if not outcomes.settled.any():
        raise InputError(
            "The log is too short: no session of the training period is followed by the "
            f"{rule.churn_horizon / (24 * HOUR):.3g} days that it takes to tell whether its user "
            "has left. Use a longer log, or a shorter --churn-days (churn_days= in Python)."
        )

    def returns(lookahead: int) -> ReturnTable:
        return ReturnTable(
            training,
            outcomes,
            gamma=gamma,
            lookahead=lookahead,
            discounting=settings.discounting,
            paid_by_event=settings.reward == "feedback",
        )

    prepared = Prepared(
        split=split,
        whole=FeatureContext(timeline, encoders, user_features, log.context),
        training=FeatureContext(training, encoders, user_features, context),
        rule=rule,
        returns=returns(settings.lookahead),
        repeats=_repeat_share(training) >= _REPEAT_SHARE
        if settings.repeats is None
        else settings.repeats,
        item_ids=item_ids,
        known_from=known_from,
        taste_dims=taste.shape[1] if tables.item_vectors is None else 0,
        vectors=vectors,
        effect=no_effect,
        usual_liking=no_effect,
        liking_value=0.0,
    )
    if not settings.item_effects:
        return prepared
    horizons = [returns(2), prepared.returns if settings.lookahead else returns(1)]
    means, noise = measure_effects(
        prepared.training, vectors, horizons, outcomes.settled, rule.churn_horizon, ray
    )
    effect, liking_value = means[:, -1].copy(), float(noise[0, -1] / max(noise[0, 0], 1e-3))
    spread = float(effect[training.item].std())
    vectors[:, -1] = _EFFECT_SPREAD * (effect / (spread or 1)).clip(-4, 4)
    return replace(prepared, effect=effect, usual_liking=means[:, 0], liking_value=liking_value)


def _check(
    log: EventLog, timeline: Timeline, is_training: np.ndarray, settings: LogSettings
) -> None:
    for noun, ids in (("user", log.user_ids), ("item", log.item_ids)):
        if len(ids) < 2:
            raise InputError(
                f"The log has only one {noun} ({ids[0]!r}), and a policy is learnt from the "
                f"differences between many. Use a fuller log, or check --{noun}-column."
            )
    if not np.isfinite(timeline.sessions.gap).any():
        raise InputError(
            "No user in the log returns for a second session, so there is no return time to learn "
            "from. Use a longer log or a shorter --session-gap, and check --user-column."
        )
    if is_training.sum() < _FEWEST_TRAINING_EVENTS:
        raise InputError(
            f"The log is too small: {is_training.sum()} events are left to train on once the last "
            f"{settings.held_out:.0%} by time are held out. Use a longer log."
        )
    if settings.reward == "feedback" and not log.columns.feedback:
        raise InputError(
            "The reward is to be the feedback, but the log has no feedback column. Name one with "
            "--feedback-column (feedback_column= in Python)."
        )


def _repeat_share(timeline: Timeline) -> float:
    """The share of events whose user had the same item at an earlier time."""
    head = timeline.select(slice(2_000_000))
    pairs = head.user.astype(np.int64) << 32 | head.item
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    return float((head.time > head.time[first][pair]).mean())


def _features_of(table: pl.DataFrame | None) -> pl.DataFrame | None:
    return None if table is None else table.drop("title", strict=False)


def _without_id(table: pl.DataFrame | None) -> pl.DataFrame | None:
    return None if table is None else table.drop("id")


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
