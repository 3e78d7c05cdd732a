"""Several sets of users' events as one timeline on disk.

Each set is in the order of its users' ids, so a range of users is one slice of each.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.core.atomic import replacing
from longgame.core.mapped import map_array
from longgame.core.stages import counted
from longgame.data.shards.shard import Shard
from longgame.data.timeline import Timeline

# Gives each of a timeline's columns, for the users whose codes are from one number up to another.
Source = Callable[[int, int], dict[str, np.ndarray]]

_TYPES = {"user": "i4", "item": "i4", "time": "i8", "session": "i4", "feedback": "f4"}
_ROWS_AT_ONCE = 2_000_000


class _Coded(NamedTuple):
    """A shard, with the new codes of its users and items."""

    shard: Shard
    users: np.ndarray
    bounds: np.ndarray
    items: np.ndarray

    def of_users(self, first: int, stop: int) -> dict[str, np.ndarray]:
        start, end = self.bounds[np.searchsorted(self.users, [first, stop])].tolist()
        rows = self.shard.events(list(_TYPES), start, end)
        columns = {"feedback": np.full(rows.height, np.nan, "f4")}
        columns |= {each.name: each.to_numpy() for each in rows}
        return columns | {"user": self.users[columns["user"]], "item": self.items[columns["item"]]}


def merged(shards: Sequence[Shard], user_ids: pl.Series, item_ids: pl.Series) -> Timeline:
    """Mapped from files beside the shards, with codes that are places in these ids.

    `user_ids` must be sorted. Either may have ids that the shards do not.
    """
    coded, sizes = [], np.zeros(len(user_ids), np.int64)
    order = item_ids.arg_sort()
    by_id, item_codes = item_ids.gather(order), order.to_numpy().astype("i4")
    for shard in shards:
        ids, counts = shard.users()
        users = user_ids.search_sorted(ids).to_numpy().astype("i4")
        sizes[users] = counts.to_numpy()
        items = item_codes[by_id.search_sorted(shard.items())]
        coded.append(_Coded(shard, users, np.append(0, sizes[users].cumsum()), items))
    return interleaved([each.of_users for each in coded], sizes, shards[0].stem.parent)


def interleaved(sources: Sequence[Source], sizes: np.ndarray, folder: Path) -> Timeline:
    """Mapped from new files in `folder`. `sizes` are each user's rows, all in one source."""
    total = int(sizes.sum())
    cuts = np.searchsorted(sizes.cumsum(), np.arange(_ROWS_AT_ONCE, total, _ROWS_AT_ONCE))
    cuts = np.unique([0, *cuts, len(sizes)])

    paths = {name: folder / f"timeline.{name}" for name in _TYPES}
    with ExitStack() as stack:
        scratches = {name: stack.enter_context(replacing(path)) for name, path in paths.items()}
        for columns in counted("Merging histories", _ranges(sources, cuts), len(cuts) - 1):
            for name, kind in _TYPES.items():
                with scratches[name].open("ab") as file:
                    file.write(columns[name].astype(kind, copy=False).data)
    arrays = {}
    for name, kind in _TYPES.items():
        with paths[name].open("rb") as written:
            arrays[name] = map_array(written, 0, kind, (total,))
    return Timeline(**arrays)


def _ranges(sources: Sequence[Source], cuts: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    sessions = 0
    for first, stop in pairwise(cuts):
        parts = [source(first, stop) for source in sources]
        order = np.argsort(np.concatenate([part["user"] for part in parts]), kind="stable")
        columns = {name: np.concatenate([part[name] for part in parts])[order] for name in _TYPES}
        opens = np.diff(columns["user"], prepend=-1) | np.diff(columns["session"], prepend=-1) != 0
        yield columns | {"session": sessions + opens.cumsum() - 1}
        sessions += int(opens.sum())
