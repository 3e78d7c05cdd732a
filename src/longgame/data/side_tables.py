"""Tables that describe items or users."""

import re
from typing import Literal

import polars as pl

from longgame.core.errors import InputError
from longgame.data.reading.usual_names import ITEM_NAMES, USER_NAMES
from longgame.io.column_names import find_column
from longgame.io.header import distinct_names
from longgame.io.ids import to_ids
from longgame.io.numbers import as_feature
from longgame.io.sources import Source
from longgame.io.tables import read_table

_TITLE_NAMES = [
    *(
        noun + kind
        for kind in ("title", "name")
        for noun in ("", "item", "product", "movie", "book", "track", "song", "video", "prod")
    ),
    "primary_title",
    "headline",
    "description",
]
_UNNAMED = re.compile(r"column_\d+|Unnamed: \d+|index")


def read_side_table(
    source: Source,
    role: Literal["item", "user"],
    *,
    id_column: str | None = None,
    log_column: str | None = None,
    encoding: str = "utf-8",
) -> pl.DataFrame:
    """One row an id, sorted: `id`, `title` if there is one, then Float32 and String features.

    `log_column` is what the log calls this id, and is tried before the usual names. Where an id
    has several rows, each column takes its commonest value, so a log can serve for its own titles.
    """
    table = read_table(source, encoding=encoding)
    has_header = not all(map(_UNNAMED.fullmatch, table.columns))
    key = _find_id(table, role, id_column, log_column if has_header else None)
    rest = [name for name in table.columns if name != key]
    if has_header:
        title = find_column(rest, "title", _TITLE_NAMES, required=False)
        rest = [name for name in rest if not _is_padding(table, name, key)]
    else:
        is_titled = role == "item" and rest and as_feature(table[rest[0]]).dtype == pl.String
        title = rest[0] if is_titled else None
    features = [part for name in rest if name != title for part in _features(table[name])]
    if not has_header and title and len(features) == 1 and features[0].dtype == pl.String:
        features = [features[0].alias("genres")]

    titles = [table[title].cast(pl.String).alias("title")] if title else []
    columns = [to_ids(table[key]).alias("id"), *titles, *features]
    names = distinct_names([column.name for column in columns])
    rows = pl.DataFrame(dict(zip(names, columns, strict=True))).drop_nulls("id")
    if rows.is_empty():
        raise InputError(f"The {role} table has no rows with an id. Check the export.")
    return (_one_row_each(rows) if rows["id"].n_unique() < rows.height else rows).sort("id")


def _find_id(table: pl.DataFrame, role: str, given: str | None, log_column: str | None) -> str:
    likeliest, *others = ITEM_NAMES if role == "item" else USER_NAMES
    own = [log_column] if log_column and not _UNNAMED.fullmatch(log_column) else []
    # An unnamed first column is that of a file with no header, or a saved index of ids.
    usual = [*own, likeliest, "id", *others[:3], "column_1", *others[3:]]
    return find_column(table, f"{role} id", usual, given=given, flag=f"--{role}-id-column")


def _is_padding(table: pl.DataFrame, name: str, key: str) -> bool:
    """A saved index, which comes before the ids, or a spreadsheet's empty column."""
    is_early = table.get_column_index(name) < table.get_column_index(key)
    return bool(_UNNAMED.fullmatch(name)) and (is_early or not table[name].count())


def _features(column: pl.Series) -> list[pl.Series]:
    """The column typed, or a column for each place of a vector."""
    if column.dtype in (pl.List, pl.Array):
        vectors = column.cast(pl.List(pl.Float32), strict=False)
        lengths = vectors.list.len().drop_nulls().unique()
        if len(lengths) == 1 and lengths[0] > 1 and vectors.drop_nulls().explode().count():
            return [
                as_feature(vectors.list.get(place)).alias(f"{column.name}_{place}")
                for place in range(lengths[0])
            ]
    return [as_feature(column)]


def _one_row_each(rows: pl.DataFrame) -> pl.DataFrame:
    merged = rows.select("id").unique()
    for name in rows.columns[1:]:
        cells = rows.select("id", value=pl.col(name)).drop_nulls().group_by("id", "value").len()
        commonest = (
            cells.sort("len", "value", descending=[True, False])
            .group_by("id")
            .agg(pl.first("value"), varies=pl.len() > 1)
        )
        # A column that varies within most ids describes events, not the item or user.
        if name == "title" or commonest["varies"].sum() <= merged.height / 2:
            merged = merged.join(commonest.select("id", pl.col("value").alias(name)), "id", "left")
    return merged
