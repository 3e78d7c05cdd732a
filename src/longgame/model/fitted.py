"""All that a fitted model is made of. `Model` is its public face."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from longgame.data.event_log import Columns
from longgame.data.timeline import Split, Timeline
from longgame.ranking.ranker import Ranker
from longgame.state.feature_context import Encoders, StateBatch
from longgame.state.histories import Histories
from longgame.state.pooled import Requests
from longgame.value.rewards import RewardRule


@dataclass(frozen=True, eq=False)
class Fitted:
    """`report` is what fitting measured, as JSON values."""

    ranker: Ranker
    encoders: Encoders
    histories: Histories
    columns: Columns
    rule: RewardRule
    split: Split
    training_events: int
    titles: Mapping[str, str]
    settings: Mapping[str, Any]
    report: Mapping[str, Any]

    def situations(
        self,
        timeline: Timeline,
        requests: Requests,
        user_features: np.ndarray,
        context: pl.DataFrame | None = None,
    ) -> StateBatch:
        features = self.encoders.context.encode(context, len(requests.now))
        vectors = self.ranker.catalogue.vectors
        states = self.encoders.state.encode(timeline, requests, vectors, user_features, features)
        return StateBatch(states, timeline, requests)
