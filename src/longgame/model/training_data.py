"""A prepared log as training data. Events are kept once; states are made for a pool at a time."""

import numpy as np

from longgame.core.archive import checksum
from longgame.model.prepare import Prepared
from longgame.offline.data import Batch, Shape, ValueScale, make_space
from longgame.state.feature_context import some_rows
from longgame.state.popularity import KINDS, popularity_at

POOL_ROWS = 131_072
_CHUNKS_A_POOL = 2
_PERIODS, _LAG = 32, 3
_BARRED = 24  # of the latest items, where users do not repeat them
_MOST_POPULARITY_CELLS = 8_000_000


class LogData:
    def __init__(self, prepared: Prepared, seed: int) -> None:
        self._prepared, self._seed = prepared, seed
        timeline, encoder = prepared.training.timeline, prepared.training.encoders.state
        n_items = prepared.training_items
        self._vectors = prepared.vectors[:n_items]
        slow, fast = range(encoder.slow_size), range(encoder.slow_size, encoder.size)
        self.shape = Shape(
            state=encoder.size,
            action=encoder.item_dims,
            slow=tuple(slow),
            fast=tuple(fast),
            has_items=True,
            popularities=KINDS,
            memories=encoder.memories,
            has_response=encoder.has_feedback and bool(prepared.liking_value),
        )

        returns = prepared.returns.at(some_rows(np.arange(len(timeline)), 4 * POOL_ROWS))
        reward, discount = returns.reward[returns.settled], returns.discount[returns.settled]
        self.value_scale = ValueScale.of(reward, discount)
        periods = int(np.clip(_MOST_POPULARITY_CELLS // n_items, 4, _PERIODS))
        self._period_starts = np.quantile(
            timeline.time, np.arange(periods) / periods, method="lower"
        )
        self.space = make_space(
            timeline.item,
            self.value_scale.reward(reward, discount),
            self.value_scale,
            vectors=self._vectors,
            popularity=popularity_at(timeline, n_items, self._period_starts, len(timeline)),
            effect=prepared.effect[:n_items],
            response_value=prepared.liking_value,
        )
        self._pool_number, self._pool = 0, self._draw(0)
        self.fingerprint = checksum("", self._pool._asdict())

    def pool(self, chunk: int) -> Batch:
        number = chunk // _CHUNKS_A_POOL if len(self._prepared.training.timeline) > POOL_ROWS else 0
        if number != self._pool_number:
            self._pool_number, self._pool = number, self._draw(number)
        return self._pool

    def _draw(self, number: int) -> Batch:
        scene, timeline = self._prepared.training, self._prepared.training.timeline
        rows = np.arange(min(len(timeline), POOL_ROWS))
        random = np.random.default_rng([self._seed, number])
        if len(timeline) > POOL_ROWS:
            rows = np.sort(random.integers(len(timeline), size=POOL_ROWS))
        returns = self._prepared.returns.at(rows)
        following, places = np.unique(returns.next_row, return_inverse=True)
        discount = (returns.discount * returns.settled).astype(np.float32)
        period = np.searchsorted(self._period_starts, timeline.time[rows], side="right") - 1
        # A served model's popularity ages until the next fit, so it trains on aged snapshots too.
        period = np.maximum(period - random.integers(_LAG + 1, size=len(rows)), period.clip(max=1))
        situations = scene.before(rows, self._vectors)
        start, _, end, _ = situations.requests
        latest = end[:, None] - 1 - np.arange(0 if self._prepared.repeats else _BARRED)
        feedback = timeline.feedback[rows]
        usual = self._prepared.usual_liking[timeline.item[rows]] * np.isfinite(feedback)
        return Batch(
            state=situations.states,
            action=timeline.item[rows],
            reward=self.value_scale.reward(returns.reward, discount) * returns.settled,
            next_state=scene.before(following, self._vectors).states[places],
            discount=discount,
            settled=returns.settled.astype(np.float32),
            period=period.astype(np.int32),
            response=scene.encoders.state.liking(feedback) - usual,
            barred=np.where(latest >= start[:, None], timeline.item[np.maximum(latest, 0)], -1),
        )
