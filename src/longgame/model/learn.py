"""From a prepared log to a fitted model: train, choose the departure, measure, bring up to date."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from longgame.data.event_log import EventLog
from longgame.data.summary import summarise
from longgame.io.times import MICROSECONDS
from longgame.model.batch_recommend import next_visits
from longgame.model.departure import as_logged, calibrated, hit_rates
from longgame.model.fitted import Fitted
from longgame.model.prepare import Prepared, SideTables
from longgame.model.run_folder import CHECKPOINTS
from longgame.model.settings import FitSettings
from longgame.model.training_data import LogData
from longgame.offline.algorithm import TrainSettings
from longgame.offline.algorithms import build
from longgame.offline.loop import Callback, run_training
from longgame.offline.trained import Trained
from longgame.ranking.ranker import Ranker, Repeats
from longgame.state.histories import Histories
from longgame.value.rewards import HOUR

_LISTED = 5


def train_ranker(
    prepared: Prepared,
    settings: FitSettings,
    *,
    checkpoints: Path | None = None,
    callback: Callback | None = None,
) -> Ranker:
    """The ranker as of the end of training."""
    data = LogData(prepared, settings.training.seed)
    first, second = (checkpoints and checkpoints / name for name in CHECKPOINTS)
    policy = behaviour = train_on(data, settings.algorithm, settings.training, first, callback)
    if not policy.algorithm.reconstructs_items:
        behaviour = train_on(data, "imitation", settings.for_behaviour(), second, callback)
    return ranker_of(policy, behaviour, prepared, settings)


def train_on(
    data: LogData,
    name: str,
    settings: TrainSettings,
    checkpoint: Path | None = None,
    callback: Callback | None = None,
) -> Trained:
    method = build(name, settings, data.shape)
    nets, curve = run_training(method, data, checkpoint=checkpoint, callback=callback)
    return Trained(name, method, nets, data.space, data.value_scale, curve).without_catalogue()


def ranker_of(
    policy: Trained, behaviour: Trained, prepared: Prepared, settings: FitSettings
) -> Ranker:
    catalogue = prepared.catalogue_at(prepared.split.validation)
    ranker = Ranker(policy, behaviour, catalogue, Repeats(), 0, policy.algorithm.candidates)
    return calibrated(ranker, prepared, settings.log)


def up_to_date(
    log: EventLog, prepared: Prepared, ranker: Ranker, settings: FitSettings, tables: SideTables
) -> Fitted:
    """The model to serve: its histories, catalogue and popularity reach to the end of the log."""
    split, timeline, encoders = prepared.split, prepared.whole.timeline, prepared.whole.encoders
    user_ids, features = log.user_ids, prepared.whole.user_features
    if tables.users is not None and encoders.user.size:
        user_ids = pl.concat([user_ids, tables.users["id"]]).unique().sort()
        features = encoders.user.encode_ids(tables.users, user_ids)
        codes = user_ids.search_sorted(log.user_ids).to_numpy().astype(timeline.user.dtype)
        timeline = replace(timeline, user=codes[timeline.user])
    session_gap = round(log.session_gap_minutes * 60 * MICROSECONDS)
    usual_gap = round(prepared.rule.usual_gap)
    report = {
        "log": summarise(log).to_dict(),
        "departure": {
            "places": ranker.departure,
            "candidates": ranker.candidates,
            "trend": ranker.trend,
            "hit_rate_floor": settings.log.hit_rate_floor,
            "repeats_allowed": ranker.repeats.allowed,
        },
        "churn_days": prepared.rule.churn_horizon / (24 * HOUR),
        "hit_rate": asdict(hit_rates(ranker, prepared)),
        "training": ranker.policy.curve,
    }
    return Fitted(
        ranker=replace(ranker, catalogue=prepared.catalogue_at(split.end + 1)),
        encoders=encoders,
        histories=Histories(user_ids, features, timeline, session_gap, usual_gap, split.end),
        columns=log.columns,
        rule=prepared.rule,
        split=split,
        training_events=len(prepared.training.timeline),
        titles=titles_of(tables.items),
        settings=settings.flat(),
        report=report,
    )


def example_users(fitted: Fitted) -> list[dict[str, Any]]:
    """A few users, from light to heavy: their latest items, and their list before and after."""
    histories, ranker = fitted.histories, fitted.ranker
    by_size = np.argsort(np.diff(histories.bounds), kind="stable")
    users = np.unique(by_size[(np.array([0.4, 0.7, 0.9]) * len(by_size)).astype(int)])
    start, end = histories.bounds[users], histories.bounds[users + 1]
    situations = next_visits(fitted, users)
    before, after = (each.rank(situations, _LISTED).items for each in (as_logged(ranker), ranker))

    def named(items: np.ndarray) -> list[str]:
        ids = ranker.catalogue.ids.gather(items[items >= 0])
        return [fitted.titles.get(item, item) for item in ids]

    return [
        {
            "user": histories.user_ids[user],
            "events": int(end[row] - start[row]),
            "latest": named(histories.timeline.item[start[row] : end[row]][::-1][:_LISTED]),
            "before": named(before[row]),
            "after": named(after[row]),
        }
        for row, user in enumerate(users.tolist())
    ]


def titles_of(items: pl.DataFrame | None) -> dict[str, str]:
    if items is None or "title" not in items:
        return {}
    return dict(items.select("id", "title").drop_nulls().iter_rows())
