"""User and item ids: the same id is the same string, whatever held it."""

import polars as pl

from longgame.core.errors import InputError
from longgame.io.messages import quoted

# What databases and spreadsheets write for no value. NA, None and the like can be names.
_NO_ID = ["", "\\N", "NULL", "NaN", "#N/A", "(not set)"]
# A whole number that passed through a float. In "1.000" the mark may be one of thousands.
_ZERO_FRACTION = r"^(-?\d+)[.,](?:0|00|0000+)$|^(-?\d{4,})[.,]000$"
_EXPONENT = r"^\d(?:[.,]\d+)?[eE]\+\d+$"
_MAY_NEED_TIDYING = rf"^\s|\s$|[.,+]|^({'|'.join(map(pl.escape_regex, _NO_ID))})$"
_FIRST_ROUNDED_BY_SPREADSHEETS = 1e11
_UUID_BYTES = 16


def to_ids(column: pl.Series) -> pl.Series:
    """Ids as strings, null where missing. 17850.0 is "17850"; 007 and NA stay as they are."""
    _refuse_lists(column)
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_float():
        exact_below = 2.0**24 if column.dtype == pl.Float32 else 2.0**53
        column = column.fill_nan(None)
        _refuse_rounded(column.filter(column.abs() > exact_below))
    if column.dtype == pl.Binary and (column.bin.size() == _UUID_BYTES).all():
        column = column.bin.encode("hex").str.replace(
            r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-"
        )
    texts = column.cast(pl.String)
    if not texts.str.contains(_MAY_NEED_TIDYING).any():
        return texts
    texts = texts.str.strip_chars()
    texts = texts.set(texts.is_in(_NO_ID).fill_null(False), None)
    return _without_exponents(texts.str.replace(_ZERO_FRACTION, "${1}${2}"))


def to_id(value: object) -> str:
    """One id, spelled as it would be in a log."""
    return to_ids(pl.Series("id", [str(value)]))[0] or str(value)


def encode_ids(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each row's Int32 position among the sorted distinct ids, and those ids."""
    _refuse_lists(column)
    distinct = column.drop_nulls().unique()
    ids = to_ids(distinct)
    ranks = ids.rank("dense").cast(pl.Int32) - 1
    if column.dtype == pl.Categorical:
        column, distinct = column.to_physical(), distinct.to_physical()
    if distinct.is_empty():
        return pl.Series(dtype=pl.Int32).clear(len(column)), ids
    low, high = distinct.sort().gather([0, -1]) if column.dtype.is_integer() else (-1, 0)
    if low >= 0 and high < 4 * len(column):  # small numbers can index a table, with no hashing
        positions = ranks.clear(high + 1).scatter(distinct, ranks).gather(column)
    else:
        positions = column.replace_strict(distinct, ranks, default=None, return_dtype=pl.Int32)
    return positions, ids.drop_nulls().unique().sort()


def drop_unused_ids(positions: pl.Series, ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    used = positions.unique().sort()
    if len(used) == len(ids):
        return positions, ids
    table = pl.zeros(len(ids), pl.Int32, eager=True)
    table.scatter(used, pl.int_range(len(used), dtype=pl.Int32, eager=True))
    return table.gather(positions), ids.gather(used)


def _without_exponents(texts: pl.Series) -> pl.Series:
    """R writes 100000 as 1e+05, which is exact. A spreadsheet's 1.23457E+18 is not."""
    rows = texts.str.contains(_EXPONENT).arg_true()
    if rows.is_empty():
        return texts
    written = texts.gather(rows)
    values = written.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    digits = written.str.replace_all(r"[.,]|[eE].*", "").str.len_chars()
    rounded = (values >= _FIRST_ROUNDED_BY_SPREADSHEETS) & (digits <= values.log10())
    _refuse_rounded(written.filter(rounded | (values > 2.0**53)))
    whole = (values == values.floor()).fill_null(False)
    return texts.scatter(rows.filter(whole), values.filter(whole).cast(pl.Int64).cast(pl.String))


def _refuse_lists(column: pl.Series) -> None:
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise InputError(
            f"Column {quoted(column.name)} holds lists or objects. It needs one id a row."
        )


def _refuse_rounded(ids: pl.Series) -> None:
    if len(ids):
        raise InputError(
            f"Column {quoted(ids.name)} has ids such as {quoted(ids[0])}, which were stored as "
            "floating-point numbers and lost their last digits, so different ids may have merged. "
            "Export the column again as text or integers."
        )
