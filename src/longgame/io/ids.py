"""The one rule for user and item ids, shared by logs, the service and its dumps.

An id is text. Outer spaces are not part of it, nor is the apostrophe that keeps a spreadsheet from
running it as a formula. A whole number that passed through a float is that number again.
"""

import re
from decimal import Decimal

import polars as pl

from longgame.core.errors import InputError
from longgame.io.messages import quoted

# What databases and spreadsheets write for no value. NA, None and the like can be names.
NO_ID = ("", "\\N", "NULL", "NaN", "#N/A", "(not set)")

# Unicode's white space, spelt out because Python and Polars differ on four control characters.
_SPACE = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_DEFUSED = re.compile(rf"['{_SPACE}]*(?=[=+\-@＝＋－＠])|['{_SPACE}]*[\t\r\n][{_SPACE}]*")
# In "1.000" the mark may be one of thousands.
_ZERO_FRACTION = re.compile(r"^(-?[0-9]+)[.,](?:0|00|0000+)$|^(-?[0-9]{4,})[.,]000$")
_EXPONENT = re.compile(r"^([0-9](?:[.,][0-9]{1,20})?)[eE]\+([0-9]{1,3})$")
ROUNDED = r"^[1-9](?:[.,][0-9]+)?[eE]\+0?(?:1[1-9]|[2-9][0-9])$"
_MAY_NEED_TIDYING = rf"^[\s']|\s$|[.,+]|^({'|'.join(map(pl.escape_regex, NO_ID))})$"
_FIRST_ROUNDED_BY_SPREADSHEETS = 10**11
_ODD_IDS_ALLOWED = 2
_UUID_BYTES = 16


def to_id(value: object) -> str:
    """One id as a log would spell it. Applying it twice changes nothing, and it never fails.

    Args:
        value: Text or a whole number.

    Returns:
        The id, which is "" if the text was blank. 17850.0 is "17850"; 007 and NULL stay.
    """
    text = str(value)
    if text.isalnum():
        return text
    text = text.strip(_SPACE)
    if text.startswith("'") and (found := _DEFUSED.match(text)):
        text = text[found.end() :]
    if found := _ZERO_FRACTION.match(text):
        return found[1] or found[2]
    if found := _EXPONENT.match(text):
        # R writes 100000 as 1e+05, which is exact. A spreadsheet's 1.23457E+18 is not.
        number = Decimal(text.replace(",", "."))
        digits = sum(map(str.isdigit, found[1]))
        is_exact = number < _FIRST_ROUNDED_BY_SPREADSHEETS or digits > int(found[2])
        if is_exact and number <= 2**53 and number == int(number):
            return str(int(number))
    return text


def to_ids(column: pl.Series, *, literal: bool = False) -> pl.Series:
    """`to_id` for a column, with nulls where there is no id.

    Args:
        column: Cells of any type that can hold an id.
        literal: Whether every cell is known to be an id, as in a dump of the service. Otherwise
            words such as NULL mean none, and a column that a spreadsheet rounded is refused.

    Returns:
        The ids as strings.
    """
    _refuse_lists(column)
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_float():
        exact_below = 2.0**24 if column.dtype == pl.Float32 else 2.0**53
        column = column.fill_nan(None)
        _refuse_rounded(column.filter(column.abs() > exact_below))
    texts = _decoded(column) if column.dtype == pl.Binary else column.cast(pl.String)
    if not texts.str.contains(_MAY_NEED_TIDYING).any():
        return texts
    texts = texts.str.strip_chars(_SPACE).str.replace(_ZERO_FRACTION.pattern, "${1}${2}")
    if len(odd := texts.filter(texts.str.contains(f"^'|{_EXPONENT.pattern}")).unique().sort()):
        tidy = pl.Series(column.name, list(map(to_id, odd)))
        texts = texts.replace(odd, tidy)
        rounded = tidy.filter(tidy.str.contains(ROUNDED))
        is_widespread = len(rounded) > _ODD_IDS_ALLOWED or texts.is_in(rounded.implode()).all()
        if is_widespread and not literal:
            _refuse_rounded(rounded)
    return texts.set(texts.is_in([""] if literal else NO_ID).fill_null(False), None)


def encode_ids(column: pl.Series, *, literal: bool = False) -> tuple[pl.Series, pl.Series]:
    """Each row's Int32 position among the sorted distinct ids, and those ids."""
    _refuse_lists(column)
    distinct = column.drop_nulls().unique()
    ids = to_ids(distinct, literal=literal)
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


def _decoded(column: pl.Series) -> pl.Series:
    """Bytes are text where all of them spell some, and otherwise UUIDs or hexadecimal digits."""
    try:
        texts = column.cast(pl.String)
        if not texts.str.contains(r"\p{Cc}").any():
            return texts
    except pl.exceptions.PolarsError:
        pass
    digits = column.bin.encode("hex")
    if (column.bin.size() == _UUID_BYTES).all():
        return digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return digits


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
