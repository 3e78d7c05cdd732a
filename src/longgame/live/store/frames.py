"""The store's tables as data frames, all as of one moment. Reading changes nothing.

A store of an earlier format is read as it is, since an earlier release may still be serving it.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from longgame.core.errors import StorageError
from longgame.io.ids import to_ids
from longgame.live.store.database import Database
from longgame.live.store.definition import Definition, read_definitions
from longgame.live.store.migrations import format_of
from longgame.live.store.schema import metadata

METRIC_PREFIX = "metrics."
_ROWS_AT_ONCE = 100_000
_TYPES = {int: pl.Int64, float: pl.Float64, str: pl.String}


class Reading(NamedTuple):
    connection: sa.Connection
    version: int

    def frame(self, name: str, *columns: str) -> pl.DataFrame:
        """Columns of one table, in order of arrival. `user` stands for `user_id`."""
        table = metadata.tables[f"longgame_{name}"]
        stored = {each["name"] for each in sa.inspect(self.connection).get_columns(table.name)}
        key = "serial" if "serial" in stored else "position"
        sources = {column: "user_id" if column == "user" else column for column in columns}
        schema = {c: _TYPES[table.c[source].type.python_type] for c, source in sources.items()}
        cells = [
            sa.column(source) if source in stored else sa.null() for source in sources.values()
        ]
        query: Any = sa.select(sa.column(key).label("key"), *cells)
        query = query.select_from(sa.table(table.name)).order_by("key").limit(_ROWS_AT_ONCE)
        frames, last = [pl.DataFrame(schema=schema)], 0
        while rows := self.connection.execute(query.where(sa.column(key) > last)).all():
            values = list(zip(*rows, strict=True))[1:]
            frames.append(pl.DataFrame(dict(zip(schema, values, strict=True)), schema))
            last = rows[-1][0]
        frame = pl.concat(frames)
        untidy = [name for name in ("user", "item") if name in schema and self.version == 1]
        return frame.with_columns(tidy_ids(frame[name]) for name in untidy)

    def experiments(self) -> list[Definition]:
        return read_definitions(self.connection, self.version)


@contextmanager
def reading(url: str) -> Iterator[Reading]:
    database = Database(url, writable=False, patient=True)
    with closing(database), database.transaction("snapshot") as connection:
        if not (version := format_of(connection, database.label)):
            raise StorageError(f"{database.label} is not a Longgame store. Check the URL.")
        yield Reading(connection, version)


def tidy_ids(ids: pl.Series) -> pl.Series:
    return to_ids(ids, literal=True).fill_null(ids).alias(ids.name)


def with_metric_columns(events: pl.DataFrame) -> pl.DataFrame:
    """The JSON in `metrics` as a column for each name, called `metrics.NAME`."""
    texts, events = events["metrics"], events.drop("metrics")
    if not texts.count():
        return events
    values = texts.str.json_decode(infer_schema_length=None).struct.unnest()
    return events.with_columns(
        values[name].cast(pl.Float64).alias(METRIC_PREFIX + name) for name in sorted(values.columns)
    )
