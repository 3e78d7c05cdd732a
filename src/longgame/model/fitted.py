"""All that a fitted model is made of. `Model` is its public face."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from longgame.logs.event_log import Columns
from longgame.logs.rewards import RewardRule
from longgame.logs.state import Requests
from longgame.logs.timeline import Split, Timeline
from longgame.model.histories import Histories
from longgame.model.ranker import Ranker
from longgame.model.scene import Encoders, Situations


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
    ) -> Situations:
        features = self.encoders.context.encode(context, len(requests.now))
        vectors = self.ranker.catalogue.vectors
        states = self.encoders.state.encode(timeline, requests, vectors, user_features, features)
        return Situations(states, timeline, requests)
