"""Lists for every known user, a range of users at a time."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from longgame.core.cluster import spread
from longgame.core.resource_checks import require_memory
from longgame.core.stages import counted
from longgame.model.fitted import Fitted
from longgame.ranking.index import ItemIndex
from longgame.ranking.ranker import REQUESTS_AT_ONCE, Ranking, stacked
from longgame.state.feature_context import StateBatch, some_rows

_USERS_AT_ONCE = 8192
_BYTES_A_ROW = 44
# Below these, building an index costs more than it saves (benchmarks/scale.py).
INDEXED_ITEMS, INDEXED_USERS, _INDEXED_K = 100_000, 10_000, 100
_TRIAL_USERS = 256


def batch_recommend(fitted: Fitted, k: int, without: np.ndarray, ray: str | None) -> pl.DataFrame:
    ranker, n_users = fitted.ranker, len(fitted.histories.user_ids)
    rows = n_users * min(k, len(ranker.catalogue))
    require_memory(rows * _BYTES_A_ROW, f"A table of {rows:,} recommendations", "Lower k.")
    if len(ranker.catalogue) >= INDEXED_ITEMS and n_users >= INDEXED_USERS and k <= _INDEXED_K:
        states = next_visits(fitted, some_rows(np.arange(n_users), _TRIAL_USERS)).states
        index = ItemIndex.of(ranker.catalogue.keys, np.vstack(ranker.queries(states)), k)
        fitted = replace(fitted, ranker=replace(ranker, index=index))
    tasks = np.split(np.arange(n_users), range(_USERS_AT_ONCE, n_users, _USERS_AT_ONCE))
    parts = counted("Listing", spread(ray, _lists, tasks, fitted, k, without), len(tasks))
    lists = pl.concat(parts).with_columns(
        user=pl.lit(fitted.histories.user_ids).gather(pl.col("user")),
        item=pl.lit(ranker.catalogue.ids).gather(pl.col("item")),
    )
    if not fitted.titles:
        return lists
    return lists.with_columns(title=pl.col("item").replace_strict(fitted.titles, default=None))


def next_visits(fitted: Fitted, users: np.ndarray) -> StateBatch:
    histories = fitted.histories
    bounds = histories.bounds[users], histories.bounds[users + 1]
    requests = histories.next_visit(histories.timeline, *bounds)
    return fitted.situations(histories.timeline, requests, histories.user_features[users])


def _lists(users: np.ndarray, fitted: Fitted, k: int, without: np.ndarray) -> pl.DataFrame:
    def rank(some: np.ndarray) -> Ranking:
        return fitted.ranker.rank(next_visits(fitted, some), k, without=without)

    # A core for each batch: the products are too thin for BLAS to share out well.
    batches = np.split(users, range(REQUESTS_AT_ONCE, len(users), REQUESTS_AT_ONCE))
    with threadpool_limits(1), ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        items, scores = stacked(list(pool.map(rank, batches)))
    row, place = np.nonzero(items >= 0)
    columns = users[row], place.astype(np.int32) + 1, items[row, place], scores[row, place]
    return pl.DataFrame(dict(zip(("user", "rank", "item", "score"), columns, strict=True)))
