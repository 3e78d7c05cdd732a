"""Writing a table whole or not at all, in a form that is safe to open in a spreadsheet."""

import os
from pathlib import Path

import polars as pl

from longgame.core.atomic import replacing
from longgame.core.errors import InputError, StorageError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_SEPARATORS, ".parquet", ".jsonl", ".ndjson")
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


def check_table_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that `write_table` would refuse, before the work that fills the table."""
    target = Path(path)
    if target.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"Cannot tell what format to write {target} in. End it in {', '.join(_SUFFIXES)}."
        )
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file to write.")
    return target


def write_table(frame: pl.DataFrame | pl.LazyFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, TSV, Parquet or JSON Lines, by the suffix.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    target = check_table_path(path)
    suffix, rows = target.suffix.lower(), frame.lazy()
    with replacing(target) as scratch:
        try:
            if suffix in _SEPARATORS:
                _defused(rows).sink_csv(scratch, separator=_SEPARATORS[suffix])
            elif suffix == ".parquet":
                rows.sink_parquet(scratch)
            else:
                rows.sink_ndjson(scratch)
        except pl.exceptions.PolarsError as error:
            raise StorageError(f"Cannot write {target}: {error}.") from error


def _defused(rows: pl.LazyFrame) -> pl.LazyFrame:
    names = rows.collect_schema().names()
    header = pl.DataFrame({"name": names}, {"name": pl.String}).select(_as_text(pl.col("name")))
    texts = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    rows = rows.with_columns(_as_text(texts.cast(pl.String)))
    return rows.rename(dict(zip(names, header["name"], strict=True)))


def _as_text(cell: pl.Expr) -> pl.Expr:
    is_safe = ~cell.str.contains(_FORMULA) | cell.str.contains(_PLAIN_NUMBER)
    return pl.when(is_safe).then(cell).otherwise("'" + cell)
