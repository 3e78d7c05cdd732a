"""The store's tables as data frames, all as of one moment."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import polars as pl

from longgame.live.database import Database
from longgame.live.schema import open_database

_ROWS_AT_ONCE = 100_000
_TYPES = dict.fromkeys(["position", "time"], pl.Int64) | dict.fromkeys(
    ["feedback", "value", "holdout"], pl.Float64
)


@contextmanager
def snapshot(url: str) -> Iterator[Database]:
    with closing(open_database(url, create=False)) as database, database.transaction(writing=False):
        yield database


def read_frame(database: Database, table: str, *columns: str) -> pl.DataFrame:
    """In order of `position`, which comes first."""
    schema = {name: _TYPES.get(name, pl.String) for name in ("position", *columns)}
    names = ", ".join("user_id" if name == "user" else name for name in schema)
    query = f"SELECT {names} FROM longgame_{table} WHERE position > ? ORDER BY position LIMIT ?"
    frames, position = [pl.DataFrame(schema=schema)], 0
    while rows := database.rows(query, position, _ROWS_AT_ONCE):
        frames.append(pl.DataFrame(rows, schema, orient="row"))
        position = rows[-1][0]
    return pl.concat(frames)
