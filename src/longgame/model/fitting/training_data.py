"""A prepared log as training data. Events are kept once; states are made for a pool at a time."""

import numpy as np

from longgame.core.archive import checksum
from longgame.offline.algorithm import TrainSettings
from longgame.offline.data import Batch, Shape, ValueScale, make_space
from longgame.ranking.catalogue import Catalogue
from longgame.state.feature_context import FeatureContext, chunks, some_rows
from longgame.state.pooled import Requests
from longgame.state.popularity import KINDS, popularity_at
from longgame.value.returns import ReturnTable

POOL_ROWS = 65_536
_CHUNKS_A_POOL = 4
_PERIODS, _LAG = 32, 3
_BARRED = 24  # of the latest items, where users do not repeat them
_MOST_POPULARITY_CELLS = 8_000_000


class LogData:
    def __init__(
        self,
        log: FeatureContext,
        catalogue: Catalogue,
        returns: ReturnTable,
        repeats: bool,
        settings: TrainSettings,
    ) -> None:
        self._log, self._vectors, self._returns = log, catalogue.vectors, returns
        self._barred, self._seed = 0 if repeats else _BARRED, settings.seed
        timeline, n_items = log.timeline, len(catalogue)
        size = self._states(np.arange(1)).shape[1]
        slow, fast, pooled = log.encoder.layout(size)
        self.shape = Shape(size, self._vectors.shape[1], slow, fast, True, KINDS, pooled)

        sample = returns.at(some_rows(np.arange(len(timeline)), 4 * POOL_ROWS))
        is_in = sample.uncensored | ~sample.uncensored.any()
        reward, discount = sample.reward[is_in], sample.discount[is_in]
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
            effect=catalogue.effect,
        )
        self._pool_number, self._pool = 0, self._draw(0)
        self.fingerprint = checksum("", self._pool._asdict())

    def pool(self, chunk: int) -> Batch:
        number = chunk // _CHUNKS_A_POOL if len(self._log.timeline) > POOL_ROWS else 0
        if number != self._pool_number:
            self._pool_number, self._pool = number, self._draw(number)
        return self._pool

    def _draw(self, number: int) -> Batch:
        timeline = self._log.timeline
        rows = np.arange(min(len(timeline), POOL_ROWS))
        random = np.random.default_rng([self._seed, number])
        if len(timeline) > POOL_ROWS:
            rows = np.sort(random.integers(len(timeline), size=POOL_ROWS))
        returns = self._returns.at(rows)
        needed, places = np.unique(np.append(rows, returns.next_row), return_inverse=True)
        discount = (returns.discount * returns.uncensored).astype(np.float32)
        period = np.searchsorted(self._period_starts, timeline.time[rows], side="right") - 1
        # A served model's popularity ages until the next fit, so it trains on aged snapshots too.
        period = np.maximum(period - random.integers(_LAG + 1, size=len(rows)), period.clip(max=1))
        start, _, end, _ = Requests.before(timeline, rows)
        latest = end[:, None] - 1 - np.arange(self._barred)
        states = self._states(needed)
        return Batch(
            state=states[places[: len(rows)]],
            action=timeline.item[rows],
            reward=self.value_scale.reward(returns.reward, discount) * returns.uncensored,
            next_state=states[places[len(rows) :]],
            discount=discount,
            settled=returns.uncensored.astype(np.float32),
            period=period.astype(np.int32),
            response=np.zeros(len(rows), np.float32),
            barred=np.where(latest >= start[:, None], timeline.item[np.maximum(latest, 0)], -1),
        )

    def _states(self, rows: np.ndarray) -> np.ndarray:
        batches = (self._log.before(rows[part], self._vectors) for part in chunks(len(rows)))
        return np.vstack([self._log.encoder.vectors(batch) for batch in batches])
