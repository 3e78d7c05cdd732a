"""All that a fitted model is made of. `Model` is its public face."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from longgame.data.event_log import Columns
from longgame.data.timeline import Split, Timeline
from longgame.ranking.candidates import Scorer
from longgame.state.encoder import StateBatch, StateEncoder
from longgame.state.histories import Histories
from longgame.state.pooled import Requests
from longgame.value.rewards import RewardRule


@dataclass(frozen=True, eq=False)
class Fitted:
    """`report` is what fitting measured, as JSON values."""

    scorer: Scorer
    histories: Histories
    columns: Columns
    rule: RewardRule
    split: Split
    titles: Mapping[str, str]
    settings: Mapping[str, Any]
    report: Mapping[str, Any]

    @property
    def encoder(self) -> StateEncoder:
        return self.scorer.encoder

    def states(
        self,
        timeline: Timeline,
        requests: Requests,
        user_features: np.ndarray,
        context: np.ndarray | None = None,
    ) -> StateBatch:
        """The features are encoded, one row a request. No context is the average one."""
        if context is None:
            context = self.encoder.context.encode(None, len(requests.now))
        vectors = self.scorer.catalogue.vectors
        return self.encoder.encode(timeline, requests, vectors, user_features, context)

    def next_visits(self, users: np.ndarray) -> StateBatch:
        """The states in which known users are expected to open their next session."""
        histories, timeline = self.histories, self.histories.timeline
        requests = histories.requests(
            timeline, histories.bounds[users], histories.bounds[users + 1]
        )
        return self.states(timeline, requests, histories.user_features[users])
