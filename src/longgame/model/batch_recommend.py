"""Lists for many users at once, a range of users at a time."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from longgame.core.cluster import spread
from longgame.core.errors import InputError
from longgame.core.resource_checks import require_memory
from longgame.core.stages import counted
from longgame.io.column_names import find_column
from longgame.io.ids import to_ids
from longgame.io.numbers import to_numbers
from longgame.io.tables import read_table
from longgame.model.fitted import Fitted
from longgame.model.requests import checked_seed, query_of
from longgame.ranking.candidates import Query
from longgame.ranking.index import ItemIndex
from longgame.ranking.pipeline import batches, rank_together, uncertainty
from longgame.ranking.rules import ItemCodes, checked_id
from longgame.ranking.scorer import MOST_RELEVANT, ValueScorer
from longgame.state.feature_context import chunks, some_rows
from longgame.state.histories import Histories

_USERS_AT_ONCE, _USERS_A_THREAD = 8192, 512
_BYTES_A_ROW = 72
# Below these, building an index costs more than it saves (benchmarks/scale.py).
INDEXED_ITEMS, INDEXED_USERS = 100_000, 10_000
_TRIAL_USERS = 256


class _Task(NamedTuple):
    """Some users, and tables of their `place` among all, an `item` code and perhaps a `score`."""

    places: np.ndarray
    codes: np.ndarray  # in `histories`
    histories: Histories
    candidates: pl.DataFrame | None
    excluded: pl.DataFrame | None


def batch_recommend(
    fitted: Fitted,
    k: int,
    *,
    candidates: Any,
    exclude: Any,
    seed: Any,
    ray: str | None,
    **rest: Any,
) -> pl.DataFrame:
    """See `Model.recommend_all`."""
    codes, users = ItemCodes(fitted.scorer.catalogue), fitted.histories.user_ids
    is_by_user = isinstance(exclude, Mapping) or hasattr(exclude, "columns")
    query = query_of(codes, k, exclude=None if is_by_user else exclude, **rest)
    seed = None if seed is None else checked_seed(seed)
    offered = excluded = None
    if candidates is not None:
        offered = _by_user(fitted, codes, "candidates", candidates)
        users = offered["user"].unique().sort()
    if is_by_user:
        excluded = _by_user(fitted, codes, "exclude", exclude)
        if excluded["item"].is_in(query.rules.pinned.tolist()).any():
            raise InputError("The rules contradict each other: exclude has an item of pin.")
    places = users.to_frame("user").with_row_index("place")
    offered, excluded = (
        None if table is None else table.join(places, "user").sort("place", maintain_order=True)
        for table in (offered, excluded)
    )
    rows = len(users) * min(query.k, len(codes.catalogue)) if offered is None else offered.height
    require_memory(rows * _BYTES_A_ROW, f"A table of {rows:,} recommendations", "Lower k.")
    if offered is None:
        fitted = _indexed(fitted, query.k)

    histories = fitted.histories
    whole = _Task(np.arange(len(users)), histories.codes(users), histories, offered, excluded)
    parts = list(chunks(len(users), _USERS_AT_ONCE))
    # A task carries its own users' histories, so that no worker is sent them all.
    tasks = (_on_its_own(_part(whole, part)) for part in parts)
    bare = replace(fitted, histories=histories.only(whole.codes[:0]))
    lists = pl.concat(counted("Listing", spread(ray, _lists, tasks, bare, query, seed), len(parts)))
    names = pl.Series(
        codes.ids(np.arange(lists["item"].to_numpy().max(initial=-1) + 1)), dtype=pl.String
    )
    lists = lists.with_columns(user=users.gather(lists["user"]), item=names.gather(lists["item"]))
    if not fitted.titles:
        return lists
    title = pl.col("item").replace_strict(fitted.titles, default=None)
    return lists.select(*lists.columns[:4], title.alias("title"), *lists.columns[4:])


def _by_user(fitted: Fitted, codes: ItemCodes, name: str, given: Any) -> pl.DataFrame:
    """A table of user, item code and perhaps score, from a table or a mapping of lists."""
    if isinstance(given, Mapping) and name == "exclude":
        users = [checked_id(name, user) for user in given]
        lists = [codes.of(name, items).tolist() for items in given.values()]
        schema: Any = {"user": pl.String, "item": pl.List(pl.Int32)}
        return pl.DataFrame({"user": users, "item": lists}, schema).explode("item").drop_nulls()
    table, columns = read_table(given), {}
    for role in ("user", "item"):
        usual = [role, f"{role}_id", getattr(fitted.columns, role) or role]
        cells = table[find_column(table, role, usual)]
        columns[role] = to_ids(cells, literal=True)
        if columns[role].has_nulls():
            raise InputError(f"The table of {name} has a row with no {role}.")
    ids = columns["item"].unique()
    columns["item"] = columns["item"].replace_strict(
        ids, codes.of(name, ids), return_dtype=pl.Int32
    )
    if name == "candidates" and (score := find_column(table, "score", ["score"], required=False)):
        columns["score"] = to_numbers(table[score]).cast(pl.Float64)
        if (is_wrong := ~columns["score"].is_finite().fill_null(False)).any():
            raise InputError(
                f"The table of candidates has the score {table[score].filter(is_wrong)[0]!r}. "
                "Give every candidate a finite number."
            )
    pairs = pl.DataFrame(columns).unique(maintain_order=True)
    if len(twice := pairs.filter(pl.struct("user", "item").is_duplicated())):
        user, item = twice["user"][0], codes.ids(twice["item"].to_numpy()[:1])[0]
        raise InputError(f"The candidate {item!r} is given twice for {user!r}, with two scores.")
    return pairs if "score" in pairs else pairs.sort("item")


def _indexed(fitted: Fitted, k: int) -> Fitted:
    scorer, n_users = fitted.scorer, len(fitted.histories.user_ids)
    is_large = len(scorer.catalogue) >= INDEXED_ITEMS and n_users >= INDEXED_USERS
    if not (isinstance(scorer, ValueScorer) and is_large and k <= MOST_RELEVANT):
        return fitted
    sequence = fitted.next_visits(some_rows(np.arange(n_users), _TRIAL_USERS)).sequence
    assert sequence is not None
    index = ItemIndex.of(scorer.relevance.keys, scorer.relevance.retrieval(sequence), MOST_RELEVANT)
    return replace(fitted, scorer=replace(scorer, index=index))


def _part(task: _Task, part: slice) -> _Task:
    places = task.places[part]

    def own(table: pl.DataFrame | None) -> pl.DataFrame | None:
        if table is None or not len(places):
            return table
        first, stop = np.searchsorted(table["place"].to_numpy(), [places[0], places[-1] + 1])
        return table[int(first) : int(stop)]

    return _Task(places, task.codes[part], task.histories, own(task.candidates), own(task.excluded))


def _on_its_own(task: _Task) -> _Task:
    kept, codes = np.unique(task.codes.clip(0), return_inverse=True)
    codes = np.where(task.codes < 0, -1, codes)
    return task._replace(codes=codes, histories=task.histories.only(kept))


def _lists(task: _Task, fitted: Fitted, query: Query, seed: int | None) -> pl.DataFrame:
    # A core for each batch: the products are too thin for BLAS to share out well.
    parts = [_part(task, part) for part in chunks(len(task.places), _USERS_A_THREAD)]
    with threadpool_limits(1), ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return pl.concat(pool.map(lambda part: _listed(part, fitted, query, seed), parts))


def _listed(task: _Task, fitted: Fitted, query: Query, seed: int | None) -> pl.DataFrame:
    def padded(table: pl.DataFrame | None, column: str, blank: float) -> np.ndarray | None:
        if table is None or column not in table:
            return None
        row = table["place"].to_numpy() - task.places[0]
        place = np.arange(len(row)) - np.searchsorted(row, row)
        cells = np.full((len(task.places), place.max(initial=0) + 1), blank)
        cells[row, place] = table[column].to_numpy()
        return cells

    query = replace(
        query,
        among=padded(task.candidates, "item", -1),
        scores=padded(task.candidates, "score", -np.inf),
        excluded=padded(task.excluded, "item", -1),
    )
    if seed is not None:
        width = len(fitted.scorer.catalogue) if query.among is None else query.among.shape[1]
        shape = len(task.places), min(query.k, width + len(query.rules.pin))
        query = replace(query, uniforms=np.random.default_rng([seed, task.places[0]]).random(shape))
    histories, tables, done = task.histories, [], 0
    past = histories.of_users(task.codes)
    bounds = np.searchsorted(past.user, np.arange(len(task.codes) + 1))
    requests = histories.requests(past, bounds[:-1], bounds[1:])
    states = fitted.states(past, requests, histories.features_of(task.codes))
    for batch, part in batches(fitted.scorer, states, query):
        ranked = rank_together(fitted.scorer, batch, part)
        items, scores, values, probability = ranked.ranking
        cells = np.nonzero(items >= 0)
        columns = {
            "user": task.places[done + cells[0]],
            "rank": cells[1].astype(np.int32) + 1,
            "item": items[cells].astype(np.int32),
            "score": scores[cells],
        }
        if (sds := uncertainty(fitted.scorer, ranked)) is not None:
            columns |= {"value": values[cells].astype("f8"), "uncertainty": sds[cells].astype("f8")}
        if seed is not None:
            columns["probability"] = probability[cells]
        tables.append(pl.DataFrame(columns))
        done += batch.size
    return pl.concat(tables)
